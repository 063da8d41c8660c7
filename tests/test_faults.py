"""Faults on two real nodes and S3. Each is set off by a request to the S3 server, not by a clock."""

import itertools
import shlex
from collections import Counter

import pytest
import torch

from captioning import storage
from captioning.model_folder import read_manifest
from tests.ray_nodes import BIN, PRIVATE_MOUNTS, Command, as_options, can_mount, two_nodes
from tests.s3_server import running_s3, upload
from tests.without_ray import prepare_without_ray
from training.checkpoint import Checkpoint, read_history
from training.loop import fit
from tuning.trials import read_trials

pytestmark = [pytest.mark.ray, pytest.mark.slow, pytest.mark.timeout(1500)]

FEATURE, CHECKPOINT, KILLED = r"/v1/test_convnext.*safetensors", "checkpoint.safetensors", -9
EPOCHS = "train={epochs: 5, patience: 5}"


@pytest.fixture(scope="module")
def server(shapes):
    with running_s3() as server:
        upload(shapes.videos, "s3://bucket/videos")
        upload(shapes.captions, "s3://bucket/captions.csv")
        yield server


@pytest.fixture
def s3(server, filled_store):
    server.log.clear()
    yield server
    server.refusal, unsprung, server.traps = (lambda request: None), server.traps, []
    assert not unsprung
    assert not server.failed_traps


@pytest.fixture(scope="module")
def nodes(server):
    with two_nodes() as nodes:
        yield nodes


@pytest.fixture
def start(nodes, tiny_settings, filled_store):
    def start(command, *options, settings=(), features=filled_store):
        data = [
            "--videos=s3://bucket/videos",
            "--captions=s3://bucket/captions.csv",
            f"--features={features}",
        ]
        return nodes.run(command, *data, *options, *as_options([*tiny_settings, EPOCHS, *settings]))

    return start


@pytest.fixture(scope="module")
def local(shapes, tiny_settings, tmp_path_factory):
    """The same data, prepared with neither Ray nor S3."""
    return prepare_without_ray(
        shapes.videos, shapes.captions, tmp_path_factory.mktemp("local"), [*tiny_settings, EPOCHS]
    )


@pytest.fixture(scope="module")
def filled_store(server, local):
    upload(local.data.features.store.root, "s3://bucket/features/v1")
    return "s3://bucket/features"


def assert_whole(store, local):
    stream, expected = local.data.features.streams[0], local.data.features.store
    stored = type(expected)(store)
    assert stored.keys(stream) == set(local.prepared.keys.values())
    for key in stored.keys(stream):
        torch.testing.assert_close(stored.read(stream, key), expected.read(stream, key), atol=0.02, rtol=0.02)


def writes(s3, pattern):
    return Counter(request.path for request in s3.seen("PUT", pattern))


def errors_that_pass():
    refusals = itertools.cycle([(500, "InternalError"), *[None] * 14, (503, "SlowDown"), *[None] * 14])
    return lambda request: next(refusals)


def test_extraction_survives_a_killed_actor_killed_drivers_and_s3_errors(s3, nodes, start, local):
    s3.refusal = errors_that_pass()
    s3.trap("PUT", "/v1/videos/", 10, lambda request: driver.kill())
    (driver := start("extract", features="s3://bucket/killed")).end(KILLED)
    s3.trap("PUT", FEATURE, 5, lambda request: nodes.kill_actors(request.who, "MapWorker"))
    s3.trap("PUT", FEATURE, 45, lambda request: driver.kill())
    (driver := start("extract", features="s3://bucket/killed")).end(KILLED)
    start("extract", features="s3://bucket/killed").end()
    assert_whole("s3://bucket/killed", local)
    assert set(writes(s3, FEATURE).values()) == {1}


def assert_same_checkpoint(run, other):
    torch.testing.assert_close(Checkpoint.read(run).tensors, Checkpoint.read(other).tensors, atol=0, rtol=0)


