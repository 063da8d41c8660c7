import asyncio
import os
import subprocess
import sys
import tempfile
import threading

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from captioning.captioner import Captioner
from captioning.errors import ReelcapError
from captioning.saliency import saliency
from captioning.search import SearchConfig
from captioning.video.frames import Frames
from serving import uploads
from serving.answer import Clip, Job, describe_batch
from serving.config import ServeConfig, read_settings
from serving.front import Port
from serving.schema import Options
from tests.servers import FORM, FORM_START, KEY, begin_upload, local_server, post, write_shots
from tests.video_clips import write_clip
from tests.waiting import wait_until
from training.team import Node


@pytest.fixture(scope="module")
def server(tiny_model):
    with local_server(tiny_model, max_upload_mb=1, max_pixels=200 * 200, max_duration_s=20) as server:
        yield server


@pytest.fixture(scope="module")
def captioner(tiny_model):
    return Captioner.load(tiny_model)


@pytest.fixture(scope="module")
def clips(shapes):
    return sorted(shapes.videos.iterdir())[-12::3]


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_the_reply_has_the_caption_of_the_library_call(server, captioner, clips):
    for clip in clips:
        reply = post(server.client, clip).json()
        assert reply.keys() == {"caption", "log_probability", "model", "seconds"}
        assert (reply["caption"], reply["model"]) == (captioner.caption(clip), captioner.manifest.identity)


def test_options_work_in_the_query_and_in_the_form(server, captioner, clips):
    expected = captioner.describer.describe(
        [captioner.features(clips[0])], SearchConfig(beam_width=7, forecast=True)
    )[0]
    in_form = server.client.post(
        "/v1/captions", files={"video": clips[0].read_bytes()}, data={"alternatives": 7, "beam_width": 7}
    )
    for reply in in_form, post(server.client, clips[0], alternatives=7, beam_width=7):
        assert [found["caption"] for found in reply.json()["alternatives"]] == [c.text for c in expected]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"beam_width": 17}, "beam_width"),
        ({"beam_width": "wide"}, "beam_width"),
        ({"beam_width": 2, "alternatives": 3}, "alternatives cannot be over"),
        ({"path": "clip.mp4"}, "path"),
    ],
)
def test_a_wrong_option_is_named(server, clips, options, cause):
    in_form = server.client.post("/v1/captions", files={"video": clips[0].read_bytes()}, data=options)
    for reply in in_form, post(server.client, clips[0], **options):
        assert (reply.status_code, cause in reply.json()["error"]) == (422, True)


def test_segments_have_times_saliency_and_subtitles(server, captioner, tmp_path):
    video = write_shots(tmp_path / "shots.mp4", ["red", "blue", "yellow"])
    reply = post(server.client, video, segments=True, saliency=True).json()
    assert [(s["start"], s["end"]) for s in reply["segments"]] == [(0, 2), (2, 4), (4, 6)]
    for segment in reply["segments"]:
        assert all(segment["start"] <= time < segment["end"] for time in segment["saliency"]["times"])
    assert (
        f"2\n00:00:02,000 --> 00:00:04,000\n{reply['segments'][1]['caption']}\n" in reply["subtitles"]["srt"]
    )
    expected = saliency(captioner.describer, captioner.features(video), reply["caption"])
    assert reply["saliency"]["words"] == reply["caption"].split()
    np.testing.assert_allclose(reply["saliency"]["by_region"], expected.by_region, atol=1e-3)


def test_bad_uploads_get_their_cause_and_leave_no_file(server, clips, tmp_path, monkeypatch):
    write_clip(tmp_path / "wide.mp4", [np.zeros((64, 1000, 3), np.uint8)])
    write_clip(tmp_path / "long.mp4", [np.zeros((16, 16, 3), np.uint8)] * 30, fps=1)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for content, status, cause in [
        (b"", 422, "empty"),
        (b"no video" * 100, 422, "not a video"),
        (clips[0].read_bytes()[:900], 422, "cut short"),
        (f"ffconcat version 1.0\nfile '{clips[0]}'\n".encode(), 422, "not a video"),
        (
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{clips[0]}\n#EXT-X-ENDLIST\n".encode(),
            422,
            "not a",
        ),
        (tmp_path / "wide.mp4", 413, "pixels"),
        (tmp_path / "long.mp4", 413, "longer"),
        (bytes(1_000_001), 413, "over the limit"),
        (bytes(3_000_000), 413, "over the limit of 1 MB"),
    ]:
        reply = post(server.client, content)
        assert reply.status_code == status and cause in reply.json()["error"], reply.text
    assert not list(scratch.iterdir())


