import json
import os
import unicodedata
from collections import Counter

import pytest

from captioning.datasets.read import match_ids, read_dataset
from captioning.datasets.splits import assign_splits, hashed_split
from captioning.datasets.videos import find_videos
from captioning.errors import ReelcapError


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text=""):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


def listing(ids, name="captions.csv"):
    return write(name, "video,caption\n" + "".join(f"{video_id},a dog\n" for video_id in ids))


def splits(dataset):
    return {clip.id: clip.split for clip in dataset.clips}


def kinds(dataset):
    return [problem.kind for problem in dataset.problems]


def pairs(ids, files):
    for name in files:
        write(f"v/{name}")
    return {
        clip.id: os.path.relpath(clip.video.location, "v") for clip in read_dataset([listing(ids)], "v").clips
    }


def test_folders_are_searched_and_strays_passed_over():
    videos = ["-a b.c.MP4", "deep/er/[x].webm", "song.mp3"]
    for name in [*videos, ".DS_Store", "._x.mp4", "__MACOSX/y.mp4", ".git/z.mp4", "notes.txt", "-a b.c.wav"]:
        write(f"v/{name}")
    os.symlink(os.path.abspath("v"), "v/deep/loop")
    os.symlink("gone", "v/broken.mp4")
    assert [video.location for video in find_videos("v")] == [os.path.abspath(f"v/{name}") for name in videos]
    assert len(find_videos("v/notes.txt")) == 1
    with pytest.raises(ReelcapError, match="nowhere does not exist"):
        find_videos("nowhere")


def test_the_stamp_follows_the_file():
    before = find_videos(write("a.mp4", "one"))
    assert find_videos("a.mp4") == before
    assert find_videos(write("a.mp4", "other")) != before


@pytest.mark.parametrize(
    ("ids", "files", "expected"),
    [
        (["a.1", "007"], ["x/a.1.MOV", "007.mp4", "7.mp4"], {"a.1": "x/a.1.MOV", "007": "007.mp4"}),
        (["café"], [name := unicodedata.normalize("NFD", "café.mp4")], {"café": name}),
        (["Clip.avi"], ["clip.mp4"], {"Clip": "clip.mp4"}),
        (["a.mp4"], ["a.mp4", "a.webm"], {"a": "a.mp4"}),
        (["a.mp4", "a.avi"], ["a.mp4", "a.avi"], {"a.mp4": "a.mp4", "a.avi": "a.avi"}),
        (["1", "x\\1"], ["1.mp4", "x/1.mp4"], {"1": "1.mp4", "x/1": "x/1.mp4"}),
        (["C:\\data\\a.mp4"], ["a.mp4"], {"C:/data/a": "a.mp4"}),
        (["cats/1"], ["dogs/1.mp4"], {}),
        (["cats/1", "dogs/1"], ["1.mp4"], {}),
    ],
)
def test_ids_find_their_files(ids, files, expected):
    assert pairs(ids, files) == expected


@pytest.mark.parametrize("files", [["a.avi", "a.mp4"], ["x/a.mp4", "y/a.mp4"]])
def test_two_files_for_one_id_are_both_named(files):
    with pytest.raises(ReelcapError, match=f"{files[0]} and .*{files[1]}"):
        pairs(["a"], files)


def test_predictions_find_their_ids():
    names = ["/v/x/a.b.mp4", "a.b", "Q.mp4", "q.mp4", "s3://b/clip_1_2.avi", "other.mp4"]
    matches = match_ids(names, ["a.b", "Q", "q", "vid1"], {"clip_1_2": "vid1"})
    assert matches == dict(zip(names, ["a.b", "a.b", "Q", "q", "vid1"], strict=False))


def test_hashed_splits_are_80_10_10_and_new_clips_move_none():
    few, many = (splits(read_dataset([listing(f"vid{n}" for n in range(count))])) for count in (100, 3000))
    assert few.items() <= many.items()
    assert Counter(many.values()) == pytest.approx({"train": 2400, "val": 300, "test": 300}, abs=50)


