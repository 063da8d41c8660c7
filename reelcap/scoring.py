"""Captioning clips from their stored features."""

from collections.abc import Sequence
from functools import partial

from captioning.datasets.clips import Clip
from captioning.describer import Describer
from captioning.device import best_device
from captioning.features.store import StoredFeatures
from cluster.runtime import Cluster
from reelcap.preparation import Prepared

CLIPS_A_TASK = 1024


def caption_clips(
    cluster: Cluster, describer: Describer, prepared: Prepared, clips: Sequence[Clip]
) -> list[str]:
    keys = [prepared.keys[clip.id] for clip in clips]
    tasks = [keys[start : start + CLIPS_A_TASK] for start in range(0, len(keys), CLIPS_A_TASK)]
    describer.model.cpu()  # it may travel to a worker with no GPU
    return [
        caption
        for part in cluster.map(partial(_caption, describer, prepared.features), tasks)
        for caption in part
    ]


def _caption(describer: Describer, features: StoredFeatures, keys: list[str]) -> list[str]:
    describer.model.to(best_device())
    return describer.caption_stored(features, keys)
