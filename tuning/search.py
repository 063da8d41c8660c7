"""Ray Tune: Optuna proposes trials, and ASHA stops the weak ones early."""

import contextlib
import io
import logging
import math
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import optuna
import ray.tune
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from captioning.errors import ReelcapError
from captioning.progress import progress_bar, say
from training.batches import TrainingData
from training.distributed import release_abandoned_workers
from training.failures import MAX_FAILURES, last_line
from training.team import Team
from training.variables import with_variables
from tuning.config import Range, TuneConfig
from tuning.space import Point, Space
from tuning.trials import read_trials, run_trial


def run_trials(
    space: Space, config: TuneConfig, data: TrainingData, regions: int, run: str, team: Team, at_once: int
) -> bool:
    """Leaves each trial in `run/trials`, where earlier ones are resumed. False if time ran out first."""
    deadline = time.time() + 60 * (config.minutes or math.inf)
    first = space.first_points(regions)
    told = [space.within_ranges(point) for point in first]
    earlier = [trial.point for trial in read_trials(run) if trial.point not in told]
    longest = max(space.recipe_at(point, regions).train.epochs for point in first)
    rungs = [rung for step in range(32) if (rung := config.grace_epochs * config.reduction**step) < longest]

    def trial(point: Point, data: TrainingData) -> None:
        exact = first[told.index(point)] if point in told else point
        run_trial(point, space.recipe_at(exact, regions), data, run, team, rungs, deadline)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    sampler = OptunaSearch(
        {name: _distribution(values) for name, values in space.values.items()},
        metric="cider",
        mode="max",
        points_to_evaluate=told + earlier,
        # Another seed after an interruption, or the same points would be drawn again.
        seed=space.recipe.train.seed + len(earlier),
    )
    scheduler = _SparingAsha(
        told[0],
        time_attr="epoch",
        metric="cider",
        mode="max",
        max_t=max(rungs, default=config.grace_epochs) + 1,
        grace_period=config.grace_epochs,
        reduction_factor=config.reduction,
        stop_last_trials=False,
    )
    resources = (
        {"cpu": team.cpus, "gpu": team.gpus}
        if team.workers == 1
        # It only directs Ray Train's workers, which would not fit if it held any part of a CPU.
        else ray.tune.PlacementGroupFactory([{"node:__internal_head__": 0.001}])
    )
    with (
        tempfile.TemporaryDirectory(prefix="reelcap-", ignore_cleanup_errors=True) as scratch,
        progress_bar("Trials", config.trials) as update,
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),  # Tune's banner names folders that are about to go
        with_variables({"TUNE_MAX_PENDING_TRIALS_PG": str(at_once)}),  # or nodes start one by one
        # Tune would copy the driver's AWS keys into Ray's records, and over each node's own role.
        mock.patch("ray.tune.execution.class_cache.ENV_VARS_TO_PROPAGATE", ()),
    ):
        watcher = _Watcher(update, deadline)
        results = ray.tune.Tuner(
            ray.tune.with_resources(ray.tune.with_parameters(trial, data=data), resources),
            tune_config=ray.tune.TuneConfig(
                search_alg=sampler,
                scheduler=scheduler,
                num_samples=config.trials,
                max_concurrent_trials=at_once,
                reuse_actors=True,
            ),
            run_config=ray.tune.RunConfig(
                storage_path=scratch,
                failure_config=ray.tune.FailureConfig(max_failures=MAX_FAILURES),
                stop=watcher.stopper,
                callbacks=[watcher],
                verbose=0,
            ),
        ).fit()
    release_abandoned_workers()
    if watcher.stopper.fatal:
        raise ReelcapError(watcher.stopper.fatal)
    if results.errors:
        raise ReelcapError(f"a trial failed {MAX_FAILURES + 1} times: {last_line(results.errors[0])}")
    if watcher.ended < config.trials:
        say(f"Time is up after {watcher.ended} of {config.trials} trials; the same command goes on with them")
    return watcher.ended == config.trials


def _distribution(values: list[Any] | Range) -> BaseDistribution:
    if isinstance(values, list):
        return CategoricalDistribution(values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


class _Stopper(ray.tune.Stopper):
    """A full disk would fail every trial alike, so it ends the search, which can be resumed."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.fatal: str | None = None
        self.running: set[str] = set()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self.fatal = self.fatal or result.get("fatal")
        return self.fatal is not None

    def stop_all(self) -> bool:
        # Running trials watch the time themselves, and give their workers back first.
        return self.fatal is not None or (time.time() >= self.deadline and not self.running)


class _SparingAsha(ASHAScheduler):
    """Never stops the recipe's own trial, so that `tune` cannot end with a worse model than `train`."""

    def __init__(self, spared: Point, **options: Any) -> None:
        super().__init__(**options)
        self.spared = spared

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if trial.config == self.spared else decision


class _Watcher(ray.tune.Callback):
    def __init__(self, update: Callable[..., None], deadline: float) -> None:
        self.update, self.stopper, self.ended = update, _Stopper(deadline), 0

    def on_trial_start(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self.stopper.running.add(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self.stopper.running.discard(trial.trial_id)

    on_trial_recover = on_trial_error

    def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
        self.stopper.running.discard(trial.trial_id)
        if self.stopper.fatal or trial.last_result.get("out_of_time"):
            return
        self.ended += 1
        self.update(completed=self.ended)
        result, order = trial.last_result, trial.config.get("model.order", "")
        summary = f"validation CIDEr {result['cider']:.1f}, {result['epoch']} epochs"
        say(f"Trial {trials.index(trial) + 1} {order}: {summary}")

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its settings, and a progress bar cannot be pickled
