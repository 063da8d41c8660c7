"""Having the vision-language model write captions, with Ray Data."""

from collections.abc import Iterator, Sequence

import torch

from captioning import storage
from captioning.video.isolated import IsolatedDecoder
from captioning.video.limits import VideoError
from captioning.vlm import Vlm
from cluster.actor_pool import Row, map_with_actors
from cluster.resources import ResourceConfig, plan_extractors

VIDEOS_A_BATCH = 2  # each takes seconds, and nothing is saved until its batch is done


def label_videos(locations: Sequence[str], count: int) -> Iterator[Row]:
    """{"location", "captions"} or {"location", "error"}, as they are ready."""
    team, jobs = plan_extractors(ResourceConfig()), [{"location": location} for location in locations]
    return map_with_actors(Labeller, (count, team.cpus), jobs, team, VIDEOS_A_BATCH)


class Labeller:
    def __init__(self, count: int, cpus: int) -> None:
        torch.set_num_threads(cpus)
        self.count, self.vlm, self.decoder = count, Vlm(), IsolatedDecoder()

    def __call__(self, jobs: list[Row]) -> list[Row]:
        return [job | self._label(job["location"]) for job in jobs]

    def _label(self, location: str) -> Row:
        try:
            with storage.local_copy(location) as path:
                (frames,) = self.vlm.sample(path, self.decoder.sample_frames)
        except (VideoError, OSError) as error:
            return {"error": str(error)}
        return {"captions": self.vlm.write(frames, self.count)}
