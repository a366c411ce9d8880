"""Turning a trainer's checkpoint, which holds only weights, into a float model."""

import hashlib
from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from milliface.arrays import Array
from milliface.errors import ModelError
from milliface.graph import IMAGE, Add, Conv, Depthwise, Graph, Node, Upsample
from milliface.graph.checks import check
from milliface.graph.model_file import METADATA_KEY, Model, read_safetensors
from milliface.models import model_path, open_model
from milliface.models.milli import NETWORK, Milli

BATCH_NORM_EPSILON = 1e-5


def import_model(name: str) -> Model:
    """A checkpoint as a model. A model file, or a bundled name, is taken as it is."""
    path = model_path(name)
    state, metadata = read_safetensors(path)
    return open_model(path) if METADATA_KEY in metadata else _import_milli(state, path)


def fold_batch_norm(weight: Array, state: Mapping[str, Array], name: str) -> dict[str, Any]:
    """The weight and bias of one layer that does what `weight` and then the batch norm `name` do."""
    gain = state[f"{name}.weight"] / np.sqrt(state[f"{name}.running_var"].astype(np.float64) + BATCH_NORM_EPSILON)
    bias = state[f"{name}.bias"] - gain * state[f"{name}.running_mean"]
    return {
        "weight": (weight * gain[:, None, None, None]).astype(np.float32),
        "bias": bias.astype(np.float32),
    }


def _import_milli(state: Mapping[str, Array], path: Path) -> Model:
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    try:
        model = Model("milli", {NETWORK: _MilliReader(state).graph()}, {"checkpoint": f"{path.name}, sha256 {digest}"})
        check(model.graphs[NETWORK])
        Milli.check(model)
    except KeyError as error:
        raise ModelError(f"{path}: not a milli checkpoint: it has no tensor {error}") from error
    except (IndexError, ValueError) as error:
        raise ModelError(f"{path}: not a milli checkpoint: {error}") from error
    return model


class _MilliReader:
    """Reads the depth and the widths from the tensors themselves."""

    def __init__(self, state: Mapping[str, Array]) -> None:
        self.state = state
        self.nodes: list[Node] = []

    def graph(self) -> Graph:
        stem = self.state["stem.pw"].reshape(-1, 4, 4, 3) / np.float64(255)
        folded = fold_batch_norm(stem, self.state, "stem.bn")
        features = [self.add(Conv(name="stem", inputs=(IMAGE,), stride=4, relu=True, **folded))]
        for stage in range(4):
            features.append(self.blocks(f"stages.{stage}", features[-1], stride=2 if stage else 1))
        outputs, above = [], None
        for level in (2, 1, 0):
            inputs: tuple[str, ...] = (features[level + 2],)
            if above:
                inputs += (self.add(Upsample(name=f"upsamples.{level}", inputs=(above,))),)
            merged = (
                self.pointwise(f"laterals.{level - 1}", inputs) if level else self.add(Add(name="merge", inputs=inputs))
            )
            above = self.block(f"necks.{level}", merged)
            tower, head = self.blocks(f"towers.{level}", above), f"heads.{level}"
            weight = self.state[f"{head}.weight"].transpose(0, 2, 3, 1).astype(np.float32)
            bias = self.state[f"{head}.bias"].astype(np.float32)
            outputs.append(self.add(Conv(name=head, inputs=(tower,), weight=weight, bias=bias)))
        return Graph(tuple(self.nodes), tuple(reversed(outputs)), size_multiple=32)

    def add(self, node: Node) -> str:
        self.nodes.append(node)
        return node.name

    def pointwise(self, name: str, inputs: tuple[str, ...]) -> str:
        folded = fold_batch_norm(self.state[f"{name}.pw"][:, None, None], self.state, f"{name}.bn")
        return self.add(Conv(name=name, inputs=inputs, relu=True, **folded))

    def block(self, name: str, source: str, stride: int = 1) -> str:
        weight = self.state[f"{name}.dw"].transpose(0, 2, 3, 1).astype(np.float32)
        fields: dict[str, Any] = {
            "weight": weight,
            "bias": np.zeros(len(weight), np.float32),
            "stride": stride,
        }
        filtered = self.add(Depthwise(name=f"{name}.dw", inputs=(source,), padding=(1, 1, 1, 1), **fields))
        keeps_shape = stride == 1 and len(self.state[f"{name}.pw"]) == len(weight)
        return self.pointwise(name, (filtered, source) if keeps_shape else (filtered,))

    def blocks(self, name: str, source: str, stride: int = 1) -> str:
        for index in takewhile(lambda index: f"{name}.{index}.dw" in self.state, count()):
            source = self.block(f"{name}.{index}", source, 1 if index else stride)
        return source
