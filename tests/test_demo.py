import os
import subprocess
import sys

import pytest

from captioning.backbones.weights import find_weights
from captioning.errors import ReelcapError


@pytest.mark.ray
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_demo_captions_an_unseen_clip_and_can_be_run_again(tmp_path):
    try:
        find_weights("clip-b32")
    except ReelcapError as error:
        pytest.skip(str(error))
    (tmp_path / "training.py").write_text("raise SystemExit('the file of the user was imported')")
    for _ in range(2):
        printed = subprocess.run(
            [sys.executable, "-P", "-m", "reelcap", "demo"],
            cwd=tmp_path,
            env=os.environ | {"REELCAP_CACHE": str(tmp_path / "cache")},
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout
        assert "blue triangle" in printed.partition("captioned over HTTP:")[2].splitlines()[0]
        assert "knows only coloured shapes" in printed
    assert not (tmp_path / "cache/features").exists()
