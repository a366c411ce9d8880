"""The steps between MTCNN's networks, as generated code that works in memory which its caller provides.

A proposal is a `FACE` whose box is the window that a network judged. Its next two points are the corners to which
that network would move the box: suppression compares the windows, and only the survivors are moved.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from milliface.arrays import Array, Pixels, address
from milliface.backends.base import CANDIDATE, FRACTION_BITS
from milliface.boxes import FACE, LOGIT_SHIFT, SUBPIXEL_BITS, corners
from milliface.codegen.emitter import I8, Code, Fields, Value, vector
from milliface.codegen.instruction_sets import host
from milliface.codegen.library import Library
from milliface.contiguous import contiguous
from milliface.models.decoding import prediction, scale_factors, scaled_points, store_clipped, store_points
from milliface.models.mtcnn_networks import SIDES
from milliface.resize import EMITTERS, emit_pairs, scratch_bytes, table_entry_bytes

WINDOW_STRIDE = 2
"""Pixels from one of P-Net's windows to the next."""

_ARGUMENTS = {"windows": 6, "refine": 4, "squares": 5, "cut": 9, "faces": 8}


def windows(candidates: Array, level: int, seen: tuple[int, int], size: tuple[int, int]) -> Array:
    """P-Net's `CANDIDATE`s, from a level of the pyramid whose size is `seen`, as proposals in an image of `size`."""
    found = np.empty(len(candidates), FACE)
    _function("windows")(address(candidates), len(candidates), level, *scale_factors(size, seen), address(found))
    return found


def refine(candidates: Array, proposals: Array) -> Array:
    """The proposals that R-Net passed, with its logits and moves. A candidate's `row` is its proposal's number."""
    passed = np.empty(len(candidates), FACE)
    _function("refine")(address(candidates), len(candidates), address(proposals), address(passed))
    return passed


def squares(proposals: Array, size: tuple[int, int]) -> Array:
    """Each proposal moved, and widened to a square of whole pixels. Those that leave the image are dropped."""
    moved = np.empty(len(proposals), FACE)
    return moved[: _function("squares")(address(proposals), len(proposals), *size, address(moved))]


def cut(image: Pixels, proposals: Array, side: int, sampling: str = "mean") -> Array:
    """(n, side, side, 3): each proposal's box, resized. Black fills what lies outside the image."""
    image, crops = contiguous(image), np.empty((len(proposals), side, side, 3), np.uint8)
    scratch = np.empty(cut_scratch_bytes(image.shape[1], side), np.uint8)
    source = (address(image), image.strides[0], *image.shape[:2])
    _function("cut", sampling)(*source, address(proposals), len(proposals), side, address(crops), address(scratch))
    return crops


def cut_scratch_bytes(image_width: int, side: int) -> int:
    return 4 * side * side + scratch_bytes(image_width, side)


def faces(candidates: Array, proposals: Array, seen: tuple[int, int], size: tuple[int, int]) -> Array:
    """The proposals that O-Net passed, in an image of size `seen`, as `FACE`s in the picture of `size`."""
    found, source = np.empty(len(candidates), FACE), (address(candidates), len(candidates), address(proposals))
    return found[: _function("faces")(*source, *scale_factors(size, seen), *size, address(found))]


@cache
def _function(name: str, sampling: str = "mean") -> Callable[..., int]:
    return _library(sampling).function(name, _ARGUMENTS[name])


@cache
def _library(sampling: str) -> Library:
    def generate(module: Any) -> None:
        emit_cascade(module, EMITTERS[sampling](module))

    return Library(host(), generate, f"cascade {sampling}")


def emit_cascade(module: Any, resize: Code) -> None:
    """Exports a function for each step above. `resize` is what `emit_resize` or `emit_pick` wrote in this module."""
    for name, emit in (
        ("windows", _emit_windows),
        ("refine", _emit_refine),
        ("squares", _emit_squares),
        ("cut", partial(_emit_cut, resize=resize)),
        ("faces", _emit_faces),
    ):
        emit(Code(module, name, _ARGUMENTS[name], exported=True))


def moved_by(box: list[Value], offsets: list[Value]) -> list[Value]:
    """Two corners, moved by shares of the box's sides, then any landmarks, at such shares from its first corner."""
    sides = [box[2] - box[0], box[3] - box[1]]
    return [
        box[i if i < 4 else i % 2] + (offset * sides[i % 2] + (1 << FRACTION_BITS - 1) >> FRACTION_BITS)
        for i, offset in enumerate(offsets)
    ]


def _ranked(logit: Value, proposal: Fields) -> Value:
    return logit << LOGIT_SHIFT | proposal["rank"] & (1 << LOGIT_SHIFT) - 1


