"""The milli family: separable blocks under a top-down pyramid, and from each cell the distances to a box's sides."""

from collections.abc import Sequence
from itertools import count, takewhile
from typing import ClassVar

import numpy as np

from milliface.backends.base import PREDICTION_SIZE
from milliface.codegen.emitter import Fields, Value
from milliface.errors import UsageError
from milliface.graph import IMAGE, Add, Conv, Depthwise, Graph, Upsample
from milliface.graph.model_file import Model
from milliface.models.building import Builder, State
from milliface.models.single_shot import NETWORK, Passes, SingleShot, cell_centre

__all__ = ["NETWORK", "STAGES", "Milli"]

STAGES = ((32,), (64,) * 4, (96,) * 4, (128,) * 4)
"""The widths of the blocks at strides 4, 8, 16 and 32. The stem has the first, and the pyramid stride 8's last."""


class Milli(SingleShot):
    name = "milli"
    overlap = 128
    marker = "stem."
    passes = Passes(sure_up_to=288, soft_from=1200, largest=448, smallest=12)
    per_cell = 1
    head_ranges: ClassVar = {"scores": (-6, 4), "boxes": (-0.5, 14), "boxes_8": (-0.5, 6), "landmarks": (-7, 7)}

    @staticmethod
    def positions(cell: Fields, offsets: list[Value], stride: Value) -> list[Value]:
        centre = cell_centre(cell["column"], cell["row"], stride)
        return [centre[i % 2] + offset * stride * (-1 if i < 2 else 1) for i, offset in enumerate(offsets)]

    @classmethod
    def graphs(cls, state: State | None) -> dict[str, Graph]:
        """The depth and the widths are those of the checkpoint's tensors."""
        if state is None:
            return dict(cls.untrained().graphs)
        stages = [_widths(state, f"stages.{stage}") for stage in range(len(STAGES))]
        stem = len(state.get("stem.pw", ()))
        return {NETWORK: _Network(state).graph(stem, stages, len(_widths(state, "towers.0")))}

    @classmethod
    def untrained(cls, stages: Sequence[Sequence[int]] = STAGES, tower: int = 1) -> Model:
        """`tower` is the number of blocks between each level of the pyramid and its head."""
        if len(stages) != len(STAGES) or not all(widths and min(widths) > 0 for widths in stages) or tower < 0:
            raise UsageError(f"milli has {len(STAGES)} stages, each of one or more blocks with a width above 0")
        return Model(cls.name, {NETWORK: _Network().graph(stages[0][0], stages, tower)})


def _widths(state: State, name: str) -> list[int]:
    names = (f"{name}.{index}.pw" for index in count())
    return [len(state[each]) for each in takewhile(state.__contains__, names)]


class _Network(Builder):
    def graph(self, stem: int, stages: Sequence[Sequence[int]], tower: int) -> Graph:
        weight = self.tensor("stem.pw", stem, 48).reshape(-1, 4, 4, 3) / 255
        features = [self.filter(Conv, "stem", (IMAGE,), *self.normalised(weight, "stem.bn"), stride=4, relu=True)]
        for stage, widths in enumerate(stages):
            features.append(self.blocks(f"stages.{stage}", features[-1], widths, stride=2 if stage else 1))
        width, outputs, above = self.channels[features[2]], [], None
        for level in (2, 1, 0):
            inputs: tuple[str, ...] = (features[level + 2],)
            if above:
                inputs += (self.add(Upsample(name=f"upsamples.{level}", inputs=(above,))),)
            if level:
                merged = self.pointwise(f"laterals.{level - 1}", inputs, width)
            else:
                merged = self.add(Add(name="merge", inputs=inputs))
            above = self.block(f"necks.{level}", merged, width)
            top, head = self.blocks(f"towers.{level}", above, [width] * tower), f"heads.{level}"
            weight = self.kernel(f"{head}.weight", PREDICTION_SIZE, width, 1)
            outputs.append(self.filter(Conv, head, (top,), weight, self.tensor(f"{head}.bias", PREDICTION_SIZE)))
        return Graph(tuple(self.nodes), tuple(reversed(outputs)), size_multiple=32)

    def pointwise(self, name: str, inputs: tuple[str, ...], width: int) -> str:
        weight = self.tensor(f"{name}.pw", width, self.channels[inputs[0]])[:, None, None]
        return self.filter(Conv, name, inputs, *self.normalised(weight, f"{name}.bn"), relu=True)

    def block(self, name: str, source: str, width: int, stride: int = 1) -> str:
        read = self.channels[source]
        arrays = self.kernel(f"{name}.dw", read, 1, 3), np.zeros(read)
        filtered = self.filter(Depthwise, f"{name}.dw", (source,), *arrays, stride=stride, padding=(1, 1, 1, 1))
        return self.pointwise(name, (filtered, source) if (stride, width) == (1, read) else (filtered,), width)

    def blocks(self, name: str, source: str, widths: Sequence[int], stride: int = 1) -> str:
        for index, width in enumerate(widths):
            source = self.block(f"{name}.{index}", source, width, 1 if index else stride)
        return source
