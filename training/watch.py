"""Showing on the driver how training goes on the workers."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from captioning.progress import progress_bar, say
from training.checkpoint import Epoch


@contextmanager
def watch_training() -> Iterator[Callable[[Any], None]]:
    """Gives the `tell` of `train_on_workers`."""
    # On the driver's node, which is the one that cannot go away.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    with progress_bar("Training", None) as update:

        def show() -> None:
            while (news := queue.get()) is not None:
                if isinstance(news, Epoch):
                    score = "" if news.val_cider is None else f", validation CIDEr {news.val_cider:.1f}"
                    say(f"Epoch {news.number}: loss {news.loss:.2f}{score}")
                else:
                    update(description=f"Epoch {news[0]}", completed=news[1], total=news[2])

        watcher = threading.Thread(target=show, daemon=True)
        watcher.start()
        try:
            yield queue.put_nowait
        finally:
            queue.put(None)
            watcher.join()
            queue.shutdown()
