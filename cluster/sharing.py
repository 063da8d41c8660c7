"""Whether the nodes that do the work see the local paths of a command."""

import contextlib
import os
import socket
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from captioning import storage
from captioning.errors import ReelcapError
from captioning.progress import say
from cluster.nodes import possible_nodes
from training.team import running_nodes


def require_shared(read: Mapping[str, str], written: Mapping[str, str]) -> None:
    """Both give locations, by the option that names them."""
    local = {option: path for option, path in {**read, **written}.items() if not storage.is_remote(path)}
    if not local or not (places := _other_nodes()):
        return
    with contextlib.ExitStack() as markers:
        paths = dict(local)
        for option in local.keys() & written.keys():
            folder = Path(local[option])
            # Each node may have a folder of this name, so the proof is a new file in it.
            existing = next(path for path in (folder, *folder.parents) if path.is_dir())
            with storage.writing_in(existing):
                marker = tempfile.NamedTemporaryFile(prefix=".", suffix=storage.PARTIAL_SUFFIX, dir=existing)  # noqa: SIM115
            paths[option] = markers.enter_context(marker).name
        look = ray.remote(_unseen)
        for host, unseen in ray.get([look.options(**place).remote(paths) for place in places]):
            for option in unseen:
                raise ReelcapError(
                    f"the cluster node {host} cannot see {local[option]}; "
                    f"give {option} a place on S3, or on a disk that all nodes share"
                )


def _other_nodes() -> list[dict[str, Any]]:
    running = {node_id: node for node_id, node in running_nodes().items() if node.cpus}
    places: list[dict[str, Any]] = [
        {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=True)}
        for node_id in running
        if node_id != ray.get_runtime_context().get_node_id()
    ]
    if unborn := {node for node in possible_nodes() if node.cpus} - set(running.values()):
        say("Starting a worker node, to check that it sees the local paths")
        largest = max(unborn, key=lambda node: (node.gpus, node.cpus))
        places.append({"num_cpus": 1 if largest.gpus else largest.cpus, "num_gpus": min(largest.gpus, 1)})
    return places


def _unseen(paths: Mapping[str, str]) -> tuple[str, list[str]]:
    return socket.gethostname(), [option for option, path in paths.items() if not os.path.exists(path)]
