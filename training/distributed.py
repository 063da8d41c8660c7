"""Ray Train around the loop: it places the workers and joins them. When one dies, the rest start again."""

import logging
import tempfile
from collections.abc import Callable
from typing import Any

import ray
import ray.train
import torch
from ray.core.generated import gcs_pb2
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.util.placement_group import PlacementGroup

from captioning.errors import ReelcapError
from training.batches import TrainingData
from training.checkpoint import Epoch, read_history
from training.failures import MAX_FAILURES, last_line
from training.loop import fit
from training.recipe import Recipe
from training.team import Team, running_nodes

News = Epoch | tuple[int, int, int] | str  # an epoch, a step (epoch, step, steps) or a message


def train_on_workers(
    recipe: Recipe,
    data: TrainingData,
    folder: str,
    team: Team,
    until_epoch: int | None = None,
    tell: Callable[[News], None] = lambda news: None,
) -> None:
    """Leaves the result in the checkpoint in `folder`. A `ReelcapError` from `tell` ends the training."""
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    job = {"recipe": recipe, "data": ray.put(data), "folder": folder}
    job |= {"cpus": team.cpus, "until": until_epoch, "tell": tell}
    epochs_at_failures: list[int] = []
    while True:
        release_abandoned_workers()
        places = team.places_on(running_nodes().values())
        if places < team.workers:
            tell(f"The running nodes hold {places} of {team.workers} workers; others join as nodes come up.")
        try:
            _attempt(job, team, elastic=places < team.workers)
            return
        except ray.train.TrainingFailedError as error:
            if isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError):
                continue  # the cluster is busy, or a node has gone
            for cause in getattr(error, "worker_failures", {}).values():
                if isinstance(cause, ReelcapError | OSError):
                    raise cause from error
            epochs_at_failures.append(epochs := len(read_history(folder)))
            if epochs_at_failures.count(epochs) > MAX_FAILURES:
                raise ReelcapError(
                    f"epoch {epochs + 1} failed {MAX_FAILURES + 1} times: {last_line(error)}"
                ) from error
            tell(f"A worker failed; going on from epoch {epochs + 1}.")


def release_abandoned_workers() -> None:
    """Ray keeps the CPUs of a training run whose owner was killed, unless its dashboard is running."""
    state = ray._private.state
    job = ray.JobID.from_hex(ray.get_runtime_context().get_job_id())
    dead = state.actors(job_id=job, actor_state_name="DEAD")
    for record in state.state._connect_and_get_accessor().get_placement_group_table():
        group = gcs_pb2.PlacementGroupTableData.FromString(record)  # type: ignore[attr-defined]
        if group.state != group.REMOVED and group.creator_actor_id.hex() in dead:
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))


class _Trainer(TorchTrainer):
    controller: Any = None

    def _register_sigint_handler(self, controller: Any) -> None:
        """Ray's handler stays on after training, and turns Ctrl-C into a successful exit."""
        self.controller = controller


def _attempt(job: dict[str, Any], team: Team, elastic: bool) -> None:
    # Nothing in Ray's own folder is needed later: the loop keeps its checkpoint where all can reach it.
    with tempfile.TemporaryDirectory(prefix="reelcap-", ignore_cleanup_errors=True) as scratch:
        trainer = _Trainer(
            _work,
            train_loop_config=job,
            scaling_config=ScalingConfig(
                num_workers=(1, team.workers) if elastic and team.workers > 1 else team.workers,
                use_gpu=team.gpus > 0,
                resources_per_worker={"CPU": team.cpus} | ({"GPU": team.gpus} if team.gpus else {}),
            ),
            # Ray's own retries would repeat a user's error, and wait for ever for a node that has gone.
            run_config=RunConfig(  # type: ignore[arg-type]
                storage_path=scratch,
                failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
            ),
        )
        try:
            trainer.fit()
        except KeyboardInterrupt:
            if trainer.controller:
                ray.kill(trainer.controller)
            raise


def _work(job: dict[str, Any]) -> None:
    torch.set_num_threads(job["cpus"])
    tell = job["tell"] if ray.train.get_context().get_world_rank() == 0 else lambda news: None
    histories = fit(job["recipe"], ray.get(job["data"]), job["folder"], lambda *step: tell(step))
    for fresh_epochs, history in enumerate(histories):
        if fresh_epochs:
            tell(history[-1])
        if job["until"] and len(history) >= job["until"]:
            break
