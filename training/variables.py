import contextlib
import os
from collections.abc import Iterator, Mapping


@contextlib.contextmanager
def with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Puts back only what changed. `mock.patch.dict` rebuilds the environment, which can crash Ray's threads."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())
