"""Crops and resizes the stored frame, exactly as `milliface.resize` does."""

from typing import Any, NamedTuple

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.engine import SAMPLE_LATENCY
from milliface.fpga.gateware.memories import SIDE
from milliface.fpga.gateware.parts import Wire, countdown, delayed, port_register, register
from milliface.fpga.gateware.primitives import MULTIPLIER_LATENCY, multiplied
from milliface.fpga.isa import Axis, Port

_WHOLE = isa.PHASE_BITS + 8
"""The bit of a phase that stands for a whole output pixel."""


class _Tap(NamedTuple):
    last: Wire
    index: Wire
    """This and the weight are a cycle late."""
    weight: Wire


class Resampler(wiring.Component):
    """`Port.RESAMPLE` makes the next row, from one input pixel a cycle. Writing `Port.DOWN + Axis.END` starts over.

    Along each axis, a phase says how much of the output pixel the input pixels so far have covered. It starts at
    `PHASE`, on the pixel before `LOW`, and grows by `STEP` with each input pixel, which is `UNIT` quads further on.
    The next output pixel begins `LEAP` quads on, with a phase `REST` lower, or one pixel further if that is negative.
    Pixels outside `LOW` to `HIGH` repeat the nearest, and outputs outside `LEAD` up to `END` are black.

    Word x of the row holds pixels x - 2 to x, so that a 3x3 convolution reads one word for each of its rows. Words
    come at least four cycles apart, and each must be taken before the next.
    """

    bus: In(isa.BUS)
    will_read: In(1)
    sampling: Out(1)
    sample_address: Out(15)
    sample: In(24)
    side: Out(stream.Signature(SIDE))
    busy: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        row, asked = port_register(m, self.bus, Port.RESAMPLE, isa.FILL), self.bus.strobes[Port.RESAMPLE]
        running, step, tap_row_ends, last_tap_row = Signal(), Signal(), Signal(), Signal()
        pixel_ends, begins = tap_row_ends & last_tap_row, delayed(m, asked)
        last_pixel = countdown(m, row.count, begins, step & pixel_ends)
        row_ends = pixel_ends & last_pixel
        x = self._axis(m, Port.ACROSS, asked, step, last_tap_row)
        y = self._axis(m, Port.DOWN, self.bus.strobes[Port.DOWN + Axis.END], step & tap_row_ends, last_pixel)
        m.d.comb += tap_row_ends.eq(x.last), last_tap_row.eq(y.last)
        goes_on = running & ~(step & row_ends)
        m.d.sync += running.eq(delayed(m, begins, 2) | goes_on), step.eq(goes_on & ~self.will_read)
        m.d.comb += self.sampling.eq(delayed(m, step, 2))
        m.d.comb += self.sample_address.eq(delayed(m, (x.index + y.index)[:15]))

        weight = multiplied(m, Mux(delayed(m, step), x.weight, 0), y.weight)[:17]
        weight = delayed(m, weight, 1 + SAMPLE_LATENCY - MULTIPLIER_LATENCY)
        latency = 4 + SAMPLE_LATENCY + MULTIPLIER_LATENCY
        ending, finished = delayed(m, step & pixel_ends, latency - 1), delayed(m, step & row_ends, latency)
        ended = delayed(m, ending)
        colours, afresh = [], delayed(m, ending | asked)
        for channel in range(3):
            total = register(24, "total")
            product = delayed(m, multiplied(m, self.sample.word_select(channel, 8), weight)[:24])
            m.d.sync += total.eq(Mux(afresh, 1 << 15, total) + product)
            colours.append(total[16:])
        recent, address, closing = register(72), register(13), Signal()
        with m.If(begins):
            m.d.sync += address.eq(row.target - 1)
        with m.If(ended):
            m.d.sync += recent.eq(Cat(recent[24:], colours)), address.eq(address + 1)
        m.d.sync += self.side.valid.eq(ended | self.side.valid & ~self.side.ready)
        m.d.sync += closing.eq(finished | closing & self.side.valid)
        m.d.sync += self.busy.eq(asked | self.busy & ~(closing & ~self.side.valid))
        out = self.side.payload
        m.d.comb += out.address.eq(address), out.quads.eq(0b111), out.data.eq(recent)
        return m

    def _axis(self, m: Module, first_port: int, begin: Wire, step: Wire, onward: Wire) -> _Tap:
        """After an output's last tap, its taps are gone through again, unless `onward` was set a cycle before.

        An output has at least two taps along each axis, which leaves four cycles to work out where the next begins.
        """
        widths = [_WHOLE + 1, _WHOLE, _WHOLE, 15, 15, 15, 15, 9, 9]
        grow, rest, start, unit, leap, low, high, lead, end = (
            port_register(m, self.bus, first_port + number, width) for number, width in zip(Axis, widths, strict=True)
        )
        first_phase, phase, covered = register(_WHOLE), register(_WHOLE + 1), register(8)
        first_index, index, position = register(signed(17)), register(signed(17)), register(9)
        shown = delayed(m, (position >= lead) & (position < end))
        trial, leapt = delayed(m, first_phase - rest), delayed(m, (first_index + leap)[:17].as_signed())
        next_phase = delayed(m, (trial + Mux(trial[-1], grow, 0))[:_WHOLE])
        next_index = delayed(m, (leapt + Mux(trial[-1], unit, 0))[:17])
        moves, before = onward & shown, delayed(m, low - unit)
        new_phase = delayed(m, Mux(begin, start, Mux(moves, next_phase, first_phase)))
        new_index = delayed(m, Mux(begin, before, Mux(moves, next_index, first_index))[:17])
        last, begun = phase[_WHOLE], delayed(m, begin)
        with m.If(begun | step):
            m.d.sync += phase.eq(Mux(begun | last, new_phase, phase + grow))
            m.d.sync += index.eq(Mux(begun | last, new_index, index + unit))
            m.d.sync += covered.eq(Mux(begun | last, 0, phase[isa.PHASE_BITS :]))
        with m.If(begun | step & last):
            m.d.sync += first_phase.eq(new_phase), first_index.eq(new_index)
            m.d.sync += position.eq(Mux(begun, 0, position + onward))
        weight = delayed(m, (Mux(last, 256, phase[isa.PHASE_BITS :]) - covered)[:9])
        clamped = delayed(m, Mux(index < low, low, Mux(index > high, high, index[:15])))
        return _Tap(last, clamped, Mux(shown, weight, 0))
