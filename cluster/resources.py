"""How many workers each stage gets, and of what size."""

import math

from pydantic import Field

from captioning.errors import ReelcapError
from captioning.settings import Settings
from cluster.nodes import describe_nodes, possible_nodes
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
    smallest = _smallest_worker(config, data_parallel=False)
    return _team(config, smallest, config.extractors or smallest.workers, "extraction")


def plan_training(config: ResourceConfig) -> Team:
    """One a GPU, or one a node with all its cores."""
    smallest = _smallest_worker(config, data_parallel=True)
    fill_nodes = not smallest.gpus and not config.cpus_per_worker
    most = sum(node.cpus > 0 for node in possible_nodes()) if fill_nodes else smallest.workers
    return _team(config, smallest, config.train_workers or most, "training")


def plan_trials(config: ResourceConfig) -> tuple[Team, int]:
    """The workers of one trial, and how many trials run at once."""
    each = config.workers_per_trial
    smallest = _smallest_worker(config, data_parallel=each > 1)
    at_once = config.concurrent_trials or max(1, smallest.workers // each)
    return _team(config, smallest, at_once * each, "tuning")._replace(workers=each), at_once


def _smallest_worker(config: ResourceConfig, data_parallel: bool) -> Team:
    """As many of them as fit."""
    nodes = possible_nodes()
    gpus = config.gpus_per_worker
    if gpus is None:
        gpus = int(any(node.gpus and node.cpus for node in nodes))
    # NCCL refuses two workers on one GPU.
    worker = Team(0, config.cpus_per_worker or 1, math.ceil(gpus) if data_parallel else gpus)
    return worker._replace(workers=worker.places_on(nodes))


def _team(config: ResourceConfig, smallest: Team, workers: int, stage: str) -> Team:
    nodes, team = possible_nodes(), smallest._replace(workers=max(workers, 1))
    if team.workers > smallest.workers:
        raise ReelcapError(
            f"{stage} asks for {team.workers} x ({team.cpus} CPU, {team.gpus:g} GPU), but only "
            f"{smallest.workers} can ever fit on the cluster's nodes: {describe_nodes(nodes)}; "
            "lower the resources settings"
        )
    while not config.cpus_per_worker and team._replace(cpus=team.cpus + 1).places_on(nodes) >= team.workers:
        team = team._replace(cpus=team.cpus + 1)
    return team
