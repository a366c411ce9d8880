"""Faces in fixed point, and the greedy suppression that leaves one box for each."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from milliface.arrays import Array, address
from milliface.backends.base import FRACTION_BITS
from milliface.codegen.emitter import I8, I32, I64, Code, Value, offset_of, vector
from milliface.codegen.instruction_sets import host
from milliface.codegen.library import Library
from milliface.faces import Faces

SUBPIXEL_BITS = 4
"""Coordinates are in sixteenths of a pixel."""

LOGIT_SHIFT = 48
LEVEL_SHIFT = 44

FACE = np.dtype([("rank", "i8"), ("points", "i4", (7, 2))])
"""`rank` holds the logit, then the level (0, or which coarser pass found it), then bits that make it unique.
`points` are the box's two corners, which lie in the image, and then the five landmarks."""

_GRID = 64
"""Kept boxes are filed by their centres in a grid of at most this many cells a side."""

_SMALLEST_CELL_BITS = 5 + SUBPIXEL_BITS


def suppress(batches: Sequence[Array], overlap: int, longest_side: int, measure: str = "iou") -> Array:
    """Best first, each `FACE` that no better one, already kept, hides.

    A box hides another if their `measure` is above `overlap` / 256: `iou`, `giou` (Rezatofighi et al., 2019), or
    `smaller`, the share of the smaller box that they have in common. One from a coarser pass also hides what a finer
    pass took for a face among its features: a box that lies over 3/4 inside it and has over 1/64 of its area.
    """
    faces = joined(batches)
    if len(faces) < 2:
        return faces
    kept, work = np.empty(len(faces), FACE), np.empty(work_words(len(faces)), np.int64)
    grid = (*grid_for(longest_side), address(work))
    return kept[: _function(measure)(address(faces), len(faces), overlap, *grid, address(kept))]


def work_words(faces: int) -> int:
    """The int64s that suppression needs."""
    return 4 * faces + _GRID**2


