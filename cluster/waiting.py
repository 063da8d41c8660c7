"""Ray waits for room in silence. This says what it waits for."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator

import ray
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from captioning.progress import say
from cluster.nodes import describe_nodes
from training.team import running_nodes

SECONDS_BETWEEN_LOOKS = 30


@contextlib.contextmanager
def report_waiting() -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        earlier: Counter[str] = Counter()
        reported: set[str] = set()
        with contextlib.suppress(ray.exceptions.RayError):  # the command itself reports a lost cluster
            while not done.wait(SECONDS_BETWEEN_LOOKS):
                waiting = _waiting_requests()
                if waiting and waiting == earlier and set(waiting) != reported:
                    reported = set(waiting)
                    wanted = ", ".join(f"{count} x ({shape})" for shape, count in waiting.items())
                    nodes = describe_nodes(list(running_nodes().values()))
                    say(f"Waiting for the cluster to free or start room for {wanted}. Its nodes: {nodes}.")
                earlier = waiting

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _waiting_requests() -> Counter[str]:
    state = get_cluster_resource_state(internal_kv_get_gcs_client())
    requests = [(pending.request, pending.count) for pending in state.pending_resource_requests]
    requests += [(request, 1) for group in state.pending_gang_resource_requests for request in group.requests]
    waiting: Counter[str] = Counter()
    for request, count in requests:
        if cpus := request.resources_bundle.get("CPU"):
            waiting[f"{cpus:g} CPU, {request.resources_bundle.get('GPU', 0):g} GPU"] += count
    return waiting
