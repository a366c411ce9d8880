import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milliface.energy.stretches import Trace, find_stretches
from tests.energy.meters import log, milliamps

# Tuokkola's Appendix 7 (seconds, inferences, mA above idle at 12 V), then his Tables 14, 15 and 16 (W, A, mJ).
THESIS = {
    "CPU T1 QVGA": (45.004, 7500, 147.7, 1.8, 0.4836, 10.9),
    "CPU TB VGA": (45.715, 2694, 256.0, 3.1, 0.8309, 51.6),
    "CPU TT FHD": (46.047, 448, 334.6, 4.0, 1.079, 410.0),
    "GPU FP-32 4K": (47.163, 99, 213.7, 2.6, 0.7008, 1282.5),
    "DSP QVGA": (48.547, 4000, 38.2, 0.5, 0.1249, 5.8),
}

PLAIN = milliamps(8, 150, rate=10, rest=3, idle=1000.5)


@pytest.fixture
def energy(cli):
    def run(path, *arguments, inferences=100):
        status, out, err = cli("energy", "--trace", path, "--inferences", inferences, "--format", "jsonl", *arguments)
        assert (status == 0) == bool(out)
        return json.loads(out) if out else None, err

    return run


@pytest.mark.parametrize("case", THESIS)
def test_the_thesis_raw_figures_give_its_tables(case, energy, tmp_path):
    seconds, inferences, rise, watts, amps, millijoules = THESIS[case]
    path = log(tmp_path / "log.csv", *milliamps(seconds, rise, rate=200, noise=12))
    result, _ = energy(path, "--volts", 12, inferences=inferences)
    assert result["millijoules"] == pytest.approx(rise * 12 * seconds / inferences, rel=0.015)
    assert result["watts"] == pytest.approx(watts, abs=0.06)
    assert result["battery_milliamps"] == pytest.approx(1000 * amps, rel=0.03)
    assert result["battery_hours"] == pytest.approx(4 / amps, rel=0.03)
    assert result["millijoules"] == pytest.approx(millijoules, rel=0.06)


def commas(text):
    return text.replace(".", ",")


def clock(t):
    minutes, seconds = divmod(86395 + t, 60)
    return f"{minutes // 60 % 24:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"


@pytest.mark.parametrize(
    ("header", "row", "arguments"),
    [
        ("\ufeffPower log\nMode,Current\nSamples,140\n\nTime (s),Current (mA)", lambda t, i: f"{t},{i}\r", []),
        ("sep=;\nZeit [s];Strom [A];", lambda t, i: commas(f"{t};{i / 1000};"), []),
        ("time_ms\tCURRENT_UA", lambda t, i: f"{1000 * t:.0f}\t{1000 * i:.0f}", []),
        ("Board,Rail,Time S,Current M A", lambda t, i: f"pi,main,{t},{i}", []),
        ("Time,Current\ns,mA", lambda t, i: f"{t},{i}", []),
        ("# t (s)   I (A)", lambda t, i: f"  {t}   {-i / 1000:.6e}", []),
        ('"Time, s","Current, mA"', lambda t, i: f'"{commas(str(t))}","{commas(str(i))}"', []),
        ("Time (s),Current (mA)", lambda t, i: f'{t},"{i:,.2f}"', []),
        ("Date,Time,Current", lambda t, i: f"01/02/2024,{clock(t)},{i} mA", []),
        ("Time,Current (mA)", lambda t, i: f"2024-01-02 {clock(t)[:8]},{i}", []),
        ("Time (s),Power (mW)", lambda t, i: f"{t},{10 * i}", []),
        ("Current, mA", lambda t, i: commas(str(i)), ["--rate", 10]),
        ("Time,Current", lambda t, i: f"{1000 * t:.0f},{i}", ["--unit", "mA", "--time-unit", "ms"]),
        ("Time (s),USB (mA),Main (mA)", lambda t, i: f"{t},3,{i}", ["--column", "main"]),
    ],
)
def test_a_log_is_read_however_it_was_saved(header, row, arguments, energy, tmp_path):
    path = log(tmp_path / "log.csv", *PLAIN, header, row, end="\nMean,1086.2\n")
    result, _ = energy(path, "--volts", 10, *arguments)
    assert (result["watts"], result["millijoules"]) == pytest.approx((1.5, 120))


