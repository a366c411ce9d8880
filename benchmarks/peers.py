"""Other detectors, each from a uint8 array to suppressed boxes, written to be as fast as their runtime allows.

Each gets its frame in the channel order that it wants, and decodes only the cells that pass the threshold.
"""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import onnx

from milliface.arrays import Array, round_up

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # OpenVINO reports every import unless this module is missing.

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)

STRIDES = (8, 16, 32)

Sides = tuple[tuple[int, ...], ...]
"""Those of the anchors in a cell, at strides 8, 16 and so on."""
RETINAFACE_SIDES = ((16, 32), (64, 128), (256, 512))
ULTRA_LIGHT_SIDES = ((10, 16, 24), (32, 48), (64, 96), (128, 192, 256))

Network = Callable[[Array], list[Array]]
Detect = Callable[[Array], Array]
"""From a frame to (n, 15): x, y, width, height, five landmarks, score."""


def _cut_off_decoding(model: onnx.ModelProto) -> None:
    """Ultra-Light's files decode for 320x240 only. They also list their weights as inputs, which hinders folding."""
    graph = model.graph
    first = next(index for index, node in enumerate(graph.node) if node.op_type == "Slice")
    graph.output[1].name, model.ir_version = graph.node[first].input[0], max(model.ir_version, 4)
    del graph.node[first:], graph.input[1:]


def _any_size(path: Path) -> bytes:
    model = onnx.load(path)
    for dimension, name in zip(model.graph.input[0].type.tensor_type.shape.dim[2:], "hw", strict=True):
        dimension.dim_param = name
    if any(node.op_type == "Exp" for node in model.graph.node):
        _cut_off_decoding(model)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    return model.SerializeToString()


def on_onnxruntime(path: Path, threads: int) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(_any_size(path), options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda planes: session.run(None, {name: planes})


def on_openvino(path: Path, threads: int) -> Network:
    import openvino

    core = openvino.Core()

    @lru_cache(maxsize=1)
    def request(shape: tuple[int, ...]) -> openvino.InferRequest:
        model = core.read_model(_any_size(path))
        model.reshape(list(shape))  # A fixed shape is OpenVINO's fast path.
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "PERFORMANCE_HINT": "LATENCY",
            "ENABLE_CPU_PINNING": False,
        }
        return core.compile_model(model, "CPU", settings).create_infer_request()

    return lambda planes: list(request(planes.shape).infer(planes, share_inputs=True, share_outputs=True).values())


RUNTIMES = {"ONNX Runtime": on_onnxruntime, "OpenVINO": on_openvino}


