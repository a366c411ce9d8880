"""The top level, which joins `System` to a board's clocks and pins."""

from typing import Any

from amaranth import (
    Cat,
    ClockDomain,
    ClockSignal,
    Const,
    Elaboratable,
    Instance,
    Module,
    ResetInserter,
    ResetSignal,
    Signal,
)
from amaranth.lib import io
from amaranth.lib.cdc import ResetSynchronizer

from milliface.fpga.boards import Board
from milliface.fpga.devices import Writes
from milliface.fpga.gateware import dvi, i2c, serial
from milliface.fpga.gateware.camera import DOMAIN, later
from milliface.fpga.gateware.parts import Wire, delayed, lingering
from milliface.fpga.gateware.primitives import spread
from milliface.fpga.gateware.system import System

_CROSSING = 2
"""Registers between logic and its pins, which may lie at the far side of the chip."""

_WAKING = 0.3, 0.003, 0.003
"""Seconds from reset until the sensor runs, from then until a bridge or a transmitter does, and then until I2C."""


def pll_dividers(reference: float, megahertz: float) -> tuple[int, int]:
    """What multiplies the reference to 400 to 800 MHz, and what divides that to the most that is not too fast."""
    multiples = [n for n in range(1, 129) if 400 <= n * reference <= 800]
    choices = [(n, d) for n in multiples for d in range(1, 129) if n * reference / d <= megahertz + 1e-6]
    return max(choices, key=lambda pair: (round(pair[0] / pair[1], 9), -abs(pair[0] * reference - 600)))


class Top(Elaboratable):
    """The LEDs show a loaded model, a finished I2C set-up, a frame in progress, and each frame's end by toggling."""

    def __init__(self, board: Board, reference: float, megahertz: float) -> None:
        self.board, self.dividers = board, pll_dividers(reference, megahertz)
        self.hertz = 1e6 * reference * self.dividers[0] / self.dividers[1]

    def elaborate(self, platform: Any) -> Module:
        m, board = Module(), self.board
        platform.add_resources(board.resources)
        m.submodules.system = system = System(board.raster, round(self.hertz / serial.BAUD))

        def request(name: str, number: int = 0) -> Any:
            return platform.request(name, number, dir="-")

        reference, button = _buffer(m, "i", request(platform.default_clk)), _buffer(m, "i", request(*board.reset))
        m.domains += ClockDomain("sync"), ClockDomain(DOMAIN)
        m.submodules.reset = ResetSynchronizer(~_pll(m, reference.i, self.dividers, "sync") | button.i)
        m.submodules.camera_reset = ResetSynchronizer(ResetSignal(), domain=DOMAIN)
        m.d.comb += ClockSignal(DOMAIN).eq(_buffer(m, "i", request("camera_clock")).i)

        uart, camera = request("uart"), request("camera")
        m.d.comb += system.rx.eq(_buffer(m, "i", uart.rx).i), _buffer(m, "o", uart.tx).o.eq(system.tx)
        m.d.comb += system.results.ready.eq(1)
        _flash(m, request("flash"), system.flash)
        m.submodules.raw = raw = io.FFBuffer("i", camera.data + camera.line + camera.frame, i_domain=DOMAIN)
        m.d.comb += system.raw.eq(later(m, raw.i, _CROSSING))
        video = later(m, system.video, _CROSSING)
        if board.transmitter:
            _parallel_video(m, request("video"), video)
        else:
            _serial_video(m, request("hdmi"), video, board.raster.megahertz)

        awake = [delayed(m, ~ResetSignal())]
        for seconds in _WAKING:
            awake.append(delayed(m, awake[-1] & ~lingering(m, ~awake[-1], round(seconds * self.hertz))))
        m.d.comb += _buffer(m, "o", camera.run).o.eq(Cat(awake[1:3]))
        tables = {"sensor": board.sensor, "transmitter": board.transmitter}
        done = [
            self._set_up(m, name, request(name), writes, asleep=spread(m, platform, ~awake[-1], 1, 1)[0])
            for name, writes in tables.items()
            if writes
        ]

        working, beat = Signal(), Signal()
        m.d.sync += working.eq(system.running & ~system.waiting), beat.eq(beat ^ (working & system.waiting))
        for name, lit in zip(board.leds, (system.running, Cat(done).all(), working, beat), strict=True):
            led = request(*name)
            m.d.comb += _buffer(m, "o", getattr(led, "g", led)).o.eq(lit)
        return m

    def _set_up(self, m: Module, name: str, bus: Any, writes: Writes, asleep: Wire) -> Wire:
        """Where there are two sensors, both get the same writes, and the first answers."""
        writer = i2c.I2cWriter(writes, round(self.hertz / (4 * i2c.RATE)))
        m.submodules[name] = ResetInserter(asleep)(writer)
        for port, released, line in ((bus.scl, writer.scl, writer.scl_in), (bus.sda, writer.sda, writer.sda_in)):
            pins = _buffer(m, "io", port)
            m.d.comb += pins.o.eq(0), pins.oe.eq(~released), line.eq(pins.i[0])
        return writer.done


