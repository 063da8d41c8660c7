"""Captioning many files: in this process, or with Ray Data."""

import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from captioning import storage
from captioning.backbones.weights import VLM
from captioning.captioner import Captioner
from captioning.errors import ReelcapError
from captioning.video.frames import Frames
from captioning.video.limits import VideoError
from captioning.video.pool import DecoderPool
from captioning.vlm import Vlm
from captioning.writers import Row, merge_neighbours
from cluster.resources import ResourceConfig, plan_extractors
from cluster.runtime import Cluster

# Fewer files are done before Ray and its actors would have started.
MOST_FILES_WITHOUT_RAY = 100

Results = Generator[tuple[str, list[Row]], None, None]  # each file's location, and its rows


def caption_files(
    model: str, identity: str, locations: Sequence[str], segments: bool, address: str | None
) -> Results:
    """In the order given without Ray, and as they are ready with it."""
    if not locations:
        return
    if not address and (model == VLM or len(locations) <= MOST_FILES_WITHOUT_RAY):
        yield from FileCaptioner(model, identity, segments, threads=2).caption(locations)
        return

    from cluster.actor_pool import map_with_actors  # imports Ray

    with Cluster(address) as cluster:
        cluster.start()
        cluster.require_shared({"MODEL": None if model == VLM else model, "VIDEO_OR_DIR": locations[0]}, {})
        team = plan_extractors(ResourceConfig())
        jobs = [{"location": location} for location in locations]
        for row in map_with_actors(_Actor, (model, identity, segments, team.cpus), jobs, team):
            yield row["location"], row["rows"]


class FileCaptioner:
    """Each thread takes a file. They decode side by side, and take turns with the model."""

    def __init__(self, model: str, identity: str, segments: bool, threads: int) -> None:
        self.captioner = Vlm() if model == VLM else Captioner.load(model)
        if isinstance(self.captioner, Captioner) and self.captioner.manifest.identity != identity:
            raise ReelcapError(f"the model in {model} changed during the run; caption with a copy of it")
        self.segments, self.threads = segments, ThreadPoolExecutor(threads)
        self.decoders, self.turn = DecoderPool(threads), threading.Lock()

    def caption(self, locations: Sequence[str]) -> Results:
        try:
            yield from zip(locations, self.threads.map(self._rows, locations), strict=True)
        except BaseException:
            # Else Ctrl-C would wait for the end of an hour of video.
            self.threads.shutdown(wait=False, cancel_futures=True)
            self.decoders.close()
            raise

    def _rows(self, location: str) -> list[Row]:
        video = {"video": location}
        try:
            with storage.local_copy(location) as path, self.decoders.lend() as decoder:
                if not self.segments:
                    return [video | self._describe(self.captioner.sample(path, decoder.sample_frames))]
                rows = (
                    video
                    | {"start": round(segment.start, 3), "end": round(segment.end, 3)}
                    | self._describe(segment.frames)
                    for segment in self.captioner.scan(path, decoder)
                )
                return list(merge_neighbours(rows))
        except VideoError as error:
            return [video | {"error": str(error)}]
        except OSError as error:
            return [video | {"error": f"the file cannot be fetched ({error})"}]

    def _describe(self, frames: list[Frames]) -> Row:
        with self.turn:
            return {"caption": self.captioner.caption_frames(frames)}


class _Actor(FileCaptioner):
    def __init__(self, model: str, identity: str, segments: bool, cpus: int) -> None:
        torch.set_num_threads(cpus)
        super().__init__(model, identity, segments, threads=cpus + 1)

    def __call__(self, jobs: list[dict[str, Any]]) -> list[dict[str, Any]]:
        results = self.caption([job["location"] for job in jobs])
        return [{"location": location, "rows": rows} for location, rows in results]
