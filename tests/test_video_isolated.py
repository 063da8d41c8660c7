import os
import select
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from captioning.video.frames import Limits, VideoError, VideoTooLarge, sample_frames
from captioning.video.isolated import IsolatedDecoder
from tests.video_clips import numbered_clip, numbers_in


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return numbered_clip(tmp_path_factory.mktemp("isolated") / "clip.mp4", 400)


@pytest.fixture
def decoder(clip):
    with IsolatedDecoder() as decoder:
        assert_works(decoder, clip)
        yield decoder


def assert_works(decoder, clip):
    assert numbers_in(decoder.sample_frames(clip, 2, 48)) == [[100], [300]]


def test_results_and_errors_are_those_of_a_direct_call_from_one_child(decoder, clip, monkeypatch):
    process = decoder._child.process
    with pytest.raises(VideoTooLarge, match="bytes"):
        decoder.sample_frames(clip, 2, 48, limits=Limits(bytes=1))
    monkeypatch.chdir(os.path.dirname(clip))
    ours, direct = decoder.sample_frames("clip.mp4", 3, None, 2, 1, 5), sample_frames(clip, 3, None, 2, 1, 5)
    np.testing.assert_array_equal(ours.pixels, direct.pixels)
    assert ours.times == direct.times
    assert [piece.end for piece in decoder.scan(clip, [(2, 48, 1)])] == [10, 20, 30, 40]
    assert decoder._child.process is process
    decoder.close()
    assert process.poll() is not None


def test_a_crash_costs_one_file(decoder, clip):
    process = decoder._child.process
    process.send_signal(signal.SIGSTOP)
    threading.Timer(0.1, process.kill).start()
    with pytest.raises(VideoError, match="crashed"):
        decoder.sample_frames(clip, 2, 48)
    assert_works(decoder, clip)


def test_a_stall_costs_one_file(decoder, clip):
    process = decoder._child.process
    process.send_signal(signal.SIGSTOP)
    decoder.timeout_s = 0.1
    with pytest.raises(VideoError, match=r"more than 0\.1 s"):
        decoder.sample_frames(clip, 2, 48)
    assert process.poll() is not None
    decoder.timeout_s = 60
    assert_works(decoder, clip)


def test_a_death_between_files_costs_none(decoder, clip):
    decoder._child.process.kill()
    decoder._child.process.wait()
    assert_works(decoder, clip)


def test_an_abandoned_scan_does_not_leak_into_the_next_call(decoder, clip):
    pieces = decoder.scan(clip, [(2, 48, 1)])
    next(pieces)
    assert_works(decoder, clip)
    pieces.close()
    assert_works(decoder, clip)


def test_from_a_bare_script_in_a_folder_of_shadowing_modules_and_dying_with_it(clip, tmp_path):
    (tmp_path / "av.py").write_text("raise SystemExit('imported from the current folder')")
    script = f"""
import os, sys, time
from captioning.video.isolated import IsolatedDecoder
os.chdir({str(tmp_path)!r})
sys.path[:0] = ["", os.getcwd()]
decoder = IsolatedDecoder()
times = decoder.sample_frames({clip!r}, 1, 8).times
if not os.fork():  # keeps the pipe to the decoder open
    os.close(2)
    sys.stdin.read()
    os._exit(0)
print(times, flush=True)
time.sleep(60)
"""
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe, stderr=pipe) as parent:
        printed = parent.stdout.readline()
        parent.kill()
        assert printed == b"[20.0]\n"
        # The decoder shares the parent's stderr, which ends only when both are gone.
        while select.select([parent.stderr], [], [], 30)[0]:
            if not parent.stderr.read1():
                return
        pytest.fail("the decoder outlived its parent")
