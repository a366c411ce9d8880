"""A whole detector as one ONNX graph: pixels in, faces out. It works in float32, and searches each picture once."""

from collections.abc import Callable, Mapping

import numpy as np

from milliface.backends.onnx_writer import OnnxWriter, with_metadata
from milliface.backends.portable import Portable
from milliface.export.description import METADATA_KEY, describe_detector
from milliface.export.networks import Size, lowered
from milliface.export.onnx_cascade import cascade
from milliface.export.onnx_steps import Found, Steps
from milliface.graph import IMAGE
from milliface.graph.model_file import Model
from milliface.models import FAMILIES
from milliface.models.retinaface import ANCHOR_SIZES, VARIANCES


def onnx_detector(model: Model, precision: str, size: Size | None, threshold: float) -> bytes:
    """MTCNN needs a size, since that decides how many scales it searches."""
    writer, networks = OnnxWriter(), lowered(model, precision)
    image, steps = writer.input(IMAGE, np.uint8, (1, *(size or ("height", "width")), 3)), Steps(writer)
    if model.family in _DECODERS:
        faces = _single_shot(steps, model, networks, image, size, threshold)
    else:
        assert size
        faces = cascade(steps, networks, image, size, threshold)
    writer.output("boxes", faces.boxes, ("faces", 4))
    writer.output("scores", faces.scores, ("faces",))
    writer.output("landmarks", writer.add("Reshape", faces.extra, [-1, 5, 2]), ("faces", 5, 2))
    return with_metadata(writer.model(), METADATA_KEY, describe_detector(model, precision, size, threshold))


def _single_shot(
    steps: Steps, model: Model, networks: Mapping[str, Portable], image: str, size: Size | None, threshold: float
) -> Found:
    (portable,), (graph,), levels = networks.values(), model.graphs.values(), []
    for level, head in enumerate(steps.predictions(portable, image, size)):
        stride = float(graph.strides[graph.outputs[level]])
        centres = steps.add("Mul", steps.add("Add", steps.cells(head["map"]), 0.5), stride)
        levels.append(Found(head["scores"], *_DECODERS[model.family](steps, head, centres, stride, level)))
    return steps.suppressed(steps.clipped(steps.joined(levels), image), FAMILIES[model.family].overlap, threshold)


def _milli(steps: Steps, head: dict[str, str], centres: str, stride: float, level: int) -> tuple[str, str]:
    boxes = steps.scaled_from(centres, head["boxes"], [-stride, -stride, stride, stride], 2)
    return boxes, steps.scaled_from(centres, steps.landmarks(head), stride, 5)


def _retinaface(steps: Steps, head: dict[str, str], centres: str, stride: float, level: int) -> tuple[str, str]:
    add, offsets = steps.add, head["boxes"]
    anchors = add("Reshape", add("Expand", np.array(ANCHOR_SIZES[level], float), add("Shape", head["map"])), [-1, 1])
    reach = add("Mul", anchors, VARIANCES[0])
    middles = steps.scaled_from(centres, steps.columns(offsets, 0, 2), reach, 1)
    sides = add("Mul", anchors, add("Exp", add("Mul", steps.columns(offsets, 2, 4), VARIANCES[1])))
    boxes = steps.scaled_from(middles, add("Tile", sides, [1, 2]), [-0.5, -0.5, 0.5, 0.5], 2)
    return boxes, steps.scaled_from(centres, steps.landmarks(head), reach, 5)


_DECODERS: dict[str, Callable[..., tuple[str, str]]] = {"milli": _milli, "retinaface": _retinaface}
