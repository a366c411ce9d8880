"""The detector: pixels in, faces out."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, ResetInserter, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.engine import Engine
from milliface.fpga.gateware.flash import PINS
from milliface.fpga.gateware.intake import Intake
from milliface.fpga.gateware.loader import Loader
from milliface.fpga.gateware.parts import Wire, delayed, held
from milliface.fpga.gateware.resampler import Resampler
from milliface.fpga.gateware.sequencer import Sequencer
from milliface.fpga.gateware.suppressor import Suppressor
from milliface.fpga.isa import Busy, Port, Source


class Core(wiring.Component):
    """Every port is in one clock domain, and a stream moves a word in each cycle that has `valid` and `ready`.

    Ports:
        pixels: Bits 7:0 red, 15:8 green, 23:16 blue, and 24 set on a frame's first pixel. Row by row, at the size
            that the model was compiled for. A frame that begins while `waiting` is low is dropped whole.
        results: Bits 15:0 a value and 19:16 its field. Fields 0 to 14 are a face, best face first: its logit in
            256ths, then x1, y1, x2, y2 and five landmarks' x and y, in sixteenths of a pixel, all signed.
            Field 15 ends a frame: bit 0 overflow, bit 1 short frame, bits 15:2 the frames dropped so far.
        load: Bits 35:0 a word of a model image, and 36 set on its first word. Always ready.
        flash: A quad-SPI flash with a model image at 4 MiB, read after reset. `select` is active high, and `oe`
            enables each bit of `o`. With no flash, tie `i` low and use `load`.
        running: A model is loaded.
        waiting: A frame may begin.
        width: The pixels in a row of that frame.
    """

    pixels: In(stream.Signature(isa.PIXEL))
    results: Out(stream.Signature(isa.RESULT))
    load: In(stream.Signature(isa.LOAD))
    flash: Out(PINS)
    running: Out(1)
    waiting: Out(1)
    width: Out(11)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.loader = loader = Loader()
        blocks = Sequencer(), Engine(), Intake(), Resampler(), Suppressor()
        sequencer, engine, intake, resampler, suppressor = blocks
        # A load always lasts long enough for the pipelines, which have no reset, to run empty.
        stopped = ~loader.running
        for block in blocks:
            stopped = delayed(m, stopped)
            m.submodules[type(block).__name__.lower()] = ResetInserter(stopped)(block)
        for outer, inner in ((self.flash, loader.flash), (self.load, loader.load), (self.pixels, intake.pixels)):
            wiring.connect(m, wiring.flipped(outer), inner)
        m.d.comb += [block.bus.eq(sequencer.bus) for block in (loader, *blocks[1:])]
        m.d.comb += [block.loaded.eq(loader.loaded) for block in (sequencer, engine)]
        m.d.comb += [
            resampler.will_read.eq(engine.will_read),
            engine.sampling.eq(resampler.sampling),
            engine.sample_address.eq(resampler.sample_address),
            resampler.sample.eq(engine.sample),
            engine.side.valid.eq(intake.valid | resampler.side.valid),
            engine.side.payload.eq(Mux(resampler.side.valid, resampler.side.payload, intake.side)),
            intake.room.eq(engine.room),
            resampler.side.ready.eq(engine.side.ready),
            self.running.eq(loader.running),
            self.waiting.eq(intake.waiting),
            self.width.eq(delayed(m, (intake.frame.width + 2)[:11])),
        ]

        flags = {
            Busy.INTAKE: intake.busy,
            Busy.SHORT: intake.short,
            Busy.RESAMPLER: resampler.busy,
            Busy.TABLE: suppressor.busy,
            Busy.LOADER: loader.busy,
            Busy.RESULT: self.results.valid,
        }
        m.d.comb += sequencer.busy.eq(engine.busy | Cat(flags.get(flag, 0) for flag in Busy))
        points = [Cat(engine.prediction[n], engine.prediction[n + 1]).as_signed() for n in range(1, 15, 2)]
        sources = [sequencer.busy, engine.hit, suppressor.slot, suppressor.rank.as_value(), *suppressor.box]
        sources += [engine.prediction[0], *points]
        assert len(sources) - len(points) == Source.POINTS
        sources[Source.BUSY] = delayed(m, sequencer.busy)
        source = sequencer.source
        fours = [delayed(m, Array(sources[first : first + 4])[source[:2]]) for first in range(0, len(sources), 4)]
        m.d.comb += sequencer.value.eq(delayed(m, Array(fours)[delayed(m, source[2:])]))
        self._report(m, sequencer.bus, intake, stopped)
        return m

    def _report(self, m: Module, bus: Wire, intake: Intake, stopped: Wire) -> None:
        results, field = self.results, Signal(4)
        face, status = bus.strobes[Port.RESULT], bus.strobes[Port.STATUS]
        word = Mux(status, Cat(bus.data[0], intake.short, intake.dropped, 1, 1, 1, 1), Cat(bus.data[:16], field))
        m.d.comb += results.payload.eq(held(m, word, ~results.valid))
        m.d.sync += results.valid.eq(Mux(results.valid, ~results.ready, (face | status) & ~stopped))
        with m.If(stopped | face):
            m.d.sync += field.eq(Mux(stopped | (field == isa.STATUS_FIELD - 1), 0, field + 1))
