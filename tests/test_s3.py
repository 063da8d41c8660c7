import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file, save, save_file

import reelcap
from captioning import storage
from captioning.backbones.weights import find_weights
from captioning.datasets.videos import find_videos
from captioning.errors import ReelcapError
from captioning.features.cache import DownloadCache, download_cache
from captioning.features.store import FeatureStore
from captioning.s3 import S3
from cluster.runtime import Cluster
from cluster.survey import survey_videos
from reelcap import run_lock
from tests.ray_nodes import free_port
from tests.s3_server import running_s3, upload
from tests.without_ray import prepare_without_ray, train_without_ray


@pytest.fixture(scope="module")
def server():
    with running_s3() as server:
        yield server


@pytest.fixture
def s3(server):
    server.log.clear()
    yield server
    server.refusal = lambda request: None
    S3.clear_instance_cache()


@pytest.fixture(scope="module")
def data(server, shapes):
    return upload(shapes.videos, "s3://bucket/videos"), upload(shapes.captions, "s3://bucket/captions.csv")


def test_a_run_on_s3_gives_the_local_model_and_fetches_each_feature_once(s3, data, tiny_settings, tiny_model):
    download_cache.cache_clear()
    run = train_without_ray(*data, "s3://bucket/run", tiny_settings)
    assert storage.read_json(f"{run.folder}/model/model.json") == storage.read_json(tiny_model / "model.json")
    fetched = [request.path for request in s3.seen("GET", r"/features/.*safetensors")]
    assert len(fetched) == len(set(fetched)) == 48
    s3.log.clear()
    prepare_without_ray(*data, "s3://bucket/run", tiny_settings)
    assert not s3.seen("GET", r"\.mp4")


@pytest.mark.parametrize("where", ["s3", "disk"])
def test_a_changed_video_or_backbone_gets_fresh_features(s3, where, shapes, tiny_settings, tmp_path):
    root = "s3://bucket/changing" if where == "s3" else str(tmp_path)
    sources = sorted(shapes.videos.iterdir())
    storage.write_bytes(f"{root}/c.csv", b"video,caption,split\na.mp4,a a a a a,train\n")
    weights, numbers = tmp_path / "weights.safetensors", itertools.count()
    state = load_file(tiny_settings[1].partition("=")[2])
    settings = [*tiny_settings, f"features.weights.test_convnext={weights}"]

    def features(video, scale):
        upload(video, f"{root}/videos/a.mp4")
        if where == "disk":
            os.utime(f"{root}/videos/a.mp4", (0, 0))  # as `cp -p` and `rsync -t` can leave it
        save_file({name: tensor * scale for name, tensor in state.items()}, weights)
        with mock.patch("reelcap.fitting.store_location", return_value=f"{root}/store"):
            run = prepare_without_ray(f"{root}/videos", f"{root}/c.csv", f"{root}/{next(numbers)}", settings)
        return run.data.features(run.data.train[0].key)

    first = features(sources[0], 1)
    assert not torch.equal(features(sources[5], 1), first)
    assert not torch.equal(features(sources[0], 1.5), first)
    assert torch.equal(features(sources[0], 1), first)


def test_a_video_that_changes_after_the_listing_is_not_remembered(s3, shapes):
    old, new, *_ = sorted(shapes.videos.iterdir())
    listed, store = find_videos(upload(old, "s3://bucket/late/a.mp4")), FeatureStore("s3://bucket/late-store")
    upload(new, listed[0].location)
    survey_videos(Cluster(), listed, store)
    assert store.known_videos() == {}


@pytest.mark.parametrize("error", [(500, "InternalError"), (503, "SlowDown"), (502, "BadGateway")])
def test_errors_that_pass_are_retried(s3, error):
    refusals = itertools.cycle([error, None])
    s3.refusal = lambda request: next(refusals)
    storage.write_bytes("s3://bucket/flaky/a", b"whole")
    assert storage.read_bytes("s3://bucket/flaky/a") == b"whole"
    assert storage.names_in("s3://bucket/flaky") == ["a"]


