"""A replica. Each request names its model, so a swap restarts nothing and a request never sees two models."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from ray import serve

from captioning.captioner import Captioner
from captioning.video.pool import DecoderPool
from serving import uploads
from serving.answer import Clip, Fields, Job, answer, describe_batch
from serving.config import ServeConfig
from serving.releases import ModelCopy
from serving.schema import Options, Reply

MODELS_KEPT = 2  # during a swap, requests come for both


@dataclass(frozen=True)
class Release:
    identity: str
    fetch: Callable[[], ModelCopy]


class Replica:
    """Its event loop only hands out work: to a thread for each request, and one thread for the model."""

    def __init__(self, config: ServeConfig) -> None:
        torch.set_num_threads(config.cpus_per_replica or 1)
        uploads.remove_orphans()
        self._limits = config.limits
        self._captioners: dict[str, Captioner] = {}
        self._loading = threading.Lock()
        self._decoders = DecoderPool(config.batch_size, config.stall_timeout_s)
        self._request_threads = ThreadPoolExecutor(config.batch_size)
        self._model_thread = ThreadPoolExecutor(1)
        self._describe.set_max_batch_size(config.batch_size)  # type: ignore[attr-defined]

    async def load(self, release: Release) -> None:
        await asyncio.to_thread(self._captioner, release)

    async def caption(self, release: Release, video: bytes, options: Options) -> Reply:
        loop, job = (
            asyncio.get_running_loop(),
            Job(await asyncio.to_thread(self._captioner, release), options),
        )

        def describe(clip: Clip) -> Fields:
            result = asyncio.run_coroutine_threadsafe(self._describe(clip), loop).result()
            if isinstance(result, Exception):
                raise result
            return result

        def work() -> Reply:
            with uploads.as_file(video) as path, self._decoders.lend() as decoder:
                return answer(job, path, decoder, self._limits, describe)

        try:
            return await loop.run_in_executor(self._request_threads, work)
        finally:
            job.abandoned.set()

    # No waiting: a batch is what arrived while the model was busy with the last one.
    @serve.batch(batch_wait_timeout_s=0)
    async def _describe(self, clips: list[Clip]) -> list[Fields | Exception]:
        return await asyncio.get_running_loop().run_in_executor(self._model_thread, describe_batch, clips)

    def _captioner(self, release: Release) -> Captioner:
        if captioner := self._captioners.get(release.identity):
            return captioner
        with self._loading:
            if release.identity not in self._captioners:
                kept = list(self._captioners.items())
                spare = [backbone for _, captioner in kept for backbone in captioner.backbones]
                kept.append((release.identity, release.fetch().load(spare)))
                self._captioners = dict(kept[-MODELS_KEPT:])
            return self._captioners[release.identity]
