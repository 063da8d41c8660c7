from collections.abc import Mapping
from typing import Any

from captioning.datasets.read import Captions, read_dataset
from captioning.storage import Location
from cluster.resources import plan_training
from reelcap.config import Overrides, load_config
from reelcap.fitting import finish, load_best, open_run
from reelcap.report import write_report
from reelcap.run_folder import run_format
from training.checkpoint import read_history
from training.distributed import train_on_workers
from training.loop import is_finished
from training.watch import watch_training


def train(
    *,
    videos: Location | None = None,
    captions: Captions,
    out: Location,
    preset: str | None = None,
    config: Location | None = None,
    settings: Overrides = (),
    features: Location | None = None,
    columns: Mapping[str, str] | None = None,
    address: str | None = None,
) -> dict[str, Any]:
    """Extracts what is missing, trains and scores. Returns what `metrics.json` holds."""
    chosen = load_config(preset, config, settings, run_format(out))
    dataset = read_dataset(captions, videos, columns)
    with open_run("train", address, dataset, chosen, out, features) as run:
        if not is_finished(read_history(run.folder), chosen.train):
            run.cluster.start()
            with watch_training() as tell:
                train_on_workers(
                    chosen.recipe, run.data, run.folder, plan_training(chosen.resources), tell=tell
                )
        outcome = finish(run, load_best(run, chosen.recipe, run.folder))
        write_report(run, outcome, read_history(run.folder))
    return outcome.metrics
