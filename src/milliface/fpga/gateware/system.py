"""The core with its camera, its video output and its serial port: all of a board's design but the pins."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.fifo import AsyncFIFO
from amaranth.lib.wiring import In, Out

from milliface.fpga import isa
from milliface.fpga.gateware.camera import DOMAIN, RAW, Camera, Raster
from milliface.fpga.gateware.core import Core
from milliface.fpga.gateware.flash import PINS
from milliface.fpga.gateware.overlay import VIDEO, Overlay
from milliface.fpga.gateware.parts import Skid, delayed
from milliface.fpga.gateware.queue import Queue
from milliface.fpga.gateware.serial import Receiver, Transmitter


class System(wiring.Component):
    """`divisor` is the cycles in a bit of the serial port.

    Ports:
        raw, video: In the `camera` domain.
        host: Words that are treated as if they had come over `rx`. The first pixel from either shuts the camera
            out, until the next model is loaded.
        results: A copy of what goes over `tx`.
        unsent: Keep the results from `tx`, so that it never holds them up.
    """

    raw: In(RAW)
    video: Out(VIDEO)
    rx: In(1, init=1)
    tx: Out(1)
    flash: Out(PINS)
    host: In(stream.Signature(isa.HOST))
    results: Out(stream.Signature(isa.RESULT))
    unsent: In(1)
    running: Out(1)
    waiting: Out(1)

    def __init__(self, raster: Raster, divisor: int) -> None:
        self.raster, self.divisor = raster, divisor
        super().__init__()

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.core = core = Core()
        m.submodules.camera = camera = Camera(self.raster)
        m.submodules.overlay = overlay = Overlay(self.raster)
        wiring.connect(m, wiring.flipped(self.flash), core.flash)
        m.submodules.halved = FFSynchronizer(
            delayed(m, core.width < self.raster.seen[0]), camera.halved, o_domain=DOMAIN
        )
        m.d.comb += camera.raw.eq(self.raw), overlay.picture.eq(camera.picture), self.video.eq(overlay.video)
        m.d.comb += self.running.eq(core.running), self.waiting.eq(core.waiting)
        self._inputs(m, core, camera)
        self._outputs(m, core, overlay)
        return m

    def _inputs(self, m: Module, core: Core, camera: Camera) -> None:
        m.submodules.receiver = receiver = Receiver(isa.HOST, self.divisor)
        m.submodules.from_host = from_host = Skid(isa.HOST)
        m.submodules.from_camera = from_camera = AsyncFIFO(
            width=isa.PIXEL.size, depth=16, w_domain=DOMAIN, r_domain="sync"
        )
        word, hosted = from_host.o.payload, Signal()
        with m.If(from_host.o.valid):
            m.d.sync += hosted.eq(word.pixel)
        m.d.comb += [
            receiver.line.eq(self.rx),
            from_host.i.valid.eq(receiver.words.valid | self.host.valid),
            from_host.i.payload.eq(Mux(receiver.words.valid, receiver.words.payload, self.host.payload)),
            receiver.words.ready.eq(from_host.i.ready),
            self.host.ready.eq(from_host.i.ready & ~receiver.words.valid),
            from_host.o.ready.eq(~word.pixel | hosted & core.pixels.ready),
            core.load.valid.eq(from_host.o.valid & ~word.pixel),
            core.load.payload.eq(word),
            from_camera.w_en.eq(camera.valid),
            from_camera.w_data.eq(camera.pixel),
            from_camera.r_en.eq(core.pixels.ready),
            core.pixels.valid.eq(Mux(hosted, from_host.o.valid & word.pixel, from_camera.r_rdy)),
            core.pixels.payload.eq(Mux(hosted, Cat(word.word[:24], word.first), from_camera.r_data)),
        ]

    def _outputs(self, m: Module, core: Core, overlay: Overlay) -> None:
        m.submodules.queue = queue = Queue(isa.RESULT.size)
        m.submodules.transmitter = transmitter = Transmitter(isa.RESULT, self.divisor)
        m.submodules.to_overlay = to_overlay = AsyncFIFO(
            width=isa.RESULT.size, depth=16, w_domain="sync", r_domain=DOMAIN
        )
        room, result = delayed(m, queue.room | self.unsent), delayed(m, core.results.payload)
        moved = delayed(m, self.results.valid & self.results.ready)
        m.d.comb += [
            self.results.payload.eq(core.results.payload),
            self.results.valid.eq(core.results.valid & room),
            core.results.ready.eq(self.results.ready & room),
            queue.write.eq(moved & ~self.unsent),
            queue.data.eq(result),
            transmitter.words.valid.eq(queue.o.valid),
            transmitter.words.payload.eq(queue.o.payload),
            queue.o.ready.eq(transmitter.words.ready),
            self.tx.eq(transmitter.line),
            to_overlay.w_en.eq(moved),
            to_overlay.w_data.eq(result),
            to_overlay.r_en.eq(1),
            overlay.valid.eq(to_overlay.r_rdy),
            overlay.result.eq(to_overlay.r_data),
        ]
