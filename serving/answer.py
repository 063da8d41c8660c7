"""One request's work on a replica, and the model's part of it for a batch of requests."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from captioning.caption_files import SUBTITLE_FORMATS, render_rows
from captioning.captioner import Captioner
from captioning.describer import Caption
from captioning.saliency import saliency
from captioning.search import SearchConfig
from captioning.video.frames import Frames
from captioning.video.isolated import IsolatedDecoder
from captioning.video.limits import Limits
from captioning.writers import merge_neighbours
from serving.schema import Options, Reply

Fields = dict[str, Any]


@dataclass
class Job:
    captioner: Captioner
    options: Options
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    abandoned: threading.Event = field(default_factory=threading.Event)

    @property
    def search(self) -> SearchConfig:
        own = self.captioner.describer.search
        width = self.options.beam_width or max(own.beam_width, self.options.alternatives)
        return own.model_copy(update={"beam_width": width})


@dataclass(frozen=True)
class Clip:
    job: Job
    frames: list[Frames]


def answer(
    job: Job, path: str, decoder: IsolatedDecoder, limits: Limits, describe: Callable[[Clip], Fields]
) -> Reply:
    """Blocks. `describe` takes a clip through `describe_batch`, with whatever other clips are waiting."""
    with _timed("decode", [job]):
        frames = job.captioner.sample(path, partial(decoder.sample_frames, limits=limits))
    fields = describe(Clip(job, frames))
    if job.options.segments:
        segments = list(merge_neighbours(_segments(job, path, decoder, limits, describe)))
        subtitles = {format: render_rows(segments, format) for format in SUBTITLE_FORMATS}
        fields |= {"segments": segments, "subtitles": subtitles}
    return Reply(**fields, model=job.captioner.manifest.identity, seconds=job.seconds)


def _segments(
    job: Job, path: str, decoder: IsolatedDecoder, limits: Limits, describe: Callable[[Clip], Fields]
) -> Iterator[Fields]:
    segments = job.captioner.scan(path, decoder, limits)
    while not job.abandoned.is_set():
        with _timed("decode", [job]):
            segment = next(segments, None)
        if segment is None:
            return
        span = {"video": "", "start": round(segment.start, 3), "end": round(segment.end, 3)}
        yield span | describe(Clip(job, segment.frames))


def describe_batch(clips: Sequence[Clip]) -> list[Fields | Exception]:
    """Clips share the model's calls where they share its settings. One that fails fails alone."""
    groups = defaultdict(list)
    for index, clip in enumerate(clips):
        groups[clip.job.captioner, clip.job.search].append(index)
    results: dict[int, Fields | Exception] = {}
    for indices in groups.values():
        try:
            results |= zip(indices, _describe_alike([clips[index] for index in indices]), strict=True)
        except Exception as error:
            alone = len(indices) == 1
            results |= {index: error if alone else describe_batch([clips[index]])[0] for index in indices}
    return [results[index] for index in range(len(clips))]


def _describe_alike(clips: Sequence[Clip]) -> list[Fields]:
    jobs = [clip.job for clip in clips]
    with _timed("features", jobs):
        features = jobs[0].captioner.embed([clip.frames for clip in clips])
    with _timed("search", jobs):
        captions = jobs[0].captioner.describer.describe(features, jobs[0].search)
    return list(map(_fields, clips, features, captions))


def _fields(clip: Clip, features: Tensor, captions: list[Caption]) -> Fields:
    scored = [{"caption": found.text, "log_probability": found.log_probability} for found in captions]
    fields: Fields = scored[0] | {"alternatives": scored[: clip.job.options.alternatives] or None}
    if clip.job.options.saliency:
        with _timed("saliency", [clip.job]):
            found = saliency(clip.job.captioner.describer, features, captions[0].text)
        fields["saliency"] = {
            "words": found.words,
            "times": clip.frames[0].times,
            "by_frame": _rounded(found.by_frame),
            "by_region": None if found.by_region is None else _rounded(found.by_region),
        }
    return fields


def _rounded(values: np.ndarray) -> list:
    return values.astype(float).round(3).tolist()


@contextmanager
def _timed(stage: str, jobs: Sequence[Job]) -> Iterator[None]:
    start = time.perf_counter()
    yield
    elapsed = time.perf_counter() - start
    for job in jobs:
        job.seconds[stage] += elapsed
