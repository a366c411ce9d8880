"""From a sum to an activation, as `graph.arithmetic.rescale` specifies it."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware import column
from milliface.fpga.gateware.parts import delayed, held
from milliface.fpga.gateware.primitives import MULTIPLIER_LATENCY, local, multiplied

LATENCY = 9


class Requantizer(wiring.Component):
    """One channel, one sum a cycle.

    Ports:
        opening: Take the next cycle's `channel` and `group`, for the sums that come over `column.LATENCY` after it.
        value: `LATENCY` cycles after `total`. All 16 bits if the group is `wide`, and otherwise the low 8.
    """

    opening: In(1)
    channel: In(isa.CHANNEL)
    group: In(isa.GROUP)
    total: In(signed(isa.SUM_BITS))
    value: Out(16)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        waiting = held(m, self.channel, local(m, platform, self.opening))
        opens = [delayed(m, self.opening, column.LATENCY + stage) for stage in range(5)]
        bias, shifts, factors = (held(m, waiting, local(m, platform, opens[stage])) for stage in (0, 1, 3))
        group = delayed(m, held(m, held(m, self.group, delayed(m, self.opening)), opens[4]), 1 + MULTIPLIER_LATENCY)

        total = delayed(m, (self.total + bias.bias)[: isa.SUM_BITS].as_signed())
        shift = Mux(total[-1], shifts.negative_shift, shifts.shift)
        coarse = delayed(m, total >> Cat(Const(0, 2), shift[2:]))
        fine = delayed(m, coarse >> delayed(m, shift[:2]))
        negative = fine[-1]
        fits = Mux(negative, fine[15:].all(), ~fine[15:].any())
        narrow = delayed(m, Mux(fits, fine[:16], Cat((~negative).replicate(15), negative)).as_signed())
        factor = delayed(m, Mux(negative, factors.negative_multiplier, factors.multiplier))
        product = multiplied(m, narrow, factor)
        value = delayed(m, (product[14:].as_signed() + Cat(1, group.zero_point))[1:18].as_signed())
        floored, late = delayed(m, product[-1] & group.relu), delayed(m, group)
        clamped = Mux(floored, late.zero_point, Mux(value[-1], 0, Mux(value[8:].any(), 255, value[:8])))
        m.d.comb += self.value.eq(delayed(m, Cat(Mux(late.wide, value[:8], clamped), value[8:16])))
        return m
