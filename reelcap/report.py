from dataclasses import dataclass


@dataclass
class Search:
    space: object
    trials: list
    candidates: list
    winner: object


def write_report(*a): ...
