"""Ray Train around the loop: it places the workers, joins them, and starts them again when one dies."""

import tempfile
from collections.abc import Callable
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchTrainer

from captioning.errors import ReelcapError
from training.batches import TrainingData
from training.checkpoint import Epoch
from training.loop import fit
from training.recipe import Recipe
from training.team import Team

MAX_FAILURES = 5


def train_on_workers(
    recipe: Recipe,
    data: TrainingData,
    folder: str,
    team: Team,
    until_epoch: int | None = None,
    tell: Callable[[Epoch | tuple[int, int, int]], None] = lambda news: None,
) -> None:
    """Leaves the result in the checkpoint in `folder`. The first worker calls `tell` after each step and epoch."""
    job = {
        "recipe": recipe,
        "data": ray.put(data),
        "folder": folder,
        "cpus": team.cpus,
        "until": until_epoch,
        "tell": tell,
    }
    # Ray's own folder holds nothing that is needed later: the loop keeps its checkpoint where all can reach it.
    with tempfile.TemporaryDirectory(prefix="reelcap-", ignore_cleanup_errors=True) as scratch:
        trainer = TorchTrainer(
            _work,
            train_loop_config=job,
            scaling_config=ray.train.ScalingConfig(
                num_workers=team.workers,
                use_gpu=team.gpus > 0,
                resources_per_worker={"CPU": team.cpus} | ({"GPU": team.gpus} if team.gpus else {}),
            ),
            run_config=ray.train.RunConfig(
                storage_path=scratch, failure_config=ray.train.FailureConfig(max_failures=MAX_FAILURES)
            ),
        )
        try:
            trainer.fit()
        except ray.train.WorkerGroupError as error:
            causes = list(error.worker_failures.values())
            plain = [cause for cause in causes if isinstance(cause, ReelcapError | OSError)]
            if not plain:
                raise
            raise plain[0] from error


def _work(job: dict[str, Any]) -> None:
    torch.set_num_threads(job["cpus"])
    tell = job["tell"] if ray.train.get_context().get_world_rank() == 0 else lambda news: None
    for history in fit(job["recipe"], ray.get(job["data"]), job["folder"], lambda *step: tell(step)):
        if history:
            tell(history[-1])
        if job["until"] and len(history) >= job["until"]:
            break
