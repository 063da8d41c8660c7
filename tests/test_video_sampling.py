import random
import struct
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import pytest

from captioning.video.frames import VideoError, sample_frames
from captioning.video.source import Source
from tests.video_clips import ffmpeg, numbered, numbered_clip, numbers_in, write_clip

REORDERED = {"x264-params": "keyint=20:scenecut=0:b-adapt=0"}
OPEN_GROUPS = {"x264-params": "keyint=18:scenecut=0:b-adapt=0:open-gop=1"}
MPEG = {"g": "20", "bf": "2"}
ENCODINGS = [
    ("mp4", "libx264", REORDERED),
    ("mp4", "libx264", OPEN_GROUPS),
    ("mp4", "libx264", {"x264-params": "keyint=20:intra-refresh=1"}),
    ("mp4", "libx265", {"preset": "ultrafast", "x265-params": "keyint=18:log-level=none"}),
    ("mkv", "libx264", OPEN_GROUPS),
    ("ts", "libx264", OPEN_GROUPS),
    ("flv", "libx264", REORDERED),
    ("avi", "libx264", REORDERED),
    ("avi", "libx264", {"g": "20", "bf": "0"}),
    ("avi", "mpeg4", MPEG),
    ("avi", "mjpeg", {}),
    ("h264", "libx264", REORDERED),
    ("mpg", "mpeg2video", MPEG),
    ("wmv", "wmv2", {"g": "20"}),
    ("webm", "libvpx-vp9", {"g": "20", "deadline": "realtime"}),
]


