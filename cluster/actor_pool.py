"""Running a pool of model actors over a list of jobs with Ray Data."""

import logging
import math
import pickle
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow
import ray.data

from captioning.errors import ReelcapError
from training.team import Team

Row = dict[str, Any]

MAX_RESTARTS = 20  # of one actor: enough for spot nodes, and an end for one that runs out of memory
MAX_BLOCKS = 4096  # the driver tracks each block


def map_with_actors(
    worker: type, arguments: Sequence[Any], jobs: Sequence[Row], team: Team, batch_size: int = 16
) -> Iterator[Row]:
    """Each actor is `worker(*arguments)`, called with a list of jobs to give a list of rows, in any order."""
    if not jobs:
        return
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    actors = min(team.workers, len(jobs))
    block = max(min(batch_size, math.ceil(len(jobs) / actors)), math.ceil(len(jobs) / MAX_BLOCKS))
    # Blocks made here need no read tasks, which would wait for ever for a core that the actors hold.
    blocks = ray.data.from_arrow([_pack(jobs[start : start + block]) for start in range(0, len(jobs), block)])
    with warnings.catch_warnings(action="ignore"):
        results = blocks.map_batches(
            _Actor,
            fn_constructor_args=(worker, arguments),
            batch_size=min(batch_size, block),  # Ray joins smaller blocks, and then has one task
            batch_format="pyarrow",
            # One block at a time, or the first actor to start takes all of a small job.
            compute=ray.data.ActorPoolStrategy(
                min_size=1, max_size=actors, initial_size=actors, max_tasks_in_flight_per_actor=1
            ),
            num_cpus=team.cpus,
            num_gpus=team.gpus,
            max_restarts=MAX_RESTARTS,
        )
    for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in _unpack(batch):
            if isinstance(row, Exception):
                raise row
            yield row


class _Actor:
    def __init__(self, worker: type, arguments: Sequence[Any]) -> None:
        self.build, self.worker = lambda: worker(*arguments), None

    def __call__(self, jobs: pyarrow.Table) -> pyarrow.Table:
        # Built on the first call, since Ray restarts an actor for ever when its constructor fails.
        try:
            self.worker = self.worker or self.build()
            return _pack(self.worker(_unpack(jobs)))
        except (ReelcapError, OSError) as error:
            return _pack([ReelcapError(str(error))])


def _pack(rows: Iterable[object]) -> pyarrow.Table:
    """Columns would need all rows to have the same keys, and all file names to be UTF-8."""
    return pyarrow.table({"row": pyarrow.array(map(pickle.dumps, rows), pyarrow.binary())})


def _unpack(table: pyarrow.Table) -> list[Any]:
    return [pickle.loads(row) for row in table["row"].to_pylist()]
