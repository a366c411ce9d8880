import json
import sys
from types import SimpleNamespace

import pytest

from milliface.energy import live, sensors
from milliface.energy.sensors import Integrator, Sensor, find_sensors
from milliface.errors import MeasurementError


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    monkeypatch.setattr(sensors, "SYSFS", tmp_path)

    def write(folder, **files):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (tmp_path / folder / name).write_text(f"{value}\n")

    return write


@pytest.fixture
def machine(monkeypatch):
    """Its time passes only in `sleep`, at 2 W, and in `work`, at 7 W for 10 ms."""
    state = SimpleNamespace(now=0.0, joules=0.0)

    def spend(seconds, watts=2):
        state.now, state.joules = state.now + seconds, state.joules + watts * seconds

    clock = SimpleNamespace(perf_counter=lambda: state.now, sleep=spend)
    for module in ("energy.live", "energy.sensors", "cost.latency"):
        monkeypatch.setattr(f"milliface.{module}.time", clock)
    state.work = lambda: spend(0.01, 7)
    return state


def test_each_kind_of_sensor_is_read_in_its_own_unit(sysfs):
    sysfs("powercap/intel-rapl:0", name="package-0", energy_uj=5_000_000, max_energy_range_uj=262143328850)
    sysfs("powercap/intel-rapl-mmio:0", name="package-0", energy_uj=1)
    sysfs("hwmon/hwmon0", name="ina226", power1_input=2_500_000, temp1_input=40000)
    sysfs(
        "hwmon/hwmon1", name="ina3221", **{f"{k}{n}_input": v for k, v in (("in", 5000), ("curr", 400)) for n in "123"}
    )
    sysfs("hwmon/hwmon2", name="amd_energy", energy1_input=9_000_000, energy1_label="Esocket0")
    sysfs("power_supply/BAT0", type="Battery", status="Discharging", voltage_now=4_000_000, current_now=-750_000)
    sysfs("power_supply/mouse", type="Battery", scope="Device")
    sysfs("power_supply/AC", type="Mains")
    assert {sensor.name: (round(sensor.read(), 6), sensor.is_counter) for sensor in find_sensors(gpus=False)} == {
        "rapl:0:package-0": (5, True),
        "hwmon0:ina226:power1": (2.5, False),
        **{f"hwmon1:ina3221:in{n}": (2, False) for n in "123"},
        "hwmon2:amd_energy:Esocket0": (9, True),
        "battery:BAT0": (3, False),
    }


def test_a_gpu_without_a_counter_gives_its_power(sysfs, monkeypatch):
    def energy(gpu):
        return {0: 12_000}[gpu]

    nvml = SimpleNamespace(NVMLError=KeyError, nvmlInit=int, nvmlDeviceGetCount=lambda: 2)
    nvml.nvmlDeviceGetHandleByIndex, nvml.nvmlDeviceGetTotalEnergyConsumption = int, energy
    nvml.nvmlDeviceGetPowerUsage = lambda gpu: 70_000
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    assert [(sensor.read(), sensor.is_counter) for sensor in find_sensors(gpus=True)] == [(12, True), (70, False)]


def test_a_counter_that_wraps_loses_nothing(sysfs):
    sysfs("powercap/intel-rapl:0", name="package-0", energy_uj=0, max_energy_range_uj=10_000_000)
    meter = Integrator(*find_sensors(gpus=False))
    for joules in range(7, 40, 4):
        sysfs("powercap/intel-rapl:0", energy_uj=joules % 10 * 1_000_000)
        meter.poll()
    assert meter.joules == pytest.approx(32) and not meter.failure


def test_only_what_rises_with_the_work_gives_a_figure(machine):
    falling = Sensor("reset", lambda: -machine.now, True)
    present = [Sensor("cpu", lambda: machine.joules, True), Sensor("stuck", lambda: 4, True), falling]
    (record,), failures = live.measure(machine.work, [*present, Sensor("other", lambda: 9)], 1, 1000)
    assert (record["watts"], record["idle_watts"], record["millijoules"]) == pytest.approx((5, 2, 50))
    assert record["battery_hours_with_idle"] == pytest.approx(3.7 / 7)
    assert [failure[:20] for failure in failures] == [
        "stuck: no clear rise",
        "reset: its counter w",
        "other: no clear rise",
    ]
    with pytest.raises(MeasurementError, match="no sensor gave a figure"):
        live.measure(machine.work, present[1:], 1, 1000)


def test_with_no_sensor_there_is_no_figure(sysfs, cli):
    status, out, err = cli("energy")
    assert (status, out) == (1, "") and "no power sensor" in err
    sysfs("power_supply/BAT0", type="Battery", status="Charging", power_now=9_000_000)
    status, out, err = cli("energy")
    assert (status, out) == (1, "") and "unplug the charger" in err


def test_a_run_for_an_outside_meter_tells_its_count(cli):
    status, out, err = cli("energy", "--external", "--seconds", 0.02, "--size", "64x64", "--format", "jsonl")
    assert status == 0 and f"--inferences {json.loads(out)['inferences']}" in err
