"""The boards: their pins and clocks, and the top level that joins `System` to them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from amaranth import Cat, ClockDomain, ClockSignal, Const, Elaboratable, Instance, Module, ResetSignal, Signal
from amaranth.build import Attrs, Clock, Pins, PinsN, Resource, Subsignal
from amaranth.lib import io
from amaranth.lib.cdc import ResetSynchronizer
from amaranth.vendor import LatticeECP5Platform
from amaranth_boards.ecpix5 import ECPIX585Platform
from amaranth_boards.resources import LEDResources, UARTResource
from amaranth_boards.ulx3s import ULX3S_85F_Platform

from milliface.fpga.gateware import i2c, serial
from milliface.fpga.gateware.camera import DOMAIN, Raster, later
from milliface.fpga.gateware.parts import Wire
from milliface.fpga.gateware.system import System

Writes = Sequence[Sequence[int]]

FULL_HD = Raster((1920, 88, 44, 148), (1080, 4, 5, 36), 148.5, positive_sync=True, binning=4)
VGA = Raster((640, 16, 96, 48), (480, 10, 2, 33), 25.175, positive_sync=False, binning=2)

_CROSSING = 2
"""Registers between the camera's logic and its pins, which may lie at the far side of the chip."""

_LEVELS = Attrs(IO_TYPE="LVCMOS33")
_PULLED_UP = Attrs(IO_TYPE="LVCMOS33", PULLMODE="UP")


def _group(name: str, number: int = 0, attrs: Attrs = _LEVELS, **signals: str) -> Resource:
    return Resource(name, number, *(Subsignal(key, Pins(pins)) for key, pins in signals.items()), attrs)


def _camera(clock: str, raster: Raster, **signals: str) -> list[Resource]:
    return [
        Resource("camera_clock", 0, Pins(clock, dir="i"), Clock(raster.megahertz * 1e6), _LEVELS),
        _group("camera", 0, _LEVELS, **signals),
    ]


class _EvdkPlatform(LatticeECP5Platform):
    """The ECP5 VIP processor board of Lattice's Embedded Vision Development Kit."""

    device, package, speed, default_clk = "LFE5UM-85F", "BG756", "8", "clk27"
    connectors: ClassVar[list[Any]] = []
    resources: ClassVar = [
        Resource("clk27", 0, Pins("E17", dir="i"), Clock(27e6), _LEVELS),
        Resource("rst", 0, PinsN("AH1", dir="i"), _PULLED_UP),
        UARTResource(0, rx="AL28", tx="AK28", attrs=_PULLED_UP),
        *LEDResources(pins="AG30 AK29 AK30 AH32", invert=True, attrs=_LEVELS),
    ]


def _header(name: str, number: int, pins: str) -> str:
    return " ".join(f"{name}_{number}:{pin}" for pin in pins.split())


def _gpio(numbers: range) -> str:
    return _header("gpio", 0, " ".join(f"{number}{side}" for number in numbers for side in "+-"))


@dataclass(frozen=True)
class Board:
    platform: Callable[[], Any]
    megahertz: float
    """The core's clock, unless another is asked for."""
    raster: Raster
    resources: Sequence[Resource]
    """Those that the platform lacks."""
    leds: tuple[tuple[str, int], ...] = tuple(("led", number) for number in range(4))
    reset: tuple[str, int] = ("rst", 0)
    transmitter: Writes = ()
    """What sets up the video transmitter, if there is one."""


