"""Sets up a sensor or a video transmitter from a table of I2C writes."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from milliface.fpga.gateware.parts import countdown, delayed, register

RATE = 100_000


class I2cWriter(wiring.Component):
    """Sends each write once after reset. One that is not acknowledged is sent again until it is.

    Each write is a device's 7-bit address, and then the bytes that it gets. `quarter` is the cycles in a quarter
    of the bus's clock, and at least 8.

    Ports:
        scl, sda: 0 pulls the line low.
        scl_in, sda_in: The lines. A device may stretch the clock.
    """

    scl: Out(1, init=1)
    sda: Out(1, init=1)
    scl_in: In(1)
    sda_in: In(1)
    done: Out(1)

    def __init__(self, writes: Sequence[Sequence[int]], quarter: int) -> None:
        self.quarter, self.table = quarter, []
        for device, *data in writes:
            self.table += [device << 1, *data[:-1], data[-1] | 1 << 8]
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.table = table = Memory(shape=10, depth=len(self.table) + 1, init=[*self.table, 1 << 9])
        table.attrs["rom_style"] = "logic"
        read, lines = table.read_port(), Signal(2)
        m.submodules.lines = FFSynchronizer(Cat(self.scl_in, self.sda_in), lines)
        at, first, phase = Signal.like(read.addr), Signal.like(read.addr), Signal(4, init=1)
        bits, place, refused = register(9), register(9), register(1)
        entry = delayed(m, read.data)
        m.d.comb += read.addr.eq(at)
        stretched = delayed(m, self.scl & ~lines[0])
        tick = delayed(m, countdown(m, Const(self.quarter - 2, range(-1, self.quarter)), stretched))
        ticks = delayed(m, Mux(tick, phase, 0))
        with m.If(tick):
            m.d.sync += phase.eq(phase.rotate_left(1))

        with m.FSM():
            with m.State("start"), m.If(ticks[2]):
                m.d.sync += self.sda.eq(entry[9]), self.done.eq(entry[9]), first.eq(at)
                with m.If(~entry[9]):
                    m.next = "next byte"
            with m.State("next byte"), m.If(ticks[3]):
                m.d.sync += bits.eq(Cat(1, entry[:8])), place.eq(1), self.scl.eq(0)
                m.next = "byte"
            with m.State("byte"):
                with m.If(ticks[0]):
                    m.d.sync += self.sda.eq(bits[-1]), bits.eq(bits << 1)
                with m.If(ticks[1]):
                    m.d.sync += self.scl.eq(1)
                with m.If(ticks[3]):
                    m.d.sync += self.scl.eq(0), place.eq(place << 1)
                with m.If(ticks[2] & place[-1]):
                    m.d.sync += refused.eq(lines[1]), at.eq(at + 1)
                    m.next = "next byte"
                    with m.If(lines[1] | entry[8]):
                        m.next = "stop"
            with m.State("stop"):
                with m.If(ticks[3]):
                    m.d.sync += self.scl.eq(0)
                with m.If(ticks[0]):
                    m.d.sync += self.sda.eq(0)
                with m.If(ticks[1]):
                    m.d.sync += self.scl.eq(1)
                    m.next = "release"
            with m.State("release"), m.If(ticks[3]):
                m.d.sync += self.sda.eq(1)
                with m.If(refused):
                    m.d.sync += at.eq(first)
                m.next = "start"
        return m