def test_a_missing_val_split_is_taken_from_train():
    hashed = splits(read_dataset([listing(range(100), "a.csv")]))
    dataset = read_dataset(["Training=a.csv", f"test={listing(['t'], 'b.csv')}"])
    assert splits(dataset) == {"t": "test"} | {k: "val" if v == "val" else "train" for k, v in hashed.items()}
    assert kinds(dataset) == ["val_from_train"]


def test_validation_never_takes_the_only_training_video():
    video = next(name for name in map(str, range(99)) if hashed_split(name) == "val")
    assert assign_splits({video: {"train"}}, is_msvd=False) == ({video: "train"}, [])


def test_a_chosen_test_split_gets_no_strangers():
    dataset = read_dataset([listing(range(100), "more.csv"), listing(["t"], "test.csv")])
    assert [clip.id for clip in dataset.split("test")] == ["t"]


def test_a_split_column_outranks_the_file_name_but_not_the_option():
    entries = [write("train.csv", "video,caption,split\na,x,val\n"), listing(["t"], "test.csv")]
    assert splits(read_dataset(entries)) == {"a": "val", "t": "test"}
    dataset = read_dataset(["test=train.csv"])
    assert (splits(dataset), kinds(dataset)) == ({"a": "test"}, ["split_overridden"])


def test_split_lists():
    entries = [listing(["v1", "v2"]), write("test_list.txt", "v1.mp4\nv9\n"), f"val={write('b.txt', 'v2')}"]
    dataset = read_dataset(entries)
    assert (splits(dataset), kinds(dataset)) == ({"v1": "test", "v2": "val"}, ["uncaptioned_name"])


def test_segments_of_a_video_share_a_split():
    rows = "".join(f"v{video},{start},{start + 1},x\n" for video in range(40) for start in range(3))
    dataset = read_dataset([write("a.csv", f"video,start,end,caption\n{rows}")])
    assert len({clip.id for clip in dataset.clips}) == 120
    assert len({(clip.id.split("@")[0], clip.split) for clip in dataset.clips}) == 40


def test_msr_vtt_files_together():
    def file(**videos):
        return json.dumps(
            {
                "videos": [
                    {"video_id": k, "split": v, "start time": 5, "end time": 9} for k, v in videos.items()
                ],
                "sentences": [{"video_id": name, "caption": "x", "sen_id": 0} for name in videos],
            }
        )

    dataset = read_dataset([write("a.json", file(a="train", b="validate")), write("b.json", file(c="test"))])
    assert splits(dataset) == {"a": "train", "b": "val", "c": "test"}


@pytest.mark.parametrize("video", ["vid1301.avi", "zzit5b_-ukg_5_20.avi"])
def test_msvd_sentences_match_videos_by_either_name(video):
    write("youtube_mapping.txt", "zzit5b_-ukg_5_20 vid1301\n")
    dataset = read_dataset([write("sents_a.txt", "vid1301\ta dog\n")], write(video))
    assert splits(dataset) == {"vid1301": "test"}


@pytest.mark.parametrize("entries", [["d"], ["d/val/metadata.csv", "d/test/metadata.jsonl"]])
def test_hugging_face_folders(entries):
    write("d/val/metadata.csv", "file_name,text\n1.mp4,x\n")
    write("d/test/metadata.jsonl", '{"file_name": "1.mp4", "text": "y"}')
    files = [os.path.abspath(write(f"d/{split}/1.mp4")) for split in ("test", "val")]
    found = [(clip.video.location, clip.split, clip.captions) for clip in read_dataset(entries, "d").clips]
    assert found == [(files[0], "test", ("y",)), (files[1], "val", ("x",))]


def test_a_text_beside_each_video():
    for name in ["v/a.mp4", "v/x/a.mov", "v/README.txt"]:
        write(name)
    write("v/a.txt", "one\n\ntwo\n")
    write("v/x/a.mov.TXT", "\ufeffthree")
    dataset = read_dataset(["v"], "v")
    assert {clip.id: clip.captions for clip in dataset.clips} == {"a": ("one", "two"), "x/a": ("three",)}
    assert kinds(dataset) == ["stray_text"]


def test_an_unknown_split_before_a_file_is_named():
    with pytest.raises(ReelcapError, match="'trian'"):
        read_dataset([f"trian={listing(['a'])}"])