@pytest.mark.parametrize(
    ("bucket", "variables", "refusal", "message"),
    [
        ("absent", {}, None, "there is no S3 bucket absent"),
        ("bucket", {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, None, "no credentials"),
        ("bucket", {"AWS_SECRET_ACCESS_KEY": ""}, None, "no credentials"),
        ("bucket", {"AWS_PROFILE": "absent"}, None, "absent"),
        ("bucket", {}, (403, "InvalidAccessKeyId"), "refused access to s3://bucket/a"),
        ("bucket", {}, (400, "ExpiredToken"), "s3://bucket/a"),
        ("bucket", {}, (500, "InternalError"), "S3 failed on s3://bucket/a"),
        ("bucket", {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, None, "Could not connect"),
        ("bucket", {"AWS_ENDPOINT_URL": "127.0.0.1:9000"}, None, "AWS_ENDPOINT_URL"),
    ],
)
def test_errors_that_stay_are_one_line(s3, monkeypatch, bucket, variables, refusal, message):
    for name, value in (variables | {"AWS_MAX_ATTEMPTS": "1"}).items():
        monkeypatch.setenv(name, value)
    s3.refusal = lambda request: refusal
    for call in (
        storage.read_bytes,
        storage.exists,
        find_videos,
        lambda file: storage.write_bytes(file, b""),
    ):
        with pytest.raises(ReelcapError, match=message) as raised:
            call(f"s3://{bucket}/a")
        assert "\n" not in str(raised.value)


def test_a_missing_object_is_named(s3):
    with pytest.raises(FileNotFoundError, match=r"s3://bucket/absent\.yaml"):
        storage.read_bytes("s3://bucket/absent.yaml")


def test_the_cache_keeps_to_its_limit_and_keeps_no_damaged_file(s3, monkeypatch, tmp_path):
    monkeypatch.setenv("REELCAP_CACHE", str(tmp_path))
    monkeypatch.setenv("REELCAP_CACHE_GB", "0.001")
    cache, content = DownloadCache(), save({"whole": torch.zeros(25_000)})
    storage.write_bytes("s3://bucket/cached/0", content[:100])
    with pytest.raises(Exception, match="deserializing"):
        cache.read("s3://bucket/cached/0")
    for number in range(30):
        storage.write_bytes(f"s3://bucket/cached/{number}", content)
        assert cache.read(f"s3://bucket/cached/{number}") == content
        assert sum(file.stat().st_size for file in tmp_path.rglob("*.val")) <= 1e6


def test_staged_weights_need_only_s3(s3, tiny_settings, monkeypatch):
    published = tiny_settings[1].partition("=")[2]
    with mock.patch("huggingface_hub.hf_hub_download", return_value=published):
        reelcap.weights("test_convnext", out="s3://bucket/weights/")
    monkeypatch.setenv("REELCAP_WEIGHTS", "s3://bucket/weights")
    assert storage.file_digest(find_weights("test_convnext")) == storage.file_digest(published)
    with pytest.raises(ReelcapError, match="reelcap weights vgg16 --out s3://bucket/weights"):
        find_weights("vgg16")


def test_a_run_on_s3_has_one_command_at_a_time(s3, monkeypatch):
    monkeypatch.setattr(run_lock, "BEAT_SECONDS", 0.5)
    run, lock = "s3://bucket/held", "s3://bucket/held/.lock"
    storage.write_bytes(lock, b"of a command that was killed")
    with run_lock.hold_run(run), ThreadPoolExecutor() as other, pytest.raises(ReelcapError, match="another"):
        other.submit(run_lock.hold_run(run).__enter__).result()
    assert not storage.exists(lock)
    with pytest.raises(ReelcapError, match="another command"), run_lock.hold_run(run):
        for _ in range(300):
            storage.write_bytes(lock, b"of a command that took over while this one was paused")
            time.sleep(0.1)
    assert storage.exists(lock)
