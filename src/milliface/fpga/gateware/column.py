"""One output channel of the array, for two pixels at once."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, signed
from amaranth.lib import wiring
from amaranth.lib.data import ArrayLayout, StructLayout
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.parts import Wire, delayed, register
from milliface.fpga.gateware.primitives import MULTIPLIER_LATENCY, local, multiplied

LATENCY = 9

_APART = 10
"""Bits between the two pixels in a multiplier's operand."""


class Column(wiring.Component):
    """Adds up `pixels[row][lane] * weights[row]`, for each of two lanes, on one multiplier a row.

    The multiplier gets both pixels in one operand, so the top of the first product spills into the bottom of the
    second. The low bits of the second are worked out again in logic, and the difference is the spill.

    Ports:
        clear: The sums start afresh after this cycle.
        last: `total` is lane 0's sum up to this cycle, `LATENCY` cycles later, and then lane 1's.
    """

    pixels: In(ArrayLayout(ArrayLayout(8, 2), isa.ROWS))
    weights: In(
        StructLayout({f"row{n}": signed(isa.SHORTCUT_BITS if n == isa.SHORTCUT_ROW else 8) for n in range(isa.ROWS)})
    )
    clear: In(1)
    last: In(1)
    total: Out(signed(isa.SUM_BITS))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        lows, highs, spills = [], [], []
        for row, (first, second) in enumerate(self.pixels):
            weight = self.weights[f"row{row}"]
            product = multiplied(m, Cat(first, Const(0, _APART - 8), second), weight)
            bits = len(weight) + 8 - _APART
            spill = product[_APART:][:bits] - _low_product(m, second, weight, bits)
            lows.append(product[:_APART])
            highs.append(product[_APART:].as_signed())
            spills.append(delayed(m, spill[:bits].as_signed()))
        low, high, spilt = delayed(m, _tree(m, lows)), delayed(m, _tree(m, highs)), _tree(m, spills)
        parts = [Cat(low[:_APART], low[_APART:] + spilt).as_signed(), high - spilt]
        clear, totals = local(m, platform, delayed(m, self.clear, LATENCY - 2)), []
        for part in parts:
            so_far = register(signed(isa.SUM_BITS), "sum")
            totals.append((so_far + delayed(m, part))[: isa.SUM_BITS])
            m.d.sync += so_far.eq(Mux(clear, 0, totals[-1]))
        second_turn = local(m, platform, delayed(m, self.last, LATENCY - 1))
        m.d.comb += self.total.eq(delayed(m, Mux(second_turn, delayed(m, totals[1]), totals[0])))
        return m


def _tree(m: Module, terms: list[Wire]) -> Wire:
    while len(terms) > 1:
        terms = [delayed(m, a + b) for a, b in zip(terms[::2], terms[1::2], strict=True)]
    return terms[0]


def _low_product(m: Module, pixel: Wire, weight: Wire, bits: int) -> Wire:
    """The low bits of a product, in step with a multiplier. Each term lacks the zeros below it."""
    terms = [weight[: bits - place] & bit.replicate(bits - place) for place, bit in enumerate(pixel[:bits])]
    for level in range(MULTIPLIER_LATENCY):
        gap = 1 << level
        sums = [Cat(a[:gap], (a[gap:] + b)[: len(b)]) for a, b in zip(terms[::2], terms[1::2], strict=False)]
        terms = [delayed(m, term) for term in sums + terms[2 * len(sums) :]]
    return terms[0]
