from collections.abc import Iterable
from typing import NamedTuple


class Node(NamedTuple):
    cpus: int
    gpus: int
    is_head: bool = False


class Team(NamedTuple):
    """A number of Ray workers, and what each of them holds."""

    workers: int
    cpus: int
    gpus: float

    def places_on(self, nodes: Iterable[Node]) -> int:
        """How many such workers fit. None can span two nodes, or two GPUs."""
        return sum(
            min(node.cpus // self.cpus, node.gpus * int(1 / self.gpus) if self.gpus else node.cpus)
            for node in nodes
        )


def running_nodes() -> dict[str, Node]:
    import ray

    resources = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    return {
        node_id: Node(int(has.get("CPU", 0)), int(has.get("GPU", 0)), "node:__internal_head__" in has)
        for node_id, has in resources.items()
    }
