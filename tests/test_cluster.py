"""Planning, the deployment files and what a job takes along. None of it starts Ray."""

import itertools
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from captioning import storage
from captioning.datasets.read import read_dataset
from captioning.errors import ReelcapError
from cluster.nodes import possible_nodes
from cluster.resources import ResourceConfig, plan_extractors, plan_training, plan_trials
from cluster.runtime import Cluster
from reelcap.parcel import Parcel
from reelcap.run_lock import hold_run
from tests.ray_nodes import Command, free_port
from training.team import Node, Team

ROOT = Path(__file__).parents[1]


@pytest.fixture
def running(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("REELCAP_SCALES_TO", raising=False)

    def set_nodes(head, *workers):
        nodes = [Node(*head, is_head=True), *itertools.starmap(Node, workers)]
        monkeypatch.setattr("cluster.nodes.running_nodes", lambda: dict(enumerate(nodes)))

    return set_nodes


@pytest.mark.parametrize(
    ("nodes", "settings", "extractors", "training", "trials"),
    [
        ([(2, 0)], {}, (2, 1, 0), (1, 2, 0), ((1, 1, 0), 2)),
        ([(0, 0), (4, 0), (4, 0)], {}, (8, 1, 0), (2, 4, 0), ((1, 1, 0), 8)),
        ([(2, 0), (3, 0), (3, 0)], {}, (8, 1, 0), (3, 2, 0), ((1, 1, 0), 8)),
        ([(64, 0), (8, 1), (48, 4)], {}, (5, 8, 1), (5, 8, 1), ((1, 8, 1), 5)),
        ([(8, 2)], {"gpus_per_worker": 0.4}, (4, 2, 0.4), (2, 4, 1), ((1, 2, 0.4), 4)),
        ([(8, 1)], {"gpus_per_worker": 0}, (8, 1, 0), (1, 8, 0), ((1, 1, 0), 8)),
        ([(3, 0), (3, 0)], {"cpus_per_worker": 2}, (2, 2, 0), (2, 2, 0), ((1, 2, 0), 2)),
        ([(4, 0), (4, 0)], {"extractors": 1, "workers_per_trial": 3}, (1, 4, 0), (2, 4, 0), ((3, 1, 0), 2)),
    ],
)
def test_workers_follow_from_each_node(running, nodes, settings, extractors, training, trials):
    running(*nodes)
    config = ResourceConfig(**settings)
    assert (plan_extractors(config), plan_training(config), plan_trials(config)) == (
        extractors,
        training,
        trials,
    )


@pytest.mark.parametrize(
    ("plan", "settings", "asked"),
    [
        (plan_training, {"cpus_per_worker": 6}, "1 x (6 CPU, 0 GPU), but only 0"),
        (plan_training, {"train_workers": 9}, "9 x (1 CPU, 0 GPU), but only 8"),
        (plan_extractors, {"gpus_per_worker": 1}, "1 x (1 CPU, 1 GPU), but only 0"),
        (plan_trials, {"workers_per_trial": 3, "cpus_per_worker": 3}, "3 x (3 CPU, 0 GPU), but only 2"),
    ],
)
def test_what_can_never_be_placed_is_refused(running, plan, settings, asked):
    running((4, 0), (4, 0))
    with pytest.raises(ReelcapError) as refusal:
        plan(ResourceConfig(**settings))
    assert asked in str(refusal.value)
    assert "2 x (4 CPU, 0 GPU)" in str(refusal.value)


def test_the_launcher_file_fits_rays_schema_and_plans_for_gpus_that_have_not_started(running, tmp_path):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "ray_config.yaml").read_text()))
    validate_config(config)
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    for workers in ([], [(16, 1)] * 3):
        running((0, 0), *workers)
        assert plan_training(ResourceConfig()) == Team(8, 16, 1)


