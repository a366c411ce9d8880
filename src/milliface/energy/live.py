"""Resting, working and resting again, while sensors or an outside meter watch."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from milliface.cost.latency import repeat
from milliface.energy.figures import figures
from milliface.energy.sensors import Integrator, Sensor
from milliface.errors import MeasurementError

POLL_SECONDS = 0.1

SETTLING = 0.5
"""Each stretch begins with this share of its length more, unmeasured: clocks take time to change, and sensors lag."""

METER = "with an outside meter, use `milliface energy --external`"


class Stretch(NamedTuple):
    watts: list[float]
    """For each sensor."""
    seconds: float
    calls: int


def measure(
    call: Callable[[], object], sensors: Sequence[Sensor], seconds: float, battery_mah: float
) -> tuple[list[dict[str, Any]], list[str]]:
    """A record for each sensor that saw the work, and why each of the others gave none. Their scopes overlap."""
    if not sensors:
        raise MeasurementError(
            f"this machine has no power sensor (RAPL, hwmon, a battery, or NVML with --device); {METER}"
        )
    meters = [Integrator(sensor) for sensor in sensors]
    _poll(meters)
    records = []
    if not all(meter.failure for meter in meters):
        call()
        rest = partial(time.sleep, min(seconds, POLL_SECONDS))
        before, active, after = (_stretch(work, meters, seconds) for work in (rest, call, rest))
        for meter, first, level, last in zip(meters, before.watts, active.watts, after.watts, strict=True):
            idle = (first + last) / 2
            if not meter.failure and level - idle <= max(2 * abs(first - last), 0.01 * idle):
                meter.failure = f"no clear rise: {first:.3g} W at rest, {level:.3g} at work, {last:.3g} at rest again"
            if not meter.failure:
                records.append({"source": meter.sensor.name} | figures(idle, level, *active[1:], battery_mah))
    failures = [f"{meter.sensor.name}: {meter.failure}" for meter in meters if meter.failure]
    if not records:
        raise MeasurementError(f"no sensor gave a figure ({'; '.join(failures)}); {METER}")
    return records, failures


def run_for_meter(call: Callable[[], object], seconds: float) -> dict[str, float]:
    """A run with a rest on each side, as a meter's log needs it."""
    time.sleep(SETTLING * seconds)
    times = repeat(call, 1, seconds)
    time.sleep(SETTLING * seconds)
    return {"inferences": len(times), "seconds": sum(times)}


def _poll(meters: Sequence[Integrator]) -> list[float]:
    for meter in meters:
        if not meter.failure:
            meter.poll()
    return [meter.joules for meter in meters]


def _stretch(work: Callable[[], object], meters: Sequence[Integrator], seconds: float) -> Stretch:
    """The polling costs the same at rest and at work, so it cancels."""
    repeat(work, 0, SETTLING * seconds)
    done = threading.Event()

    def watch() -> None:
        while not done.wait(POLL_SECONDS):
            _poll(meters)

    watcher, start, before = threading.Thread(target=watch), time.perf_counter(), _poll(meters)
    watcher.start()
    try:
        calls = len(repeat(work, 1, seconds))
    finally:
        done.set()
        watcher.join()
    taken, after = time.perf_counter() - start, _poll(meters)
    return Stretch([(end - first) / taken for first, end in zip(before, after, strict=True)], taken, calls)
