"""CPU time on a machine whose speed changes from one second to the next.

Only times that were taken back to back are divided, and a figure is the median of such ratios.
"""

from collections.abc import Callable, Iterable
from math import ceil
from statistics import median
from time import process_time


def least_time(
    work: Callable[[], object], sample_seconds: float, samples: int, long_seconds: float = 1
) -> float:
    """The least CPU time that one pass of `work` took in a few samples. A long pass is made only once."""

    def sample(passes: int) -> float:
        start = process_time()
        for _ in range(passes):
            work()
        return (process_time() - start) / passes

    passes = 1
    while not (first := sample(passes)):  # Some systems count CPU time in steps of many milliseconds.
        passes *= 2
    if first > long_seconds:
        return first
    passes = max(passes, ceil(sample_seconds / first))
    return min(sample(passes) for _ in range(samples))


def usual_ratio(pairs: Iterable[tuple[float, float]]) -> float:
    """Of times, each with the reference's time that was taken beside it."""
    return median(seconds / reference for seconds, reference in pairs)
