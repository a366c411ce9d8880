"""What the generated decoders of all families share: reading a prediction, and writing a face."""

from collections.abc import Sequence

from milliface.backends.base import FRACTION_BITS
from milliface.boxes import FACE, SUBPIXEL_BITS
from milliface.codegen.emitter import I16, I32, I64, Fields, Value, offset_of

SCALE_BITS = 16
"""Factors between the sizes of pictures have this many bits after the point."""


def scale_factors(size: tuple[int, int], seen: tuple[int, int]) -> tuple[int, int]:
    """Down and across, from a copy of size `seen` to the picture of `size`."""
    down, across = (((full << SCALE_BITS) + part // 2) // part for full, part in zip(size, seen, strict=True))
    return down, across


def prediction(candidate: Fields) -> list[Value]:
    """The logit, four values for the box and ten for the landmarks, each in 256ths."""
    return [candidate.at("values").load(I16, 2 * channel).cast(I64) for channel in range(15)]


def scaled_points(positions: Sequence[Value], scale_y: Value, scale_x: Value) -> list[Value]:
    """x, y, x, y and so on, from 256ths of a pixel of the copy to sixteenths of one of the picture."""
    shift = FRACTION_BITS + SCALE_BITS - SUBPIXEL_BITS
    return [(value * (scale_x, scale_y)[i % 2] + (1 << shift - 1)) >> shift for i, value in enumerate(positions)]


def store_points(face: Fields, points: Sequence[Value]) -> None:
    for number, point in enumerate(points):
        face.address.store(point.cast(I32), offset_of(FACE, "points") + 4 * number)


def store_clipped(face: Fields, points: Sequence[Value], height: Value, width: Value) -> Value:
    """Store a box, clipped to the picture, and its landmarks. Returns whether anything is left of the box."""
    box = [point.clamp(0, (width, height)[i % 2] << SUBPIXEL_BITS) for i, point in enumerate(points[:4])]
    store_points(face, [*box, *points[4:]])
    return (box[2] > box[0]) & (box[3] > box[1])
