"""Decoding in a child process, so that a file which crashes or stalls the decoder costs only itself."""

import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Self

from captioning.video.frames import Frames, sample_frames
from captioning.video.limits import DEFAULT_LIMITS, Limits, VideoError
from captioning.video.segments import Sampling, Segment, scan

START_TIMEOUT_S = 120


class IsolatedDecoder:
    """Serves one thread at a time. `timeout_s` bounds the wait for one clip's frames, or for one segment."""

    def __init__(self, timeout_s: float = 600) -> None:
        self.timeout_s = timeout_s
        self._child: _Child | None = None

    def sample_frames(
        self,
        path: str,
        count: int,
        size: int | None,
        window: int = 1,
        start: float | None = None,
        end: float | None = None,
        limits: Limits = DEFAULT_LIMITS,
    ) -> Frames:
        (frames,) = self._results(sample_frames, path, count, size, window, start, end, limits)
        return frames

    def scan(
        self, path: str, samplings: Sequence[Sampling], limits: Limits = DEFAULT_LIMITS
    ) -> Iterator[Segment]:
        """Any other call on this decoder ends a scan that is still open."""
        return self._results(scan, path, samplings, limits)

    def close(self) -> None:
        if self._child:
            self._child.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _results(self, function: Callable[..., object], path: str, *arguments: object) -> Iterator[Any]:
        if not self._child or self._child.busy or self._child.process.poll() is not None:
            self.close()
            self._child = _Child()
        child = self._child
        child.busy = True
        try:
            child.connection.send((function, os.path.abspath(path), arguments))
            while (reply := child.receive(self.timeout_s)) is not None and not isinstance(reply, VideoError):
                yield reply
            child.busy = False
        except (EOFError, OSError):
            raise VideoError("the decoder crashed on this file") from None
        finally:
            # What is left of an unfinished answer must never reach the next call.
            if child.busy:
                child.stop()
        if reply is not None:
            raise reply


class _Child:
    def __init__(self) -> None:
        self.busy = False
        self.connection, far_end = Pipe()
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(far_end.fileno()), str(os.getpid())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                env=os.environ | {"PYTHONPATH": _import_path()},
            )
        self.stop = weakref.finalize(self, _stop, self.process, self.connection)
        try:
            self.receive(START_TIMEOUT_S)
        except (EOFError, VideoError):
            self.stop()
            # Not a VideoError: no file is to blame, and none should be recorded as unreadable.
            raise RuntimeError("the decoder process did not start") from None

    def receive(self, timeout_s: float) -> Any:
        if not self.connection.poll(timeout_s):
            raise VideoError(f"decoding took more than {timeout_s:g} s")
        return self.connection.recv()


def _stop(process: subprocess.Popen[bytes], connection: Connection) -> None:
    process.kill()
    process.wait()
    connection.close()


def _import_path() -> str:
    """Ours without the current folder, where a user's own `av.py` or `queue.py` may lie."""
    folders = [folder for folder in sys.path if os.path.realpath(folder) != os.getcwd()]
    return os.pathsep.join([*folders, str(Path(__file__).parents[2])])


def _exit_with(parent: int) -> None:
    # A closed pipe would go unnoticed while the decoder is stuck, or while a fork of the parent holds it.
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)


def _answer(connection: Connection) -> None:
    connection.send(None)
    while True:
        function, path, arguments = connection.recv()
        failure = None
        try:
            result = function(path, *arguments)
            for item in result if isinstance(result, Iterator) else [result]:
                connection.send(item)
        except VideoError as error:
            failure = error
        except Exception as error:
            failure = VideoError(f"the decoder failed on this file ({error!r})")
        connection.send(failure)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_exit_with, args=[int(sys.argv[2])], daemon=True).start()
    try:
        _answer(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        sys.exit()
