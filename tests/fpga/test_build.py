"""The boards, and synthesis. Placing and routing takes too long for a test: docs/fpga.md has its results."""

from collections import Counter

import pytest
from amaranth import Module

from milliface.errors import DataError
from milliface.fpga import boards, build
from milliface.fpga.gateware.system import System
from milliface.fpga.yowasp import ToolError


def test_the_whole_design_synthesizes_into_the_device(tmp_path):
    build.prepare(boards.BOARDS["evdk"], tmp_path, sensor=[(0x10, 1, 0, 1)])
    cells = build.synthesize(tmp_path, coarse=True)
    assert 150 <= cells["MULT18X18D"] <= 156 and 170 <= cells["DP16KD"] <= 180
    assert not any(cell.startswith(("$mul", "$dlatch")) for cell in cells)


class _Hollow(System):
    def elaborate(self, platform):
        return Module()


@pytest.mark.parametrize("name", boards.BOARDS)
def test_every_board_gives_each_signal_a_pin_of_its_own(tmp_path, monkeypatch, name):
    monkeypatch.setattr(boards, "System", _Hollow)
    (tmp_path / "milliface.bit").write_bytes(b"of an earlier build")
    device = build.prepare(boards.BOARDS[name], tmp_path, sensor=[(0x10, 1, 0, 1)])
    lines = (tmp_path / "milliface.lpf").read_text().splitlines()
    pins = Counter(line.split()[-1] for line in lines if line.startswith("LOCATE"))
    assert len(pins) > 40 and max(pins.values()) == 1
    assert sum(line.startswith("FREQUENCY") for line in lines) == 2 and device[0].endswith("85k")
    assert not (tmp_path / "milliface.bit").exists()


@pytest.mark.parametrize(
    ("reference", "asked", "given"), [(27, 129.6, 129.6), (27, 125, 124.2), (25, 100, 100), (100, 125, 125)]
)
def test_the_pll_comes_as_near_as_it_can_from_below(reference, asked, given):
    multiple, divider = boards.pll_dividers(reference, asked)
    assert 400 <= reference * multiple <= 800 and reference * multiple / divider == pytest.approx(given)


def test_missed_timing_is_a_failure_and_gives_no_bitstream(tmp_path):
    cells = {cell: {"used": 1, "available": 2} for cell in ("TRELLIS_COMB", "TRELLIS_FF", "DP16KD", "MULT18X18D")}
    clocks = {"$glbnet$clk": {"achieved": 99, "constraint": 100}, "camera_clk": {"achieved": 30, "constraint": 25}}
    outcome = build.Outcome.of({"utilization": cells, "fmax": clocks})
    assert "99.0 MHz routed, run at 100.0: MISSED" in str(outcome)
    with pytest.raises(ToolError, match="the core clock missed its timing"):
        build.pack(tmp_path, outcome)
    assert not list(tmp_path.iterdir())


def test_a_sensor_table_is_read_and_its_mistakes_are_located(tmp_path):
    table = tmp_path / "sensor.txt"
    table.write_text("# Streaming on\n\n10 0100 01  # mode\n3b ff\n")
    assert build.read_writes(table) == [[0x10, 1, 0, 1], [0x3B, 0xFF]]
    for line in ("10", "80 00", "10 1", "10 xx"):
        table.write_text(f"10 00\n{line}\n")
        with pytest.raises(DataError, match=r"sensor\.txt:2: expected"):
            build.read_writes(table)
