"""Opening a file and decoding its video stream in order."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from typing import cast

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Discard, Disposition

from captioning.video.limits import Limits, VideoError, VideoTooLarge
from captioning.video.timeline import Clock
from captioning.video.truncation import declared_bytes

NOT_FOOTAGE = Disposition.attached_pic | Disposition.timed_thumbnails
THREADS_FROM = 2**18  # pixels a frame; below, threads add a third to the work


class Source:
    def __init__(self, container: InputContainer, limits: Limits) -> None:
        self.container = container
        self.limits = limits
        self.stream = _footage(container)
        self.decoder = self.stream.codec_context
        if self.decoder is None:
            raise VideoError("there is no decoder for this video's codec")
        limits.check_pixels(self.decoder.width, self.decoder.height)
        self._size_is_known = self.decoder.width > 0
        self.decoder.options.update(_memory_cap(limits))
        self.decoder.thread_type = "AUTO"
        if 0 < self.decoder.width * self.decoder.height < THREADS_FROM:
            self.decoder.thread_count = 1
        self.tick_s = (self.stream.time_base or 1) * Fraction(1)
        self.may_jump_ahead = bool(container.format.flags & cast(int, Flags.ts_discont.value))
        for other in container.streams:
            if other.index != self.stream.index:
                other.discard = Discard.all

    def clock(self) -> Clock:
        return Clock(self.tick_s, self.may_jump_ahead)

    def packets(self) -> Iterator[av.Packet]:
        for packet in self.container.demux(self.stream):
            if packet.size:
                yield packet
            elif packet.pos is None and packet.dts is None:
                return  # the end marker: past it, PyAV trips over streams that began in mid-file

    def decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        """None drains the decoder."""
        frames = self.decoder.decode(packet)
        for frame in frames:
            self.limits.check_pixels(frame.width, frame.height)
        return frames

    def timed_frames(self, clock: Clock) -> Iterator[tuple[int, av.VideoFrame]]:
        tick_s = float(self.tick_s)
        for frame in self.frames():
            ticks = clock.advance(frame.best_effort_timestamp, frame.duration)
            self.limits.check_duration(ticks * tick_s)
            yield ticks, frame

    def frames(self) -> Iterator[av.VideoFrame]:
        """Passes over damaged frames as a player does, unless they are most of the video."""
        decoded = damaged = 0
        for packet in chain(self.packets(), [None]):
            try:
                frames = self.decode(packet)
            except av.FFmpegError:
                damaged += 1
                continue
            decoded += len(frames)
            yield from frames
        if not decoded and not self._size_is_known:
            raise VideoTooLarge(
                f"frames are over the limit of {self.limits.pixels:,} pixels, or state no size"
            )
        if not decoded:
            raise VideoError("no frame could be decoded")
        if damaged > decoded:
            raise VideoError(f"the video is damaged: {damaged} of {damaged + decoded} frames do not decode")


@contextmanager
def open_source(path: str, limits: Limits) -> Iterator[Source]:
    options = {
        # FFmpeg gets an open file and no protocol, so nothing that the file names can be opened.
        "protocol_whitelist": "none",
        # Invented timestamps are wrong where frames are reordered.
        "fflags": "-genpts",
    }
    try:
        size = _checked_size(path, limits)
        # By descriptor, so that FFmpeg sees no name and goes by content alone.
        with (
            open(os.open(path, os.O_RDONLY), "rb", buffering=0) as file,
            av.open(file, "r", options=_memory_cap(limits), container_options=options) as container,
        ):
            source = Source(container, limits)
            if size < (declared := declared_bytes(file.fileno(), source.stream)):
                raise VideoError(f"the file is cut short: it has {size:,} of at least {declared:,} bytes")
            yield source
    except av.FFmpegError as error:
        raise VideoError(f"the file is not a video, or is damaged or cut short ({error.strerror})") from None
    except OSError as error:
        raise VideoError(f"the file cannot be read ({error.strerror})") from None


def _memory_cap(limits: Limits) -> dict[str, str]:
    """Stops FFmpeg before it allocates a giant frame. Loose, because it counts padding too."""
    return {"max_pixels": str(min(2 * limits.pixels + 2**20, 2**31 - 1))}


def _checked_size(path: str, limits: Limits) -> int:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise VideoError("this is not a regular file")
    if not status.st_size:
        raise VideoError("the file is empty")
    limits.check_bytes(status.st_size)
    return status.st_size


def _footage(container: InputContainer) -> av.VideoStream:
    """The stream that a player shows: not cover art, a thumbnail track or a lone poster frame."""
    streams = [stream for stream in container.streams.video if not stream.disposition & NOT_FOOTAGE]
    if not streams:
        only = ", only cover art" if container.streams.video else ""
        raise VideoError(f"the file has no video stream{only}")

    def rank(stream: av.VideoStream) -> tuple[bool, bool, int]:
        decoder = stream.codec_context
        pixels = decoder.width * decoder.height if decoder else 0
        return pixels > 0 and stream.frames != 1, bool(stream.disposition & Disposition.default), pixels

    return max(streams, key=rank)
