"""Ray prints warnings and lost workers among our results. The nodes' own logs still have them."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

from training.variables import with_variables

STDERR = 2


@contextlib.contextmanager
def quiet_driver() -> Iterator[None]:
    """For the time of `ray.init`."""
    from ray._private import worker

    connect = worker.connect

    def connect_quietly(*arguments: Any, **options: Any) -> Any:
        # Only here, or the processes of an embedded Ray would inherit the level. Ray announces the change.
        with with_variables({"RAY_BACKEND_LOG_LEVEL": "fatal"}), _no_stderr():
            return connect(*arguments, **options)

    with mock.patch.multiple(worker, connect=connect_quietly, listen_error_messages=lambda *arguments: None):
        yield


@contextlib.contextmanager
def _no_stderr() -> Iterator[None]:
    with open(os.dup(STDERR), "wb") as stderr, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), STDERR)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), STDERR)
