"""Fills the program and the weights, from the flash or from a stream."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.flash import PINS, Flash
from milliface.fpga.gateware.memories import LOADED
from milliface.fpga.gateware.parts import countdown, delayed, held, register
from milliface.fpga.isa import Port


class Loader(wiring.Component):
    """Reads a segment (see `isa.RECORD`): from the flash after reset or `Port.FETCH`, or from `load` at any time.

    How late the flash's data comes depends on the board and the clock. So whenever a segment from it is bad, the
    loader boots again with the next `Flash.lag`.

    Ports:
        load: The word marked `first` stops the detector. It is always ready.
        running: A whole model is loaded. It falls if a segment is damaged, or was made for other gateware.
    """

    bus: In(isa.BUS)
    flash: Out(PINS)
    load: In(stream.Signature(isa.LOAD))
    loaded: Out(LOADED)
    running: Out(1)
    busy: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.flash = flash = Flash()
        wiring.connect(m, wiring.flipped(self.flash), flash.pins)
        hosted, start, load = Signal(), Signal(24, init=isa.FLASH_OFFSET), self.load
        interrupts, fetches = delayed(m, load.valid & load.payload.first), self.bus.strobes[Port.FETCH] & self.running
        given = delayed(m, Mux(hosted, delayed(m, load.payload.word, 2), flash.word))
        valid = delayed(m, Mux(hosted, delayed(m, load.valid, 2), flash.valid) & ~interrupts)
        word, arrives, magic = delayed(m, given), delayed(m, valid & ~interrupts), delayed(m, given == isa.MAGIC)
        header, total = isa.RECORD(word), register(isa.WORD)
        with m.If(arrives):
            m.d.sync += total.eq(total.rotate_left(1) + word)

        address, chunk, heading, copying = register(13), register(isa.FULL_CHUNKS), Signal(), Signal()
        record = held(m, header, heading)
        word_ends = countdown(m, Mux(heading, header.chunks, record.chunks), heading, arrives)
        record_ends = word_ends & countdown(m, header.count, heading, arrives & word_ends)
        with m.If(heading | arrives & word_ends):
            m.d.sync += address.eq(Mux(heading, header.address, address + 1)), chunk.eq(1)
        with m.Elif(arrives):
            m.d.sync += chunk.eq(chunk << 1)
        written = register(LOADED)
        m.d.sync += written.address.eq(address), written.data.eq(word)
        m.d.sync += written.chunks.eq(Mux(copying & arrives & ~record.program, chunk, 0))
        m.d.sync += written.program.eq(copying & arrives & record.program)

        opening, closing, checking = Signal(init=1), Signal(), Signal()
        with m.If(arrives):
            m.d.sync += [
                opening.eq(0),
                heading.eq(opening & magic | copying & record_ends),
                copying.eq(heading & ~header.end | copying & ~record_ends),
                closing.eq(heading & header.end),
            ]
        with m.If(opening):
            m.d.sync += total.eq(0)
        m.d.sync += checking.eq(arrives & closing)
        ends = checking | arrives & opening & ~magic
        with m.If(ends):
            m.d.sync += self.running.eq(checking & (total == 0))
        retries = delayed(m, delayed(m, ends, 2) & ~self.running) & ~hosted
        m.d.sync += flash.lag.eq(flash.lag + retries)
        with m.If(fetches | retries):
            m.d.sync += start.eq(Mux(retries, isa.FLASH_OFFSET, self.bus.data))
        with m.If(interrupts | fetches | retries):
            m.d.sync += opening.eq(1), heading.eq(0), copying.eq(0), closing.eq(0), checking.eq(0)
            m.d.sync += hosted.eq(interrupts)
        with m.If(interrupts):
            m.d.sync += self.running.eq(0)
        m.d.comb += self.busy.eq(opening | heading | copying | closing | checking), self.loaded.eq(written)
        m.d.comb += flash.enable.eq(delayed(m, self.busy & ~hosted)), flash.address.eq(start), load.ready.eq(1)
        return m
