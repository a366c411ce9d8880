"""How many threads to use, and mapping over them in order."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def available_cpus() -> int:
    """The cores that this process may run on, capped by its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *cpu_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])


def cpu_quotas(membership: Path, root: Path) -> Iterator[int]:
    """The limit, in whole CPUs, of each control group that holds this process (cgroup versions 1 and 2)."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount, files = (root / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]) if controllers else (root, ["cpu.max"])
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # No such group here, or no limit on it.
                quota, period = map(int, " ".join((mount / folder / file).read_text() for file in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`, on several threads. It reads at most two items a thread ahead of its consumer."""
    if threads == 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def on_few_cores(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """At most four: this is for work on small NumPy arrays, where threads take turns in the interpreter."""
    return ordered_map(function, items, min(available_cpus(), 4))
