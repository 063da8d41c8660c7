"""`reelcap submit` against two nodes that share nothing but S3."""

import shutil
import signal

import httpx
import pytest

from captioning import storage
from cluster.runtime import CODE_FOLDER
from reelcap.parcel import PACKAGES
from tests.ray_nodes import as_options, free_port, two_nodes
from tests.s3_server import SECRET, running_s3, upload
from tests.waiting import wait_until

pytestmark = [pytest.mark.ray, pytest.mark.slow, pytest.mark.timeout(1200)]

FEATURE = r"/features/.*safetensors"
SENT_CODE_CHECK = "\nimport training\nassert '_ray_pkg_' in training.__file__\n"


@pytest.fixture(scope="module")
def s3():
    with running_s3() as server:
        yield server


@pytest.fixture(scope="module")
def nodes(s3):
    with two_nodes(dashboard=True) as nodes:
        yield nodes


@pytest.fixture
def submit(nodes, tmp_path):
    """From packages that lie as pip leaves them, with no checkout around them."""
    for package in PACKAGES:
        shutil.copytree(CODE_FOLDER / package, tmp_path / "site-packages" / package)

    def start(*arguments, **variables):
        variables = {"PYTHONPATH": str(tmp_path / "site-packages"), "HOME": str(tmp_path)} | variables
        return nodes.run("submit", "--address", nodes.url, *arguments, variables=variables, cwd=tmp_path)

    return start


def test_a_submitted_search_uses_both_nodes_and_its_winner_is_served(
    s3, nodes, submit, shapes, tiny_settings, tmp_path
):
    backbone, weights, *settings = tiny_settings
    upload(weights.partition("=")[2], "s3://bucket/weights/test_convnext.safetensors")
    upload(shapes.videos, "s3://bucket/videos")
    upload(shapes.captions, "s3://bucket/captions.csv")
    (tmp_path / "gate.py").write_text((CODE_FOLDER / "examples/gate.py").read_text() + SENT_CODE_CHECK)
    (tmp_path / "my search.yaml").write_text("tune: {trials: 3, finalists: 1, beam_widths: [1]}")
    settings += [backbone, "model.order=S-G-T"]
    command = [
        "tune",
        "--videos=s3://bucket/videos",
        "--captions=s3://bucket/captions.csv",
        "--out=s3://bucket/run",
    ]
    command += ["--config", "my search.yaml", *as_options(settings)]
    staged = {"REELCAP_WEIGHTS": "s3://bucket/weights", "HF_HUB_OFFLINE": "1"}
    extracting = set()

    def hold_the_first_extractor(request):
        """It would finish so few clips before the second has started."""
        if request.fits("PUT", FEATURE):
            extracting.add(request.who)
            wait_until(lambda: len(extracting) == 2)

    s3.refusal = hold_the_first_extractor
    job = submit("--", *command, REELCAP_PLUGIN="gate.py", **staged).end()
    assert "The winner" in job.out
    assert "SUCCEEDED" in job.err
    assert storage.read_json("s3://bucket/run/metrics.json")["test"]["clips"] == 12
    assert storage.exists("s3://bucket/run/report.html")
    for work in (FEATURE, "checkpoint"):
        assert {request.who for request in s3.seen("PUT", work)} == {"head", "worker"}
    token = nodes.variables["RAY_AUTH_TOKEN"]
    shown = httpx.get(
        f"{nodes.url}/api/jobs/", headers={"Authorization": f"Bearer {token}"}, trust_env=False
    ).text
    assert "s3://bucket/run" in shown
    assert SECRET not in shown
    assert token not in shown

    port, plugin = free_port(), {"REELCAP_PLUGIN": str(CODE_FOLDER / "examples/gate.py")}
    server = nodes.run("serve", "s3://bucket/run/model", f"--port={port}", variables=staged | plugin)
    try:
        while "Serving on" not in (line := server.process.stderr.readline()):
            print(line)
            assert line
        video = {"video": (shapes.videos / "clip047.mp4").read_bytes()}
        reply = httpx.post(f"http://127.0.0.1:{port}/v1/captions", files=video, timeout=120, trust_env=False)
        assert "yellow" in reply.json()["caption"]
    finally:
        server.process.send_signal(signal.SIGINT)
        server.end()


def test_a_job_is_detached_shown_and_stopped_and_its_status_is_the_exit_code(s3, submit, shapes, tmp_path):
    assert "needs the cluster's token" in submit("--show=any", RAY_AUTH_TOKEN="wrong").end(1).err
    assert "does not exist" in submit("--show=absent").end(1).err
    failed = submit("--", "extract", "--captions", shapes.captions, REELCAP_WEIGHTS="s3://bucket/none").end(1)
    assert "no weights for clip-b32 at s3://bucket/none" in failed.out

    s3.refusal = lambda request: (503, "SlowDown") if "never" in request.path else None
    job = submit("--detach", "--", "check", "--captions=s3://bucket/never.csv").end().out.strip()
    wait_until(lambda: submit("--detach", f"--show={job}").end().out.strip() == "RUNNING")
    assert "STOPPED" in submit(f"--stop={job}").end().err
    assert "never.csv" in submit(f"--show={job}").end(1).out
