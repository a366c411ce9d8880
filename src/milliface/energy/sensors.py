"""The power sensors that Linux and NVIDIA's driver offer. Units are those of the kernel's sysfs ABI and of NVML."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from milliface.errors import MeasurementError, needs_extra

SYSFS = Path("/sys/class")


@dataclass
class Sensor:
    name: str
    read: Callable[[], float]
    """Watts or, from a counter, joules. It raises `OSError` or `MeasurementError` when it has nothing valid."""
    is_counter: bool = False
    wraps_at: float | None = None


class Integrator:
    """The joules that a sensor has shown. It must be polled at least once between two wraps of a counter."""

    def __init__(self, sensor: Sensor) -> None:
        self.sensor, self.joules = sensor, 0.0
        self.failure: str | None = None
        self._last: tuple[float, float] | None = None

    def poll(self) -> None:
        try:
            now, value = time.perf_counter(), self.sensor.read()
            if self._last:
                self.joules += self._gained(now - self._last[0], self._last[1], value)
            self._last = now, value
        except (OSError, ValueError) as error:
            self.failure = f"cannot be read ({getattr(error, 'strerror', error)})"
            if isinstance(error, PermissionError):
                self.failure = f"only root may read it: run `sudo chmod a+r {error.filename}`"
        except MeasurementError as error:
            self.failure = str(error)

    def _gained(self, seconds: float, before: float, value: float) -> float:
        if not self.sensor.is_counter:
            return (before + value) / 2 * seconds
        if value >= before:
            return value - before
        if not self.sensor.wraps_at:
            raise MeasurementError("its counter went back, and it does not say where it wraps; measure again")
        return value - before + self.sensor.wraps_at


def find_sensors(*, gpus: bool) -> list[Sensor]:
    return [*_rapl(), *_hwmon(), *_batteries(), *(_nvml() if gpus else ())]


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def _product(unit: float, *paths: Path) -> float:
    """Without its sign, on which batteries' drivers disagree."""
    return abs(unit * math.prod(int(path.read_text()) for path in paths))


def _rapl() -> Iterator[Sensor]:
    """AMD's zones have Intel's name too. `intel-rapl-mmio` is a second view of the same package."""
    for counter in sorted(SYSFS.glob("powercap/intel-rapl:*/energy_uj")):
        zone, limit = counter.parent, _text(counter.with_name("max_energy_range_uj"))
        name = f"rapl{zone.name.removeprefix('intel-rapl')}:{_text(zone / 'name')}"
        yield Sensor(name, partial(_product, 1e-6, counter), True, int(limit) * 1e-6 if limit else None)


def _hwmon() -> Iterator[Sensor]:
    for chip in sorted(SYSFS.glob("hwmon/*")):
        driver = _text(chip / "name")
        if (chip / "device/status").exists() and _text(chip / "device/type") == "Battery":
            continue  # The same battery, without its state of charging.
        found = {
            path.name.partition("_")[0]: [path]
            for kind in ("energy*_input", "power*_average", "power*_input")
            for path in chip.glob(kind)
        }
        if driver == "ina3221":  # As on a Jetson: millivolts and milliamps, and no power.
            found = {f"in{n}": [chip / f"in{n}_input", chip / f"curr{n}_input"] for n in (1, 2, 3)}
        for channel, paths in sorted(found.items()):
            name = f"{chip.name}:{driver}:{_text(chip / f'{channel}_label') or channel}"
            yield Sensor(name, partial(_product, 1e-6, *paths), channel.startswith("energy"))


def _batteries() -> Iterator[Sensor]:
    for supply in sorted(SYSFS.glob("power_supply/*")):
        if _text(supply / "type") == "Battery" and _text(supply / "scope") != "Device":  # Not a mouse's.
            yield Sensor(f"battery:{supply.name}", partial(_battery_watts, supply))


def _battery_watts(supply: Path) -> float:
    if _text(supply / "status") != "Discharging":
        raise MeasurementError("it is not discharging: unplug the charger")
    if (supply / "power_now").exists():
        return _product(1e-6, supply / "power_now")
    return _product(1e-12, supply / "voltage_now", supply / "current_now")


def _nvml() -> Iterator[Sensor]:
    with needs_extra("evaluate", "reading a GPU's sensor"):
        import pynvml

    def thousandths(query: Callable[[object], int], gpu: object) -> float:
        try:
            return query(gpu) / 1000
        except pynvml.NVMLError as error:
            raise MeasurementError(f"NVML says: {error}") from error

    try:
        pynvml.nvmlInit()
        gpus = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:  # No driver.
        return
    for index, gpu in enumerate(gpus):
        energy = partial(thousandths, pynvml.nvmlDeviceGetTotalEnergyConsumption, gpu)
        try:
            energy()
            yield Sensor(f"nvml:{index}", energy, True)
        except MeasurementError:  # Before Volta there is no counter.
            yield Sensor(f"nvml:{index}", partial(thousandths, pynvml.nvmlDeviceGetPowerUsage, gpu))
