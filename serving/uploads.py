"""An upload as a file on the replica's own disk, for as long as it is decoded."""

import fcntl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PREFIX = "reelcap-upload-"


@contextmanager
def as_file(content: bytes) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(prefix=PREFIX) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(content)
        file.flush()
        yield file.name


def remove_orphans() -> None:
    """The files of killed replicas. A living one locks its file before it writes to it."""
    for path in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size:
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
