"""The nodes that a cluster has, or can scale to. Ray does not tell a driver what its autoscaler can start."""

import os
from collections import Counter
from pathlib import Path

import yaml
from pydantic import Field, TypeAdapter, ValidationError

from captioning.errors import ReelcapError
from captioning.settings import Settings
from training.team import Node, running_nodes

SCALING_VARIABLE = "REELCAP_SCALES_TO"
LAUNCHER_FILE = "~/ray_bootstrap_config.yaml"  # `ray up` leaves it on the head


class NodeGroup(Settings):
    nodes: int = Field(ge=0, le=100_000)
    cpus: int = Field(ge=0)
    gpus: int = Field(0, ge=0)


def possible_nodes() -> list[Node]:
    return list((Counter(running_nodes().values()) | Counter(_scalable_nodes())).elements())


def describe_nodes(nodes: list[Node]) -> str:
    shapes = Counter((node.cpus, node.gpus) for node in nodes)
    return ", ".join(f"{count} x ({cpus} CPU, {gpus} GPU)" for (cpus, gpus), count in shapes.items())


def _scalable_nodes() -> list[Node]:
    if stated := os.environ.get(SCALING_VARIABLE):
        try:
            groups = TypeAdapter(list[NodeGroup]).validate_python(yaml.safe_load(stated))
        except (ValidationError, yaml.YAMLError):
            raise ReelcapError(
                f"{SCALING_VARIABLE} must look like [{{nodes: 4, cpus: 8, gpus: 1}}]"
            ) from None
        return [Node(group.cpus, group.gpus) for group in groups for _ in range(group.nodes)]
    file = Path(LAUNCHER_FILE).expanduser()
    return _launcher_nodes(yaml.safe_load(file.read_bytes())) if file.exists() else []


def _launcher_nodes(config: dict) -> list[Node]:
    most, nodes = config.get("max_workers", 0), []
    for kind in config.get("available_node_types", {}).values():
        has = kind.get("resources", {})
        nodes += [Node(int(has.get("CPU", 0)), int(has.get("GPU", 0)))] * kind.get("max_workers", most)
    return sorted(nodes, key=lambda node: (node.gpus, node.cpus), reverse=True)[:most]
