from pathlib import Path

import numpy as np

ASTRONAUT = Path(__file__).parent.parent / "examples" / "astronaut.jpg"

FACE = np.array([178, 66, 270, 177])
"""Where the astronaut's face is: the box that YuNet-n gives it."""


def iou(boxes, box):
    boxes, box = np.asarray(boxes, float), np.asarray(box, float)
    shared = (np.minimum(boxes[..., 2:], box[2:]) - np.maximum(boxes[..., :2], box[:2])).clip(0).prod(-1)
    return shared / ((boxes[..., 2:] - boxes[..., :2]).prod(-1) + (box[2:] - box[:2]).prod() - shared)


def noise(height, width, kind="uniform", seed=0):
    random = np.random.default_rng(seed)
    levels = {"uniform": range(256), "extremes": [0, 255], "black": [0], "white": [255]}[kind]
    return random.choice(np.array(levels, np.uint8), (height, width, 3))
