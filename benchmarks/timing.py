"""Timing on a noisy machine: contenders take turns, and each is judged by its median."""

import time
from collections.abc import Callable, Iterable, Mapping
from statistics import median


def race(contenders: Mapping[str, Callable[[], object]], rounds: int, turn: float = 0.1) -> dict[str, float]:
    """Median milliseconds a call. In each round, each contender warms up and then runs for `turn` seconds."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            call()
            end = time.perf_counter() + turn
            while (start := time.perf_counter()) < end:
                call()
                times[name].append(time.perf_counter() - start)
    return {name: 1000 * median(values) for name, values in times.items()}


def print_table(headings: Iterable[object], rows: Iterable[Iterable[object]]) -> None:
    """As Markdown, a row at a time."""
    headings = list(headings)
    print("|", " | ".join(map(str, headings)), "|\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