def _emit_windows(code: Code) -> None:
    candidates, count, level, scale_y, scale_x, found = code.arguments
    with code.loop(0, count) as index:
        cell, proposal = candidates.record(CANDIDATE, index), found.record(FACE, index)
        logit, *offsets = prediction(cell)
        edges = [cell[name] * WINDOW_STRIDE + reach for reach in (0, SIDES["pnet"]) for name in ("column", "row")]
        window = scaled_points([edge << FRACTION_BITS for edge in edges], scale_y, scale_x)
        store_points(proposal, window + moved_by(window, offsets[:4]))
        proposal["rank"] = logit << LOGIT_SHIFT | level << 36 | cell["row"] << 18 | cell["column"]
    code.finish(count)


def _emit_refine(code: Code) -> None:
    candidates, count, proposals, passed = code.arguments
    with code.loop(0, count) as index:
        candidate, result = candidates.record(CANDIDATE, index), passed.record(FACE, index)
        (logit, *offsets), proposal = prediction(candidate), proposals.record(FACE, candidate["row"])
        window = corners(proposal.address)
        store_points(result, window + moved_by(window, offsets[:4]))
        result["rank"] = _ranked(logit, proposal)
    code.finish(count)


def _emit_squares(code: Code) -> None:
    proposals, count, height, width, moved = code.arguments
    total, half = code.variable(0), 1 << SUBPIXEL_BITS - 1
    with code.loop(0, count) as index:
        proposal, result = proposals.record(FACE, index), moved.record(FACE, total)
        x1, y1, x2, y2 = corners(proposal.address, first=2)
        side = ((x2 - x1).max(y2 - y1) + half >> SUBPIXEL_BITS).min(2 * height.max(width))
        left, top = ((ends - (side << SUBPIXEL_BITS) >> 1) + half >> SUBPIXEL_BITS for ends in (x1 + x2, y1 + y2))
        result["rank"] = proposal["rank"]
        store_points(result, [edge << SUBPIXEL_BITS for edge in (left, top, left + side, top + side)])
        with code.when((left.max(0) < width.min(left + side)) & (top.max(0) < height.min(top + side))):
            total.set(total + 1)
    code.finish(total)


def _emit_cut(code: Code, resize: Code) -> None:
    """The part of a box that is in the image is resized to the nearest whole pixels of the crop, and copied there."""
    image, stride, height, width, proposals, count, side, crops, scratch = code.arguments
    with code.loop(0, count) as index:
        crop, box = crops + 3 * side * side * index, corners(proposals.record(FACE, index).address)
        for at, size in code.tiles(0, 3 * side * side, (16, 1)):
            crop.store(code.constant(0, vector(I8, size)), at)
        box = [edge >> SUBPIXEL_BITS for edge in box]
        lengths = [(box[i + 2] - box[i]).max(1) for i in (0, 1)]
        x1, y1, x2, y2 = inside = [edge.clamp(0, (width, height)[i % 2]) for i, edge in enumerate(box)]
        left, top, right, bottom = (
            ((edge - box[i % 2]) * side + (lengths[i % 2] >> 1)) // lengths[i % 2] for i, edge in enumerate(inside)
        )
        rows, columns = bottom - top, right - left
        with code.when((rows > 0) & (columns > 0)):
            pairs, table = emit_pairs(x2 - x1, columns), scratch + 4 * side * side
            part = (image + y1 * stride + 3 * x1, stride, y2 - y1, x2 - x1)
            code.call(resize, *part, scratch, rows, columns, pairs, table, table + columns * table_entry_bytes(pairs))
            with code.loop(0, rows) as y:
                source, target = scratch + 3 * y * columns, crop + 3 * ((top + y) * side + left)
                for at, size in code.tiles(0, 3 * columns, (24, 3)):
                    target.store(source.load(vector(I8, size), at), at)
    code.finish()


def _emit_faces(code: Code) -> None:
    candidates, count, proposals, scale_y, scale_x, height, width, found = code.arguments
    total = code.variable(0)
    with code.loop(0, count) as index:
        candidate, face = candidates.record(CANDIDATE, index), found.record(FACE, total)
        (logit, *offsets), proposal = prediction(candidate), proposals.record(FACE, candidate["row"])
        window = [edge << FRACTION_BITS - SUBPIXEL_BITS for edge in corners(proposal.address)]
        face["rank"] = _ranked(logit, proposal)
        with code.when(store_clipped(face, scaled_points(moved_by(window, offsets), scale_y, scale_x), height, width)):
            total.set(total + 1)
    code.finish(total)