BOARDS = {
    "evdk": Board(
        _EvdkPlatform,
        75,
        FULL_HD,
        [
            _group("flash", attrs=_PULLED_UP, select="AJ3", data="AK2 AJ2 AM2 AL1"),
            *_camera("P27", FULL_HD, data="A13 A8 F9 D9 C9 A9 C10 B10 A10 E11", line="K26", frame="K27", run="B4 D13"),
            _group("sensor", 0, _PULLED_UP, scl="D15 A14", sda="F15 B14"),
            _group("transmitter", 0, _PULLED_UP, scl="AG1", sda="AJ1"),
            _group(
                "video",
                red="AE27 AD27 AB29 AB30 AB28 AB27 AC26 Y27 D24 W28 F25 F17",
                green="AD26 T26 R26 A24 T32 AC30 AB31 V32 W32 Y26 W30 T30",
                blue="T31 R32 Y32 W31 T29 U28 V27 V26 AC31 AB32 AC32 AD32",
                hsync="D25",
                vsync="A25",
                active="C25",
                clock="E25",
            ),
        ],
        # The SiI1136: enable its programming interface, power it up, take whole pixels, and turn its output on.
        transmitter=[(0x3B, 0xC7, 0x00), (0x3B, 0x1E, 0x00), (0x3B, 0x08, 0x60), (0x3B, 0x1A, 0x00)],
    ),
    "ulx3s": Board(
        ULX3S_85F_Platform,
        55,
        VGA,
        [
            _group("flash", attrs=_PULLED_UP, select="R2", data="W2 V2 Y2 W1"),
            *_camera("gpio_0:0+", VGA, data=_gpio(range(2, 7)), line="gpio_0:1+", frame="gpio_0:1-", run="gpio_0:0-"),
            _group("sensor", 0, _PULLED_UP, scl="gpio_0:7+", sda="gpio_0:7-"),
            _group(
                "video",
                red=_gpio(range(21, 23)),
                green=_gpio(range(23, 25)),
                blue=_gpio(range(25, 27)),
                hsync="gpio_0:27+",
                vsync="gpio_0:27-",
            ),
        ],
        reset=("button_fire", 0),
    ),
    "ecpix5": Board(
        ECPIX585Platform,
        75,
        VGA,
        [
            _group("flash", attrs=_PULLED_UP, select="AA2", data="AD2 AE2 AF2 AE1"),
            *_camera(
                "pmod_1:7",
                VGA,
                data=_header("pmod", 0, "1 2 3 4 7 8 9 10") + " " + _header("pmod", 1, "1 2"),
                line="pmod_1:3",
                frame="pmod_1:4",
                run="pmod_1:8",
            ),
            _group("sensor", 0, _PULLED_UP, scl="pmod_1:9", sda="pmod_1:10"),
            _group(
                "video",
                red=_header("pmod", 6, "1 2 3 4"),
                blue=_header("pmod", 6, "7 8 9 10"),
                green=_header("pmod", 7, "1 2 3 4"),
                hsync="pmod_7:7",
                vsync="pmod_7:8",
            ),
        ],
        leds=tuple(("rgb_led", number) for number in range(4)),
    ),
}


def pll_dividers(reference: float, megahertz: float) -> tuple[int, int]:
    """What multiplies the reference to 400 to 800 MHz, and what divides that to the most that is not too fast."""
    multiples = [n for n in range(1, 129) if 400 <= n * reference <= 800]
    choices = [(n, d) for n in multiples for d in range(1, 129) if n * reference / d <= megahertz + 1e-6]
    return max(choices, key=lambda pair: (round(pair[0] / pair[1], 9), -abs(pair[0] * reference - 600)))