def expected(starts, stop, count, window=1, start=0, end=None):
    """The definition, by brute force."""
    end = stop if end is None else min(end, stop)
    spans = list(zip(starts, [*starts[1:], stop], strict=True))
    inside = chosen = [number for number, (on, off) in enumerate(spans) if on < end and off > start]
    if len(inside) > count:
        middles = [start + (end - start) * Fraction(2 * part + 1, 2 * count) for part in range(count)]
        chosen = [number for number, (on, off) in enumerate(spans) if any(on <= at < off for at in middles)]
    return [
        [min(max(n + step - window // 2, inside[0]), inside[-1]) for step in range(window)] for n in chosen
    ]


def check_random_requests(path, starts, stop, seed):
    draw = random.Random(seed)
    for _ in range(6):
        count, window = draw.choice([1, 2, 3, 8, 26, 500]), draw.choice([1, 1, 2, 5])
        start = draw.choice([0, stop * Fraction(draw.randrange(100), 100), draw.choice(starts)])
        end = draw.choice([None, start + Fraction(draw.randrange(1, 500), 100)])
        frames = sample_frames(path, count, 48, window, float(start), end and float(end))
        rows = expected(starts, stop, count, window, start, end)
        assert numbers_in(frames) == rows
        assert frames.times == pytest.approx([float(starts[row[window // 2]]) for row in rows], abs=1e-3)


@pytest.mark.parametrize(("extension", "codec", "options"), ENCODINGS)
def test_the_frame_on_screen_is_taken_in_every_container(tmp_path, extension, codec, options):
    path = numbered_clip(tmp_path / f"clip.{extension}", 250, codec=codec, fps=25, options=options)
    check_random_requests(path, [Fraction(n, 25) for n in range(250)], 10, seed=f"{extension}{options}")


@pytest.mark.parametrize("seed", range(6))
def test_variable_rate_and_a_late_start(tmp_path, seed):
    draw = random.Random(seed)
    gaps = [draw.choice([40, 40, 41, 100, 3000]) for _ in range(draw.randrange(2, 120))]
    times_ms = list(accumulate([*gaps, 40], initial=7000))
    path = numbered_clip(tmp_path / "clip.mkv", len(times_ms), fps=25, times_ms=times_ms, options=REORDERED)
    starts = [Fraction(at - 7000, 1000) for at in times_ms]
    check_random_requests(path, starts, starts[-1] + Fraction(1, 25), seed)


@pytest.mark.parametrize("length", [1, 2, 8])
def test_a_short_clip_gives_all_its_frames(tmp_path, length):
    frames = sample_frames(numbered_clip(tmp_path / "clip.mp4", length), 8, 48)
    assert numbers_in(frames) == [[number] for number in range(length)]


@pytest.mark.parametrize("extension", ["mp4", "mkv", "ts"])
def test_only_what_the_samples_depend_on_is_decoded(tmp_path, monkeypatch, extension):
    path = numbered_clip(tmp_path / f"clip.{extension}", 600, options=REORDERED)
    decoded, decode = [], Source.decode

    def counting(source, packet):
        decoded.extend(frames := decode(source, packet))
        return frames

    monkeypatch.setattr(Source, "decode", counting)
    assert numbers_in(sample_frames(path, 2, 48)) == [[150], [450]]
    assert len(decoded) <= 20


@pytest.mark.parametrize("claimed_ms", [1.0, 1e9])
def test_a_wrong_duration_in_the_header_changes_nothing(tmp_path, claimed_ms):
    path = Path(numbered_clip(tmp_path / "clip.mkv", 40))
    true = struct.pack(">d", 4000)
    assert true in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(true, struct.pack(">d", claimed_ms)))
    assert numbers_in(sample_frames(str(path), 4, 48)) == [[5], [15], [25], [35]]


def test_a_wrong_frame_count_in_the_header_changes_nothing(tmp_path):
    path = Path(numbered_clip(tmp_path / "clip.avi", 40, codec="mpeg4"))
    content = bytearray(path.read_bytes())
    for chunk, offset in [(b"avih", 24), (b"strh", 40)]:
        struct.pack_into("<I", content, content.index(chunk) + offset, 7)
    path.write_bytes(content)
    assert numbers_in(sample_frames(str(path), 4, 48)) == [[5], [15], [25], [35]]


@pytest.mark.parametrize("second_starts_ms", [0, 5_000_000])
def test_joined_recordings_whose_clock_and_resolution_change(tmp_path, second_starts_ms):
    first = numbered_clip(tmp_path / "first.ts", 40)
    larger = [numbered(number, 192, 96) for number in range(40, 80)]
    second = write_clip(
        tmp_path / "second.ts", larger, times_ms=[second_starts_ms + 100 * n for n in range(40)]
    )
    (tmp_path / "both.ts").write_bytes(Path(first).read_bytes() + Path(second).read_bytes())
    frames = sample_frames(str(tmp_path / "both.ts"), 4, None)
    assert frames.pixels.shape == (4, 1, 48, 96, 3)
    assert (numbers_in(frames), frames.times) == ([[10], [30], [50], [70]], [1, 3, 5, 7])


def test_a_recording_that_starts_between_key_frames(tmp_path):
    whole = numbered_clip(tmp_path / "whole.ts", 100, options=REORDERED)
    ffmpeg("-i", whole, "-ss", "0.5", "-c", "copy", "-copyinkf", tmp_path / "cut.ts")
    frames = sample_frames(str(tmp_path / "cut.ts"), 2, 48)
    assert (numbers_in(frames), frames.times) == ([[40], [80]], [2, 6])


def test_frames_hidden_by_a_trim_are_not_sampled(tmp_path):
    whole = numbered_clip(tmp_path / "whole.mp4", 50, options=REORDERED)
    ffmpeg("-ss", "1", "-i", whole, "-c", "copy", tmp_path / "trimmed.mp4")
    frames = sample_frames(str(tmp_path / "trimmed.mp4"), 2, 48)
    assert (numbers_in(frames), frames.times) == ([[20], [40]], [1, 3])


def test_reordered_frames_stamped_in_decoding_order(tmp_path):
    raw = numbered_clip(tmp_path / "raw.h264", 80, options=REORDERED)
    ffmpeg("-r", "10", "-i", raw, "-c", "copy", "-use_editlist", "0", tmp_path / "clip.mp4")
    assert numbers_in(sample_frames(str(tmp_path / "clip.mp4"), 100, 48)) == [[n] for n in range(80)]


@pytest.mark.parametrize(
    ("start", "end", "cause"), [(1, 2, "ends at 1 s"), (0.5, 0.5, "empty"), (0.6, 0.2, "empty")]
)
def test_a_span_without_frames_is_refused(tmp_path, start, end, cause):
    with pytest.raises(VideoError, match=cause):
        sample_frames(numbered_clip(tmp_path / "clip.mp4", 10), 4, 48, start=start, end=end)
