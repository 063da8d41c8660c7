"""The commands as users type them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import reelcap
from captioning.datasets.read import read_dataset
from captioning.errors import ReelcapError
from cluster.runtime import Cluster
from tests.without_ray import prepare_without_ray, train_without_ray
from tuning.trials import read_trials

GATE = Path(__file__).parents[1] / "examples/gate.py"


def command(*arguments):
    program = [Path(sys.executable).with_name("reelcap"), *arguments]
    return subprocess.run(program, capture_output=True, text=True, timeout=240, check=False)


@pytest.fixture(autouse=True)
def without_java(monkeypatch):
    """METEOR has tests of its own, and takes ten seconds a call."""
    monkeypatch.setattr("captioning.metrics.scores.meteor_statistics", lambda *arguments: None)


def test_help_imports_nothing_heavy():
    program = "import sys, reelcap.cli; print(sorted({'torch', 'ray', 'pandas', 'numpy'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_check_prints_json_alone_on_stdout(shapes):
    done = command("check", "--videos", shapes.videos, "--captions", shapes.captions, "--json")
    assert done.returncode == 0
    counts = {"clips": 12, "captions": 48}
    assert json.loads(done.stdout) == {
        "splits": {"train": {"clips": 24, "captions": 96}, "val": counts, "test": counts},
        "problems": [],
    }


def test_bad_input_is_one_line_with_no_traceback(tmp_path):
    done = command("score", tmp_path / "none.jsonl", "--captions", tmp_path / "none.csv")
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1)
    assert "none.jsonl" in done.stderr


def test_score_gives_the_published_figures_of_scn(real_data, tmp_path):
    lines = (real_data / "msvd/youtube2text_scn_test.txt").read_text().splitlines()
    rows = [json.dumps({"video": f"vid{1301 + index}", "caption": line}) for index, line in enumerate(lines)]
    (tmp_path / "scn.jsonl").write_text("\n".join(rows))
    done = command(
        "score", tmp_path / "scn.jsonl", "--captions", real_data / "msvd/sents_test_lc_nopunc.txt", "--json"
    )
    scores = json.loads(done.stdout)
    published = {"bleu4": 51.0957, "meteor": 33.5409, "rouge_l": 70.5537, "cider": 77.6731, "clips": 670}
    assert {name: scores[name] for name in published} == pytest.approx(published, abs=0.05)


def test_evaluate_and_score_of_fresh_captions_agree_with_the_run(tiny_model, shapes, tmp_path):
    captioner, clips = (
        reelcap.Captioner.load(tiny_model),
        read_dataset(shapes.captions, shapes.videos).split("test"),
    )
    rows = [
        {"video": clip.video.location, "caption": captioner.caption(clip.video.location)} for clip in clips
    ]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, rows)))
    expected = json.loads((tiny_model.parent / "metrics.json").read_text())["test"]
    assert reelcap.evaluate(tiny_model, videos=shapes.videos, captions=shapes.captions) == expected
    assert reelcap.score(tmp_path / "mine.jsonl", captions=shapes.captions) == expected


def test_evaluate_never_scores_clips_that_the_model_trained_on_as_unseen(tiny_model, shapes, tmp_path):
    assert (
        reelcap.evaluate(tiny_model, videos=shapes.videos, captions=shapes.captions, split="all")["clips"]
        == 24
    )
    (tmp_path / "swapped.csv").write_text(
        shapes.captions.read_text().replace(",test", ",val").replace(",train", ",test")
    )
    with pytest.raises(ReelcapError, match="trained on all these clips"):
        reelcap.evaluate(tiny_model, videos=shapes.videos, captions=tmp_path / "swapped.csv")


def test_evaluate_compares_two_models_on_clips_new_to_both(tiny_model, shapes, tiny_settings, tmp_path):
    """The other model has learnt one wrong caption, on clips that include four of the test clips."""
    header, *rows = (line.split(",") for line in shapes.captions.read_text().splitlines())
    lines = [",".join(header), *(f"{video},nothing happens here,{split}" for video, _, split in rows)]
    moved = [line.replace(",test", ",train") for line in lines[-16:]]
    (tmp_path / "more.csv").write_text("\n".join(lines[:-16] + moved))
    barely = [*tiny_settings, "train={epochs: 1, max_epoch_steps: 5}"]
    train_without_ray(shapes.videos, tmp_path / "more.csv", tmp_path / "run", barely)
    data, other = {"videos": shapes.videos, "captions": shapes.captions}, tmp_path / "run/model"
    scores = reelcap.evaluate(tiny_model, **data, against=other, worst=100)
    compared = scores["against"]
    assert scores["clips"] == compared["scores"]["clips"] == 8
    assert compared["difference"] == pytest.approx(scores["cider"] - compared["scores"]["cider"])
    assert compared["interval"][0] > 0 and compared["p_value"] < 0.05
    ciders = [row["cider"] for row in scores["worst"]]
    assert ciders == sorted(ciders) and np.mean(ciders) == pytest.approx(scores["cider"])
    with pytest.raises(ReelcapError, match="one of the models was trained on all"):
        reelcap.evaluate(tiny_model, **data, against=other, split="train")


def test_resuming_with_other_settings_or_data_names_the_difference(tiny_run, shapes, tiny_settings, tmp_path):
    with pytest.raises(ReelcapError, match=r"train\.epochs was 4 and is now 5"):
        prepare_without_ray(
            shapes.videos, shapes.captions, tiny_run.folder, [*tiny_settings, "train.epochs=5"]
        )
    (tmp_path / "other.csv").write_text(shapes.captions.read_text().replace("there is", "here is", 1))
    with pytest.raises(ReelcapError, match="train captions"):
        prepare_without_ray(shapes.videos, tmp_path / "other.csv", tiny_run.folder, tiny_settings)


def test_a_leak_stops_the_run_before_any_feature_is_made(shapes, tiny_settings, tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}.mp4").write_bytes((shapes.videos / "clip000.mp4").read_bytes())
    (tmp_path / "captions.csv").write_text("video,caption,split\na,a red red circle,train\nb,a circle,test\n")
    with pytest.raises(ReelcapError, match="split"):
        reelcap.train(
            videos=tmp_path,
            captions=tmp_path / "captions.csv",
            out=tmp_path / "run",
            settings=tiny_settings,
            features=tmp_path / "store",
        )
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.parametrize("shape", [(5, 6), (5, 2, 2, 6)])
def test_imported_features_need_no_videos(shapes, tiny_settings, tmp_path, shape):
    clips, chance = read_dataset(shapes.captions).clips, np.random.default_rng(0)
    looks = {clip.captions[0]: chance.normal(size=shape) for clip in clips}
    np.savez(
        tmp_path / "features.npz",
        **{clip.id: looks[clip.captions[0]] + chance.normal(0, 0.05, shape) for clip in clips},
    )
    settings = [*tiny_settings[2:], f"features.imported={tmp_path}/features.npz"]
    if len(shape) == 2:
        with pytest.raises(ReelcapError, match="attends to regions, but the features are pooled"):
            train_without_ray(None, shapes.captions, tmp_path / "run", settings)
        settings.append("model.order=C-T")
    train_without_ray(None, shapes.captions, tmp_path / "run", settings)
    scores = reelcap.evaluate(
        tmp_path / "run/model", captions=shapes.captions, imported=tmp_path / "features.npz"
    )
    assert scores["bleu4"] > 70
    for refused in (
        reelcap.Captioner.load,
        lambda model: reelcap.evaluate(model, videos=shapes.videos, captions=shapes.captions),
    ):
        with pytest.raises(ReelcapError, match="trained on imported features"):
            refused(tmp_path / "run/model")


@pytest.mark.ray
@pytest.mark.timeout(600)
def test_a_users_attention_trains_is_tuned_and_reloads_and_tables_are_built(
    shapes, tiny_settings, tmp_path, monkeypatch
):
    """All in one test, since Ray takes long to start."""
    monkeypatch.setenv("REELCAP_PLUGIN", str(GATE))
    data = {"videos": shapes.videos, "captions": shapes.captions, "features": tmp_path / "features"}
    settings = [*tiny_settings, "model.order=S-G-T"]
    search = ["tune={trials: 3, finalists: 2, beam_widths: [1, 3]}", "tune.space.model.order=[G-T]"]
    with Cluster() as cluster:
        cluster.start()
        assert reelcap.extract(**data, settings=settings) == 48
        trained = reelcap.train(**data, out=tmp_path / "train", settings=settings)
        tuned = reelcap.tune(**data, out=tmp_path / "tune", settings=settings + search)
        table = reelcap.reproduce(
            "beams", **data, out=tmp_path / "table", reduced=True, seeds=2, settings=settings
        )

    trials = read_trials(str(tmp_path / "tune"))
    assert len(trials) == 3 and {trial.recipe.model.order for trial in trials} == {"S-G-T", "G-T"}
    assert len(next(trial for trial in trials if trial.recipe.model.order == "S-G-T").history) == 4
    assert tuned["val"]["cider"] >= max(trial.val_cider for trial in trials) - 1e-6
    for run, metrics in [("train", trained), ("tune", tuned)]:
        assert "G" in reelcap.Captioner.load(tmp_path / run / "model").describer.model.attentions
        assert reelcap.evaluate(tmp_path / run / "model", **data) == metrics["test"]
        assert metrics["test"]["cider"] > 200
    report = (tmp_path / "tune/report.html").read_text()
    assert "Leaderboard" in report and report.count("data:image/jpeg") == 8
    assert (
        table.count("| Width ") == 10 and "48.8 / 33.4 / 69.7 / 82.0" in table and "Not comparable" in table
    )

    # A finished run needs no Ray to give its result again.
    monkeypatch.delattr(Cluster, "start")
    assert reelcap.train(**data, out=tmp_path / "train", settings=settings) == trained
