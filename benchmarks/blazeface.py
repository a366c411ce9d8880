"""BlazeFace's two files from the `mediapipe` wheel, on LiteRT. Each sees the whole picture in one small square."""

from pathlib import Path

import cv2
import numpy as np

from benchmarks.peers import Detect
from milliface.arrays import Array

BLAZEFACES = {
    "BlazeFace 128": ("face_detection_short_range.tflite", ((16, 2), (8, 6))),
    "BlazeFace 192": ("face_detection_full_range_sparse.tflite", ((48, 1),)),
}
"""The file, and for each level the cells along a side and the predictions in a cell."""

OVERLAP = 0.3


def open_blazeface(name: str, folder: Path, threshold: float) -> Detect:
    """It takes RGB, and gives x, y, width, height and score."""
    from ai_edge_litert.interpreter import Interpreter

    file, levels = BLAZEFACES[name]
    network = Interpreter(str(folder / file), num_threads=1)
    network.allocate_tensors()
    source, outputs = network.get_input_details()[0], [output["index"] for output in network.get_output_details()]
    side = int(source["shape"][1])
    centres = np.concatenate(
        [(np.indices((n, n, each)).reshape(3, -1)[1::-1].T + 0.5) * side / n for n, each in levels]
    )

    def detect(frame: Array) -> Array:
        scale = side / max(frame.shape[:2])
        small = cv2.resize(frame, None, fx=scale, fy=scale)
        (top, left), square = (side - np.array(small.shape[:2])) // 2, np.full((side, side, 3), -1, np.float32)
        square[top : top + len(small), left : left + small.shape[1]] = small / 127.5 - 1
        network.set_tensor(source["index"], square[None])
        network.invoke()
        boxes, logits = (network.get_tensor(output)[0] for output in outputs)
        index = np.flatnonzero(logits[:, 0] >= np.log(threshold / (1 - threshold)))
        origins = centres[index] + boxes[index, :2] - boxes[index, 2:4] / 2 - (left, top)
        rows = np.column_stack([origins / scale, boxes[index, 2:4] / scale, 1 / (1 + np.exp(-logits[index]))])
        return rows[list(cv2.dnn.NMSBoxes(rows[:, :4], rows[:, -1], 0, OVERLAP))]

    return detect
