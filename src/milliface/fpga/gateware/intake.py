"""Pixels from a stream into the engine's memory, a frame at a time."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.memories import SIDE
from milliface.fpga.gateware.parts import Skid, Wire, countdown, delayed, held, port_register, register
from milliface.fpga.isa import Port


class Intake(wiring.Component):
    """`Port.FRAME` asks for the next frame, and each `Port.FILL` stores some rows of it, padded with black.

    Pixels are stored one to a quad or, with `patches`, as three planes with a word for each 4x4 patch: the patch's
    row is the quad, and that row's twelve bytes are spread over the planes.

    A frame that begins before it is asked for is read and thrown away, and so is one that cuts another short. The
    rest of a `short` frame is black.

    Ports:
        room, valid, side: A write may be `valid` three cycles after `room`, and is then taken.
        waiting: A frame that begins now will be taken.
        dropped: Counts the frames thrown away, and wraps.
    """

    bus: In(isa.BUS)
    pixels: In(stream.Signature(isa.PIXEL))
    room: In(1)
    valid: Out(1)
    side: Out(SIDE)
    frame: Out(isa.FRAME)
    waiting: Out(1)
    busy: Out(1)
    short: Out(1)
    dropped: Out(isa.STATUS["dropped"].width)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.skid = skid = Skid(24)
        frame, fill = (port_register(m, self.bus, Port[name], getattr(isa, name)) for name in ("FRAME", "FILL"))
        asked, begins = self.bus.strobes[Port.FRAME], delayed(m, self.bus.strobes[Port.FILL])
        armed = delayed(m, asked, 3)  # By then, no surplus pixel of the last frame is left in the buffer.

        passing, offered = Signal(), self.pixels.payload
        starts = self.pixels.valid & self.pixels.ready & offered.first
        m.d.comb += skid.i.valid.eq(self.pixels.valid & Mux(offered.first, self.waiting, passing))
        m.d.comb += skid.i.payload.eq(offered), self.pixels.ready.eq(skid.i.ready), self.frame.eq(frame)
        m.d.sync += self.waiting.eq(armed | self.waiting & ~starts)
        m.d.sync += passing.eq(~asked & Mux(starts, self.waiting, passing))
        with m.If(delayed(m, starts & ~self.waiting)):
            m.d.sync += self.dropped.eq(self.dropped + 1)

        filling, free, inside, black = Signal(), Signal(), Signal(), Signal()
        step = free & (black | skid.o.valid)
        row_ends = countdown(m, frame.padded_width, begins, step)
        last_pixel = countdown(m, frame.width, begins, step, row_ends)
        last_row = countdown(m, frame.height, armed, step & row_ends)
        fill_ends = row_ends & countdown(m, fill.count, begins, step & row_ends)
        goes_on = begins | filling & ~(step & fill_ends)
        starved = delayed(m, inside & ~self.waiting & ~passing & ~skid.o.valid)
        m.d.sync += filling.eq(goes_on), free.eq(goes_on & self.room)
        m.d.comb += skid.o.ready.eq(~inside | free & ~black)
        with m.If(armed | starved):
            m.d.sync += inside.eq(armed), black.eq(starved), self.short.eq(starved)
        with m.Elif(step & inside):
            more = ~(last_row & last_pixel)
            m.d.sync += inside.eq(more), black.eq(~more | ~row_ends & (black | last_pixel))

        stepped, colour = delayed(m, step), delayed(m, Mux(black, 0, skid.o.payload))
        self._store(m, fill, begins, stepped, delayed(m, row_ends), colour)
        m.d.comb += self.busy.eq(begins | filling | stepped | self.valid)
        return m

    def _store(self, m: Module, fill: Wire, begins: Wire, step: Wire, row_ends: Wire, colour: Wire) -> None:
        patches, pitch = self.frame.patches, delayed(m, (self.frame.padded_width + 2)[:11])
        phase, line, patch, address = register(2), register(2), register(15), register(15)
        with m.If(begins):
            m.d.sync += phase.eq(0), line.eq(1), patch.eq(fill.target << 2)
        with m.Elif(step & ~patches):
            m.d.sync += patch.eq(patch + 1)
        with m.Elif(step):
            m.d.sync += phase.eq(phase + 1), line.eq(line + row_ends)
            with m.If(phase == 3):
                m.d.sync += patch.eq(Mux(row_ends, Cat(line, fill.target), patch + 4))
        with m.If(step):
            m.d.sync += address.eq(Mux(phase[1], address + pitch, patch))
        recent = Cat(held(m, colour, step), colour)
        quad = delayed(m, Array([colour, recent[:32], recent[8:40], recent[16:]])[phase][:32])
        m.d.sync += self.valid.eq(step & (~patches | phase.any()))
        m.d.comb += self.side.address.eq(address[2:]), self.side.quads.eq(1 << address[:2])
        m.d.comb += self.side.data.eq(quad.replicate(4))
