"""MTCNN's three stages as one ONNX graph, for one size of image. RoiAlign makes both the pyramid and the crops."""

from collections.abc import Mapping

import numpy as np

from milliface.arrays import Array
from milliface.backends.base import FRACTION_BITS
from milliface.backends.portable import Portable
from milliface.export.networks import Size
from milliface.export.onnx_steps import Found, Steps
from milliface.models.cascade import WINDOW_STRIDE
from milliface.models.family import least_logit
from milliface.models.mtcnn import SUPPRESSIONS, Settings, floors, pyramid
from milliface.models.mtcnn_networks import SIDES


def cascade(steps: Steps, networks: Mapping[str, Portable], image: str, size: Size, threshold: float) -> Found:
    add, settings = steps.add, Settings()
    first, second = 1 / (1 + np.exp(-np.array(floors(least_logit(threshold), settings)) / (1 << FRACTION_BITS)))
    planar = add("Transpose", steps.writer.cast(image, np.float32), perm=[0, 3, 1, 2])
    whole, levels = np.array([[0, 0, size[1], size[0]]], np.float32), []
    for seen in pyramid(size, None, settings):
        (head,) = steps.predictions(networks["pnet"], _resized(steps, planar, whole, [0], seen), seen)
        corners = add("Tile", add("Mul", steps.cells(head["map"]), float(WINDOW_STRIDE)), [1, 2])
        windows = add(
            "Mul", add("Add", corners, np.array([0.0, 0, 1, 1]) * SIDES["pnet"]), [*np.divide(size, seen)[::-1]] * 2
        )
        levels.append(steps.suppressed(Found(head["scores"], windows, head["boxes"]), SUPPRESSIONS["scale"][0], first))
    proposals = steps.suppressed(steps.joined(levels), SUPPRESSIONS["pnet"][0], first)

    squares, head = _judged(steps, networks, "rnet", planar, proposals)
    proposals = steps.suppressed(Found(head["scores"], squares, head["boxes"]), SUPPRESSIONS["rnet"][0], second)

    squares, head = _judged(steps, networks, "onet", planar, proposals)
    sides = add("Tile", _sides(steps, squares), [1, 5])
    landmarks = steps.scaled_from(steps.columns(squares, 0, 2), steps.landmarks(head), sides, 5)
    faces = steps.clipped(Found(head["scores"], _moved(steps, squares, head["boxes"]), landmarks), image)
    return _without_parts(steps, steps.suppressed(faces, SUPPRESSIONS["onet"][0], threshold), SUPPRESSIONS["onet"][0])


def _resized(steps: Steps, planar: str, boxes: str | Array, images: str | list[int], size: Size) -> str:
    """The mean of what lies under each pixel, with black outside the image, as uint8."""
    means = steps.add("RoiAlign", planar, boxes, images, output_height=size[0], output_width=size[1])
    return steps.writer.cast(steps.add("Round", steps.add("Transpose", means, perm=[0, 2, 3, 1])), np.uint8)


def _sides(steps: Steps, boxes: str) -> str:
    return steps.add("Sub", steps.columns(boxes, 2, 4), steps.columns(boxes, 0, 2))


def _moved(steps: Steps, windows: str, shares: str) -> str:
    return steps.add("Add", windows, steps.add("Mul", shares, steps.add("Tile", _sides(steps, windows), [1, 2])))


def _judged(
    steps: Steps, networks: Mapping[str, Portable], name: str, planar: str, proposals: Found
) -> tuple[str, dict[str, str]]:
    """The proposals moved and squared, and what a network predicts for each.

    Not every kernel takes an empty batch, so there is always one more, which is given a score below zero.
    """
    add, side = steps.add, SIDES[name]
    moved = add("Concat", np.array([[0.0, 0, 1, 1]]), _moved(steps, proposals.boxes, proposals.extra), axis=0)
    length = add("Max", add("Round", add("ReduceMax", _sides(steps, moved), axes=[1])), 1.0)
    ends = add("Add", steps.columns(moved, 0, 2), steps.columns(moved, 2, 4))
    corners = add("Round", add("Mul", add("Sub", ends, length), 0.5))
    squares = steps.scaled_from(corners, length, [0.0, 0.0, 1.0, 1.0], 2)
    crops = _resized(steps, planar, squares, add("Expand", [0], add("Shape", squares, end=1)), (side, side))
    (head,) = steps.predictions(networks[name], crops, (side, side))
    head["scores"] = add("ScatterElements", head["scores"], [0], [-1.0])
    return squares, head


def _without_parts(steps: Steps, faces: Found, overlap: int) -> Found:
    """Drop each face that shares over `overlap` / 256 of the smaller box with a better one. ONNX has only IoU."""
    add = steps.add
    faces = steps.joined([Found(*(steps.writer.constant(np.zeros(shape)) for shape in (1, (1, 4), (1, 10)))), faces])
    near, far = steps.columns(faces.boxes, 0, 2), steps.columns(faces.boxes, 2, 4)
    sides = add("Sub", add("Min", add("Unsqueeze", far, [1]), far), add("Max", add("Unsqueeze", near, [1]), near))
    shared = add("ReduceProd", add("Relu", sides), axes=[2], keepdims=0)
    areas = add("ReduceProd", _sides(steps, faces.boxes), axes=[1])
    excess = add("Sub", shared, add("Mul", add("Min", areas, add("Transpose", areas)), overlap / 256))
    clear = add("LessOrEqual", add("ReduceMax", add("Trilu", excess, 1), axes=[0], keepdims=0), 0.0)
    rows = add("Reshape", add("NonZero", clear), [-1])
    return steps.picked(faces, add("Slice", rows, [1], [np.iinfo(np.int32).max]))  # The first kept no tensor empty.
