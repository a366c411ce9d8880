"""What an exported file says about itself: its input, its outputs, and how to decode them."""

import json
from collections.abc import Mapping
from typing import Any

from milliface import __version__
from milliface.backends.portable import PARTS, Output, Portable
from milliface.graph import IMAGE
from milliface.graph.model_file import Model
from milliface.models import FAMILIES
from milliface.models.mtcnn import SUPPRESSIONS, THRESHOLDS
from milliface.models.mtcnn import Settings as CascadeSettings
from milliface.models.retinaface import ANCHOR_SIZES, VARIANCES

METADATA_KEY = "milliface"

_SCORE = "`scores` are logits: the score is 1 / (1 + exp(-logit))."
_CENTRE = "The cell in row r and column c has its centre (x, y) at ((c + 0.5) * stride, (r + 0.5) * stride)."
_POINTS = "Landmarks are x, y pairs: the eyes, the nose and the mouth's corners, left in the picture first."
_FINISH = "Keep the scores from `threshold` up, clip the boxes to the image, and suppress at an IoU of `nms_iou`."
_MOVE = "`boxes` move x1, y1, x2, y2 of the window, each by that share of the window's side."
_SQUARE = (
    f"Suppress the windows at an IoU of {SUPPRESSIONS['pnet'][0] / 256:.1f}, move them, and widen them to squares."
)
_CROP = "The input is a square from the stage before, resized, with black where it lies outside the image."

_DECODING = {
    ("milli", "network"): [
        _CENTRE,
        "`boxes` are the distances from there to the left, top, right and bottom, in strides.",
        "A landmark is the centre + stride * value.",
        _POINTS,
        _FINISH,
    ],
    ("retinaface", "network"): [
        _CENTRE,
        "It has a square anchor of each size in `anchors`. The first anchor's channels come first.",
        f"`boxes` are dx, dy, dw, dh. The box's centre is the cell's + {VARIANCES[0]} * size * (dx, dy),",
        f"and its sides are size * exp({VARIANCES[1]} * (dw, dh)).",
        f"A landmark is the cell's centre + {VARIANCES[0]} * size * value.",
        _POINTS,
        _FINISH,
    ],
    ("mtcnn", "pnet"): [
        f"Run it on copies of the image scaled by 12 / the smallest face, and then by {CascadeSettings.factor} each.",
        "The cell in row r and column c judges the 12x12 window whose top left is (2 * c, 2 * r).",
        f"Keep the scores from {THRESHOLDS[0]} up, and suppress within each copy at an IoU of",
        f"{SUPPRESSIONS['scale'][0] / 256:.1f}. Scale all the windows back to the image.",
        _MOVE,
        _SQUARE,
        "They go to rnet.",
    ],
    ("mtcnn", "rnet"): [_CROP, f"Keep the scores from {THRESHOLDS[1]} up.", _MOVE, _SQUARE, "They go to onet."],
    ("mtcnn", "onet"): [
        _CROP,
        "Keep the scores from `threshold` up.",
        _MOVE,
        "A landmark is the window's top left + its side * value.",
        _POINTS,
        f"Clip the boxes, and suppress where the overlap is over {SUPPRESSIONS['onet'][0] / 256:.1f} of the smaller.",
    ],
}


def describe_network(
    model: Model, graph: str, portable: Portable, size: tuple[int, int] | None, pixels: str, signed_outputs: bool
) -> str:
    """JSON, for a file whose outputs are the network's own. `pixels` is the type of its input."""
    family = FAMILIES[model.family]
    outputs = [_output(model, portable, output, signed_outputs) for output in portable.outputs]
    decoding = ["An output stands for (value - zero_point) * scale."] * signed_outputs
    settings = {"threshold": family.threshold} | ({"nms_iou": family.overlap / 256} if len(model.graphs) == 1 else {})
    decoding += [_SCORE, *_DECODING[model.family, graph]]
    return _described(
        model, portable.precision, size, pixels, {"graph": graph, "outputs": outputs, **settings}, decoding
    )


def describe_detector(model: Model, precision: str, size: tuple[int, int] | None, threshold: float) -> str:
    """JSON, for a file that decodes and suppresses by itself."""
    shapes = {"boxes": ["faces", 4], "scores": ["faces"], "landmarks": ["faces", 5, 2]}
    outputs = [{"name": name, "shape": shape} for name, shape in shapes.items()]
    decoding = ["None is needed. Faces come best first. Boxes are x1, y1, x2, y2 in pixels, within the image.", _POINTS]
    return _described(model, precision, size, "uint8", {"outputs": outputs, "threshold": threshold}, decoding)


def _described(
    model: Model, precision: str, size: tuple[int, int] | None, pixels: str, own: Mapping[str, Any], decoding: list[str]
) -> str:
    image = {
        "name": IMAGE,
        "type": pixels,
        "layout": "batch, height, width, RGB",
        "values": "0 to 255; padding and normalisation are inside",
        "size": size and {"width": size[1], "height": size[0]},
    }
    head = {"milliface": __version__, "family": model.family, "precision": precision, "input": image}
    return json.dumps({**head, **own, "decoding": " ".join(decoding), "provenance": dict(model.provenance)}, indent=1)


def _output(model: Model, portable: Portable, output: Output, signed: bool) -> dict[str, Any]:
    assert output.part
    entry: dict[str, Any] = {
        "name": output.name,
        "holds": output.part,
        "layout": "batch, rows, columns, values",
        "stride": portable.graph.strides[output.tensor],
        "predictions_per_cell": len(output.channels) // len(PARTS[output.part]),
    }
    if model.family == "retinaface":
        entry["anchors"] = ANCHOR_SIZES[output.source]
    if grid := portable.grids.get(output.tensor):
        entry["range"] = grid.ends.ravel().round(3).tolist()
        if signed:
            entry |= {"scale": grid.scale, "zero_point": grid.zero_point - 128}
    return entry