def test_the_logs_own_voltage_is_used_and_the_newest_may_come_first(energy, tmp_path):
    backwards = (column[::-1] for column in PLAIN)
    path = log(tmp_path / "log.csv", *backwards, "t/s,U/V,I/mA", lambda t, i: f"{t},5.0,{i}")
    assert energy(path)[0]["millijoules"] == pytest.approx(60)


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("Time (s),Current", lambda t, i: f"{t},{i}", "'Current' has no unit; give it with --unit"),
        ("Time,Current (mA)", lambda t, i: f"{1000 * t:.0f},{i}", "'Time' has no unit"),
        ("Time (s),Current (mA)", lambda t, i: f"{commas(str(t))},{commas(str(i))}", "line 2 has 4 fields"),
        ("Time (ms);Current (mA)", lambda t, i: f"{1000 * t:.0f};{i:,.0f}", "--decimal"),
        ("Time (s),A (mA),B (mA)", lambda t, i: f"{t},{i},{i}", "choose one of 'A (mA)', 'B (mA)'"),
        ("Current (mA)", lambda t, i: f"{i}", "--rate"),
        ("", lambda t, i: f"{t},{i}", "no numbers under a heading"),
        ("Time (s),Current (mA)", lambda t, i: f"{t},{'OL' if t == 5 else i}", "line 52 has 'OL'"),
        ("Time (s),Current (mA)", lambda t, i: f"{t},{i if t else 'NaN'}", "line 2 has 'NaN'"),
        ("Time (s),Current (mA)", lambda t, i: f"{t},{9.9e37 if t == 5 else i}", "within the meter's range"),
        ("Time (s),Current (mA)", lambda t, i: f"{t % 10},{i}", "line 102 has '0.0'"),
        ("Time (s),Current (mA)", lambda t, i: f"{t},300", "no stretch stands clearly above"),
        ("Time (s),Current (mA)", lambda t, i: f"{t},{1000.5 if 6 <= t < 8 else i}", "2 stretches (3:6, 8:11)"),
    ],
)
def test_an_ambiguous_log_gets_its_cause_and_no_figure(header, row, cause, energy, tmp_path):
    result, message = energy(log(tmp_path / "log.csv", *PLAIN, header, row), "--volts", 10)
    assert result is None and cause in message and "log.csv" in message


def test_stretches_by_hand(energy, tmp_path):
    times, readings = PLAIN
    path = log(tmp_path / "log.csv", times, np.where((times >= 6) & (times < 8), 1000.5, readings))
    assert energy(path, "--volts", 10, "--active", "8:11")[0]["millijoules"] == pytest.approx(45)
    assert energy(path, "--volts", 10, "--active", "3:11", "--idle", "0:3")[0]["millijoules"] == pytest.approx(90)
    assert "outside the log" in energy(path, "--volts", 10, "--active", "3:110")[1]
    assert "overlaps" in energy(path, "--volts", 10, "--active", "3:11", "--idle", "0:4")[1]
    assert "no higher" in energy(path, "--volts", 10, "--active", "0:2", "--idle", "3:5")[1]
    assert "--volts" in energy(path)[1]


@given(st.floats(5, 60), st.floats(30, 400), st.floats(3, 30), st.sampled_from([None, 0, 1]), st.integers(0, 99))
def test_the_run_is_found_under_ripple_and_after_a_peak_of_initialisation(seconds, rise, rest, gap, seed):
    times, readings = milliamps(seconds, rise, rate=898.08, rest=rest, noise=10, seed=seed)
    running, peak = (times >= rest) & (times < rest + seconds), min(seconds / 10, 1.5)
    readings += running * rise * 0.8 * np.sin(times * 2 * np.pi * 163)
    if gap is not None:
        readings += 3 * rise * ((times >= rest - gap - peak) & (times < rest - gap))
    trace = Trace(times, readings)
    active, idle = find_stretches(trace, None, [], lambda _: None)
    assert (trace.mean([active]) - trace.mean(idle)) * active.seconds == pytest.approx(rise * seconds, rel=0.03)
