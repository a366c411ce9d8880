"""Reads a quad-SPI flash, at half the clock."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.parts import delayed, lingering, register

PINS = wiring.Signature({"select": Out(1), "clock": Out(1), "o": Out(4), "oe": Out(4), "i": In(4)})
"""`select` is active high."""

QUAD_OUTPUT_READ, DUMMY_CLOCKS = 0x6B, 8

LAGS = 8
_DESELECTED_CYCLES = LAGS + 2


class Flash(wiring.Component):
    """While `enable` is high, words stream from the byte `address` on, nine nibbles each, the highest first.

    A nibble is sampled a whole flash clock, and `lag` more cycles, after the falling edge that sends it.
    """

    pins: Out(PINS)
    enable: In(1)
    address: In(24)
    lag: In(range(LAGS))
    valid: Out(1)
    word: Out(isa.WORD)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        pins, command = self.pins, register(32)
        clocks, nibbles, word = register(signed(7)), register(signed(4)), register(isa.WORD)
        selected = Signal()
        m.d.sync += selected.eq(self.enable & ~lingering(m, ~self.enable, _DESELECTED_CYCLES))
        m.d.sync += pins.clock.eq(selected & ~pins.clock)
        with m.If(~selected):
            m.d.sync += command.eq(Cat(self.address, Const(QUAD_OUTPUT_READ, 8))), clocks.eq(31 + DUMMY_CLOCKS)
        with m.Elif(pins.clock & ~clocks[-1]):
            m.d.sync += command.eq(command << 1), clocks.eq(clocks - 1)
        drives = delayed(m, selected & (clocks >= DUMMY_CLOCKS) | ~selected & self.enable)
        m.d.comb += pins.select.eq(selected), pins.o.eq(Cat(command[-1], 0, 1, 1)), pins.oe.eq(Mux(drives, 0b1101, 0))

        due = [selected & pins.clock & clocks[-1]]
        while len(due) < LAGS:
            due.append(delayed(m, due[-1]))
        arrived, nibble = delayed(m, Array(due)[self.lag]), delayed(m, pins.i)
        with m.If(~selected | arrived):
            m.d.sync += word.eq(Cat(nibble, word)), nibbles.eq(Mux(~selected | nibbles[-1], 7, nibbles - 1))
        m.d.comb += self.valid.eq(delayed(m, selected & arrived & nibbles[-1])), self.word.eq(word)
        return m
