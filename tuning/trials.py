"""A trial: one recipe, trained in a folder of its own, which is all that a search needs to resume."""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass

import ray.tune
import torch

from captioning import storage
from captioning.errors import ReelcapError
from training.batches import TrainingData
from training.checkpoint import Epoch, best_epoch, read_history
from training.distributed import train_on_workers
from training.loop import Diverged, fit, is_finished
from training.recipe import Recipe
from training.team import Team
from tuning.space import Point


@dataclass(frozen=True)
class Trial:
    folder: str
    started: float
    point: Point  # as the sampler knows it
    recipe: Recipe
    history: list[Epoch]

    @property
    def val_cider(self) -> float:
        return best_epoch(self.history).val_cider or 0

    def write(self) -> None:
        record = {"started": self.started, "point": self.point, "recipe": self.recipe.model_dump()}
        storage.write_json(f"{self.folder}/trial.json", record | {"history": list(map(asdict, self.history))})


def read_trials(run: str) -> list[Trial]:
    """In the order in which they first started."""
    folders = [f"{run}/trials/{name}" for name in storage.names_in(f"{run}/trials")]
    trials = [_read_trial(folder) for folder in folders if storage.exists(f"{folder}/trial.json")]
    return sorted(trials, key=lambda trial: trial.started)


def _read_trial(folder: str) -> Trial:
    record = storage.read_json(f"{folder}/trial.json")
    history = [Epoch(**epoch) for epoch in record["history"]]
    return Trial(folder, record["started"], record["point"], Recipe(**record["recipe"]), history)


class _OutOfTime(ReelcapError):
    pass


def run_trial(
    point: Point, recipe: Recipe, data: TrainingData, run: str, team: Team, rungs: list[int], deadline: float
) -> None:
    """Epochs from before an interruption are reported again, to rebuild the state of the search."""

    def check_time(*news: object) -> None:
        # Tune can stop a trial only between reports, which may be hours apart.
        if time.time() >= deadline:
            raise _OutOfTime

    folder, reported = f"{run}/trials/{storage.value_digest(recipe.naming())[:8]}", 0
    torch.set_num_threads(team.cpus)
    try:
        check_time()
        started = _read_trial(folder).started if storage.exists(f"{folder}/trial.json") else time.time()
        for history in (
            fit(recipe, data, folder, check_time)
            if team.workers == 1
            else _fit_on_workers(recipe, data, folder, team, rungs, check_time)
        ):
            Trial(folder, started, point, recipe, history).write()
            for epoch in history[reported:]:
                ray.tune.report(
                    {"epoch": epoch.number, "cider": best_epoch(history[: epoch.number]).val_cider}
                )
            reported = len(history)
    except Diverged:
        ray.tune.report({"epoch": reported + 1, "cider": 0})
    except _OutOfTime:
        ray.tune.report({"epoch": reported + 1, "cider": 0, "out_of_time": True})
    except (ReelcapError, OSError) as error:
        ray.tune.report({"epoch": reported + 1, "cider": 0, "fatal": str(error)})


def _fit_on_workers(
    recipe: Recipe, data: TrainingData, folder: str, team: Team, rungs: list[int], tell: Callable[..., None]
) -> Iterator[list[Epoch]]:
    """Ray Train runs from one rung to the next and ends, so a trial stopped there holds no workers."""
    history = read_history(folder)
    yield history
    while not is_finished(history, recipe.train):
        next_rung = min((rung for rung in rungs if rung > len(history)), default=None)
        try:
            train_on_workers(recipe, data, folder, team, next_rung, tell)
        except (Diverged, _OutOfTime):
            yield read_history(folder)  # the epochs before it count
            raise
        yield (history := read_history(folder))
