"""Checks before the hours are spent."""

import shutil
from pathlib import Path

from captioning import storage
from captioning.datasets.clips import Dataset
from captioning.errors import ReelcapError
from captioning.features.store import StoredFeatures
from captioning.progress import say
from cluster.resources import plan_trials
from reelcap.config import Config
from reelcap.tables.estimate import measure_costs
from training.side_by_side import run_side_by_side


def preflight(
    configs: list[Config], stored: list[StoredFeatures], seeds: int, dataset: Dataset, run: str
) -> None:
    """`stored` has found every backbone's weights by now."""
    if not shutil.which("java"):
        say(
            "Java is missing, so METEOR will not be computed. Install it and run this again to add that column."
        )
    team, at_once = plan_trials(configs[0].resources)
    recipes = [
        (config.recipe, list(features.streams)) for config, features in zip(configs, stored, strict=True)
    ]
    ((_, costs),) = run_side_by_side(measure_costs, [recipes], team)
    store = stored[0].store
    missing = {stream: max(0, len(dataset.clips) - len(store.keys(stream))) for stream in costs.clip_seconds}
    feature_bytes = sum(clips * costs.clip_bytes[stream] for stream, clips in missing.items())
    checkpoint_bytes = seeds * sum(costs.checkpoint_bytes)
    extraction = sum(clips * costs.clip_seconds[stream] for stream, clips in missing.items()) / at_once
    captions = sum(len(clip.captions) for clip in dataset.split("train"))
    each = [
        captions * config.train.epochs * seconds
        for config, seconds in zip(configs, costs.caption_seconds, strict=True)
    ]
    training = max(seeds * sum(each) / at_once, *each)
    say(
        f"About {extraction / 3600:.1f} hours of extraction and at most {training / 3600:.1f} hours of training, "
        f"less with early stopping; {feature_bytes / 1e9:.1f} GB of features "
        f"and {checkpoint_bytes / 1e9:.1f} GB of checkpoints"
    )
    _require_space({store.root: feature_bytes, run: checkpoint_bytes})


def _require_space(needs: dict[str, int]) -> None:
    by_disk: dict[int, int] = {}
    for location, size in needs.items():
        if not storage.is_remote(location):
            folder = next(folder for folder in (Path(location), *Path(location).parents) if folder.exists())
            disk, free = folder.stat().st_dev, shutil.disk_usage(folder).free
            by_disk[disk] = by_disk.get(disk, 0) + size
            if by_disk[disk] > free:
                raise ReelcapError(
                    f"the disk of {location} needs {by_disk[disk] / 1e9:.1f} GB and has {free / 1e9:.1f} GB free"
                )