def test_a_body_that_is_no_upload_is_explained(server, clips):
    for body in {"data": {"video": str(clips[0])}}, {"json": {}}, {"files": {"file": b"x"}}, {}:
        reply = server.client.post("/v1/captions", **body)
        assert reply.status_code == 422 and "form field video" in reply.json()["error"]
    assert server.client.post("/v1/captions", content=b"rubbish", headers=FORM).status_code == 400


def test_the_byte_limit_holds_with_and_without_a_length(server):
    with begin_upload(server, 2 * 10**9) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    chunks = iter([FORM_START, *[bytes(100_000)] * 30])
    assert server.client.post("/v1/captions", content=chunks, headers=FORM).status_code == 413
    assert metrics(server.client)["reelcap_held_bytes",] == 0


def test_overload_is_refused_until_the_uploads_end(tiny_model, clips):
    with local_server(tiny_model, max_requests=2, max_upload_mb=1, max_held_mb=1) as server:
        with begin_upload(server, 10**6, bytes(900_000)):
            wait_until(lambda: metrics(server.client)["reelcap_held_bytes",] >= 900_000)
            too_many_bytes = post(server.client, bytes(500_000))
            with begin_upload(server, 10**6):
                wait_until(lambda: metrics(server.client)["reelcap_open_requests",] == 2)
                too_many_requests = post(server.client, clips[0])
                assert server.client.get("/healthz").status_code == 200
        for reply in too_many_bytes, too_many_requests:
            assert (reply.status_code, reply.headers["Retry-After"]) == (429, "1")
        wait_until(lambda: metrics(server.client)["reelcap_open_requests",] == 0)
        assert post(server.client, clips[0]).status_code == 200


@pytest.mark.parametrize(("setting", "status"), [("stall_timeout_s", b"408"), ("timeout_s", b"504")])
def test_a_slow_upload_gives_up_its_place(tiny_model, setting, status):
    with local_server(tiny_model, **{setting: 0.2}) as server, begin_upload(server, 10**6) as connection:
        assert connection.recv(12) == b"HTTP/1.1 " + status


def test_work_is_cancelled_when_its_client_leaves(server, clips, monkeypatch):
    started, cancelled = threading.Event(), threading.Event()

    async def never(*arguments):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    monkeypatch.setattr(server.follower.replicas, "caption", never)
    rest = b"x\r\n--edge--\r\n"
    with begin_upload(server, len(FORM_START + rest), rest):
        assert started.wait(60)
    assert cancelled.wait(60)


def test_in_one_batch_each_clip_keeps_its_options_and_one_that_fails_fails_alone(captioner, clips):
    widths = [1, 4, 4, 2]
    batch = [
        Clip(Job(captioner, Options(beam_width=width, alternatives=width)), captioner.sample(str(clip)))
        for clip, width in zip(clips, widths, strict=True)
    ]
    (frames,) = batch[1].frames
    broken = Clip(batch[1].job, [Frames(frames.pixels[..., :2], frames.times)])
    failure, *results = describe_batch([broken, *batch])
    assert isinstance(failure, RuntimeError)
    for clip, width, result in zip(clips, widths, results, strict=True):
        (alone,) = captioner.describer.describe(
            [captioner.features(clip)], SearchConfig(beam_width=width, forecast=True)
        )
        assert [found["caption"] for found in result["alternatives"]] == [found.text for found in alone]
    assert len({result["caption"] for result in results}) > 1


def test_a_key_guards_all_but_the_probes_and_the_page(tiny_model, clips):
    with local_server(tiny_model, key=KEY) as server:
        for path in "/", "/page/page.css", "/healthz", "/readyz", "/docs", "/openapi.json":
            assert server.client.get(path).status_code == 200
        for given, status in [(None, 401), ("wrong", 401), (KEY[:-1], 401), ("é", 401), (KEY, 200)]:
            headers = given and {"Authorization": f"Bearer {given}".encode()}
            replies = [server.client.get(path, headers=headers) for path in ("/metrics", "/v1/status")]
            assert {r.status_code for r in [*replies, post(server.client, clips[0], headers)]} == {status}
        with begin_upload(server, 10**6) as connection:
            assert connection.recv(12) == b"HTTP/1.1 401"


