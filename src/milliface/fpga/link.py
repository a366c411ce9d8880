"""Talks to a board over its serial port."""

import time
from collections.abc import Iterator
from typing import Self

from serial import SerialException, serial_for_url

from milliface.arrays import Array, Pixels
from milliface.errors import MillifaceError, UsageError
from milliface.fpga import isa, protocol
from milliface.fpga.compiler import Program
from milliface.fpga.gateware.serial import BAUD
from milliface.fpga.protocol import Report

_TRIES, _FRAME_SECONDS = 4, 0.2


class LinkError(MillifaceError):
    """A serial port cannot be opened, or the board on it is silent."""


class Link:
    """Iterating gives a `Report` for each frame, and raises `LinkError` after `timeout` seconds of silence.

    `port` is a device, such as /dev/ttyUSB0 or COM3, or anything else that pySerial can open.
    """

    def __init__(self, port: str, timeout: float = 5) -> None:
        self.name, self._in_charge = port, False
        try:
            self._port = serial_for_url(port, BAUD, timeout=timeout)
        except (SerialException, ValueError) as error:
            raise LinkError(f"{port}: cannot open this serial port ({error})") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._port.close()

    def __iter__(self) -> Iterator[Report]:
        return protocol.reports(protocol.from_line(self._bytes(), isa.RESULT))

    def load(self, program: Program) -> None:
        """Replace the model until the next reset, and go back to the camera's frames."""
        if program.streamed:
            raise UsageError("this model reads weights from the flash as it runs, so it must be written there")
        self._write(protocol.load_words(program))
        self._port.reset_input_buffer()
        self._in_charge = False

    def detect(self, frame: Pixels) -> Report:
        """The faces in a frame of the model's size. The camera stays shut out afterwards."""
        words = protocol.pixel_words(frame)
        if not self._in_charge:
            self._take_charge(words[:1])
        self._write(words)
        return next(iter(self))

    def _take_charge(self, first_pixel: Array) -> None:
        """The core may be anywhere in a frame. Once a lone first pixel has cut one short, it waits for the next."""
        self._port.reset_input_buffer()
        for _ in range(_TRIES):
            self._write(first_pixel)
            time.sleep(_FRAME_SECONDS)
            heard = protocol.reports(protocol.from_line(self._port.read_all() or b"", isa.RESULT))
            if [report.short for report in heard][-1:] == [True]:
                self._in_charge = True
                return
        raise self._silence()

    def _write(self, words: Array) -> None:
        self._port.write(protocol.to_line(words, isa.HOST))
        self._port.flush()

    def _bytes(self) -> Iterator[int]:
        while byte := self._port.read(1):
            yield byte[0]
        raise self._silence()

    def _silence(self) -> LinkError:
        return LinkError(f"{self.name}: the board says nothing; check that it has a model, and frames of its size")
