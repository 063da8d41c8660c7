from collections.abc import Mapping
from typing import Any

from captioning.datasets.check import check_dataset, summary
from captioning.datasets.read import Captions, read_dataset
from captioning.storage import Location
from cluster.runtime import Cluster
from cluster.survey import survey_videos
from reelcap.config import Overrides, load_config


def check(
    *,
    videos: Location | None = None,
    captions: Captions,
    preset: str | None = None,
    config: Location | None = None,
    settings: Overrides = (),
    columns: Mapping[str, str] | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """What was read, by split, and every problem found."""
    text, dataset = load_config(preset, config, settings).text, read_dataset(captions, videos, columns)
    with Cluster(address) as cluster:
        digests, unreadable = survey_videos(
            cluster, (clip.video for clip in dataset.clips if clip.video), None
        )
    return summary(check_dataset(dataset, text, unreadable, digests))
