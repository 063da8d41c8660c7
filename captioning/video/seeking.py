"""Frame times from the packets alone, and decoding no more than chosen frames depend on."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile

import av
import numpy as np

from captioning.video.limits import Limits, VideoError
from captioning.video.source import Source, open_source
from captioning.video.timeline import Timeline

MISSING = -(2**63)
FEW_PACKETS = 64  # cheaper to read past than to seek past


@dataclass(frozen=True)
class PacketIndex:
    """Packets are numbered in decoding order, frames in display order."""

    stamps: np.ndarray  # of each packet
    seek_stamps: np.ndarray  # of each packet
    keys: np.ndarray  # the packets that decoding can start from
    packet_of_frame: np.ndarray | None  # None where only decoding can tell
    timeline: Timeline  # a guess, where packet_of_frame is None

    def key_before(self, packet: int) -> int:
        # In an open group of pictures, frames shown before their key frame refer to the group before.
        usable = self.keys[(self.keys <= packet) & (self.stamps[self.keys] <= self.stamps[packet])]
        return int(usable[-1]) if len(usable) else 0


def read_index(path: str, limits: Limits) -> PacketIndex:
    with open_source(path, limits) as source:
        pts, dts, durations, is_key, is_hidden = _packet_columns(source)
        # AVI stores decoding times only, which are display times too unless frames are reordered.
        stamps = pts if source.decoder.has_b_frames else np.where(pts == MISSING, dts, pts)
    shown = np.flatnonzero(is_hidden == 0)
    if not len(shown):
        raise VideoError("the video stream has no frames")

    known_dts = dts[dts != MISSING]
    reliable = (
        MISSING not in stamps and len(np.unique(stamps)) == len(stamps) and (np.diff(known_dts) >= 0).all()
    )
    if reliable:
        shown = shown[np.argsort(stamps[shown])]
        if not is_key[shown[0]]:
            # A recording that starts in mid-stream has packets that give no picture.
            with open_source(path, limits) as again:
                first = next(again.frames()).best_effort_timestamp
            shown = shown[np.argmax(stamps[shown] == first) :]
    clock = source.clock()
    times = zip(map(int, (stamps if reliable else dts)[shown]), map(int, durations[shown]), strict=True)
    starts = array("q", (clock.advance(None if at == MISSING else at, length) for at, length in times))
    timeline = Timeline(starts, clock.end, source.tick_s)
    limits.check_duration(timeline.seconds(starts[-1]))
    seek_stamps = np.where(dts == MISSING, stamps, dts)
    return PacketIndex(stamps, seek_stamps, np.flatnonzero(is_key), shown if reliable else None, timeline)


def _packet_columns(source: Source) -> list[np.ndarray]:
    rows = array("q")
    for packet in source.packets():
        pts = MISSING if packet.pts is None else packet.pts
        dts = MISSING if packet.dts is None else packet.dts
        rows.extend((pts, dts, packet.duration or 0, packet.is_keyframe, packet.is_discard))
    return list(np.frombuffer(rows, np.int64).reshape(-1, 5).T)


def seek_frames(source: Source, index: PacketIndex, numbers: set[int]) -> Iterator[tuple[int, av.VideoFrame]]:
    """Ends early, with frames missing, where the stream turns out not to be what its packets say."""
    if index.packet_of_frame is None:
        return
    frame_of_packet = {int(index.packet_of_frame[number]): number for number in numbers}
    frame_of_stamp = {int(index.stamps[packet]): number for packet, number in frame_of_packet.items()}
    runs: dict[int, set[int]] = {}
    for packet in frame_of_packet:
        runs.setdefault(index.key_before(packet), set()).add(packet)
    reader = _Reader(source, index)
    try:
        for key, wanted in sorted(runs.items()):
            latest = MISSING
            for frame in reader.decode_run(key, wanted):
                false_key = key > 0 and frame.pts == index.stamps[key] and not frame.key_frame
                if frame.pts is None or frame.pts <= latest or false_key:
                    return
                latest = frame.pts
                if frame.pts in frame_of_stamp:
                    yield frame_of_stamp.pop(frame.pts), frame
    except av.FFmpegError:
        return


class _Reader:
    def __init__(self, source: Source, index: PacketIndex) -> None:
        self._source = source
        self._index = index
        self._packets = enumerate(source.packets())
        self._next = 0

    def decode_run(self, key: int, wanted: set[int]) -> Iterator[av.VideoFrame]:
        decoder = self._source.decoder
        # The packet after a wanted one may hold its second field.
        needed = {key} | wanted | {packet + 1 for packet in wanted}
        last = max(needed)
        # HEVC marks frames as unreferenced that higher temporal layers still refer to.
        can_skip = decoder.name == "h264"
        if not 0 <= key - self._next <= FEW_PACKETS:
            self._seek(key)
        for number, packet in self._packets:
            self._next = number + 1
            if number >= key:
                packet.pts = int(self._index.stamps[number])
                decoder.skip_frame = "NONREF" if can_skip and number not in needed else "DEFAULT"
                yield from self._source.decode(packet)
            if number == last:
                break
        yield from self._source.decode(None)
        decoder.flush_buffers()

    def _seek(self, key: int) -> None:
        self._source.container.seek(int(self._index.seek_stamps[key]), stream=self._source.stream)
        stamp = int(self._index.stamps[key])

        def is_earlier(packet: av.Packet) -> bool:
            return stamp != (packet.dts if packet.pts is None else packet.pts)

        self._packets = enumerate(dropwhile(is_earlier, self._source.packets()), key)