def train_here(recipe, data, folder):
    """Without Ray, on one thread as a node's worker has."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    list(fit(recipe, data, str(folder)))
    torch.set_num_threads(threads)
    return str(folder)


def test_training_on_two_workers_survives_a_killed_one_and_s3_errors(s3, nodes, start):
    start("train", "--out=s3://bucket/unbroken").end()
    assert not s3.seen("GET", rf"^driver.*(\.mp4|{FEATURE})")
    s3.refusal = errors_that_pass()
    s3.trap("PUT", CHECKPOINT, 2, lambda request: nodes.kill_actors(request.who, "RayTrainWorker"))
    assert "A worker failed; going on from epoch 2" in start("train", "--out=s3://bucket/broken").end().err
    assert list(writes(s3, CHECKPOINT).values()) == [5, 5]
    assert_same_checkpoint("s3://bucket/broken", "s3://bucket/unbroken")


def test_a_driver_killed_in_training_and_in_scoring_ends_as_an_unbroken_run(s3, start, local, tmp_path):
    def train(*settings):
        return start("train", "--out=s3://bucket/resumed", settings=["resources.train_workers=1", *settings])

    s3.trap("PUT", CHECKPOINT, 3, lambda request: driver.kill())
    (driver := train()).end(KILLED)
    s3.trap("PUT", "model.json", 1, lambda request: driver.kill())
    (driver := train()).end(KILLED)
    assert train().end().out.startswith("val")
    assert list(writes(s3, CHECKPOINT).values()) == [5]
    assert_same_checkpoint("s3://bucket/resumed", train_here(local.config.recipe, local.data, tmp_path))
    assert "train.l2 was 1e-05 and is now 0.5" in train("train.l2=0.5").end(1).err


def test_two_runs_fill_one_store_at_once(s3, start, local):
    runs = [
        start("extract", features="s3://bucket/both", settings=["resources.extractors=1"]) for _ in range(2)
    ]
    for run in runs:
        assert "48 clips" in run.end().out
    assert_whole("s3://bucket/both", local)
    assert not s3.seen("GET", r"^driver.*\.mp4")


def test_ctrl_c_and_a_time_limit_end_cleanly(s3, start):
    s3.trap("PUT", CHECKPOINT, 2, lambda request: driver.interrupt())
    driver = start("train", "--out=s3://bucket/stopped", settings=["resources.train_workers=1"])
    assert driver.end(130).out == ""
    assert not storage.exists("s3://bucket/stopped/.lock")

    s3.trap("PUT", f"trials.*{CHECKPOINT}", 3, lambda request: driver.interrupt())
    search = ["tune={finalists: 1, beam_widths: [1]}"]
    driver = start("tune", "--out=s3://bucket/timed", settings=search)
    assert driver.end(130).out == ""
    timed = start("tune", "--out=s3://bucket/timed", settings=[*search, "tune.minutes=0.001"]).end()
    assert "Time is up after 0 of" in timed.err
    assert storage.exists("s3://bucket/timed/model/model.json")
    assert not storage.exists("s3://bucket/timed/trials-finished")


def test_a_search_survives_a_killed_trial_and_a_killed_driver(s3, nodes, start, local, tmp_path):
    search = ["tune={trials: 4, finalists: 1, beam_widths: [1], grace_epochs: 2}"]
    s3.trap("PUT", CHECKPOINT, 2, lambda request: nodes.kill_actors(request.who, "ImplicitFunc"))
    s3.trap("PUT", CHECKPOINT, 9, lambda request: driver.kill())
    (driver := start("tune", "--out=s3://bucket/search", settings=search)).end(KILLED)
    start("tune", "--out=s3://bucket/search", settings=search).end()

    trials = read_trials("s3://bucket/search")
    assert len({trial.recipe.model.order for trial in trials}) == len(trials) == 4
    assert writes(s3, CHECKPOINT) == {
        f"/{trial.folder.removeprefix('s3://')}/{CHECKPOINT}": len(trial.history) for trial in trials
    }
    assert not s3.seen("GET", rf"^driver.*(\.mp4|{FEATURE})")
    best = max(trials, key=lambda trial: trial.val_cider)
    assert read_manifest("s3://bucket/search/model").model == best.recipe.model
    assert_same_checkpoint(best.folder, train_here(best.recipe, local.data, tmp_path))


def test_trials_on_two_workers_give_their_cpus_back_when_stopped_or_killed(s3, nodes, start):
    """The cluster has two CPUs, so nothing can follow a trial that keeps them."""
    fixed = "{model.order: null, train.learning_rate: {low: 1.0e-9, high: 2.0e-9}}"
    settings = ["resources.workers_per_trial=2", "train.epochs=2", f"tune.space={fixed}"]
    settings += ["tune={trials: 2, finalists: 1, beam_widths: [1]}"]
    s3.trap("PUT", CHECKPOINT, 2, lambda request: nodes.kill_actors("head", "ImplicitFunc"))
    start("tune", "--out=s3://bucket/wide", settings=settings).end()
    assert [len(trial.history) for trial in read_trials("s3://bucket/wide")] == [2, 1]


def test_what_the_cluster_cannot_do_is_refused_before_any_work(s3, nodes, start):
    refused = start("train", "--out=s3://bucket/no", settings=["resources.cpus_per_worker=2"]).end(1)
    assert "only 0 can ever fit" in refused.err
    if can_mount():
        assert (
            f"cannot see {nodes.private}/run; give --out"
            in start("train", f"--out={nodes.private}/run").end(1).err
        )
    assert not s3.seen("GET", r"\.mp4")


def test_extraction_and_training_go_on_when_a_node_is_removed_for_good(s3, nodes, start, local):
    s3.trap("PUT", f"^worker.*{FEATURE}", 3, lambda request: nodes.remove("worker"))
    start("extract", features="s3://bucket/shrinking").end()
    assert_whole("s3://bucket/shrinking", local)
    assert set(writes(s3, FEATURE).values()) == {1}

    nodes.add("worker")
    s3.trap("PUT", CHECKPOINT, 2, lambda request: nodes.remove("worker"))
    run = start("train", "--out=s3://bucket/shrunk", features="s3://bucket/shrinking").end()
    assert "hold 1 of 2 workers" in run.err
    assert [epoch.number for epoch in read_history("s3://bucket/shrunk")] == [1, 2, 3, 4, 5]
    assert list(writes(s3, CHECKPOINT).values()) == [5]
    assert storage.read_json("s3://bucket/shrunk/metrics.json")["test"]["clips"] == 12


@pytest.mark.skipif(not can_mount(), reason="needs a small disk of its own, from `unshare --mount`")
def test_a_full_disk_is_one_line_and_the_run_ends_well_once_it_is_freed(
    shapes, tiny_settings, local, tmp_path
):
    options = [f"--videos={shapes.videos}", f"--captions={shapes.captions}", "--features=disk/store"]
    options += [
        "--out=disk/run",
        *as_options(
            [*tiny_settings, EPOCHS, "resources={train_workers: 1, extractors: 1, cpus_per_worker: 1}"]
        ),
    ]
    train = shlex.join([str(BIN / "reelcap"), "train", *options])
    feature_kb = 4 * 48  # a page each
    script = f"""
        mkdir disk && mount -t tmpfs -o size=8m none disk
        for free in {feature_kb // 2} {feature_kb // 2 + 60}; do
            head -c 9M /dev/zero >disk/filler 2>/dev/null
            truncate -s -${{free}}K disk/filler
            {train} 2>>errors && exit 1
        done
        rm disk/filler; {train} && cp -r disk kept
    """
    variables = {"RAY_ADDRESS": ""}
    Command(script, program=(*PRIVATE_MOUNTS, "sh", "-c"), cwd=tmp_path, variables=variables).end()
    errors = (tmp_path / "errors").read_text()
    print(errors)
    first, second = (line for line in errors.splitlines() if line.startswith("reelcap: "))
    assert f"the disk that holds {tmp_path}/disk/store/" in first
    assert f"the disk that holds {tmp_path}/disk/run is full" in second
    assert "Traceback" not in errors
    assert not list(tmp_path.rglob("*.partial"))
    assert_whole(tmp_path / "kept/store", local)
    assert_same_checkpoint(str(tmp_path / "kept/run"), train_here(local.config.recipe, local.data, tmp_path))
