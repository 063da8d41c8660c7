from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from captioning import storage
from captioning.datasets.read import Captions, read_dataset
from captioning.errors import ReelcapError
from captioning.progress import say
from captioning.storage import Location
from cluster.resources import plan_trials
from reelcap.config import Overrides, load_config
from reelcap.fitting import finish, load_best, open_run
from reelcap.report import Search, write_report
from reelcap.run_folder import run_format
from tuning.decoding import choose_winner, try_searches
from tuning.search import run_trials
from tuning.space import Space
from tuning.trials import read_trials


def tune(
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
    """Like `train`, with a search whose winner is chosen on validation. Returns what `metrics.json` holds."""
    chosen = load_config(preset, config, settings, run_format(out))
    dataset = read_dataset(captions, videos, columns)
    space = Space(chosen.recipe, chosen.tune)
    if dataset.split("train") and not dataset.split("val"):
        raise ReelcapError("tuning needs validation clips to choose on; give some with --captions val=FILE")
    with open_run("tune", address, dataset, chosen, out, features) as run:
        finished = f"{run.folder}/trials-finished"
        if not storage.exists(finished):
            run.cluster.start()
            if run_trials(
                space, chosen.tune, run.data, run.regions, run.folder, *plan_trials(chosen.resources)
            ):
                storage.write_bytes(finished, b"")
        trials = [trial for trial in read_trials(run.folder) if trial.history]
        if not trials:
            raise ReelcapError("no trial finished an epoch; raise tune.minutes, or lower the learning rates")
        finalists = sorted(trials, key=lambda trial: -trial.val_cider)[: chosen.tune.finalists]
        say(f"Trying beam widths on the best {len(finalists)} of {len(trials)} trials")
        tried = run.cluster.map(partial(try_searches, data=run.data, config=chosen.tune), finalists)
        candidates = [candidate for part in tried for candidate in part]
        winner = choose_winner(candidates, chosen.tune.max_latency_ms)
        say(f"The winner: order {winner.trial.recipe.model.order}, beam width {winner.search.beam_width}")
        describer = load_best(run, winner.trial.recipe, winner.trial.folder)
        outcome = finish(run, replace(describer, search=winner.search))
        write_report(run, outcome, winner.trial.history, Search(space, trials, candidates, winner))
    return outcome.metrics