def grid_for(longest_side: int) -> tuple[int, int]:
    """The bits of a coordinate that lie within a cell, and the cells along a side."""
    cell_bits = max(((longest_side << SUBPIXEL_BITS) // _GRID).bit_length(), _SMALLEST_CELL_BITS)
    return cell_bits, (longest_side << SUBPIXEL_BITS >> cell_bits) + 1


def joined(batches: Sequence[Array]) -> Array:
    """NumPy's own `concatenate` is slow on records."""
    return np.frombuffer(b"".join(batch.tobytes() for batch in batches), FACE)


def boxes_of(faces: Array) -> Array:
    """(n, 4) float32, in pixels."""
    return np.asarray(faces["points"][:, :2].reshape(-1, 4) / (1 << SUBPIXEL_BITS), np.float32)


def as_faces(faces: Array) -> Faces:
    scores = 1 / (1 + np.exp((faces["rank"] >> LOGIT_SHIFT) * -(2.0**-FRACTION_BITS)))
    landmarks = faces["points"][:, 2:].astype(np.float32) * 2.0**-SUBPIXEL_BITS
    return Faces(boxes_of(faces), scores.astype(np.float32), landmarks)


def best_first(faces: Array) -> Array:
    return faces[np.argsort(faces["rank"])[::-1]]


def turned_back(faces: Array, turns: int, size: tuple[int, int]) -> Array:
    """`FACE`s found in `np.rot90(picture, turns)`, whose height and width are `size`, as they lie in the picture."""
    faces, (height, width) = faces.copy(), size
    points = faces["points"]
    for _ in range(turns):
        points[:] = np.stack([(height << SUBPIXEL_BITS) - points[..., 1], points[..., 0]], axis=-1)
        height, width = width, height
    points[:, :2].sort(axis=1)
    return faces


@cache
def _function(measure: str) -> Callable[..., int]:
    generate = partial(emit_suppress, measure=measure)
    return Library(host(), generate, f"suppress {measure}").function("suppress", 7)


def corners(face: Value, first: int = 0) -> list[Value]:
    """Generates x and y of two points of the `FACE` at an address: by default, its box."""
    return [face.load(I32, offset_of(FACE, "points") + 8 * first + 4 * index).cast(I64) for index in range(4)]


def _level(face: Value) -> Value:
    return (face.record(FACE)["rank"] >> LEVEL_SHIFT) & ((1 << (LOGIT_SHIFT - LEVEL_SHIFT)) - 1)


def _area(box: list[Value]) -> Value:
    return (box[2] - box[0]) * (box[3] - box[1])


def _intersection(a: list[Value], b: list[Value]) -> Value:
    width, height = ((a[i + 2].min(b[i + 2]) - a[i].max(b[i])).max(0) for i in (0, 1))
    return width * height


def _overlaps(a: list[Value], b: list[Value], overlap: Value, measure: str) -> Value:
    shared = _intersection(a, b)
    union = _area(a) + _area(b) - shared
    if measure == "giou":
        hull = _area([a[i].min(b[i]) if i < 2 else a[i].max(b[i]) for i in range(4)])
        return (shared << 16) // union.max(1) - (hull - union << 16) // hull.max(1) > overlap << 8
    return 256 * shared > overlap * (union if measure == "iou" else _area(a).min(_area(b)))


def _is_part(part: list[Value], whole: list[Value]) -> Value:
    return (4 * _intersection(part, whole) > 3 * _area(part)) & (64 * _area(part) > _area(whole))


def _emit_sift(module: Any, name: str) -> Code:
    """In a max-heap of (rank, address) pairs, put a pair at or below a place."""
    code = Code(module, name, 5)
    heap, count, start, rank, face = code.arguments
    place, child = code.variable(start), code.variable(2 * start + 1)
    with code.repeat(lambda: child < count):
        other = (child + 1).min(count - 1)
        larger = (heap.load(I64, 16 * other) > heap.load(I64, 16 * child)).select(other, child)
        child.set(count)
        with code.when(heap.load(I64, 16 * larger) > rank):
            heap.store(heap.load(vector(I64, 2), 16 * larger), 16 * place)
            place.set(larger)
            child.set(2 * larger + 1)
    heap.store(rank, 16 * place)
    heap.store(face, 16 * place + 8)
    return code.finish()


def emit_suppress(module: Any, measure: str = "iou", name: str = "suppress") -> None:
    sift = _emit_sift(module, f"{name}_sift")
    code = Code(module, name, 7, exported=True)
    faces, count, overlap, cell_bits, side, heap, kept = code.arguments
    links, coarse, grid = heap + 16 * count, heap + 24 * count, heap + 32 * count
    total, coarse_total, longest = code.variable(0), code.variable(0), code.variable(0)

    def cell_of(position: Value) -> Value:
        return (position >> cell_bits).clamp(0, side - 1)

    with code.loop(0, side * side) as cell:
        grid.store(-1, 8 * cell)
    with code.loop(0, count) as turn:
        index = count - 1 - turn
        record = faces.record(FACE, index)
        code.call(sift, heap, count, index, record["rank"], record.address)
    with code.loop(0, count) as turn:
        face, last = heap.load(I64, 8), count - 1 - turn
        code.call(sift, heap, last, 0, heap.load(I64, 16 * last), heap.load(I64, 16 * last + 8))
        box, clear = corners(face), code.variable(1)
        centre = [(box[i] + box[i + 2]) >> 1 for i in (0, 1)]
        # A box that overlaps this one by enough has its centre no further away than this.
        sides = [box[i + 2] - box[i] for i in (0, 1)]
        reach = [(each + longest >> 1 if measure == "smaller" else each * 128 // overlap) + 1 for each in sides]
        left, top, right, bottom = (cell_of(centre[i] + reach[i] * sign) for sign in (-1, 1) for i in (0, 1))
        with code.loop(top, bottom + 1) as y, code.loop(left, right + 1) as x:
            other = code.variable(grid.load(I64, 8 * (y * side + x)))
            with code.repeat(lambda: (other >= 0) & clear.differs(0)):
                hidden = _overlaps(box, corners(kept + other * FACE.itemsize), overlap, measure)
                clear.set(hidden.select(code.value(0), 1))
                other.set(links.load(I64, 8 * other))
        with code.when(clear.differs(0)), code.loop(0, coarse_total) as index:
            larger = coarse.load(I64, 8 * index)
            clear.set(((_level(larger) > _level(face)) & _is_part(box, corners(larger))).select(code.value(0), clear))
        with code.when(clear.differs(0)):
            coarse.store(face, 8 * coarse_total)
            coarse_total.set(coarse_total + _level(face).min(1))
            longest.set(longest.max(sides[0]).max(sides[1]))
            head = grid + 8 * (cell_of(centre[1]) * side + cell_of(centre[0]))
            kept.store(face.load(vector(I8, FACE.itemsize)), total * FACE.itemsize)
            links.store(head.load(), 8 * total)
            head.store(total)
            total.set(total + 1)
    code.finish(total)
