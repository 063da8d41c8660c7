import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from threading import Thread

from captioning import storage
from captioning.progress import say
from captioning.storage import Location
from cluster.nodes import possible_nodes
from cluster.runtime import Cluster
from serving.app import deployed
from serving.config import Overrides, read_settings
from serving.front import Port
from serving.releases import ModelCopy


def serve(
    model: Location,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    settings: Overrides = (),
    address: str | None = None,
) -> None:
    """Answers HTTP requests until it is interrupted."""
    with (
        suppress(KeyboardInterrupt),
        running_server(model, host, port, settings, address) as (url, thread),
    ):
        say(f"Serving on {url}\nOpen it in a browser, or run: curl -F video=@clip.mp4 {url}/v1/captions")
        # An interrupted join() takes the thread for ended, and open requests would not be waited for.
        while thread.is_alive():
            time.sleep(1)


@contextmanager
def running_server(
    model: Location,
    host: str = "127.0.0.1",
    port: int = 0,
    settings: Overrides = (),
    address: str | None = None,
) -> Iterator[tuple[str, Thread]]:
    """The URL of a server that is ready, and its thread. Port 0 is any free one."""
    config = read_settings(settings)
    with closing(Port(host, port)) as bound:
        copy = ModelCopy.read(model)
        say(f"Starting the server with model {copy.manifest.identity}")
        with Cluster(address) as cluster:
            cluster.start()
            config = config.sized_for(nodes := possible_nodes())
            config.require_room(nodes)
            with deployed(storage.absolute(model), copy, bound, config) as thread:
                yield bound.url, thread
