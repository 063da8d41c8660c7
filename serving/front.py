"""The public port. It is ours and not Ray's proxy, which holds a whole body before anything can refuse it."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from captioning.errors import ReelcapError
from serving.admission import key_for
from serving.api import create_api
from serving.follower import Follower

DRAIN_S = 30


class Port:
    """Bound at once, so that a port in use or a missing key is known before anything slow starts."""

    def __init__(self, host: str, port: int) -> None:
        self._key = key_for(host)
        is_ipv6 = ":" in host
        self._socket = socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._socket.bind((host, port))
        except (OSError, OverflowError) as error:
            self.close()
            raise ReelcapError(
                f"cannot listen on {host}:{port} ({error}); give another host or port"
            ) from None
        self.url = f"http://{f'[{host}]' if is_ipv6 else host}:{self._socket.getsockname()[1]}"

    def close(self) -> None:
        self._socket.close()

    @contextmanager
    def answering(self, follower: Follower) -> Iterator[threading.Thread]:
        """Gives the server's thread. On leaving, open requests get some time to finish."""
        config = uvicorn.Config(
            create_api(follower, self._key),
            log_config=None,
            access_log=False,
            ws="none",
            timeout_graceful_shutdown=DRAIN_S,
        )
        server, stop = uvicorn.Server(config), threading.Event()
        self._socket.listen(config.backlog)
        thread = threading.Thread(target=server.run, args=[[self._socket]], daemon=True)
        thread.start()
        following = threading.Thread(target=follower.follow, args=[stop], daemon=True)
        following.start()
        try:
            yield thread
        finally:
            server.should_exit = True
            stop.set()
            thread.join()
            following.join(DRAIN_S)  # it must not call Ray once that has stopped
