"""The HTTP API and the page."""

import asyncio
import time
from collections.abc import Coroutine
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from captioning.errors import ReelcapError
from captioning.video.limits import VideoError, VideoTooLarge
from serving.admission import Admission, busy, check_caller
from serving.follower import Follower
from serving.schema import Failure, Options, Reply

CAPTIONS = "/v1/captions"
PAGE = Path(__file__).with_name("page")
PAGE_POLICY = (
    "default-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
CLIENT_LEFT = 499
UPLOAD_SCHEMA = {
    "type": "object",
    "required": ["video"],
    "properties": {"video": {"type": "string", "format": "binary"}},
}
FAILURES = {
    401: "The API key is missing or wrong",
    408: "The upload stalled",
    413: "Over the limit on bytes, pixels or duration",
    422: "Not a video, or an option is wrong",
    429: "Overloaded; see Retry-After",
    503: "A replica was lost; see Retry-After",
    504: "Over the time limit",
}

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def create_api(follower: Follower, key: str | None) -> FastAPI:
    api = FastAPI(title="reelcap", version=version("reelcap"), redoc_url=None)
    config, metrics, admission = follower.config, follower.metrics, Admission(follower.config)
    metrics.open_requests.set_function(lambda: admission.requests)
    metrics.held_bytes.set_function(lambda: admission.bytes)

    async def authorized(request: Request, bearer: Bearer) -> None:
        check_caller(request, key, bearer.credentials if bearer else "")

    # The body is no parameter, or FastAPI would read all of it before any check.
    @api.post(
        CAPTIONS,
        dependencies=[Depends(authorized)],
        response_model_exclude_none=True,
        responses={status: {"model": Failure, "description": text} for status, text in FAILURES.items()},
        openapi_extra={"requestBody": {"content": {"multipart/form-data": {"schema": UPLOAD_SCHEMA}}}},
    )
    async def caption(request: Request, options: Annotated[Options, Query()]) -> Reply:
        """Captions the uploaded video. Options can also be sent as fields of the form."""
        start = time.perf_counter()
        with admission.admit(request) as bounded:
            async with asyncio.timeout(config.timeout_s):
                video, options = await _read_form(bounded, options)
                upload_s = time.perf_counter() - start
                reply = await _unless_client_leaves(
                    request, follower.replicas.caption(follower.release, video, options)
                )
        total_s = time.perf_counter() - start
        waiting_s = max(0, total_s - upload_s - sum(reply.seconds.values()))
        seconds = {"upload": upload_s, "waiting": waiting_s, **reply.seconds, "total": total_s}
        reply.seconds = {stage: round(value, 4) for stage, value in seconds.items()}
        for stage, value in seconds.items():
            metrics.stages.labels(stage).observe(value)
        metrics.requests.labels(200).inc()
        return reply

    @api.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @api.get("/readyz", responses={503: {"model": Failure}})
    async def readiness() -> dict[str, str]:
        if not follower.replica_count and config.min_replicas:
            raise busy("no replica is running")
        return {"status": "ready", "model": follower.release.identity}

    @api.get("/v1/status", dependencies=[Depends(authorized)])
    async def status() -> dict[str, Any]:
        """The model, why a newer one was refused if one was, and the settings."""
        return {
            "model": follower.release.identity,
            "refused": follower.refusal,
            "replicas": follower.replica_count,
            "settings": config.model_dump(),
        }

    @api.get("/metrics", dependencies=[Depends(authorized)], response_class=Response)
    async def prometheus() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @api.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(PAGE / "index.html", headers={"Content-Security-Policy": PAGE_POLICY})

    api.mount("/page", StaticFiles(directory=PAGE))

    async def fail(request: Request, error: Exception) -> JSONResponse:
        refusal = _as_http(error)
        if request.url.path == CAPTIONS:
            metrics.requests.labels(refusal.status_code).inc()
        return JSONResponse({"error": refusal.detail}, refusal.status_code, refusal.headers)

    expected = (HTTPException, RequestValidationError, ValidationError, ReelcapError, TimeoutError)
    for kind in (*expected, ClientDisconnect, Exception):
        api.add_exception_handler(kind, fail)
    return api


async def _read_form(request: Request, options: Options) -> tuple[bytes, Options]:
    """The file waits on disk, without a name, until all of it has come. Its own name is never used."""
    async with request.form(max_files=1, max_fields=8, max_part_size=1024) as form:
        fields = dict(form)
        video = fields.pop("video", None)
        if not isinstance(video, UploadFile):
            raise HTTPException(422, "send the file in the form field video, as in curl -F video=@clip.mp4")
        options = Options.model_validate(options.model_dump() | fields)
        return await video.read(), options


async def _unless_client_leaves(request: Request, work: Coroutine[Any, Any, Reply]) -> Reply:
    # With the body read, the only message that can still come is the disconnection.
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _as_http(error: Exception) -> HTTPException:
    match error:
        case HTTPException():
            return error
        case RequestValidationError() | ValidationError():
            fault = error.errors()[0]
            names = [f"{name}: " for name in fault["loc"] if name != "query"]
            return HTTPException(422, "".join(names) + fault["msg"].removeprefix("Value error, "))
        case VideoError():
            return HTTPException(413 if isinstance(error, VideoTooLarge) else 422, str(error))
        case ReelcapError():
            return busy(str(error))
        case TimeoutError():
            return HTTPException(504, "the request took longer than the server allows")
        case ClientDisconnect():
            return HTTPException(CLIENT_LEFT, "the client left")
    return HTTPException(500, "the server failed; its log has the cause")
