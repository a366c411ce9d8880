"""Runs the gateware, cycle by cycle, from the pins of its flash and its inputs to its faces."""

import ctypes
import os
import weakref
from enum import IntEnum, auto
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from milliface.arrays import Array, Pixels, address
from milliface.errors import ImageError, MillifaceError
from milliface.fpga import isa, protocol
from milliface.fpga.compiler import Program
from milliface.fpga.gateware.camera import VGA, Raster
from milliface.fpga.protocol import Report
from milliface.fpga.verilating import DIVISOR, simulator_library

BOOT_CYCLES = 2_000_000
FRAME_CYCLES = 200_000_000
"""More than any model takes to load, and than any frame takes."""

_POLITE = np.uint64(1 << 63)
_STRETCH = 100_000
"""Cycles between chances for Python to be interrupted."""


class SimulatorError(MillifaceError):
    """The simulated gateware does not answer."""


class Channel(IntEnum):
    """Queues of words. The first three go in, and the others come out."""

    HOST = 0
    RX = auto()
    RAW = auto()
    RESULTS = auto()
    STARTS = auto()
    TX = auto()
    VIDEO = auto()


class Setting(IntEnum):
    RESET = 0
    UNSENT = auto()
    GAPS = auto()  # The percentage of cycles in which the host offers nothing.
    STALLS = auto()  # And of those in which it takes no result.
    DIVISOR = auto()
    CAMERA_RATE = auto()
    FLASH_OFFSET = auto()
    FLASH_LAG = auto()  # Cycles that the pins and the board add to the flash's answer.


@cache
def _library(trace: bool, raster: Raster) -> Any:
    library = ctypes.CDLL(str(simulator_library(trace, raster)))
    for name, count in {"open": 3, "close": 1, "set": 3, "push": 4, "count": 2, "pull": 3, "run": 3}.items():
        function = getattr(library, f"bench_{name}")
        function.argtypes, function.restype = [ctypes.c_uint64] * count, ctypes.c_uint64
    library.bench_trace.argtypes = ctypes.c_uint64, ctypes.c_char_p
    return library


class Bench:
    """A `System`, just out of reset, with these bytes in its flash. See harness.cpp."""

    def __init__(self, flash: bytes = b"", *, seed: int = 0, traceable: bool = False, raster: Raster = VGA) -> None:
        self._library, contents = _library(traceable, raster), np.frombuffer(flash, np.uint8)
        self._handle = self._library.bench_open(address(contents), len(contents), seed)
        self.close = weakref.finalize(self, self._library.bench_close, self._handle)
        usual = {Setting.UNSENT: 1, Setting.DIVISOR: DIVISOR, Setting.FLASH_OFFSET: isa.FLASH_OFFSET}
        for setting, value in (usual | {Setting.CAMERA_RATE: 100}).items():
            self.set(setting, value)
        self.reset()

    @property
    def _bench(self) -> int:
        if not self.close.alive:
            raise SimulatorError("this simulator has been closed")
        return int(self._handle)

    def set(self, setting: Setting, value: int) -> None:
        self._library.bench_set(self._bench, setting, value)

    def reset(self) -> None:
        self.set(Setting.RESET, 1)
        self.run(4)
        self.set(Setting.RESET, 0)

    def trace(self, path: Path) -> None:
        """Write a VCD file from now on. The bench must be `traceable`."""
        path.write_bytes(b"")
        self._library.bench_trace(self._bench, os.fsencode(path))

    def push(self, channel: Channel, words: Array) -> None:
        words = np.ascontiguousarray(words, np.uint64)
        self._library.bench_push(self._bench, channel, address(words), len(words))

    def pull(self, channel: Channel) -> Array:
        words = np.empty(self._library.bench_count(self._bench, channel), np.uint64)
        self._library.bench_pull(self._bench, channel, address(words))
        return words

    def run(self, cycles: int, until_waiting: bool = False) -> bool:
        """Whether it stopped early: at the end of a frame's results or, instead, once the core waits for a frame."""
        stretches = (min(_STRETCH, cycles - done) for done in range(0, cycles, _STRETCH))
        return any(self._library.bench_run(self._bench, stretch, until_waiting) for stretch in stretches)

    def send(self, frame: Pixels, early: bool = False) -> None:
        """Queue a frame's pixels. Unless it is to be `early`, they follow once the core is waiting."""
        words = protocol.pixel_words(frame)
        words[0] |= _POLITE * np.uint64(not early)
        self.push(Channel.HOST, words)

    def report(self, cycles: int = FRAME_CYCLES) -> tuple[Report, int]:
        """Run to the end of a frame's results. Also gives the cycle at which that was."""
        if not self.run(cycles):
            raise SimulatorError(f"the gateware gave no result in {cycles} cycles")
        times, words = np.divmod(self.pull(Channel.RESULTS), np.uint64(1 << isa.RESULT.size))
        *_, report = protocol.reports(words.tolist())
        return report, int(times[-1])


class Simulator:
    """The gateware, booted from a flash that holds a program. `waveform` names a VCD file for all that follows."""

    def __init__(self, program: Program, waveform: Path | None = None) -> None:
        self.program, self.bench = program, Bench(program.flash, traceable=waveform is not None)
        if not self.bench.run(BOOT_CYCLES, until_waiting=True):
            raise SimulatorError("the gateware did not start from its flash")
        if waveform:
            self.bench.trace(waveform)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bench.close()

    def __call__(self, frame: Pixels) -> tuple[Report, int]:
        """A frame's faces, and the cycles from its first pixel to the end of its results."""
        if frame.shape != (*self.program.size, 3) or frame.dtype != np.uint8:
            raise ImageError(
                f"expected uint8 pixels of shape {(*self.program.size, 3)}, not {frame.dtype} {frame.shape}"
            )
        self.bench.send(frame)
        report, end = self.bench.report()
        return report, end - int(self.bench.pull(Channel.STARTS)[-1])
