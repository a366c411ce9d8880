"""The words that a host sends to the gateware and gets back, and their bytes on the serial line."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.boxes import FACE, LOGIT_SHIFT, as_faces
from milliface.faces import Faces
from milliface.fpga import isa
from milliface.fpga.compiler import Program
from milliface.fpga.gateware.serial import BITS, byte_count

_FIRST, _PIXEL = (np.uint64(isa.pack(isa.HOST, **{name: 1})) for name in ("first", "pixel"))


@dataclass(frozen=True)
class Report:
    """What the gateware says of one frame."""

    faces: Faces
    overflow: bool
    """There were more candidates than it can hold, and it kept the best."""
    short: bool
    """The next frame began before this one had all of its pixels. It has no faces."""
    dropped: int
    """Frames that have come too early since the model was loaded. It wraps at 16,384."""


def load_words(program: Program) -> Array:
    """`isa.HOST` words."""
    words = np.array(program.boot, np.uint64)
    words[0] |= _FIRST
    return words


def pixel_words(frame: Pixels) -> Array:
    """`isa.HOST` words."""
    words: Array = frame.reshape(-1, 3).astype(np.uint64) @ np.array([1, 1 << 8, 1 << 16], np.uint64) | _PIXEL
    words[0] |= _FIRST
    return words


def reports(words: Iterable[int]) -> Iterator[Report]:
    """From `isa.RESULT` words. A face that lacks a word, as the first that a late listener hears may, is left out."""
    faces: list[list[int]] = []
    face: list[int] = []
    for word in words:
        result = isa.RESULT.from_bits(word)
        if result.field == isa.STATUS_FIELD:
            status = isa.STATUS.from_bits(result.value)
            yield Report(_faces(faces), bool(status.overflow), bool(status.short), status.dropped)
            faces, face = [], []
            continue
        face = [*face, result.value] if result.field == len(face) else [result.value] * (result.field == 0)
        if len(face) == isa.STATUS_FIELD:
            faces.append(face)
            face = []


def to_line(words: Array, layout: Any) -> bytes:
    parts = words[:, None] >> np.arange(byte_count(layout), dtype=np.uint64) * np.uint64(BITS)
    line = parts.astype(np.uint8) & (1 << BITS) - 1
    line[:, 0] |= 1 << BITS
    return bytes(line.tobytes())


def from_line(line: Iterable[int], layout: Any) -> Iterator[int]:
    parts: list[int] = []
    for byte in line:
        parts = [byte] if byte >> BITS else parts and [*parts, byte]
        if len(parts) == byte_count(layout):
            yield sum(part % (1 << BITS) << BITS * place for place, part in enumerate(parts)) % (1 << layout.size)
            parts = []


def _faces(rows: list[list[int]]) -> Faces:
    values = np.array(rows, np.uint16).view(np.int16).reshape(-1, isa.STATUS_FIELD).astype(np.int64)
    faces = np.empty(len(values), FACE)
    faces["rank"], faces["points"] = values[:, 0] << LOGIT_SHIFT, values[:, 1:].reshape(-1, 7, 2)
    return as_faces(faces)
