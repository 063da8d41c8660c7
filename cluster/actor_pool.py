"""Running a pool of model actors over a list of jobs with Ray Data."""

import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow
import ray.data

from captioning.errors import ReelcapError
from training.team import Team

Row = dict[str, Any]

JOBS_A_BATCH = 16
MAX_BLOCKS = 4096  # the driver tracks each block


def map_with_actors(worker: type, arguments: Sequence[Any], jobs: Sequence[Row], team: Team) -> Iterator[Row]:
    """Each actor is `worker(*arguments)`, called with a list of jobs to give a list of rows, in any order."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    actors = min(team.workers, len(jobs))
    block = max(min(JOBS_A_BATCH, math.ceil(len(jobs) / actors)), math.ceil(len(jobs) / MAX_BLOCKS))
    table = pyarrow.Table.from_pylist(list(jobs))
    # Blocks made here need no read tasks, which would wait for ever for a core that the actors hold.
    blocks = ray.data.from_arrow([table.slice(start, block) for start in range(0, len(jobs), block)])
    results = blocks.map_batches(
        _Actor,
        fn_constructor_args=(worker, arguments),
        batch_size=JOBS_A_BATCH,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=actors, initial_size=actors),
        num_cpus=team.cpus,
        num_gpus=team.gpus,
    )
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in batch.to_pylist():
            if "fatal" in row:
                raise ReelcapError(row["fatal"])
            yield row


class _Actor:
    def __init__(self, worker: type, arguments: Sequence[Any]) -> None:
        self.build, self.worker = lambda: worker(*arguments), None

    def __call__(self, jobs: pyarrow.Table) -> pyarrow.Table:
        # Built on the first call, since Ray restarts an actor for ever when its constructor fails.
        try:
            self.worker = self.worker or self.build()
            return pyarrow.Table.from_pylist(self.worker(jobs.to_pylist()))
        except (ReelcapError, OSError) as error:
            return pyarrow.Table.from_pylist([{"fatal": str(error)}])