def _corners(index: Array, width: int, stride: int) -> Array:
    return np.stack([index % (width // stride), index // (width // stride)], 1).astype(np.float32) * stride


def decode_yunet(outputs: list[Array], height: int, width: int, threshold: float) -> Array:
    rows = []
    for level, stride in enumerate(STRIDES):
        kind, objectness, boxes, points = (output[0] for output in outputs[level::3])
        product = (kind * objectness)[:, 0]
        index = np.flatnonzero(product >= threshold**2)
        corners, sizes = _corners(index, width, stride), np.exp(boxes[index, 2:]) * stride
        origins, landmarks = (
            corners + boxes[index, :2] * stride - sizes / 2,
            np.tile(corners, 5) + points[index] * stride,
        )
        rows.append(np.column_stack([origins, sizes, landmarks, np.sqrt(product[index])]))
    return np.concatenate(rows)


def decode_scrfd(outputs: list[Array], height: int, width: int, threshold: float) -> Array:
    rows = []
    for level, stride in enumerate(STRIDES):
        scores, boxes, points = (output[0] for output in outputs[level::3])
        index = np.flatnonzero(scores[:, 0] >= threshold)
        corners, sides = _corners(index // 2, width, stride), boxes[index] * stride
        landmarks = np.tile(corners, 5) + points[index] * stride
        rows.append(np.column_stack([corners - sides[:, :2], sides[:, :2] + sides[:, 2:], landmarks, scores[index]]))
    return np.concatenate(rows)


@lru_cache(maxsize=1)
def anchors(height: int, width: int, sides: Sides = RETINAFACE_SIDES) -> Array:
    """x, y and side. The cells of each level divide the picture evenly."""
    levels = []
    for level, sizes in enumerate(sides):
        rows, columns = (-(-side // (8 << level)) for side in (height, width))
        y, x, size = np.indices((rows, columns, len(sizes))).reshape(3, -1)
        levels.append(np.column_stack([(x + 0.5) * width / columns, (y + 0.5) * height / rows, np.take(sizes, size)]))
    return np.concatenate(levels)


def decode_ultra_light(outputs: list[Array], height: int, width: int, threshold: float) -> Array:
    """It has no landmarks, so each is its anchor's centre."""
    scores, boxes = outputs
    none = np.broadcast_to(np.float32(0), (*boxes.shape[:2], 10))
    return decode_retinaface([boxes, scores, none], height, width, threshold, ULTRA_LIGHT_SIDES)


def decode_retinaface(
    outputs: list[Array], height: int, width: int, threshold: float, sides: Sides = RETINAFACE_SIDES
) -> Array:
    boxes, scores, points = (output[0] for output in outputs)
    index = np.flatnonzero(scores[:, 1] >= threshold)
    centres, side = np.hsplit(anchors(height, width, sides)[index], [2])
    sizes = np.exp(0.2 * boxes[index, 2:]) * side
    origins, landmarks = (
        centres + 0.1 * boxes[index, :2] * side - sizes / 2,
        np.tile(centres, 5) + 0.1 * points[index] * side,
    )
    return np.column_stack([origins, sizes, landmarks, scores[index, 1]])


@dataclass(frozen=True)
class Peer:
    file: str
    decode: Callable[[list[Array], int, int, float], Array]
    bgr: bool = True
    mean: tuple[float, float, float] = (0, 0, 0)
    scale: float = 1
    overlap: float = 0.45
    most: int = 0
    """Only this many of the best candidates are suppressed. At a low threshold, Ultra-Light passes most anchors."""

    def open(self, folder: Path, runtime: str, threshold: float, threads: int = 1) -> Detect:
        cv2.setNumThreads(threads)
        if runtime == "OpenCV":
            return self._on_opencv(folder, threshold)
        network = RUNTIMES[runtime](folder / self.file, threads)

        @lru_cache(maxsize=1)
        def planes(height: int, width: int) -> Array:
            return np.zeros((1, 3, round_up(height, 32), round_up(width, 32)), np.float32)

        def detect(frame: Array) -> Array:
            height, width = frame.shape[:2]
            padded = planes(height, width)
            for plane, channel, mean in zip(padded[0, :, :height, :width], cv2.split(frame), self.mean, strict=True):
                plane[:] = channel
                if mean:
                    plane -= mean
                if self.scale != 1:
                    plane *= self.scale
            rows = self.decode(network(padded), *padded.shape[2:], threshold)
            return rows[list(cv2.dnn.NMSBoxes(rows[:, :4], rows[:, -1], 0, self.overlap, top_k=self.most))]

        return detect

    def for_rgb(self, folder: Path, threshold: float) -> Detect:
        """On ONNX Runtime, for measuring accuracy."""
        detect = self.open(folder, "ONNX Runtime", threshold)
        return (lambda rgb: detect(np.ascontiguousarray(rgb[..., ::-1]))) if self.bgr else detect

    def _on_opencv(self, folder: Path, threshold: float) -> Detect:
        detector = cv2.FaceDetectorYN.create(str(folder / self.file), "", (320, 320), threshold, self.overlap)

        def detect(frame: Array) -> Array:
            if tuple(detector.getInputSize()) != frame.shape[1::-1]:
                detector.setInputSize(frame.shape[1::-1])
            faces = detector.detect(frame)[1]
            return np.zeros((0, 15)) if faces is None else faces

        return detect


PEERS = {
    "YuNet-n": Peer("yunet_n_dynamic.onnx", decode_yunet),
    "YuNet-s": Peer("yunet_s_dynamic.onnx", decode_yunet),
    "SCRFD-0.5GF": Peer("scrfd_500m_kps.onnx", decode_scrfd, bgr=False, mean=(127.5,) * 3, scale=1 / 128),
    "RetinaFace-0.25": Peer("retinaface_mnet025.onnx", decode_retinaface, mean=(104, 117, 123), overlap=0.4),
    "RFB": Peer("version-RFB-320.onnx", decode_ultra_light, False, (127,) * 3, 1 / 128, overlap=0.3, most=1000),
    "slim": Peer("version-slim-320.onnx", decode_ultra_light, False, (127,) * 3, 1 / 128, overlap=0.3, most=1000),
}


def runtimes_of(name: str) -> list[str]:
    """OpenCV's face detector reads only YuNet."""
    return [*RUNTIMES, "OpenCV"] if name.startswith("YuNet") else list(RUNTIMES)
