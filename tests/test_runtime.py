"""What an embedded Ray does to the machine that it runs on."""

import ipaddress
import json
import sys

import pytest

from tests.ray_nodes import Command

pytestmark = pytest.mark.ray

PROGRAM = """
import json, os, psutil, ray
from captioning.errors import ReelcapError
from cluster.runtime import Cluster

def source_of(module):
    return __import__(module).__file__

with Cluster() as cluster:
    cluster.start()
    sources = list(cluster.map(source_of, ["training", "cluster"]))
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = [
        (process.cmdline(), socket.laddr.ip)
        for process in processes if process.is_running() and process.status() != "zombie"
        for socket in process.net_connections() if socket.status == "LISTEN"
    ]
    (dashboard,) = ray._private.worker.global_worker.node.all_processes["dashboard"]
    home = psutil.Process(dashboard.process.pid).environ()["HOME"]
    provider = open(f"{home}/ray_bootstrap_config.yaml").read()
    (worker_home,) = cluster.map(os.path.expanduser, ["~"])
try:
    with Cluster() as cluster:
        cluster.start()
        list(cluster.map(os._exit, [1]))
except ReelcapError as error:
    crash = str(error)
print(json.dumps([sources, listening, home, provider, worker_home, crash]))
"""


def test_embedded_ray_keeps_to_itself(tmp_path):
    home, folder = tmp_path / "home", tmp_path / "project"
    home.mkdir()
    (folder / "cluster").mkdir(parents=True)
    for name in ("training.py", "cluster/__init__.py"):
        (folder / name).write_text("raise SystemExit('the file of a user was imported')")
    variables = {"HOME": str(home), "RAY_ADDRESS": "", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    done = Command(PROGRAM, program=(sys.executable, "-P", "-c"), cwd=folder, variables=variables).end()
    sources, listening, dashboard_home, provider, worker_home, crash = json.loads(done.out)
    assert not any(source.startswith(str(folder)) for source in sources)
    assert listening
    for command, address in listening:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback, command
    assert dashboard_home != worker_home == str(home)
    assert "local" in provider
    assert not (home / ".ray").exists()
    assert crash.startswith("Ray gave up")
    assert done.err == ""


TERMINATED = """
import os, signal, time
from cluster.runtime import Cluster

try:
    with Cluster() as cluster:
        cluster.start()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(60)
except KeyboardInterrupt:
    print("as on Ctrl-C")
"""


def test_sigterm_ends_a_command_as_ctrl_c_does():
    done = Command(TERMINATED, program=(sys.executable, "-P", "-c"), variables={"RAY_ADDRESS": ""}).end()
    assert (done.out, done.err) == ("as on Ctrl-C\n", "")
