"""The Ray Serve application: with its front in this process, or whole from a Serve config file."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from ray import serve
from ray.serve.handle import DeploymentHandle

from captioning import storage
from captioning.errors import ReelcapError
from serving.config import ServeConfig, read_settings
from serving.follower import Follower
from serving.front import DRAIN_S, Port
from serving.releases import ModelCopy
from serving.replicas import Replicas, bind_replicas
from training.team import running_nodes


@contextmanager
def deployed(folder: str, model: ModelCopy, port: Port, config: ServeConfig) -> Iterator[threading.Thread]:
    """Replicas on the Ray that is running, behind a front in this process."""
    # The same name on a restart replaces what a killed server left on the cluster.
    name = f"reelcap-{socket.gethostname()}-{port.url.rpartition(':')[2]}"
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    serve.start(proxy_location="Disabled")
    with ExitStack() as cleanup:
        cleanup.callback(_remove, name)
        handle = serve.run(bind_replicas(config), name=name, route_prefix=None)
        # A handle keeps reporting its load, and once Ray has stopped that would start a new one.
        cleanup.callback(handle.shutdown)
        yield cleanup.enter_context(port.answering(Follower(folder, model, Replicas(handle), config)))


def _remove(name: str) -> None:
    serve.delete(name)
    if not serve.status().applications:
        serve.shutdown()  # or the next user of the cluster would find Serve with its proxies off


def build(arguments: dict[str, Any]) -> serve.Application:
    """For `import_path: serving.app:build`. Takes `model`, `host`, `port` and the settings of `serve`."""
    settings = dict(arguments)
    if "model" not in settings:
        raise ReelcapError("the application's args need model: a model folder or a live folder")
    model, host, port = settings.pop("model"), settings.pop("host", "127.0.0.1"), settings.pop("port", 8000)
    config = read_settings(settings).sized_for(list(running_nodes().values()))
    front = serve.deployment(
        Front,
        ray_actor_options={"num_cpus": 0},
        max_replicas_per_node=1,
        graceful_shutdown_timeout_s=DRAIN_S + 5,
    )
    return front.bind(storage.absolute(model), host, int(port), config, bind_replicas(config))


class Front:
    """The front as a deployment. It has no method that Ray's proxy could call."""

    async def __init__(  # type: ignore[misc]  # Serve awaits it
        self, folder: str, host: str, port: int, config: ServeConfig, handle: DeploymentHandle
    ) -> None:
        self._cleanup = ExitStack()
        bound = self._cleanup.enter_context(closing(Port(host, port)))
        follower = await asyncio.to_thread(Follower, folder, ModelCopy.read(folder), Replicas(handle), config)
        self._thread = self._cleanup.enter_context(bound.answering(follower))

    def check_health(self) -> None:
        if not self._thread.is_alive():
            raise RuntimeError("the HTTP server has stopped")

    def __del__(self) -> None:
        self._cleanup.close()
