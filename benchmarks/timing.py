import statistics
import time
from collections.abc import Callable
from typing import NamedTuple


class Timing(NamedTuple):
    rate: float  # units a second
    warm_up_s: float  # what the first call took beyond a later one, as for compiling


def measure(work: Callable[[], object], units: float, repeats: int = 3) -> Timing:
    """The median of `repeats` calls, after one that warms up."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    median = statistics.median(seconds[1:])
    return Timing(units / median, seconds[0] - median)


def rate(work: Callable[[], object], units: float, repeats: int = 3) -> float:
    return measure(work, units, repeats).rate
