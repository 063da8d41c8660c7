"""The product's front and replica in this process, for tests whose subject is not Ray."""

import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace
from unittest import mock

import httpx
import numpy as np
import psutil
import torch
from PIL import Image, ImageDraw

from reelcap.shapes import COLOURS
from serving.answer import describe_batch
from serving.config import ServeConfig
from serving.follower import Follower
from serving.front import Port
from serving.releases import ModelCopy
from serving.replica import Release, Replica
from tests.video_clips import write_clip
from training.team import Node

KEY = "a-key-that-is-long-enough"
FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
FORM_START = b'--edge\r\nContent-Disposition: form-data; name="video"; filename="a.mp4"\r\n\r\n'


class UnbatchedReplica(Replica):
    """Serve's batching works only inside a deployment."""

    _describe = mock.AsyncMock(side_effect=lambda clip: describe_batch([clip])[0])
    _describe.set_max_batch_size = mock.Mock()


class LocalReplicas:
    def __init__(self, config):
        with mock.patch.object(torch, "set_num_threads"):
            self.replica = UnbatchedReplica(config)
        self.caption = self.replica.caption

    def load(self, model, timeout_s):
        release = Release(model.manifest.identity, lambda: model)
        self.replica._captioner(release)
        return release

    def count(self):
        return 1


@contextmanager
def local_server(model, key="", **settings):
    config = ServeConfig(**settings).sized_for([Node(1, 0)])
    follower = Follower(str(model), ModelCopy.read(model), LocalReplicas(config), config)
    with mock.patch.dict("os.environ", REELCAP_API_KEY=key):
        port = Port("127.0.0.1", 0)
    with closing(port), port.answering(follower), connect(port.url) as client:
        yield SimpleNamespace(url=port.url, client=client, follower=follower)


def connect(url):
    return httpx.Client(base_url=url, timeout=120, trust_env=False, limits=httpx.Limits(max_connections=None))


def post(client, video, headers=None, **options):
    content = video if isinstance(video, bytes) else video.read_bytes()
    return client.post("/v1/captions", files={"video": content}, params=options, headers=headers)


def begin_upload(server, length, sent=b""):
    connection = socket.create_connection(("127.0.0.1", server.client.base_url.port), timeout=60)
    head = f"POST /v1/captions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n"
    connection.sendall(f"{head}Content-Type: {FORM['Content-Type']}\r\n\r\n".encode() + FORM_START + sent)
    return connection


def variant(model, folder, renamed=None, **fields):
    """A copy of a model, with other words or other fields in its manifest."""
    shutil.copytree(model, folder, dirs_exist_ok=True)
    manifest = json.loads((folder / "model.json").read_text())
    manifest["vocabulary"] = [(renamed or {}).get(word, word) for word in manifest["vocabulary"]]
    (folder / "model.json").write_text(json.dumps(manifest | fields))
    return folder


def write_shots(path, colours, frames_a_shot=20, codec="libx264"):
    """A circle of each colour in turn, at 10 frames a second, on backgrounds that make plain cuts."""
    pictures = []
    for shot, colour in enumerate(colours):
        for frame in range(frames_a_shot):
            picture = Image.new("RGB", (128, 128), (70 * (shot % 2),) * 3)
            ImageDraw.Draw(picture).circle((45 + 35 * (shot % 2) + frame / 4, 64), 34, COLOURS[colour])
            pictures.append(np.asarray(picture))
    write_clip(path, pictures, codec)
    return path


@contextmanager
def load(client, video, clients):
    """Keeps `clients` requests open. Gives the list that their replies go to."""
    replies, stop = [], threading.Event()

    def send():
        while not stop.is_set():
            replies.append(reply := post(client, video))
            stop.wait(int(reply.headers.get("Retry-After", 0)))

    with ThreadPoolExecutor(clients) as threads:
        senders = [threads.submit(send) for _ in range(clients)]
        try:
            yield replies
        finally:
            stop.set()
    for sender in senders:
        sender.result()


def descendants(process, title):
    """The processes below one of ours whose command line holds `title`."""
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * (title in " ".join(child.cmdline()))
    return found
