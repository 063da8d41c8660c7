import os
from unittest import mock

from training.variables import with_variables


def test_only_the_variables_that_changed_are_put_back(monkeypatch):
    monkeypatch.setenv("CHANGED", "before")
    monkeypatch.setenv("REMOVED", "before")
    before = dict(os.environ)
    with mock.patch("os.putenv", wraps=os.putenv) as putenv:
        with with_variables({"CHANGED": "inside", "ADDED": "inside"}):
            assert os.environ["CHANGED"] == os.environ["ADDED"] == "inside"
            del os.environ["REMOVED"]
            putenv.reset_mock()
        assert {call.args[0] for call in putenv.call_args_list} == {b"CHANGED", b"REMOVED"}
    assert dict(os.environ) == before
