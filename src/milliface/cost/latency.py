"""Timing detections, and choosing a number of threads (Tuokkola, 2020, section 5.1)."""

import os
import statistics
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from milliface.errors import UsageError


@dataclass(frozen=True)
class Method:
    runs: int = 50
    """At least. Timing also goes on for as long as the warm-up did."""
    warm_up: float = 0.5
    cool_down: float = 0
    """Seconds of rest before each measurement."""
    starts: int = 3
    """New processes, for the time to initialise and the memory."""


def repeat(call: Callable[[], object], runs: int, seconds: float) -> list[float]:
    """The seconds that each call took, once both the number and the time have been reached."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < runs:
        call()
        times.append(time.perf_counter() - start)
    return times


def latency(call: Callable[[], object], method: Method) -> dict[str, float]:
    time.sleep(method.cool_down)
    call()  # It may compile, which warms nothing up.
    repeat(call, 0, method.warm_up)
    times = [1000 * seconds for seconds in repeat(call, method.runs, method.warm_up)]
    return {
        "runs": len(times),
        "min_ms": min(times),
        "median_ms": statistics.median(times),
        "mean_ms": statistics.fmean(times),
        "max_ms": max(times),
        "std_ms": statistics.pstdev(times),
    }


def medians(runs: Sequence[Mapping[str, float]]) -> dict[str, float]:
    return {name: statistics.median(run[name] for run in runs) for name in (runs[0] if runs else ())}


def thread_settings(times: Mapping[int, float]) -> dict[str, int]:
    """From the time with each number of threads. Balanced saves the most time for each thread: equation 22.

    The equation takes the size of the difference, and so would reward a slowdown. This does not.
    """
    if 1 not in times or len(times) == 1:
        return {"single": 1} if 1 in times else {}
    counts = sorted(times)
    balanced = max(counts, key=lambda threads: (times[1] - times[threads]) / threads)
    return {"single": 1, "balanced": balanced, "fastest": min(counts, key=times.__getitem__)}


@contextmanager
def pinned(cpus: Collection[int] | None) -> Iterator[None]:
    """Hold this thread to these cores, and with it the threads and processes that it starts."""
    if not cpus:
        yield
        return
    if not hasattr(os, "sched_setaffinity"):
        raise UsageError("--cpus needs Linux: on this system, Python cannot choose a process's cores")
    allowed = os.sched_getaffinity(0)
    if absent := set(cpus) - allowed:
        raise UsageError(f"this process may not use core {min(absent)}; it has {','.join(map(str, sorted(allowed)))}")
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
