"""Who gets in, and with how much. All of it is decided before or while a body arrives."""

import asyncio
import ipaddress
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import HTTPException, Request
from starlette.types import Message

from captioning.errors import ReelcapError
from serving.config import MEGABYTE, ServeConfig

KEY_VARIABLE = "REELCAP_API_KEY"
SHORTEST_KEY = 16
FORM_BYTES = 16_384  # what a form adds to its file


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def key_for(host: str) -> str | None:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not key and is_loopback(host):
        return None
    if len(key) < SHORTEST_KEY or not (key.isascii() and key.isprintable()):
        raise ReelcapError(
            f"serving on {host or 'all addresses'} needs an API key of {SHORTEST_KEY} or more "
            f"ASCII characters: export {KEY_VARIABLE}=$(openssl rand -hex 24)"
        )
    return key


def check_caller(request: Request, key: str | None, given: str) -> None:
    if key:
        if not secrets.compare_digest(given.encode(), key.encode()):
            message = "send the API key in the header Authorization: Bearer KEY"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        return
    # Any web page can make a browser post to loopback, also under the page's own name by rebinding it.
    origin = request.headers.get("origin")
    is_own_page = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_own_page or not is_loopback(request.url.hostname or ""):
        raise HTTPException(
            403, f"without {KEY_VARIABLE}, this server answers only its own page, as localhost"
        )


def busy(cause: str, status: int = 503) -> HTTPException:
    return HTTPException(status, cause, {"Retry-After": "1"})


class Admission:
    """Used from one event loop, so the counts need no lock."""

    def __init__(self, config: ServeConfig) -> None:
        self._config = config
        self.requests = self.bytes = 0

    @contextmanager
    def admit(self, request: Request) -> Iterator[Request]:
        """The same request, with a body that ends in an error once it is too large or too slow."""
        self._check_size(int(request.headers.get("content-length", 0)))
        if self.requests >= (self._config.max_requests or 1):
            raise busy("the server has as many requests as it can take; try again shortly", 429)
        received = 0

        async def receive() -> Message:
            nonlocal received
            try:
                async with asyncio.timeout(self._config.stall_timeout_s):
                    message = await request.receive()
            except TimeoutError:
                raise HTTPException(408, "the upload stalled", {"Connection": "close"}) from None
            size = len(message.get("body", b""))
            received, self.bytes = received + size, self.bytes + size
            self._check_size(received)
            if self.bytes > self._config.max_held_mb * MEGABYTE + FORM_BYTES:
                raise busy("the server holds as much video as it can; try again shortly", 429)
            return message

        self.requests += 1
        try:
            yield Request(request.scope, receive)
        finally:
            self.requests, self.bytes = self.requests - 1, self.bytes - received

    def _check_size(self, size: int) -> None:
        if size > self._config.limits.bytes + FORM_BYTES:
            raise HTTPException(413, f"the upload is over the limit of {self._config.max_upload_mb:g} MB")
