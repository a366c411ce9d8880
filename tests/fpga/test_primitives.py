"""The ECP5's own cells, as Lattice models them, against the plain twins that every other test simulates."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from amaranth import Cat, Module, Signal, signed, unsigned
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.primitives import MULTIPLIER_LATENCY, RAM_LATENCY, Ram, attach_ram, local, multiplied
from milliface.fpga.verilog import to_verilog

MODELS = os.environ.get("MILLIFACE_TEST_ECP5_MODELS")
pytestmark = pytest.mark.skipif(
    not (MODELS and shutil.which("iverilog")), reason="needs iverilog, and Lattice's simulation models"
)

BENCH = """`timescale 1ns / 1ps
module bench;
    reg clk = 0;
    reg [127:0] given, words[0:{last}];
    wire [71:0] plain, cells;
    integer n;
    GSR GSR_INST(1'b1);
    PUR PUR_INST(1'b1);
    plain a(.clk(clk), .rst(1'b0), .i(given), .o(plain));
    cells b(.clk(clk), .rst(1'b0), .i(given), .o(cells));
    initial begin
        $readmemh("given.hex", words);
        #100 for (n = 0; n <= {last}; n = n + 1) begin
            given = words[n];
            #4 $display("= %h %h", plain, cells);
            #1 clk = 1;
            #5 clk = 0;
        end
    end
endmodule
"""


class _Wrapped(wiring.Component):
    i: In(128)
    o: Out(72)

    def __init__(self, build):
        self.build = build
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.o.eq(local(m, platform, Cat(self.build(m, self.i))))
        return m


def _outputs(folder: Path, build, words):
    for name in ("plain", "cells"):
        (folder / f"{name}.v").write_text(to_verilog(_Wrapped(build), name, ecp5=name == "cells"))
    (folder / "bench.v").write_text(BENCH.format(last=len(words) - 1))
    (folder / "given.hex").write_text("\n".join(f"{word:x}" for word in words))
    subprocess.run(["iverilog", "-y", MODELS, "-I", MODELS, "bench.v", "plain.v", "cells.v"], cwd=folder, check=True)
    lines = subprocess.run(["vvp", "-n", "a.out"], cwd=folder, check=True, capture_output=True, text=True).stdout
    return [line.split()[1:] for line in lines.splitlines() if line.startswith("=")]


@pytest.mark.parametrize(
    ("width", "depth"),
    [
        *((isa.WORD, depth) for depth in (isa.TABLE_SLOTS, isa.FULL_WORDS, isa.WEIGHT_WORDS, isa.PROGRAM_WORDS)),
        *((32, isa.ACTIVATION_WORDS // 2), (72, isa.TABLE_SLOTS), (13, 512), (8, 2048)),
    ],
)
def test_a_ram_of_each_shape_that_is_used(tmp_path, random, width, depth):
    places = [0, depth - 1, *random.choice(range(1, depth - 1), 62, replace=False).tolist()]

    def word(read, written, write):
        return places[read] | places[written] << 16 | write << 32 | int.from_bytes(random.bytes(9)) << 40

    def build(m, i):
        return attach_ram(m, "ram", Ram(width, depth), i[:16], i[32], i[16:32], i[40:])

    words = [word(n - 1, n, 1) for n in range(64)]
    words += [word(*random.choice(64, 2, replace=False), int(random.integers(2))) for _ in range(200)]
    plain, cells = zip(*_outputs(tmp_path, build, words)[64 + RAM_LATENCY + 1 :], strict=True)
    assert plain == cells and len(set(plain)) > 50


@pytest.mark.parametrize("a", [unsigned(18), signed(16)])
@pytest.mark.parametrize("b", [unsigned(18), signed(8), signed(18)])
def test_a_multiplier_with_operands_of_each_sign(tmp_path, random, a, b):
    def build(m, i):
        operands = Signal(a), Signal(b)
        m.d.comb += operands[0].eq(i), operands[1].eq(i[32:])
        return multiplied(m, *operands)

    words = random.integers(0, 1 << 62, 100).tolist()
    plain, cells = zip(*_outputs(tmp_path, build, words)[MULTIPLIER_LATENCY + 1 :], strict=True)
    assert plain == cells and len(set(plain)) > 50
