import csv
import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from typer.testing import CliRunner

import reelcap
from captioning import caption_files
from captioning.errors import ReelcapError
from cluster import library
from reelcap.cli import app
from tests.servers import variant, write_shots
from tests.video_clips import ffmpeg

# Through a small parent, since a child's peak memory starts at that of the process that forked it.
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.fixture
def folder(shapes, tmp_path, monkeypatch):
    """Four clips, as a user in the folder above them would name them."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clips/deep").mkdir(parents=True)
    for number, name in enumerate(["-a.mp4", "=b\nc.MP4", "deep/é.mp4", "z.mp4"]):
        shutil.copy(shapes.videos / f"clip{3 * number:03}.mp4", tmp_path / "clips" / name)
    return tmp_path / "clips"


@pytest.fixture
def captioned(monkeypatch):
    """The names of the files that were opened."""
    names, rows = [], library.FileCaptioner._rows

    def record(self, location):
        names.append(os.path.basename(location))
        return rows(self, location)

    monkeypatch.setattr(library.FileCaptioner, "_rows", record)
    return names


def run(*arguments):
    return CliRunner().invoke(app, ["caption", *map(str, arguments)])


def test_a_few_files_need_no_ray_and_get_the_captions_of_evaluation(tiny_model, tiny_run, shapes):
    clips = tiny_run.prepared.dataset.split("test")
    script = "import sys, reelcap.cli\ntry: reelcap.cli.main()\nfinally: assert 'ray' not in sys.modules"
    arguments = ["caption", tiny_model, *(clip.video.location for clip in clips), "--format", "jsonl"]
    printed = subprocess.run([sys.executable, "-c", script, *arguments], check=True, stdout=subprocess.PIPE)
    stored = reelcap.Captioner.load(tiny_model).describer.caption_stored(
        tiny_run.prepared.features, [tiny_run.prepared.keys[clip.id] for clip in clips]
    )
    assert list(map(json.loads, printed.stdout.splitlines())) == [
        {"video": clip.video.location, "caption": caption}
        for clip, caption in zip(clips, stored, strict=True)
    ]


def test_each_bad_file_gets_one_line_and_the_rest_are_done(tiny_model, folder):
    whole = (folder / "z.mp4").read_bytes()
    files = {"empty.mp4": b"", "cut.mp4": whole[: len(whole) // 2], "text.mp4": b"words", "good.avi": whole}
    for name, content in (files | {".DS_Store": b"x", "._z.mp4": b"x", "notes.txt": b"x"}).items():
        (folder / name).write_bytes(content)
    result = run(tiny_model, "clips", "clips/z.mp4", "gone.mp4")
    lines = dict(line.split("\t") for line in result.stdout.splitlines())
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 9)
    assert "4 of 9 files failed" in result.output
    assert lines["clips/good.avi"] == lines["clips/z.mp4"]
    for name, cause in [("empty", "empty"), ("cut", "cut short"), ("text", "not a video")]:
        assert lines[f"clips/{name}.mp4"].startswith("error: ") and cause in lines[f"clips/{name}.mp4"]
    assert "does not exist" in lines["gone.mp4"]


def test_every_awkward_video_gets_a_caption(tiny_model, real_data):
    rows = reelcap.caption(tiny_model, real_data / "awkward")
    assert len(rows) == len(os.listdir(real_data / "awkward"))
    assert {os.path.basename(row["video"]): row["error"] for row in rows if not row.get("caption")} == {
        "media3_bear-id3.mp3": "the file has no video stream, only cover art",
        "media3_sample_audio_only.mp4": "the file has no video stream",
    }


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv", "out.txt"])
def test_an_interrupted_run_resumes_to_the_same_file(tiny_model, folder, captioned, out):
    add = caption_files.CaptionFiles.add

    def add_two(self, result):
        add(self, result)
        if len(self.results) == 2:
            raise KeyboardInterrupt

    with mock.patch.object(caption_files.CaptionFiles, "add", add_two), pytest.raises(KeyboardInterrupt):
        reelcap.caption(tiny_model, "clips", out=out)
    os.truncate(out, os.path.getsize(out) - 5)
    rows = reelcap.caption(tiny_model, "clips", out=f"whole-{out}")
    captioned.clear()
    assert reelcap.caption(tiny_model, "clips", out=out) == rows
    assert sorted(captioned) == ["z.mp4", "é.mp4"]
    assert (folder.parent / out).read_bytes() == (folder.parent / f"whole-{out}").read_bytes()


def test_a_rerun_does_only_new_changed_and_failed_files(tiny_model, folder, captioned):
    for name in "mended.mp4", "removed.mp4":
        (folder / name).touch()
    assert run(tiny_model, "clips", "--out", "out.csv").exit_code == 1
    for name in "mended.mp4", "new.mp4", "z.mp4":
        shutil.copy(folder / "-a.mp4", folder / name)
    (folder / "removed.mp4").unlink()
    captioned.clear()
    assert run(tiny_model, folder, "--out", "out.csv").exit_code == 0
    assert run(tiny_model, "clips", "--out", "out.csv").exit_code == 0
    assert sorted(captioned) == ["mended.mp4", "new.mp4", "z.mp4"]
    with open("out.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    captions = {os.path.basename(row["video"]): row["caption"] for row in rows}
    assert len(rows) == 6 and captions["z.mp4"] == captions["mended.mp4"] == captions["-a.mp4"] != ""


def test_a_file_with_anything_else_in_it_is_left_alone(tiny_model, folder, tmp_path):
    out, other = tmp_path / "out.jsonl", variant(tiny_model, tmp_path / "other", {"a": "one"})
    reelcap.caption(tiny_model, folder, out=out)
    ours = out.read_bytes()
    for content, model, options in [
        (b"my notes", tiny_model, {}),
        (ours + b'{"video": "mine"}\n', tiny_model, {}),
        (ours, other, {}),
        (ours, tiny_model, {"segments": True}),
        (ours, tiny_model, {"format": "csv"}),
    ]:
        out.write_bytes(content)
        with pytest.raises(ReelcapError, match="holds something else"):
            reelcap.caption(model, folder, out=out, **options)
        assert out.read_bytes() == content
    out.unlink()
    assert len(reelcap.caption(other, folder, out=out)) == len(out.read_text().splitlines()) == 4


@pytest.mark.parametrize("format", ["vtt", "srt"])
def test_ffmpeg_reads_the_subtitles_back(tiny_model, tmp_path, format):
    video = write_shots(tmp_path / "shots.mp4", ["red", "blue", "yellow"])
    rows = reelcap.caption(tiny_model, video, out=tmp_path / f"shots.{format}")
    cues = ffmpeg("-i", tmp_path / f"shots.{format}", "-f", "srt", "-").decode().strip().split("\n\n")
    assert cues == [
        f"{n + 1}\n00:00:0{2 * n},000 --> 00:00:0{2 * n + 2},000\n{rows[n]['caption']}" for n in range(3)
    ]


def test_subtitles_of_several_videos_go_to_a_file_each(tiny_model, folder, captioned, tmp_path):
    shutil.copy(folder / "z.mp4", folder / "z.mov")
    for out in sys.stdout, "one.srt":
        with pytest.raises(ReelcapError, match="holds one video"):
            reelcap.caption(tiny_model, "clips", format="srt", out=out)
    reelcap.caption(tiny_model, "clips", format="srt", out="subs")
    (tmp_path / "subs/-a.srt").unlink()
    reelcap.caption(tiny_model, "clips", format="srt", out="subs")
    names = {str(path.relative_to(tmp_path / "subs")) for path in (tmp_path / "subs").rglob("*.srt")}
    assert (names, len(captioned)) == ({"-a.srt", "=b\nc.srt", "deep/é.srt", "z.mov.srt", "z.mp4.srt"}, 5)
    (tmp_path / "subs/-a.srt").write_text("corrected by its owner\n")
    with pytest.raises(ReelcapError, match=r"-a\.srt holds something else"):
        reelcap.caption(tiny_model, "clips", format="srt", out="subs")


@pytest.mark.slow
def test_an_hour_takes_no_more_memory_than_six_minutes(tiny_model, tmp_path):
    short = write_shots(tmp_path / "short.mp4", ["red", "blue"], frames_a_shot=60)
    peaks = []
    for minutes in 6, 60:
        ffmpeg(
            "-stream_loop", 5 * minutes - 1, "-i", short, "-c", "copy", video := tmp_path / f"{minutes}.mp4"
        )
        command = [sys.executable, "-m", "reelcap", "caption", tiny_model, video, "--out", f"{video}.jsonl"]
        peaks.append(
            int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, *command, "--segments"]))
        )
        rows = list(map(json.loads, (tmp_path / f"{minutes}.mp4.jsonl").read_text().splitlines()))
        assert (len(rows), rows[-1]["end"]) == (10 * minutes, 60 * minutes)
    print("Peak memory:", peaks)
    assert peaks[1] < 1.05 * peaks[0]
