import statistics
import time
from collections.abc import Callable


def rate(work: Callable[[], object], units: float, repeats: int = 3) -> float:
    """Units a second: the median of `repeats` calls, after one that warms up."""
    work()
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return units / statistics.median(seconds)
