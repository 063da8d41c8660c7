import random
from itertools import accumulate, pairwise

import av
import numpy as np
import pytest

from captioning.video.frames import sample_frames
from captioning.video.segments import scan
from tests.video_clips import ffmpeg, numbered_clip, peak_megabytes, write_clip


def shots(lengths, shape=(48, 64)):
    draw = np.random.default_rng(0)
    scenes = [
        draw.integers(0, 256, (6, 8, 3), np.uint8).repeat(shape[0] // 6, 0).repeat(shape[1] // 8, 1)
        for _ in lengths
    ]
    return [
        np.roll(scene, step // 4, 0)
        for scene, length in zip(scenes, lengths, strict=True)
        for step in range(length)
    ]


def spans(path):
    return [(piece.start, piece.end) for piece in scan(path, [(2, 16, 1)])]


@pytest.mark.parametrize("seed", range(5))
def test_pieces_cover_the_video_and_end_at_every_cut(tmp_path, seed):
    draw = random.Random(seed)
    lengths = [draw.choice([6, 20, 100, 101, 129, 131, 205]) for _ in range(4)]
    cuts = [frame / 10 for frame in accumulate(lengths, initial=0)]
    found = spans(write_clip(tmp_path / "clip.mkv", shots(lengths)))
    assert all(earlier[1] == later[0] for earlier, later in pairwise(found))
    assert (found[0][0], found[-1][1]) == (0, cuts[-1])
    assert set(cuts[1:]) <= {end for _, end in found}
    for start, end in found:
        is_whole_shot = (start, end) in pairwise(cuts)
        assert (0 if is_whole_shot else 2.5) < end - start <= 10 + 1e-9


@pytest.mark.parametrize("shape", [(48, 64), (480, 640)])
def test_a_piece_has_the_frames_that_sampling_its_span_gives(tmp_path, shape):
    path = write_clip(tmp_path / "clip.mp4", shots([7, 43], shape), fps=3, options={"preset": "ultrafast"})
    samplings = [(4, 32, 1), (3, 24, 4), (26, 32, 1)]
    pieces = list(scan(path, samplings))
    assert len(pieces) == 3
    for piece in pieces:
        for sampling, ours in zip(samplings, piece.frames, strict=True):
            direct = sample_frames(path, *sampling, piece.start, piece.end)
            np.testing.assert_array_equal(ours.pixels, direct.pixels)
            assert ours.times == direct.times


def test_one_frame_is_one_piece(tmp_path):
    assert spans(numbered_clip(tmp_path / "clip.mp4", 1)) == [(0, 0.1)]


def test_a_picture_held_for_long_is_one_piece_with_true_times(tmp_path):
    path = numbered_clip(tmp_path / "clip.mkv", 4, times_ms=[5000, 5100, 65_000, 65_100])
    assert spans(path) == [(0, 0.1), (0.1, 60), (60, 60.2)]


def test_slow_motion_footage_is_cut_sooner(tmp_path):
    assert spans(write_clip(tmp_path / "clip.mp4", shots([960]), fps=240)) == [(0, 2.5), (2.5, 4)]


def test_memory_does_not_grow_with_length(tmp_path):
    short = write_clip(
        tmp_path / "short.mp4", shots([140, 30, 30], (180, 320)), options={"preset": "ultrafast"}
    )
    ffmpeg("-stream_loop", 9, "-i", short, "-c", "copy", tmp_path / "long.mp4")
    script = "from captioning.video.segments import scan\nfor _ in scan({!r}, [(8, 224, 1)]): pass"
    assert (
        peak_megabytes(script.format(str(tmp_path / "long.mp4"))) < peak_megabytes(script.format(short)) + 10
    )


def test_joins_of_real_clips_are_found(real_data, tmp_path):
    paths = sorted((real_data / "msrvtt" / "videos").glob("video[789]???.mp4"))
    pictures, joins = [], []
    for path in random.Random(0).sample(paths, 20):
        joins.append(len(pictures) / 3)
        with av.open(path) as container:
            pictures += [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    joined = write_clip(tmp_path / "joined.mp4", pictures, fps=3, options={"preset": "ultrafast"})
    starts = np.array(spans(joined))[:, 0]
    assert np.mean([np.abs(starts - join).min() <= 0.5 for join in joins[1:]]) >= 0.9
    assert len(starts) < len(pictures) / 9  # not by cutting everywhere: pieces average over 3 s
