"""Isolated decoders for several threads."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from captioning.video.isolated import IsolatedDecoder


class DecoderPool:
    """Lends the decoder that was used last, so a child process starts only when all others are busy."""

    def __init__(self, size: int, timeout_s: float = 600) -> None:
        self._all = [IsolatedDecoder(timeout_s) for _ in range(size)]
        self._idle = deque(self._all)

    @contextmanager
    def lend(self) -> Iterator[IsolatedDecoder]:
        """For at most `size` threads at once."""
        decoder = self._idle.pop()
        try:
            yield decoder
        finally:
            self._idle.append(decoder)

    def close(self) -> None:
        for decoder in self._all:
            decoder.close()
