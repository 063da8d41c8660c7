"""Showing on the driver how training goes on the workers."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import ray
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from captioning.progress import progress_bar, say
from training.checkpoint import Epoch
from training.distributed import News


@contextmanager
def watch_training() -> Iterator[Callable[[News], None]]:
    """Gives the `tell` of `train_on_workers`."""
    # On the driver's node, which is the one that cannot go away.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    with progress_bar("Training", None) as update:

        def show() -> None:
            with suppress(ray.exceptions.RayError):  # training itself reports a lost cluster
                while (news := queue.get()) is not None:
                    if isinstance(news, tuple):
                        update(description=f"Epoch {news[0]}", completed=news[1], total=news[2])
                    else:
                        say(_summary(news) if isinstance(news, Epoch) else news)

        watcher = threading.Thread(target=show, daemon=True)
        watcher.start()
        try:
            yield queue.put_nowait
        finally:
            queue.put(None)
            watcher.join()
            queue.shutdown(force=True)


def _summary(epoch: Epoch) -> str:
    score = "" if epoch.val_cider is None else f", validation CIDEr {epoch.val_cider:.1f}"
    progress = f"self-critical reward {epoch.reward:.1f}" if epoch.self_critical else f"loss {epoch.loss:.2f}"
    return f"Epoch {epoch.number}: {progress}{score}"
