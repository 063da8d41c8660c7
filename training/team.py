from typing import NamedTuple


class Team(NamedTuple):
    """A number of Ray workers, and what each of them holds."""

    workers: int
    cpus: int
    gpus: float
