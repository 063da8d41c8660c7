"""Model labels: the file that holds them, how they are read, and the model that writes them."""

import csv
import shutil
from collections import Counter

import pytest

import reelcap
from captioning.datasets.read import read_dataset
from captioning.errors import ReelcapError
from captioning.vlm import tidy
from cluster.runtime import Cluster
from tests.test_commands import command
from tests.without_ray import train_without_ray

NAMES = ["-dash.mp4", "a, b.mp4", "sub/é.mp4", "plain.mp4"]


@pytest.fixture
def videos(shapes, tmp_path):
    (tmp_path / "videos/sub").mkdir(parents=True)
    for name, clip in zip(NAMES, sorted(shapes.videos.iterdir()), strict=False):
        shutil.copy(clip, tmp_path / "videos" / name)
    return tmp_path / "videos"


@pytest.fixture
def asked(monkeypatch):
    """A stand-in for the model and Ray, which records the videos that it is given."""
    locations = []

    def label_videos(given, count):
        for location in given:
            locations.append(location)
            broken = location.endswith("broken.mp4")
            yield {"location": location} | (
                {"error": "no"} if broken else {"captions": ["=1+1, a cat"] * count}
            )

    monkeypatch.setattr("cluster.labelling.label_videos", label_videos)
    monkeypatch.setattr("reelcap.commands.label.require_vlm", lambda: None)
    monkeypatch.setattr(Cluster, "start", lambda self: None)
    return locations


@pytest.mark.parametrize("name", ["labels.csv", "labels.jsonl"])
def test_label_adds_only_what_is_missing_and_keeps_corrections(videos, asked, tmp_path, name):
    out, mine = tmp_path / name, tmp_path / "mine.csv"
    mine.write_text("video,caption\nplain,a dog\n")
    result = reelcap.label(videos=videos, out=out, captions=mine, per_clip=2)
    assert result == {"labelled": 3, "passed_over": 1, "errors": {}}
    assert [len(clip.captions) for clip in read_dataset(out, videos).clips] == [2, 2, 2]

    corrected = out.read_bytes().replace(b"a cat", b"a lynx", 1).replace(b"\n", b"\r\n").rstrip()
    out.write_bytes(corrected)
    for new in ("new.mp4", "broken.mp4"):
        shutil.copy(videos / "plain.mp4", videos / new)
    asked.clear()
    result = reelcap.label(videos=videos, out=out, captions=mine, per_clip=2)
    assert result == {"labelled": 1, "passed_over": 4, "errors": {"broken.mp4": "no"}}
    assert len(asked) == 2 and out.read_bytes().startswith(corrected)
    assert len(read_dataset(out, videos).clips) == 4


def test_no_cell_is_a_formula(videos, asked, tmp_path):
    reelcap.label(videos=videos, out=tmp_path / "labels.csv")
    rows = list(csv.reader((tmp_path / "labels.csv").read_text("utf-8-sig").splitlines()))
    assert rows[:2] == [["video", "caption", "model_labelled"], ["./-dash.mp4", "'=1+1, a cat", "smolvlm2"]]


@pytest.mark.parametrize(
    "content", [b"video,caption\nplain,a dog\n", b"video;caption;model_labelled\n", b"\xff\xfev\0"]
)
def test_a_file_of_another_layout_is_left_alone(videos, asked, tmp_path, content):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(ReelcapError, match="nothing can be added"):
        reelcap.label(videos=videos, out=tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_bytes() == content and not asked


def test_model_labels_are_never_scored_against_where_people_wrote_captions(tmp_path):
    rows = [f"sub/v{number}.mp4,by a model,smolvlm2" for number in range(100)]
    (tmp_path / "labels.csv").write_text("\n".join(["video,caption,model_labelled", *rows]))
    alone = read_dataset(tmp_path / "labels.csv")
    assert alone.split("val") and alone.split("test")
    assert "only agreement with that model" in alone.problems[0].message

    rows = [f"v{number},by a person," for number in range(50)]
    (tmp_path / "people.csv").write_text("\n".join(["video,caption,split", *rows, "v50,,val"]))
    mixed = read_dataset([tmp_path / "labels.csv", tmp_path / "people.csv"])
    assert Counter(clip.captions for clip in mixed.clips) == {
        ("by a person",): 50,
        ("",): 1,
        ("by a model",): 49,
    }
    assert {clip.split for clip in mixed.clips if clip.captions == ("by a model",)} == {"train"}
    assert {clip.captions for clip in mixed.to_score_against()} == {("by a person",)}


def test_a_rerun_knows_repeated_names_blanked_captions_and_names_it_cannot_write(videos, asked, tmp_path):
    out = tmp_path / "labels.csv"
    out.write_bytes(b"video,caption,model_labelled\rplain.mp4,a dog,smolvlm2\r./-dash.mp4,,\r")
    for name in ("sub/plain.mp4", "a;=b.mp4", " space.mp4"):
        shutil.copy(videos / "plain.mp4", videos / name)
    for labelled in (3, 0):
        result = reelcap.label(videos=videos, out=out)
        assert (result["labelled"], sorted(result["errors"])) == (labelled, [" space.mp4", "a;=b.mp4"])
    files = {clip.id: clip.video.location for clip in read_dataset(out, videos).clips}
    assert (files["plain"], files["sub/plain"]) == (f"{videos}/plain.mp4", f"{videos}/sub/plain.mp4")


@pytest.mark.parametrize(
    ("answer", "caption"),
    [
        (" The video shows a man on a bike. He falls.", "A man on a bike"),
        ("In this video, Mr. Smith pours 1.5 litres.", "Mr. Smith pours 1.5 litres"),
        ("A dog runs, jumps, and then the", "A dog runs, jumps"),
        ("A cat is on TV.", "A cat is on TV"),
    ],
)
def test_an_answer_becomes_one_plain_sentence(answer, caption):
    assert tidy(answer) == caption


@pytest.mark.ray
@pytest.mark.slow
@pytest.mark.timeout(900)
def test_smolvlm2_captions_and_labels_real_clips(real_data, tiny_settings, tmp_path):
    (tmp_path / "videos").mkdir()
    kitten = shutil.copy(real_data / "msvd/clips/_9iG5Ge01PM_3_11.avi", tmp_path / "videos")
    (tmp_path / "videos/empty.mp4").touch()
    (row,) = reelcap.caption("smolvlm2", kitten)
    assert "kitten" in row["caption"] or "cat" in row["caption"]
    done = command("label", "--videos", tmp_path / "videos", "--out", tmp_path / "labels.csv")
    assert done.returncode == 1 and "empty.mp4" in done.stderr and done.stdout.startswith("1 videos labelled")
    (clip,) = read_dataset(tmp_path / "labels.csv").clips
    assert len(set(clip.captions)) > 2
    train_without_ray(tmp_path / "videos", f"train={tmp_path}/labels.csv", tmp_path / "run", tiny_settings)
    assert reelcap.Captioner.load(tmp_path / "run/model").caption(kitten)
