"""The boards: their pins, their clocks and the chips around them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from amaranth.build import Attrs, Clock, Pins, PinsN, Resource, Subsignal
from amaranth.vendor import LatticeECP5Platform
from amaranth_boards.ecpix5 import ECPIX585Platform
from amaranth_boards.resources import LEDResources, UARTResource
from amaranth_boards.ulx3s import ULX3S_85F_Platform

from milliface.fpga.devices import IT6613, Writes, imx214, sii1136
from milliface.fpga.gateware.camera import FULL_HD, VGA, Raster

_LEVELS = Attrs(IO_TYPE="LVCMOS33")
_PULLED_UP = Attrs(IO_TYPE="LVCMOS33", PULLMODE="UP")


def _group(name: str, number: int = 0, attrs: Attrs = _LEVELS, **signals: str) -> Resource:
    return Resource(name, number, *(Subsignal(key, Pins(pins)) for key, pins in signals.items()), attrs)


def _camera(clock: str, raster: Raster, **signals: str) -> list[Resource]:
    """`run` takes the sensor out of reset and then, if it has a second pin, a bridge or a transmitter."""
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
    sensor: Writes = ()
    """What sets up the sensor, if the board has one of its own."""
    transmitter: Writes = ()
    """And the video transmitter. Without one, the FPGA itself drives the `hdmi` pins."""


BOARDS = {
    "evdk": Board(
        _EvdkPlatform,
        148.5,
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
        sensor=imx214(FULL_HD),
        transmitter=sii1136(FULL_HD),
    ),
    "ulx3s": Board(
        ULX3S_85F_Platform,
        87.5,
        VGA,
        [
            _group("flash", attrs=_PULLED_UP, select="R2", data="W2 V2 Y2 W1"),
            *_camera("gpio_0:0+", VGA, data=_gpio(range(2, 7)), line="gpio_0:1+", frame="gpio_0:1-", run="gpio_0:0-"),
            _group("sensor", 0, _PULLED_UP, scl="gpio_0:7+", sda="gpio_0:7-"),
        ],
        reset=("button_fire", 0),
    ),
    "ecpix5": Board(
        ECPIX585Platform,
        150,
        VGA,
        [
            _group("flash", attrs=_PULLED_UP, select="AA2", data="AD2 AE2 AF2 AE1"),
            *_camera(
                "pmod_1:7",
                VGA,
                data=_header("pmod", 0, "1 2 3 4 7 8 9 10") + " " + _header("pmod", 1, "1 2"),
                line="pmod_1:3",
                frame="pmod_1:4",
                run="pmod_1:8 N6",
            ),
            _group("sensor", 0, _PULLED_UP, scl="pmod_1:9", sda="pmod_1:10"),
            _group("transmitter", 0, _PULLED_UP, scl="C17", sda="E17"),
            _group(
                "video",
                red="AD26 AE25 AF25 AE26 E10 D11 D10 C10 D9 E8 H5 J4",
                green="AA23 AA22 AA24 AA25 E1 F2 F1 D17 D16 E16 J6 H6",
                blue="AD25 AC26 AB24 AB25 B3 C3 D3 B1 C2 D2 D1 E3",
                hsync="B4",
                vsync="A4",
                active="A3",
                clock="C1",
            ),
        ],
        leds=tuple(("rgb_led", number) for number in range(4)),
        transmitter=IT6613,
    ),
}
