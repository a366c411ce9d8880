"""RetinaFace (Deng et al., 2019) on MobileNet-0.25: a pyramid of three levels, with two square anchors in each cell."""

import math
from typing import ClassVar

import numpy as np

from milliface.arrays import Array
from milliface.backends.base import FRACTION_BITS
from milliface.codegen.emitter import Fields, Value
from milliface.graph import IMAGE, Add, Concat, Conv, Depthwise, Graph, Upsample
from milliface.graph.checks import require
from milliface.graph.model_file import Model
from milliface.models.building import Builder, State, as_predictions
from milliface.models.single_shot import NETWORK, Passes, SingleShot, cell_centre

STRIDES = (8, 16, 32)

ANCHOR_SIZES = ((16, 32), (64, 128), (256, 512))
"""In pixels, for each level. Anchors are centred on their cells."""

VARIANCES = (0.1, 0.2)
"""A centre or a landmark is `anchor's centre + 0.1 * size * value`, and a side `size * exp(0.2 * value)`."""

MEAN = (123, 117, 104)
SLOPE = 0.1
WIDTH = 64
"""Of the pyramid."""

BODY = (
    ((16, 1), (32, 2), (32, 1), (64, 2), (64, 1)),
    ((128, 2), *[(128, 1)] * 5),
    ((256, 2), (256, 1)),
)
"""The width and stride of each separable block, up to each level."""

_BITS = 16
_POWER_OF_TWO = (5121, 14823, 45592, 65536)
"""A cubic, highest term first, that is within 0.011% of 2**x from 0 to 1."""

_MOST_OCTAVES = 8


class RetinaFace(SingleShot):
    name = "retinaface"
    marker = "body."
    passes = Passes(sure_up_to=512, soft_from=0, largest=384, smallest=64)
    per_cell = 2
    head_ranges: ClassVar = {"scores": (-6, 10), "boxes": (-6.5, 6.5), "landmarks": (-11, 11)}

    @classmethod
    def check(cls, model: Model) -> None:
        super().check(model)
        graph = model.graphs[NETWORK]
        require(tuple(graph.strides[name] for name in graph.outputs) == STRIDES, f"its strides must be {STRIDES}")

    @classmethod
    def graphs(cls, state: State | None) -> dict[str, Graph]:
        return {NETWORK: _Network(state).graph()}

    @staticmethod
    def positions(cell: Fields, offsets: list[Value], stride: Value) -> list[Value]:
        anchor, size = 2 * cell["output"] + (cell["column"] & 1), stride.like(0)
        for index, side in enumerate(np.ravel(ANCHOR_SIZES).tolist()):
            size = anchor.equals(index).select(stride.like(side), size)
        centre, step = cell_centre(cell["column"] >> 1, cell["row"], stride), round(VARIANCES[0] * 2 ** (2 * _BITS))
        x, y, *landmarks = (
            centre[i % 2] + (offset * size * step >> 2 * _BITS) for i, offset in enumerate(offsets[:2] + offsets[4:])
        )
        across, down = (size * _growth(offset) >> _BITS - FRACTION_BITS + 1 for offset in offsets[2:4])
        return [x - across, y - down, x + across, y + down, *landmarks]


def _growth(value: Value) -> Value:
    """exp(variance * value), from 256ths to 65536ths."""
    factor = round(VARIANCES[1] * math.log2(math.e) * 2 ** (2 * _BITS - FRACTION_BITS))
    octaves = (value * factor >> _BITS).clamp(-_MOST_OCTAVES << _BITS, _MOST_OCTAVES << _BITS)
    fraction, power = octaves & (1 << _BITS) - 1, value.like(0)
    for coefficient in _POWER_OF_TWO:
        power = (power * fraction >> _BITS) + coefficient
    whole: Value = octaves >> _BITS
    return power << whole + _MOST_OCTAVES >> _MOST_OCTAVES


class _Network(Builder):
    """Layers are named after their tensors in the published checkpoint."""

    def graph(self) -> Graph:
        source, levels = self.layer("body.stage1.0", IMAGE, 8, stride=2), []
        for stage, blocks in enumerate(BODY, 1):
            for index, (width, stride) in enumerate(blocks, stage == 1):
                source = self.block(f"body.stage{stage}.{index}", source, width, stride)
            levels.append(self.layer(f"fpn.output{stage}", source, WIDTH, size=1))
        for level in (2, 1):
            above = self.add(Upsample(name=f"fpn.upsample{level}", inputs=(levels[level],)))
            merged = self.add(Add(name=f"fpn.add{level}", inputs=(levels[level - 1], above)))
            levels[level - 1] = self.layer(f"fpn.merge{level}", merged, WIDTH)
        outputs = [self.head(level, self.context(f"ssh{level + 1}", name)) for level, name in enumerate(levels)]
        return Graph(tuple(self.nodes), tuple(outputs), size_multiple=STRIDES[-1], mean=MEAN)

    def layer(
        self, name: str, source: str, width: int, *, size: int = 3, stride: int = 1, relu: bool = False, first: int = 0
    ) -> str:
        """A convolution, numbered `first` in its module, then batch norm, then a leaky ReLU or a plain one."""
        weight = self.kernel(f"{name}.{first}.weight", width, self.channels[source], size)
        if source == IMAGE:
            weight = weight[..., ::-1]  # It was trained on BGR.
        arrays = self.normalised(weight, f"{name}.{first + 1}") + (() if relu else (np.full(width, SLOPE),))
        return self.filter(Conv, name, (source,), *arrays, stride=stride, padding=(size // 2,) * 4, relu=relu)

    def block(self, name: str, source: str, width: int, stride: int) -> str:
        read = self.channels[source]
        arrays = *self.normalised(self.kernel(f"{name}.0.weight", read, 1, 3), f"{name}.1"), np.full(read, SLOPE)
        filtered = self.filter(Depthwise, f"{name}.dw", (source,), *arrays, stride=stride, padding=(1, 1, 1, 1))
        return self.layer(name, filtered, width, size=1, first=3)

    def context(self, name: str, source: str) -> str:
        """Branches that see 3, 5 and 7 cells across. The ReLU that follows their join is moved into each."""
        three = self.layer(f"{name}.conv3X3", source, WIDTH // 2, relu=True)
        shared = self.layer(f"{name}.conv5X5_1", source, WIDTH // 4)
        five = self.layer(f"{name}.conv5X5_2", shared, WIDTH // 4, relu=True)
        deeper = self.layer(f"{name}.conv7X7_2", shared, WIDTH // 4)
        seven = self.layer(f"{name}.conv7x7_3", deeper, WIDTH // 4, relu=True)
        return self.add(Concat(name=name, inputs=(three, five, seven)))

    def head(self, level: int, source: str) -> str:
        def joined(part: str, *shape: int) -> Array:
            heads = (("ClassHead", 2), ("BboxHead", 4), ("LandmarkHead", 10))
            tensors = (self.tensor(f"{head}.{level}.conv1x1.{part}", 2 * size, *shape) for head, size in heads)
            return as_predictions(*(tensor.reshape(2, -1, *shape) for tensor in tensors))

        weight = joined("weight", WIDTH, 1, 1).transpose(0, 2, 3, 1)
        return self.filter(Conv, f"heads.{level}", (source,), weight, joined("bias"))
