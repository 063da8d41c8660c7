"""FFmpeg reads half a download as a shorter video, which would get a caption of its first half."""

import os

import av

MATROSKA_MAGIC = bytes.fromhex("1a45dfa3")
MATROSKA_SEGMENT = bytes.fromhex("18538067")
UNKNOWN_RIFF_SIZE = 2**32 - 1


def declared_bytes(descriptor: int, stream: av.VideoStream) -> int:
    """The least size that the container's own structure implies; 0 for live recordings, which state none."""
    head = os.pread(descriptor, 128, 0)
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == UNKNOWN_RIFF_SIZE else size
    if head.startswith(MATROSKA_MAGIC):
        return _matroska_segment_bytes(head.partition(MATROSKA_SEGMENT)[2])
    if "mp4" in stream.container.format.name and len(stream.index_entries):
        last = stream.index_entries[-1]
        return last.pos + last.size
    return 0


def _matroska_segment_bytes(field: bytes) -> int:
    if not field:
        return 0
    # Leading zero bits give the field's length, and a value of all ones means unknown.
    length = 9 - field[0].bit_length()
    unknown = 2 ** (7 * length) - 1
    size = int.from_bytes(field[:length], "big") & unknown
    return 0 if size == unknown else size