def test_without_a_key_other_sites_pages_are_refused(server, clips):
    assert post(server.client, clips[0], {"Origin": server.url}).status_code == 200
    for headers in (
        {"Origin": "http://site.example"},
        {"Host": "site.example", "Origin": "http://site.example"},
    ):
        assert post(server.client, clips[0], headers).status_code == 403


@pytest.mark.parametrize(("host", "key"), [("0.0.0.0", ""), ("", ""), ("::", " "), ("0.0.0.0", "short")])
def test_a_public_host_needs_a_key(host, key, monkeypatch):
    monkeypatch.setenv("REELCAP_API_KEY", key)
    with pytest.raises(ReelcapError, match="API key"):
        Port(host, 0)


def test_a_port_in_use_is_named(server):
    with pytest.raises(ReelcapError, match="cannot listen"):
        Port("127.0.0.1", httpx.URL(server.url).port)


def test_metrics_count_requests_and_stages(server, clips):
    post(server.client, clips[0])
    before = metrics(server.client)
    post(server.client, clips[0]), post(server.client, b"")
    grown = {name: value - before.get(name, 0) for name, value in metrics(server.client).items()}
    assert grown["reelcap_requests_total", "200"] == grown["reelcap_requests_total", "422"] == 1
    for stage in "upload", "waiting", "decode", "features", "search", "total":
        assert grown["reelcap_stage_seconds_count", stage] == 1


def test_openapi_describes_the_upload_and_its_options(server):
    operation = server.client.get("/openapi.json").json()["paths"]["/v1/captions"]["post"]
    assert {parameter["name"] for parameter in operation["parameters"]} == set(Options.model_fields)
    assert "video" in operation["requestBody"]["content"]["multipart/form-data"]["schema"]["properties"]


def test_only_the_uploads_of_killed_replicas_are_swept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    killed = "import os, serving.uploads as u\nwith u.as_file(b'x'): os._exit(0)"
    subprocess.run([sys.executable, "-c", killed], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
    with uploads.as_file(b"in use") as path:
        assert len(list(tmp_path.iterdir())) == 2
        uploads.remove_orphans()
        assert list(map(str, tmp_path.iterdir())) == [path]


@pytest.mark.parametrize(
    ("settings", "nodes", "sizes"),
    [
        ({}, [Node(2, 0)], (2, 1, 0)),
        ({}, [Node(32, 0)], (8, 4, 0)),
        ({}, [Node(2, 0)] * 16, (8, 2, 0)),
        ({}, [Node(16, 2), Node(64, 0)], (2, 4, 1)),
        ({"gpus_per_replica": 0.25}, [Node(8, 1)], (4, 2, 0.25)),
        ({"max_replicas": 1}, [Node(2, 0)], (1, 2, 0)),
        ({"min_replicas": 0}, [Node(0, 0)], (1, 1, 0)),
    ],
)
def test_sizes_follow_from_the_cluster(settings, nodes, sizes):
    config = ServeConfig(**settings).sized_for(nodes)
    assert (config.max_replicas, config.cpus_per_replica, config.gpus_per_replica) == sizes


@pytest.mark.parametrize(
    "settings", [{"min_replicas": 3}, {"cpus_per_replica": 3}, {"gpus_per_replica": 0.5}]
)
def test_replicas_that_cannot_fit_are_refused(settings):
    with pytest.raises(ReelcapError, match="has room for"):
        ServeConfig(**settings).sized_for([Node(2, 0)]).require_room([Node(2, 0)])


def test_a_wrong_setting_names_the_nearest():
    assert read_settings(["serve.max_replicas=3", "min_replicas = 0"]) == ServeConfig(
        max_replicas=3, min_replicas=0
    )
    with pytest.raises(ReelcapError, match=r"nearest is serve\.max_replicas"):
        read_settings(["max_replica=3"])
