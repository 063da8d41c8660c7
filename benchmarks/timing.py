import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

LEAST_S = 3  # a shorter timing can fall wholly within one stall of a virtual machine


class Timing(NamedTuple):
    rate: float  # units a second
    warm_up_s: float  # what the first call took beyond a later one, as for compiling


def measure(work: Callable[[], object], units: float, repeats: int = 3) -> Timing:
    """The median of at least `repeats` calls, after one that warms up."""
    seconds = []
    while len(seconds) <= repeats or sum(seconds[1:]) < LEAST_S:
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds[1:])
    return Timing(units / median, seconds[0] - median)


def rate(work: Callable[[], object], units: float, repeats: int = 3) -> float:
    return measure(work, units, repeats).rate