class Top(Elaboratable):
    """The LEDs show a loaded model, a finished I2C set-up, a frame in progress, and each frame's end by toggling."""

    def __init__(self, board: Board, reference: float, megahertz: float, sensor: Writes) -> None:
        self.board, self.reference, self.sensor = board, reference, sensor
        self.dividers = pll_dividers(reference, megahertz)
        self.megahertz = reference * self.dividers[0] / self.dividers[1]

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        platform.add_resources(self.board.resources)
        m.submodules.system = system = System(self.board.raster, round(self.megahertz * 1e6 / serial.BAUD))

        def request(name: str, number: int = 0) -> Any:
            return platform.request(name, number, dir="-")

        reference, button = _buffer(m, "i", request(platform.default_clk)), _buffer(m, "i", request(*self.board.reset))
        m.domains += ClockDomain("sync"), ClockDomain(DOMAIN)
        m.submodules.reset = ResetSynchronizer(~self._pll(m, platform, reference.i) | button.i)
        m.submodules.camera_reset = ResetSynchronizer(ResetSignal(), domain=DOMAIN)
        m.d.comb += ClockSignal(DOMAIN).eq(_buffer(m, "i", request("camera_clock")).i)

        uart, flash, camera = request("uart"), request("flash"), request("camera")
        m.d.comb += system.rx.eq(_buffer(m, "i", uart.rx).i), _buffer(m, "o", uart.tx).o.eq(system.tx)
        m.d.comb += _buffer(m, "o", flash.select).o.eq(~system.flash.select), system.results.ready.eq(1)
        m.submodules.flash_clock = Instance("USRMCLK", i_USRMCLKI=system.flash.clock, i_USRMCLKTS=0, a_keep=1)
        for bit in range(4):
            pin = _buffer(m, "io", flash.data[bit])
            m.d.comb += pin.o.eq(system.flash.o[bit]), pin.oe.eq(system.flash.oe[bit]), system.flash.i[bit].eq(pin.i)
        m.submodules.raw = raw = io.FFBuffer("i", camera.data + camera.line + camera.frame, i_domain=DOMAIN)
        m.d.comb += (
            system.raw.eq(later(m, raw.i, _CROSSING)),
            _buffer(m, "o", camera.run).o.eq(~ResetSignal().replicate(2)),
        )
        _video(m, request("video"), later(m, system.video, _CROSSING))

        tables = {"sensor": self.sensor, "transmitter": self.board.transmitter}
        done = [self._set_up(m, name, request(name), writes) for name, writes in tables.items() if writes]
        working, beat = Signal(), Signal()
        m.d.sync += working.eq(system.running & ~system.waiting), beat.eq(beat ^ (working & system.waiting))
        for name, lit in zip(self.board.leds, (system.running, Cat(done).all(), working, beat), strict=True):
            led = request(*name)
            m.d.comb += _buffer(m, "o", getattr(led, "g", led)).o.eq(lit)
        return m

    def _pll(self, m: Module, platform: Any, reference: Wire) -> Wire:
        """The first output runs at the reference's rate and closes the loop. Returns whether it is locked."""
        feedback, clock, locked = Signal(), Signal(name="core_clock"), Signal()
        outputs: dict[str, Any] = {}
        for name, divider in zip(("CLKOP", "CLKOS"), self.dividers, strict=True):
            outputs |= {f"p_{name}_ENABLE": "ENABLED", f"p_{name}_DIV": divider, f"p_{name}_CPHASE": divider - 1}
        m.submodules.pll = Instance(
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
            o_CLKOS=clock,
            o_LOCK=locked,
            **outputs,
        )
        m.d.comb += ClockSignal().eq(clock)
        return locked

    def _set_up(self, m: Module, name: str, bus: Any, writes: Writes) -> Wire:
        """Where there are two sensors, both get the same writes, and the first answers."""
        m.submodules[name] = writer = i2c.I2cWriter(writes, round(self.megahertz * 1e6 / (4 * i2c.RATE)))
        for port, released, line in ((bus.scl, writer.scl, writer.scl_in), (bus.sda, writer.sda, writer.sda_in)):
            pins = _buffer(m, "io", port)
            m.d.comb += pins.o.eq(0), pins.oe.eq(~released), line.eq(pins.i[0])
        return writer.done


def _buffer(m: Module, direction: str, port: Any) -> Any:
    m.submodules += (buffer := io.Buffer(direction, port))
    return buffer


def _video(m: Module, pins: Any, video: Wire) -> None:
    """Each colour's pins take its top bits, with zeros below if there are more than eight."""
    levels = {name: video[name] for name in ("hsync", "vsync", "active") if hasattr(pins, name)}
    for channel, name in enumerate(("red", "green", "blue")):
        levels[name] = Cat(Const(0, 4), video.colour.word_select(channel, 8))[-len(getattr(pins, name)) :]
    for name, level in levels.items():
        m.submodules[name] = buffer = io.FFBuffer("o", getattr(pins, name), o_domain=DOMAIN)
        m.d.comb += buffer.o.eq(level)
    if hasattr(pins, "clock"):  # It rises in the middle of each pixel.
        m.submodules.video_clock = clock = io.DDRBuffer("o", pins.clock, o_domain=DOMAIN)
        m.d.comb += clock.o[0].eq(0), clock.o[1].eq(1)
