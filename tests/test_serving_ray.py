"""Serving and bulk captioning, on one Ray."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from unittest import mock

import grpc
import httpx
import psutil
import pytest
import ray
import yaml
from ray.serve.schema import ServeDeploySchema

import reelcap
from captioning import storage
from cluster import library
from cluster.runtime import Cluster
from reelcap.commands.serve import running_server
from serving.config import read_settings
from tests.s3_server import running_s3, upload
from tests.servers import connect, descendants, load, post, variant
from tests.waiting import wait_until

DEPLOY = Path(__file__).parents[1] / "deploy"


@pytest.fixture(scope="module")
def cluster():
    with running_s3(), Cluster() as cluster:
        cluster.start()
        yield cluster


@pytest.fixture(scope="module")
def clips(shapes):
    return sorted(shapes.videos.iterdir())[-12:]


@pytest.mark.ray
class TestServe:
    LIVE = "s3://bucket/live"

    @pytest.fixture(scope="class")
    def client(self, cluster, tiny_model):
        reelcap.promote(tiny_model, to=self.LIVE)
        with running_server(self.LIVE, settings={"max_replicas": 1}) as (url, _), connect(url) as client:
            yield client

    def test_batched_requests_keep_their_own_options_and_captions(self, client, tiny_model, clips):
        captioner = reelcap.Captioner.load(tiny_model)
        asked = [(clip, 1 + 3 * (n % 2)) for n, clip in enumerate(clips)]
        expected = [captioner.caption(clip, reelcap.SearchConfig(beam_width=width)) for clip, width in asked]

        def send(video, width):
            return post(client, video, beam_width=width, alternatives=width)

        def some_shared_a_batch():
            with ThreadPoolExecutor(len(asked) + 1) as threads:
                bad, *good = threads.map(send, *zip((b"no video", 1), *asked, strict=True))
            replies = [reply.json() for reply in good]
            assert bad.status_code == 422 and "not a video" in bad.json()["error"]
            assert [reply["caption"] for reply in replies] == expected
            assert [len(reply["alternatives"]) for reply in replies] == [width for _, width in asked]
            return len({(r["seconds"]["features"], r["seconds"]["search"]) for r in replies}) < len(replies)

        wait_until(some_shared_a_batch)

    def test_a_swap_and_a_rollback_under_load_fail_no_request(self, client, tiny_model, clips, tmp_path):
        newer, old = variant(tiny_model, tmp_path, {"a": "one"}), client.get("/readyz").json()["model"]
        with load(client, clips[0], clients=4) as replies:
            wait_until(lambda: replies)
            new = reelcap.promote(newer, to=self.LIVE)
            wait_until(lambda: replies[-1].json()["model"] == new)
            reelcap.rollback(self.LIVE)
            wait_until(lambda: replies[-1].json()["model"] == old)
        assert {(reply.json()["model"], reply.json()["caption"]) for reply in replies} == {
            (old, reelcap.Captioner.load(tiny_model).caption(clips[0])),
            (new, reelcap.Captioner.load(newer).caption(clips[0])),
        }

    def test_a_stalled_decoder_holds_up_only_its_own_request(self, client, clips):
        post(client, clips[0])
        (replica,) = descendants(psutil.Process(), "ServeReplica")
        decoders = descendants(replica, "captioning.video.isolated")
        for decoder in decoders[1:]:
            decoder.kill()
        wait_until(lambda: all(decoder.status() == psutil.STATUS_ZOMBIE for decoder in decoders[1:]))
        post(client, clips[0])
        stalled = max(descendants(replica, "captioning.video.isolated"), key=psutil.Process.create_time)
        stalled.suspend()
        with ThreadPoolExecutor(1) as threads:
            unlucky = threads.submit(post, client, clips[0])
            wait_until(lambda: any("reelcap-upload" in file.path for file in replica.open_files()))
            assert post(client, clips[1]).status_code == 200 and not unlucky.done()
            stalled.kill()
        assert "crashed" in unlucky.result().json()["error"]
        assert post(client, clips[0]).status_code == 200

    def test_there_is_no_proxy_and_a_replica_wants_rays_token(self, client):
        assert not descendants(psutil.Process(), "ProxyActor")
        (replica,) = descendants(psutil.Process(), "ServeReplica")
        codes = set()
        for listener in replica.net_connections():
            if listener.status == psutil.CONN_LISTEN:
                target = f"127.0.0.1:{listener.laddr.port}"
                with grpc.insecure_channel(target) as channel, pytest.raises(grpc.RpcError) as refusal:
                    channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=30)
                codes.add(refusal.value.code())
        # Ray's own port of the worker has no such service.
        assert codes - {grpc.StatusCode.UNIMPLEMENTED} == {grpc.StatusCode.UNAUTHENTICATED}


@pytest.mark.ray
def test_a_library_on_s3_goes_through_ray_data_and_resumes(cluster, tiny_model, clips):
    for clip in clips:
        upload(clip, f"s3://bucket/clips/{clip.name}")
    storage.write_bytes("s3://bucket/clips/text.mp4", b"no video")
    model, out = upload(tiny_model, "s3://bucket/model"), "s3://bucket/out.jsonl"
    with mock.patch.object(library, "MOST_FILES_WITHOUT_RAY", 1):
        with mock.patch.object(library.Captioner, "load", side_effect=AssertionError("in the driver")):
            rows = reelcap.caption(model, "s3://bucket/clips", out=out)
        with mock.patch.object(library, "Cluster", side_effect=AssertionError("more than the bad file")):
            assert reelcap.caption(model, "s3://bucket/clips", out=out) == rows
    assert list(map(json.loads, storage.read_bytes(out).splitlines())) == rows
    assert [row.get("caption") for row in rows] == [
        *map(reelcap.Captioner.load(tiny_model).caption, clips),
        None,
    ]


@pytest.mark.ray
def test_the_serve_config_file_deploys_with_the_limit_in_front(cluster, tiny_model, clips, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = yaml.safe_load((DEPLOY / "serve.yaml").read_text())
    config["applications"][0]["args"] |= {"model": str(tiny_model), "port": port, "max_upload_mb": 1}
    (tmp_path / "serve.yaml").write_text(yaml.safe_dump(config))
    address = ray.get_runtime_context().gcs_address
    command = [Path(sys.executable).with_name("serve"), "run", "serve.yaml", "--address", address]

    def is_ready():
        with suppress(httpx.ConnectError):
            return client.get("/readyz").is_success

    with subprocess.Popen(command, cwd=tmp_path) as process, connect(f"http://127.0.0.1:{port}") as client:
        try:
            wait_until(is_ready, 120)
            assert post(client, clips[0]).json()["caption"] == reelcap.Captioner.load(tiny_model).caption(
                clips[0]
            )
            assert post(client, os.urandom(3 * 10**6)).status_code == 413
            assert not descendants(psutil.Process(), "ProxyActor")
        finally:
            process.send_signal(signal.SIGINT)


def test_the_kuberay_example_sends_clients_to_the_front_alone():
    ray_service, service, _ = yaml.safe_load_all((DEPLOY / "rayservice.yaml").read_text())
    config = ServeDeploySchema.model_validate(yaml.safe_load(ray_service["spec"]["serveConfigV2"]))
    (application,) = config.applications
    assert (config.proxy_location, application.route_prefix) == ("Disabled", None)
    read_settings(
        {key: value for key, value in application.args.items() if key not in ("model", "host", "port")}
    )
    pods = [group["template"] for group in ray_service["spec"]["rayClusterConfig"]["workerGroupSpecs"]]
    (front,) = [
        pod for pod in pods if service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    ]
    (port,) = front["spec"]["containers"][0]["ports"]
    assert port == {
        "name": service["spec"]["ports"][0]["targetPort"],
        "containerPort": application.args["port"],
    }
