"""`reelcap serve` as its own process, under load."""

import itertools
import re
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest

from tests.servers import FORM, FORM_START, begin_upload, connect, descendants, load, post
from tests.waiting import wait_until

pytestmark = [pytest.mark.ray, pytest.mark.slow]

MEGABYTE = 10**6
MAX_REQUESTS = 8
SETTINGS = ["min_replicas=0", "max_replicas=2", "downscale_delay_s=10", f"max_requests={MAX_REQUESTS}"]


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    log = tmp_path_factory.mktemp("serve") / "log"
    command = [
        sys.executable,
        "-m",
        "reelcap",
        "serve",
        tiny_model,
        "--port=0",
        *(f"--set={s}" for s in SETTINGS),
    ]
    with log.open("w") as file, psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT) as process:
        try:
            url = wait_until(lambda: re.search(r"Serving on (\S+)", log.read_text()), 200)[1]
            with connect(url) as client:
                yield SimpleNamespace(client=client, process=process, log=log)
        finally:
            if process.poll() is None:
                process.terminate()


@pytest.fixture(scope="module")
def clip(shapes):
    return shapes.videos / "clip000.mp4"


def replicas(server):
    return server.client.get("/v1/status").json()["replicas"]


def memory(process):
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            total += member.memory_info().rss
    return total


@contextmanager
def memory_samples(process):
    samples, stop = [memory(process)], threading.Event()

    def sample():
        while not stop.wait(0.1):
            samples.append(memory(process))

    threading.Thread(target=sample, daemon=True).start()
    yield samples
    stop.set()


@pytest.mark.parametrize("length", [{"Content-Length": str(2000 * MEGABYTE + len(FORM_START))}, {}])
def test_two_gigabytes_are_refused_in_less_memory_than_the_limit(server, length):
    body = itertools.chain([FORM_START], itertools.repeat(bytes(MEGABYTE), 2000))
    with memory_samples(server.process) as samples:
        reply = server.client.post("/v1/captions", content=body, headers=FORM | length)
    print(f"memory grew by {(max(samples) - samples[0]) / MEGABYTE:.0f} MB")
    assert reply.status_code == 413
    assert max(samples) - samples[0] < 250 * MEGABYTE


def test_replicas_scale_from_zero_and_a_killed_one_fails_only_its_own_requests(server, clip):
    wait_until(lambda: replicas(server) == 0)
    assert server.client.get("/readyz").status_code == 200
    with load(server.client, clip, MAX_REQUESTS - 1) as replies:
        wait_until(lambda: replicas(server) == 2, 150)
        victim = descendants(server.process, "ServeReplica")[0]
        wait_until(lambda: descendants(victim, "captioning.video.isolated"))
        assert {reply.status_code for reply in replies} == {200}
        victim.kill()
        wait_until(lambda: replicas(server) == 1)
        wait_until(lambda: replicas(server) == 2, 150)
    statuses = Counter(reply.status_code for reply in replies)
    print(statuses)
    assert statuses.keys() <= {200, 503} and statuses[503] < MAX_REQUESTS


def test_at_ten_times_capacity_all_are_answered_or_refused_and_memory_stays_flat(server, clip):
    heavy = clip.read_bytes() + (MEGABYTE).to_bytes(4) + b"free" + bytes(MEGABYTE - 8)
    with load(server.client, heavy, 10 * MAX_REQUESTS) as replies:
        wait_until(lambda: len(replies) > 1000 and replicas(server) == 2, 150)
        warm = len(replies)
        with memory_samples(server.process) as samples:
            wait_until(lambda: len(replies) > warm + 1500, 120)
    statuses = Counter(reply.status_code for reply in replies)
    refusals = sorted(reply.elapsed.total_seconds() for reply in replies if reply.status_code == 429)
    print(statuses, f"refusals: median {refusals[len(refusals) // 2]:.3f} s, slowest {refusals[-1]:.3f} s")
    print(f"memory went from {samples[0] / MEGABYTE:.0f} MB to at most {max(samples) / MEGABYTE:.0f} MB")
    assert statuses.keys() == {200, 429}
    assert max(samples) - samples[0] < 300 * MEGABYTE  # a fifth of what was sent meanwhile


def test_replicas_scale_down_after_the_load(server, clip):
    wait_until(lambda: replicas(server) == 0, 150)
    assert post(server.client, clip).status_code == 200


def test_sigterm_lets_open_requests_finish_and_leaves_no_process(server, clip):
    children, rest = server.process.children(recursive=True), clip.read_bytes() + b"\r\n--edge--\r\n"
    with begin_upload(server, len(FORM_START + rest)) as connection:
        wait_until(lambda: "reelcap_open_requests 1.0" in server.client.get("/metrics").text)
        server.process.terminate()
        with pytest.raises(psutil.TimeoutExpired):
            server.process.wait(5)
        connection.sendall(rest)
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert server.process.wait(90) == 0
    wait_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    assert server.log.read_text().endswith("/v1/captions\n")
