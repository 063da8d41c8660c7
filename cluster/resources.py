"""How many workers each stage gets, and of what size."""

from pydantic import Field

from captioning.settings import Settings
from training.team import Team


class ResourceConfig(Settings):
    """Each follows from the cluster unless it is set."""

    extractors: int | None = Field(None, ge=1)
    train_workers: int | None = Field(None, ge=1)
    concurrent_trials: int | None = Field(None, ge=1)
    workers_per_trial: int = Field(1, ge=1)
    cpus_per_worker: int | None = Field(None, ge=1)
    gpus_per_worker: float | None = Field(None, ge=0, le=1)


def plan_extractors(config: ResourceConfig) -> Team:
    """One a GPU, or one a core: single-threaded backbones scale best."""
    return _plan(config, config.extractors, whole_nodes=False)


def plan_training(config: ResourceConfig) -> Team:
    """One a GPU, or one a node with all its cores."""
    return _plan(config, config.train_workers, whole_nodes=True)


def plan_trials(config: ResourceConfig) -> tuple[Team, int]:
    """The workers of one trial, and how many trials run at once."""
    wanted = config.concurrent_trials and config.concurrent_trials * config.workers_per_trial
    everyone = _plan(config, wanted, whole_nodes=False)
    return Team(
        config.workers_per_trial, everyone.cpus, everyone.gpus
    ), everyone.workers // config.workers_per_trial


def _plan(config: ResourceConfig, workers: int | None, whole_nodes: bool) -> Team:
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus, cpus = (int(sum(node.get(kind, 0) for node in nodes)) for kind in ("GPU", "CPU"))
    gpus_each = min(gpus, 1) if config.gpus_per_worker is None else config.gpus_per_worker
    workers = workers or (int(gpus / gpus_each) if gpus_each else len(nodes) if whole_nodes else cpus)
    return Team(workers, config.cpus_per_worker or max(1, cpus // workers), gpus_each)
