"""Writing a network down once, whether its weights come from a checkpoint or are still to be trained."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from milliface.arrays import Array
from milliface.errors import ModelError
from milliface.graph import IMAGE, Concat, Filter, Node

BATCH_NORM_EPSILON = 1e-5

State = Mapping[str, Array]
"""A checkpoint's tensors, by name."""


class Builder:
    """Collects nodes. With no `state`, every weight is zero."""

    def __init__(self, state: State | None = None) -> None:
        self.state = state
        self.nodes: list[Node] = []
        self.channels = {IMAGE: 3}

    def tensor(self, name: str, *shape: int, untrained: float = 0) -> Array:
        if self.state is None:
            return np.full(shape, untrained, np.float64)
        if name not in self.state:
            raise ModelError(f"it has no tensor {name!r}")
        if self.state[name].shape != shape:
            raise ModelError(f"its tensor {name!r} has the shape {self.state[name].shape}, not {shape}")
        return self.state[name].astype(np.float64)

    def kernel(self, name: str, out: int, read: int, size: int) -> Array:
        """A PyTorch convolution's weights, with the channels last."""
        return self.tensor(name, out, read, size, size).transpose(0, 2, 3, 1)

    def normalised(self, weight: Array, norm: str) -> tuple[Array, Array]:
        """The weight and bias of one layer that does what `weight` and then the batch norm `norm` do."""
        scale, shift, mean, variance = (
            self.tensor(f"{norm}.{part}", len(weight)) for part in ("weight", "bias", "running_mean", "running_var")
        )
        gain = scale / np.sqrt(variance + BATCH_NORM_EPSILON)
        return weight * gain[:, None, None, None], shift - gain * mean

    def filter(self, kind: type[Filter], name: str, inputs: tuple[str, ...], *arrays: Array, **fields: Any) -> str:
        """`arrays` are the weight, the bias and, if there is one, the slope."""
        named = zip(("weight", "bias", "slope"), arrays, strict=False)
        fields |= {field: np.ascontiguousarray(array, np.float32) for field, array in named}
        return self.add(kind(name=name, inputs=inputs, **fields))

    def add(self, node: Node) -> str:
        self.nodes.append(node)
        read = [self.channels[name] for name in node.inputs]
        joined = sum(read) if isinstance(node, Concat) else read[0]
        self.channels[node.name] = len(node.weight) if isinstance(node, Filter) else joined
        return node.name


def as_predictions(classes: Array, boxes: Array, landmarks: Array) -> Array:
    """The weights or biases of a head, from those of three that each have (predictions, channels) as first axes.

    The softmax of "no face" and "face" is the sigmoid of their difference, so one logit stands for both.
    """
    logits = classes[:, 1:] - classes[:, :1]
    return np.concatenate([logits, boxes, landmarks, np.zeros_like(logits)], axis=1).reshape(-1, *logits.shape[2:])