def _buffer(m: Module, direction: str, port: Any, kind: Any = io.Buffer, **domains: str) -> Any:
    m.submodules += (buffer := kind(direction, port, **domains))
    return buffer


def _pll(m: Module, reference: Wire, dividers: tuple[int, int], domain: str) -> Wire:
    """The first output runs at the reference's rate and closes the loop. Returns whether it is locked."""
    feedback, locked = Signal(), Signal()
    outputs: dict[str, Any] = {}
    for name, divider in zip(("CLKOP", "CLKOS"), dividers, strict=True):
        outputs |= {f"p_{name}_ENABLE": "ENABLED", f"p_{name}_DIV": divider, f"p_{name}_CPHASE": divider - 1}
    m.submodules[f"{domain}_pll"] = Instance(
        "EHXPLLL",
        a_ICP_CURRENT="12",
        a_LPF_RESISTOR="8",
        a_MFG_ENABLE_FILTEROPAMP="1",
        a_MFG_GMCREF_SEL="2",
        p_CLKI_DIV=1,
        p_CLKFB_DIV=1,
        p_FEEDBK_PATH="CLKOP",
        i_CLKI=reference,
        i_CLKFB=feedback,
        **{f"i_{pin}": 0 for pin in ("RST", "STDBY", "PLLWAKESYNC", "ENCLKOP", "PHASESEL0", "PHASESEL1")},
        **{f"i_{pin}": 1 for pin in ("PHASEDIR", "PHASESTEP", "PHASELOADREG")},
        o_CLKOP=feedback,
        o_CLKOS=ClockSignal(domain),
        o_LOCK=locked,
        **outputs,
    )
    return locked


def _flash(m: Module, pins: Any, flash: Any) -> None:
    """The pins' own registers add to the flash's lag, which the loader finds for itself."""
    m.d.comb += _buffer(m, "o", pins.select, io.FFBuffer).o.eq(~delayed(m, flash.select))
    m.submodules.flash_clock = Instance("USRMCLK", i_USRMCLKI=delayed(m, flash.clock, 2), i_USRMCLKTS=0, a_keep=1)
    for bit in range(4):
        pin = _buffer(m, "io", pins.data[bit], io.FFBuffer)
        m.d.comb += pin.o.eq(delayed(m, flash.o[bit])), pin.oe.eq(delayed(m, flash.oe[bit])), flash.i[bit].eq(pin.i)


def _parallel_video(m: Module, pins: Any, video: Wire) -> None:
    """For a transmitter with twelve bits a colour. Its clock rises in the middle of each pixel."""
    levels = {name: video[name] for name in ("hsync", "vsync", "active")}
    for channel, name in enumerate(("red", "green", "blue")):
        levels[name] = Cat(Const(0, 4), video.colour.word_select(channel, 8))
    for name, level in levels.items():
        m.d.comb += _buffer(m, "o", getattr(pins, name), io.FFBuffer, o_domain=DOMAIN).o.eq(level)
    clock = _buffer(m, "o", pins.clock, io.DDRBuffer, o_domain=DOMAIN)
    m.d.comb += clock.o[0].eq(0), clock.o[1].eq(1)


def _serial_video(m: Module, pins: Any, video: Wire, megahertz: float) -> None:
    m.domains += ClockDomain(dvi.DOMAIN)
    locked = _pll(m, ClockSignal(DOMAIN), pll_dividers(megahertz, dvi.TURNS * megahertz), dvi.DOMAIN)
    m.submodules.dvi_reset = ResetSynchronizer(~locked, domain=dvi.DOMAIN)
    m.submodules.dvi = encoder = dvi.Dvi()
    lanes = _buffer(m, "o", pins.d + pins.clk, io.DDRBuffer, o_domain=dvi.DOMAIN)
    m.d.comb += encoder.video.eq(video), *(lanes.o[n].eq(Cat(lane[n] for lane in encoder.lanes)) for n in (0, 1))
