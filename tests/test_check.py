import pytest

from captioning.datasets.check import check_dataset, require_usable, summary
from captioning.datasets.read import read_dataset
from captioning.errors import ReelcapError
from captioning.text import TextConfig

ROWS = [f"v{n},a dog runs,train" for n in range(10)] + ["val,a dog,val", "test,a dog,test"]


@pytest.fixture
def check(tmp_path):
    def run(rows=ROWS, missing=(), extra=(), unreadable=(), same=(), header="video,caption,split"):
        def location(name):
            return str(tmp_path / f"{name}.mp4")

        for name in {row.split(",")[0] for row in rows} - {*missing, ""} | set(extra):
            (tmp_path / f"{name}.mp4").touch()
        (tmp_path / "a.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        return check_dataset(
            read_dataset([str(tmp_path / "a.csv")], str(tmp_path)),
            TextConfig(max_words=5),
            {location(name): "cut\noff" for name in unreadable},
            {location(name): "one digest" for name in same},
        )

    return run


def test_a_clean_data_set(check):
    one = {"clips": 1, "captions": 1}
    splits = {"train": {"clips": 10, "captions": 11}, "val": one, "test": one}
    assert summary(check([*ROWS, ROWS[0]])) == {"splits": splits, "problems": []}


@pytest.mark.parametrize(
    ("fault", "kind", "named", "clips"),
    [
        ({"missing": ["v1", "v2"]}, "missing_video", "(2): v1, v2", 10),
        ({"extra": range(100)}, "uncaptioned_video", "(100): 0.mp4, 1.mp4, 10.mp4, 11.mp4, 12.mp4, ...", 12),
        ({"unreadable": ["v3"]}, "unreadable_video", "v3 (cut off)", 11),
        ({"rows": [*ROWS, "v1,,train", "new,...,train"]}, "empty_caption", "(2): new, v1", 12),
        ({"rows": [*ROWS, ",a cat,train"]}, "unnamed_video", "'a cat'", 12),
        ({"rows": [*ROWS, "v1,a dog a dog a dog,train"]}, "long_caption", "max_words=5 (1): v1", 12),
        ({"rows": [*ROWS, "v1,a Roomba,train", "val,a roomba,val"]}, "rare_word", "(1): roomba", 12),
        ({"rows": [*ROWS, "val,un cafÃ©,val"]}, "garbled_caption", "(1): val", 12),
        ({"rows": ROWS[:-1]}, "no_test_clips", "test=FILE", 11),
        (
            {"rows": [*ROWS, "v1,a dog,train,5,5"], "header": "video,caption,split,start,end"},
            "empty_segment",
            "v1@5-5",
            12,
        ),
    ],
)
def test_small_faults_are_listed_and_the_run_goes_on(check, fault, kind, named, clips):
    dataset = check(**fault)
    [problem] = dataset.problems
    assert (problem.kind, problem.fatal, len(dataset.clips)) == (kind, False, clips)
    assert named in problem.message
    require_usable(dataset)


@pytest.mark.parametrize(
    ("fault", "kind", "cause"),
    [
        ({"rows": [*ROWS, "v1,a dog,test"]}, "leak", r"v1 \(train and test\)"),
        ({"same": ["v1", "val"]}, "leak", r"v1.mp4 \(train\) = .*val.mp4 \(val\)"),
        ({"rows": ROWS[-2:]}, "no_training_clips", "training split is empty"),
        ({"missing": ["v1", "v2"], "unreadable": ["v3", "v4"]}, "too_many_lost", "4 of 12"),
        ({"rows": [ROWS[0], *ROWS[-2:]]}, "no_words", "text.min_count=1"),
    ],
)
def test_grave_faults_stop_the_run(check, fault, kind, cause):
    dataset = check(**fault)
    with pytest.raises(ReelcapError, match=cause):
        require_usable(dataset)
    require_usable(dataset, ignore=[kind])


def test_copies_within_a_split_are_no_leak(check):
    assert check(same=["v1", "v2"]).problems == []
