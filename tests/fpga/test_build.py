"""The boards, and synthesis. Placing and routing takes too long for a test: docs/fpga-boards.md has its results."""

from collections import Counter

import pytest
from amaranth import Module

from milliface.fpga import boards, build, top
from milliface.fpga.gateware.system import System
from milliface.fpga.yowasp import ToolError


def test_the_whole_design_synthesizes_into_the_device(tmp_path):
    build.prepare(boards.BOARDS["evdk"], tmp_path)
    cells = build.synthesize(tmp_path)
    assert 150 <= cells["MULT18X18D"] <= 156 and 170 <= cells["DP16KD"] <= 180
    assert cells["LUT4"] + 2 * cells["CCU2C"] < 33_638 and not any(
        cell.startswith("$") for cell in set(cells) - {"$scopeinfo"}
    )


class _Hollow(System):
    def elaborate(self, platform):
        return Module()


@pytest.mark.parametrize("name", boards.BOARDS)
def test_every_board_gives_each_signal_a_pin_of_its_own(tmp_path, monkeypatch, name):
    monkeypatch.setattr(top, "System", _Hollow)
    (tmp_path / "milliface.bit").write_bytes(b"of an earlier build")
    device = build.prepare(boards.BOARDS[name], tmp_path)
    lines = (tmp_path / "milliface.lpf").read_text().splitlines()
    pins = Counter(line.split()[-1] for line in lines if line.startswith("LOCATE"))
    assert len(pins) > 30 and max(pins.values()) == 1
    assert sum(line.startswith("FREQUENCY") for line in lines) == 2 and device[0].endswith("85k")
    assert not (tmp_path / "milliface.bit").exists()


@pytest.mark.parametrize(
    ("reference", "asked", "given"), [(27, 129.6, 129.6), (27, 125, 124.2), (25, 100, 100), (25.175, 125.875, 125.875)]
)
def test_the_pll_comes_as_near_as_it_can_from_below(reference, asked, given):
    multiple, divider = top.pll_dividers(reference, asked)
    assert 400 <= reference * multiple <= 800 and reference * multiple / divider == pytest.approx(given)


def test_missed_timing_is_a_failure_and_gives_no_bitstream(tmp_path):
    cells = {cell: {"used": 1, "available": 2} for cell in ("TRELLIS_COMB", "TRELLIS_FF", "DP16KD", "MULT18X18D")}
    clocks = {"$glbnet$clk": {"achieved": 99, "constraint": 100}, "camera_clk": {"achieved": 30, "constraint": 25}}
    outcome = build.Outcome.of({"utilization": cells, "fmax": clocks})
    assert "99.0 MHz routed, run at 100.0: MISSED" in str(outcome)
    with pytest.raises(ToolError, match="the core clock missed its timing"):
        build.pack(tmp_path, outcome)
    assert not list(tmp_path.iterdir())
