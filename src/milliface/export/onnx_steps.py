"""Decoding and suppression as ONNX operators: the steps that all families share."""

from typing import Any, NamedTuple

import numpy as np

from milliface.backends.onnx_writer import OnnxWriter, write_network
from milliface.backends.portable import PARTS, Portable
from milliface.export.networks import Size

_ALL = np.iinfo(np.int32).max


class Found(NamedTuple):
    """The names of float32 tensors with a row for each candidate."""

    scores: str
    boxes: str
    extra: str
    """Landmarks, or whatever else goes with the boxes."""


class Steps:
    def __init__(self, writer: OnnxWriter) -> None:
        self.writer, self.add = writer, writer.add

    def predictions(self, portable: Portable, image: str, size: Size | None) -> list[dict[str, str]]:
        """For each head, its parts with a row for each prediction, and under "map" its logits as they lie."""
        heads: dict[int, dict[str, str]] = {}
        for output, tensor in zip(portable.outputs, write_network(self.writer, portable, image, size), strict=True):
            assert output.part
            head = heads.setdefault(output.source, {"map": tensor})
            head[output.part] = self.add("Reshape", tensor, [-1, len(PARTS[output.part])])
        for head in heads.values():
            head["scores"] = self.add("Sigmoid", self.add("Reshape", head["scores"], [-1]))
        return list(heads.values())

    def landmarks(self, head: dict[str, str]) -> str:
        """Zeros, for a network that predicts none."""
        return head.get("landmarks") or self.add("Mul", self.columns(head["boxes"], 0, 1), np.zeros(10))

    def cells(self, logits: str) -> str:
        """The column and the row of each prediction in a (1, rows, columns, predictions) map."""
        shape, places = self.add("Shape", logits), []
        for axis, along in ((2, [1, 1, -1, 1]), (1, [1, -1, 1, 1])):
            count = self.writer.cast(self.add("Gather", shape, axis), np.float32)
            numbers = self.add("Reshape", self.add("Range", 0.0, count, 1.0), along)
            places.append(self.add("Reshape", self.add("Expand", numbers, shape), [-1, 1]))
        return self.add("Concat", *places, axis=1)

    def columns(self, rows: str, first: int, end: int) -> str:
        return self.add("Slice", rows, [first], [end], [1])

    def scaled_from(self, origins: str, values: str, factors: Any, points: int) -> str:
        """x, y pairs: each is its row's origin + value * factor."""
        return self.add("Add", self.add("Tile", origins, [1, points]), self.add("Mul", values, factors))

    def joined(self, parts: list[Found]) -> Found:
        return Found(*(self.add("Concat", *tensors, axis=0) for tensors in zip(*parts, strict=True)))

    def clipped(self, found: Found, image: str) -> Found:
        """A box with nothing left inside the image gets a score that passes no threshold."""
        limits = self.writer.cast(self.add("Gather", self.add("Shape", image), [2, 1, 2, 1]), np.float32)
        boxes = self.add("Min", self.add("Relu", found.boxes), limits)
        sides = self.add("Sub", self.columns(boxes, 2, 4), self.columns(boxes, 0, 2))
        visible = self.add("Greater", self.add("ReduceMin", sides, axes=[1], keepdims=0), 0.0)
        return Found(self.add("Where", visible, found.scores, -1.0), boxes, found.extra)

    def suppressed(self, found: Found, overlap: int, threshold: float) -> Found:
        """Best first. `overlap` is an IoU in 256ths."""
        boxes, scores = self.add("Unsqueeze", found.boxes, [0]), self.add("Unsqueeze", found.scores, [0, 1])
        least = [np.nextafter(np.float32(threshold), np.float32(-1))]  # The operator wants more than this.
        kept = self.add("NonMaxSuppression", boxes, scores, [_ALL], [overlap / 256], least)
        return self.picked(found, self.add("Gather", kept, 2, axis=1))

    def picked(self, found: Found, rows: str) -> Found:
        return Found(*(self.add("Gather", tensor, rows) for tensor in found))
