"""A quick look at each new video before hours are spent: its digest, and whether it decodes."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from captioning import storage
from captioning.datasets.clips import VideoFile
from captioning.datasets.videos import find_videos
from captioning.features.store import FeatureStore
from captioning.progress import progress_bar
from captioning.video.isolated import IsolatedDecoder
from captioning.video.limits import VideoError
from cluster.runtime import Cluster

VIDEOS_A_TASK = 200


class Survey(NamedTuple):
    """Both by a video's location."""

    digests: dict[str, str]
    unreadable: dict[str, str]


def survey_videos(cluster: Cluster, videos: Iterable[VideoFile], store: FeatureStore | None) -> Survey:
    known = store.known_videos() if store else {}
    survey, new = Survey({}, {}), []
    for video in dict.fromkeys(videos):
        if video.stamp in known:
            survey.digests[video.location] = known[video.stamp]
        else:
            new.append(video)
    if new:
        tasks = [new[start : start + VIDEOS_A_TASK] for start in range(0, len(new), VIDEOS_A_TASK)]
        with progress_bar("Checking videos", len(new)) as update:
            for part in cluster.map(partial(_look_at, store=store), tasks, threads=os.cpu_count() or 1):
                survey.digests.update(part.digests)
                survey.unreadable.update(part.unreadable)
                update(advance=len(part.digests) + len(part.unreadable))
    return survey


def _look_at(videos: Sequence[VideoFile], store: FeatureStore | None) -> Survey:
    survey = Survey({}, {})
    with IsolatedDecoder() as decoder:
        for video in videos:
            try:
                with storage.local_copy(video.location) as path:
                    decoder.sample_frames(path, 1, 32)
                    survey.digests[video.location] = storage.file_digest(path)
            except (VideoError, FileNotFoundError) as error:
                survey.unreadable[video.location] = str(error)
            else:
                # A file that changed since the listing would tie its old stamp to its new content.
                if store and find_videos(video.location) == [video]:
                    store.remember_video(video.stamp, survey.digests[video.location])
    return survey
