"""Filling the feature store with Ray Data."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

from captioning import storage
from captioning.datasets.clips import Clip
from captioning.features.extractor import Backbone
from captioning.features.store import FeatureStore, clip_key
from captioning.features.streams import Stream
from captioning.progress import progress_bar
from captioning.video.frames import Frames
from captioning.video.limits import VideoError
from captioning.video.pool import DecoderPool
from cluster.resources import ResourceConfig, plan_extractors
from cluster.runtime import Cluster

Job = dict[str, Any]


def extract_missing(
    cluster: Cluster,
    clips: Sequence[Clip],
    digests: Mapping[str, str],
    store: FeatureStore,
    streams: Sequence[Stream],
    weights: Mapping[str, str],
    resources: ResourceConfig,
) -> dict[str, str]:
    """Extracts what the store lacks. Returns the error, by key, of each clip that could not be read."""
    stored = set.intersection(*(store.keys(stream) for stream in streams))
    jobs = {}
    for clip in clips:
        assert clip.video
        digest = digests[clip.video.location]
        if (key := clip_key(digest, clip.start, clip.end)) not in stored:
            jobs[key] = {
                "key": key,
                "video": clip.video.location,
                "digest": digest,
                "start": clip.start,
                "end": clip.end,
            }
    if not jobs:
        return {}

    from cluster.actor_pool import map_with_actors  # only now: a run with nothing to do never imports Ray

    cluster.start()
    team, errors = plan_extractors(resources), {}
    with progress_bar("Extracting features", len(jobs)) as update:
        for row in map_with_actors(
            Extractor, (store, streams, weights, team.cpus), list(jobs.values()), team
        ):
            if row["error"]:
                errors[row["key"]] = row["error"]
            update(advance=1)
    return errors


class Extractor:
    """Decodes in child processes, one a core, while the backbones run."""

    def __init__(
        self, store: FeatureStore, streams: Sequence[Stream], weights: Mapping[str, str], cpus: int
    ) -> None:
        torch.set_num_threads(cpus)
        self.store = store
        self.backbones = [Backbone.load(stream, weights.get(stream.backbone)) for stream in streams]
        self.clips_a_call = 1 if self.backbones[0].device.type == "cpu" else 8
        self.threads, self.decoders = ThreadPoolExecutor(cpus), DecoderPool(cpus)

    def __call__(self, jobs: list[Job]) -> list[Job]:
        errors: dict[str, str] = {}
        decoded = zip(jobs, self.threads.map(partial(self._decode, errors=errors), jobs), strict=True)
        while batch := [pair for _, pair in zip(range(self.clips_a_call), decoded, strict=False)]:
            for backbone in self.backbones:
                wanted = {job["key"]: frames[backbone] for job, frames in batch if backbone in frames}
                for key, features in zip(wanted, backbone.embed(list(wanted.values())), strict=True):
                    self.store.write(backbone.stream, key, features)
        return [{"key": job["key"], "error": errors.get(job["key"], "")} for job in jobs]

    def _decode(self, job: Job, errors: dict[str, str]) -> dict[Backbone, Frames]:
        # Asked again here, as another run or a killed actor may have done this clip since the job began.
        missing = [backbone for backbone in self.backbones if not self.store.has(backbone.stream, job["key"])]
        if not missing:
            return {}
        try:
            with self.decoders.lend() as decoder, storage.local_copy(job["video"]) as path:
                span = {"start": job["start"], "end": job["end"]}
                frames = {
                    backbone: backbone.sample(decoder.sample_frames, path, **span) for backbone in missing
                }
                if storage.file_digest(path) != job["digest"]:
                    raise VideoError("the file changed during the run")
                return frames
        except (VideoError, FileNotFoundError) as error:
            errors[job["key"]] = str(error)
            return {}
