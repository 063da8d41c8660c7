"""The driver's memory as the clips grow tenfold. `pytest -s` prints the figures."""

import random
import sys

import pytest
import torch

from captioning import storage
from captioning.datasets.videos import find_videos
from reelcap.config import load_config
from reelcap.fitting import stored_features
from tests.ray_nodes import Command, as_options

pytestmark = [pytest.mark.ray, pytest.mark.slow, pytest.mark.timeout(900)]

CLIP_FEATURES = {"whole": (8, 512), "regions": (8, 4, 512)}  # as the default preset stores them
WORDS = [f"word{letter}{other}" for letter in "abcdefghijklmnopqrst" for other in "abcdefghijklmnopqrst"]
MEASURED_RUN = """
import resource, sys
from reelcap.cli import app
app(standalone_mode=False)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def peak_bytes(folder, clips, captions_a_clip, settings):
    """Of `reelcap train` on a store that is already full, so that the videos can be empty files."""
    chance, lines = random.Random(0), ["video,caption,split"]
    (folder / "videos").mkdir(parents=True)
    for number in range(clips):
        (folder / f"videos/clip{number}.mp4").touch()
        split = "val" if number < 20 else "test" if number < 40 else "train"
        lines += [
            f"clip{number},{' '.join(chance.choices(WORDS, k=9))},{split}" for _ in range(captions_a_clip)
        ]
    (folder / "captions.csv").write_text("\n".join(lines))
    stored = stored_features(load_config(None, None, settings), folder / "store")
    features = {name: torch.randn(shape).half() for name, shape in CLIP_FEATURES.items()}
    stored.store.write(stored.streams[0], "first", features)
    (first,) = folder.rglob("first.safetensors")
    (folder / "store/v1/videos").mkdir()
    for video in find_videos(folder / "videos"):
        digest = storage.value_digest(video.location)
        (folder / f"store/v1/videos/{video.stamp}-{digest}").touch()
        first.with_stem(digest).hardlink_to(first)
    data = ["--videos=videos", "--captions=captions.csv", "--features=store", "--out=run"]
    program = (sys.executable, "-c", MEASURED_RUN)
    run = Command("train", *data, *as_options(settings), program=program, cwd=folder).end()
    peak = int(run.out.split()[-1])
    print(
        f"{clips} clips of {first.stat().st_size} bytes, {captions_a_clip} captions each: {peak / 1e6:.0f} MB"
    )
    return peak


def test_the_driver_holds_captions_but_no_features(tiny_settings, tmp_path):
    settings = [*tiny_settings, "train={epochs: 1, max_epoch_steps: 2}"]
    few = peak_bytes(tmp_path / "few", 2_000, 1, settings)
    many = peak_bytes(tmp_path / "many", 20_000, 1, settings)
    wordy = peak_bytes(tmp_path / "wordy", 20_000, 10, settings)
    assert (many - few) / 18_000 < 4_000  # bytes a clip, whose features take 41,000
    assert (wordy - many) / 180_000 < 2_000  # bytes a caption