def test_the_rayjob_states_its_own_worker_group_and_a_valid_command(running, monkeypatch, tmp_path):
    spec = yaml.safe_load((ROOT / "deploy/rayjob.yaml").read_text())["spec"]
    assert Parcel(tmp_path).arguments(shlex.split(spec["entrypoint"])[1:])[0] == "tune"
    monkeypatch.setenv(
        "REELCAP_SCALES_TO", yaml.safe_load(spec["runtimeEnvYAML"])["env_vars"]["REELCAP_SCALES_TO"]
    )
    running((0, 0))
    (group,) = spec["rayClusterSpec"]["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert (
        possible_nodes()[1:]
        == [Node(int(limits["cpu"]), int(limits["nvidia.com/gpu"]))] * group["maxReplicas"]
    )
    monkeypatch.setenv("REELCAP_SCALES_TO", "4")
    with pytest.raises(ReelcapError, match="must look like"):
        possible_nodes()


def test_a_parcel_reads_as_the_users_files_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"a/train.csv": "x", "b/train.csv": "y", "it's $HOME/more.csv": "z"}
    for name, video in files.items():
        storage.write_bytes(name, f"video,caption\n{video}.mp4,a dog runs\n".encode())
    Path("my.yaml").write_text("train: {epochs: 1}")
    entries = ["a/train.csv", "val=b/train.csv", f"test={tmp_path}/it's $HOME/more.csv"]
    expected = read_dataset(entries)
    command = ["check", "--json", "--config", "my.yaml", "--set", "model={hidden: 8}", "--videos=s3://b/v"]
    sent = Parcel(tmp_path / "parcel").arguments([*command, *(f"--captions={entry}" for entry in entries)])
    monkeypatch.chdir(tmp_path / "parcel")
    pairs = [argument.partition("=")[::2] for argument in sent]
    assert read_dataset([value for option, value in pairs if option == "--captions"]) == expected
    assert Path(dict(pairs)["--config"]).read_text() == "train: {epochs: 1}"
    assert {"--json", "--set=model={hidden: 8}", "--videos=s3://b/v"} < set(sent)
    assert str(tmp_path) not in " ".join(sent)


@pytest.mark.parametrize(
    ("command", "variables", "message"),
    [
        ("train --captions s3://b/c.csv --videos clips --out s3://b/r", {}, "cannot see --videos clips"),
        ("train --captions s3://b/c.csv --out run", {}, "cannot see --out run"),
        ("caption s3://b/model a.mp4", {}, "cannot see VIDEOS a.mp4"),
        ("check --captions nowhere.csv", {}, "nowhere.csv does not exist"),
        ("trian", {}, "give a command"),
        ("train --captions s3://b/c.csv", {}, "--out"),
        ("check --captions s3://b/c.csv", {"AWS_ENDPOINT_URL": "http://a:b@127.0.0.1"}, "holds a password"),
        ("check --captions s3://b/c.csv", {}, "no Ray dashboard answers"),
    ],
)
def test_submit_refuses_before_it_sends(command, variables, message, tmp_path):
    variables = variables | {"RAY_AUTH_TOKEN": "token"}
    job = Command(
        "submit",
        f"--address=127.0.0.1:{free_port()}",
        "--",
        *command.split(),
        variables=variables,
        cwd=tmp_path,
    )
    assert message in job.end(2 if message == "--out" else 1).err


def test_an_address_that_is_no_cluster_is_refused_at_once():
    for address, message in [
        (f"127.0.0.1:{free_port()}", "cannot reach"),
        ("http://127.0.0.1:8265", "submit"),
    ]:
        with pytest.raises(ReelcapError, match=message), Cluster(address):
            pass


def test_a_run_has_one_command_at_a_time_and_a_killed_one_leaves_it_free(tmp_path):
    code = "from reelcap.run_lock import hold_run\nwith hold_run('.'): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        kept = [tmp_path / "mine.partial", tmp_path / "trials/1/trial.json"]
        leftover = tmp_path / f"trials/1/.{'a' * 32}.partial"
        for file in [*kept, leftover]:
            storage.write_bytes(file, b"")
        with pytest.raises(ReelcapError, match="another command"), hold_run(tmp_path):
            pass
        assert storage.names_in(leftover.parent) == ["trial.json"]
        assert leftover.exists()
        holder.kill()
    with hold_run(tmp_path):
        assert not leftover.exists()
        assert all(file.exists() for file in kept)
