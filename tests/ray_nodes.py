"""A cluster of several Ray nodes on this machine, and commands run against it."""

import contextlib
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from cluster.embedded import ENVIRONMENT
from tests.waiting import wait_until

BIN = Path(sys.executable).parent
RAY_NOISE = r"Traceback|(?<!job_manager)\.(cc|py):\d+|\(raylet\)|pid=\d+"
NO_JAVA = {"JAVA_TOOL_OPTIONS": "-no-such-option"}
GIVEN_PORTS = set()
PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]
# As Ray's own test cluster does it: `ray start --address` refuses a cluster that keeps to loopback.
WORKER_NODE = """
import signal, sys
from ray._private import node, parameter, services
ports = {f"{name}_port": 0 for name in ["node_manager", "min_worker", "max_worker", "dashboard_agent_listen"]}
size = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 200_000_000}
own = {"include_log_monitor": False, "runtime_env_dir_name": "worker_resources"}
me = node.Node(parameter.RayParams(gcs_address=sys.argv[1], **own, **ports, **size))
services.wait_for_node(me.gcs_address, me.plasma_store_socket_name, 60)
print("Ray runtime started")
signal.pause()
"""


def can_mount():
    trial = [*PRIVATE_MOUNTS, "mount", "-t", "tmpfs", "none", tempfile.gettempdir()]
    return bool(shutil.which("unshare")) and not subprocess.run(trial, capture_output=True).returncode


def free_port():
    """Never the same twice, though the system offers a port again until something listens on it."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        if port not in GIVEN_PORTS:
            GIVEN_PORTS.add(port)
            return port


def kill_all(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class Command:
    """`reelcap ...` in a process of its own. Java is made to fail: METEOR is dear, and not the subject."""

    def __init__(self, *arguments, variables=(), cwd=None, program=(BIN / "reelcap",)):
        self.process = subprocess.Popen(
            [*map(str, program), *map(str, arguments)],
            env=os.environ | NO_JAVA | dict(variables),
            cwd=cwd,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def end(self, code=0):
        try:
            self.out, self.err = self.process.communicate(timeout=600)
        finally:
            self.process.kill()
        print(self.out, self.err)
        assert self.process.returncode == code
        assert not re.search(RAY_NOISE, self.out + self.err)
        return self

    def kill(self, request=None):
        self.process.kill()

    def interrupt(self, request=None):
        os.killpg(self.process.pid, signal.SIGINT)


class Nodes:
    """Each node has its own home, cache and S3 key. Only the head sees `private`, if `can_mount`."""

    def __init__(self):
        self.root = Path(tempfile.mkdtemp(prefix="nodes"))  # short, for the sockets in it
        self.private = self.root / "private"
        self.private.mkdir()
        self.address, self.dashboard_port = f"127.0.0.1:{free_port()}", free_port()
        self.url = f"http://127.0.0.1:{self.dashboard_port}"
        self.variables = ENVIRONMENT | NO_JAVA | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
        self.processes = {}

    def add(self, name, dashboard=False):
        home = self.root / name
        home.mkdir(exist_ok=True)
        # Ray's dashboard process asks the cloud metadata addresses where it runs, unless its home says so.
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        if self.processes:
            hide = [*PRIVATE_MOUNTS, "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.private]
            command = [*hide * can_mount(), sys.executable, "-c", WORKER_NODE, self.address]
        else:
            command = [BIN / "ray", "start", "--head", "--block", "--num-cpus=1", "--num-gpus=0"]
            command += ["--object-store-memory=200000000", "--min-worker-port=0", "--max-worker-port=0"]
            command += [f"--port={self.address.split(':')[1]}", f"--temp-dir={self.root}/ray"]
            command += [f"--include-dashboard={dashboard}", f"--dashboard-port={self.dashboard_port}"]
            command += [f"--dashboard-agent-listen-port={free_port()}"]
            command += [f"--ray-client-server-port={free_port()}"]
        own = {"HOME": str(home), "REELCAP_CACHE": str(home / "cache"), "AWS_ACCESS_KEY_ID": name}
        own |= {"PATH": f"{BIN}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1", "RAY_TMPDIR": str(self.root)}
        variables = os.environ | self.variables | own
        variables.pop("AWS_ENDPOINT_URL", None)  # the driver has to pass it on
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                command, env=variables, cwd=home, stdout=log, stderr=log, start_new_session=True
            )
        self.processes[name] = psutil.Process(process.pid)
        wait_until(lambda: process.poll() is not None or "Ray runtime started" in (home / "log").read_text())
        assert process.poll() is None, (home / "log").read_text()

    def remove(self, name):
        process = self.processes.pop(name)
        with contextlib.suppress(psutil.NoSuchProcess):
            kill_all([process, *process.children(recursive=True)])
            process.wait()

    def kill_actors(self, name, title):
        found = []
        for process in self.processes[name].children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [process] * " ".join(process.cmdline()).startswith(f"ray::{title}")
        assert found
        kill_all(found)

    def run(self, *arguments, variables=(), **options):
        return Command(
            *arguments, variables=self.variables | {"RAY_ADDRESS": self.address} | dict(variables), **options
        )

    def close(self):
        for name in list(self.processes):
            self.remove(name)
        shutil.rmtree(self.root, ignore_errors=True)


@contextlib.contextmanager
def two_nodes(dashboard=False):
    with contextlib.closing(Nodes()) as nodes:
        nodes.add("head", dashboard=dashboard)
        nodes.add("worker")
        yield nodes


def as_options(settings):
    return [f"--set={pair}" for pair in settings]
