"""One command at a time in a run's folder. A command that was killed leaves no lock to remove by hand."""

import ctypes
import fcntl
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from captioning import storage
from captioning.errors import ReelcapError
from captioning.progress import say

LOCK_FILE = ".lock"
BEAT_SECONDS = 5.0
BEATS_TILL_DEAD = 4
WRITTEN_IN = (".", "model", "tensorboard", "trials/*", "trials/*/tensorboard")


@contextmanager
def hold_run(run: storage.Location) -> Iterator[None]:
    folder = storage.absolute(run)
    with _lease(folder) if storage.is_remote(folder) else _file_lock(Path(folder)):
        yield


@contextmanager
def _file_lock(folder: Path) -> Iterator[None]:
    if folder.is_file():
        raise ReelcapError(f"{folder} is a file; give a folder with --out")
    with storage.writing_in(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOCK_FILE).touch()
    with (folder / LOCK_FILE).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _taken(folder) from None
        for place in WRITTEN_IN:
            for leftover in folder.glob(f"{place}/.{'[0-9a-f]' * 32}{storage.PARTIAL_SUFFIX}"):
                leftover.unlink(missing_ok=True)
        try:
            yield
        finally:
            if [path.name for path in folder.iterdir()] == [LOCK_FILE]:  # the command was refused
                (folder / LOCK_FILE).unlink()
                with suppress(OSError):
                    folder.rmdir()


@contextmanager
def _lease(folder: str) -> Iterator[None]:
    """S3 has no locks, so the holder keeps rewriting a file. No two machines' clocks are compared."""
    file, name = f"{folder}/{LOCK_FILE}", uuid.uuid4().hex.encode()
    done, lost = threading.Event(), threading.Event()
    holder_thread = ctypes.c_ulong(threading.get_ident())

    def beat() -> None:
        storage.write_bytes(file, name + f" {time.time()}".encode())

    def keep_beating() -> None:
        while not done.wait(BEAT_SECONDS):
            with suppress(ReelcapError):  # the run itself reports an S3 that stays away
                if (holder := _read(file)) and not holder.startswith(name):
                    lost.set()
                    # Not by SIGINT, which a command that was started in the background ignores.
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        holder_thread, ctypes.py_object(KeyboardInterrupt)
                    )
                    return
                beat()

    if found := _read(file):
        say(f"Checking that no other command works in {folder}")
        for _ in range(BEATS_TILL_DEAD):
            time.sleep(BEAT_SECONDS)
            if _read(file) not in (found, b""):
                raise _taken(folder)
    beat()
    time.sleep(BEAT_SECONDS / 5)  # of two that start together, the later writer wins
    if not _read(file).startswith(name):
        raise _taken(folder)
    beater = threading.Thread(target=keep_beating, daemon=True)
    beater.start()
    try:
        yield
    except KeyboardInterrupt:
        if lost.is_set():
            raise _taken(folder) from None
        raise
    finally:
        done.set()
        beater.join()
        if not lost.is_set():
            with suppress(ReelcapError):
                storage.remove(file)


def _read(file: str) -> bytes:
    try:
        return storage.read_bytes(file)
    except FileNotFoundError:
        return b""


def _taken(folder: object) -> ReelcapError:
    return ReelcapError(f"another command is working in {folder}; wait for it, or give another --out")
