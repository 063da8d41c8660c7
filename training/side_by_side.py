"""Independent jobs, such as the runs of a table, each on one worker."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import ray
import torch

from training.failures import result_of
from training.team import Team

Job = TypeVar("Job")
Result = TypeVar("Result")


def run_side_by_side(
    work: Callable[[Job], Result], jobs: Sequence[Job], team: Team
) -> Iterator[tuple[int, Result]]:
    """Each job's index and result, as they end. A job whose worker dies is started again."""

    @ray.remote(num_cpus=team.cpus, num_gpus=team.gpus)
    def task(job: Job) -> Result:
        torch.set_num_threads(team.cpus)
        return work(job)

    running = {task.remote(job): index for index, job in enumerate(jobs)}
    while running:
        (ended,), _ = ray.wait(list(running))
        yield running.pop(ended), result_of(ended)
