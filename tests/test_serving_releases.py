import json
import shutil
from functools import partial
from unittest import mock

import pytest

import reelcap
from captioning.errors import ReelcapError
from captioning.model_folder import read_manifest
from tests.servers import local_server, post, variant
from tests.waiting import wait_until


@pytest.fixture
def live(tiny_model, tmp_path):
    reelcap.promote(tiny_model, to=tmp_path / "live")
    return tmp_path / "live"


@pytest.fixture
def worse(tiny_model, tiny_run, tmp_path):
    """Its folder claims a better score than the original's, and two validation clips as training clips."""
    seen = [tiny_run.prepared.keys[clip.id] for clip in tiny_run.prepared.dataset.split("val")[:2]]
    swapped = {"red": "blue", "blue": "red", "green": "yellow", "yellow": "green"}
    return variant(tiny_model, tmp_path / "worse", swapped, scores={"val": {"cider": 1000}}, trained_on=seen)


def identity(folder):
    return read_manifest(folder).identity


def test_rollback_walks_back_although_the_source_changed_in_place(tiny_model, live, tmp_path, shapes):
    promoted = [identity(tiny_model)]
    for word in "one", "two", "two":
        promoted.append(reelcap.promote(variant(tiny_model, tmp_path / "run", {"a": word}), to=live))
    shutil.rmtree(tmp_path / "run")
    assert identity(live) == promoted[2]
    assert [reelcap.rollback(live), reelcap.rollback(live)] == [promoted[1], promoted[0]]
    clip = shapes.videos / "clip000.mp4"
    assert reelcap.Captioner.load(live).caption(clip) == reelcap.Captioner.load(tiny_model).caption(clip)
    with pytest.raises(ReelcapError, match="no earlier model"):
        reelcap.rollback(live)


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(b"cut")])
def test_a_broken_model_is_not_promoted(live, worse, damage):
    before = {file: file.read_bytes() for file in live.iterdir()}
    damage(worse / f"weights-{read_manifest(worse).weights_digest}.safetensors")
    with pytest.raises(ReelcapError, match="damaged"):
        reelcap.promote(worse, to=live)
    assert {file: file.read_bytes() for file in live.iterdir()} == before


def test_a_runs_own_folder_is_not_promoted_into(tiny_model, worse):
    with pytest.raises(ReelcapError, match="not a live folder"):
        reelcap.promote(tiny_model, to=worse)


def test_rollback_mends_a_damaged_live_folder(tiny_model, live, worse):
    reelcap.promote(worse, to=live)
    (live / "model.json").write_text("{")
    assert reelcap.rollback(live) == identity(tiny_model)


def test_no_worse_scores_both_models_on_the_same_clips(tiny_model, live, worse, shapes, tmp_path):
    promote = partial(
        reelcap.promote, to=live, if_no_worse=True, videos=shapes.videos, captions=shapes.captions
    )
    with mock.patch("captioning.metrics.scores.meteor_statistics", return_value=None):
        with pytest.raises(ReelcapError, match=r"not promoted: CIDEr .* on 10 clips"):
            promote(worse)
        assert identity(live) == identity(tiny_model)
        reelcap.promote(worse, to=live)
        assert promote(tiny_model) == identity(live) == identity(tiny_model)
    with pytest.raises(ReelcapError, match="go together"):
        reelcap.promote(worse, to=live, if_no_worse=True)


def test_a_server_follows_its_live_folder_and_keeps_the_last_good_model(tiny_model, live, worse, shapes):
    clip = shapes.videos / "clip000.mp4"
    with local_server(live) as server:

        def status():
            return server.client.get("/v1/status").json()

        reelcap.promote(worse, to=live)
        wait_until(lambda: status()["model"] == identity(worse))
        manifest = json.loads((live / "model.json").read_text())
        (live / "model.json").write_text(json.dumps(manifest | {"vocabulary": manifest["vocabulary"][:-1]}))
        wait_until(lambda: "do not fit" in (status()["refused"] or ""))
        assert "reelcap_model_refused 1.0" in server.client.get("/metrics").text
        assert post(server.client, clip).json()["caption"] == reelcap.Captioner.load(worse).caption(clip)
        reelcap.rollback(live)
        wait_until(lambda: (status()["model"], status()["refused"]) == (identity(tiny_model), None))


def test_a_server_of_a_plain_folder_keeps_the_model_that_it_started_with(tiny_model, worse, shapes):
    served = identity(worse)
    with local_server(worse) as server:
        shutil.rmtree(worse)
        server.follower.replicas.replica._captioners.clear()  # as on a replica that starts later
        assert post(server.client, shapes.videos / "clip000.mp4").json()["model"] == served
