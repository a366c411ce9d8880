"""A graph's nodes as the engine's layers, and exactly when a layer's command reads and writes each word."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from milliface.arrays import Array
from milliface.errors import ModelError
from milliface.fpga import isa
from milliface.fpga.compiler import filters
from milliface.fpga.compiler.filters import Filters
from milliface.graph import IMAGE, Add, Conv, Depthwise, Graph, MaxPool, Node, Upsample
from milliface.graph.checks import require

PATCH = 4
"""The side of the patches in which the intake can store a frame."""

NEVER = 1 << 30


@dataclass(frozen=True)
class Tensor:
    """A row holds its planes one after another, and a plane has a word of `LANES` channels for each pixel."""

    name: str
    height: int
    width: int
    planes: int

    @property
    def row_words(self) -> int:
        return self.planes * self.width


@dataclass(frozen=True, eq=False)
class Layer:
    node: Node
    source: Tensor
    target: Tensor
    filters: Filters | None
    """None for a pooling."""
    kernel_rows: tuple[int, ...]
    """Counted from `stride` times the row that is being made."""
    stride: int = 1
    columns: int = 1
    skip: int = 0
    """Words at the start of the source's rows that are not part of them."""
    shortcut: Tensor | None = None
    flags: dict[str, int] = field(default_factory=dict)
    """Fields of `isa.SHAPE`."""
    first_group: int = 0

    def part(self, groups: slice) -> "Layer":
        """A layer that makes only some groups of the output's channels."""
        assert self.filters
        return replace(self, filters=self.filters[groups], first_group=groups.start)

    @property
    def groups(self) -> int:
        return len(self.filters.parameters) if self.filters else self.target.planes

    @property
    def is_head(self) -> bool:
        return bool(self.flags.get("wide"))

    @cached_property
    def shape(self) -> dict[str, int]:
        channelwise = self.filters is None or self.filters.channelwise
        upsampled = self.shortcut is not None and self.shortcut.width < self.target.width
        derived = {"width": self.source.width - self.skip, "single": self.stride == 2, "odd": self.target.width % 2}
        return {"inset": 0, "primed": 0, "channelwise": channelwise, "upsampled": upsampled} | derived | self.flags

    @cached_property
    def loops(self) -> dict[str, int]:
        rows = len(self.kernel_rows)
        taps, added = (
            (len(self.filters.weights[0]), len(self.filters.shortcut_weights[0])) if self.filters else (rows, 0)
        )
        pairs = (self.target.width if self.stride == 2 else -(-self.target.width // 2)) + self.shape["primed"]
        counts = {"groups": self.groups, "pairs": pairs, "steps": taps + added}
        return counts | {"rows": rows, "columns": self.columns, "halves": taps // (rows * self.columns)}

    def words(self) -> tuple[int, int]:
        """For `Port.LOOPS` and `Port.SHAPE`."""
        try:
            loops = isa.pack(isa.LOOPS, **{name: turns - 2 for name, turns in self.loops.items()})
            return loops, isa.pack(isa.SHAPE, **self.shape)
        except OverflowError as error:
            raise ModelError(f"layer {self.node.name!r} is too large for the engine's counter of {error}") from None

    def rows_read(self, row: int) -> list[tuple[Tensor, int] | None]:
        """For each of a command's three sources. None is padding, or a source that is not used."""
        wanted = (row * self.stride + offset for offset in self.kernel_rows)
        rows = [(self.source, each) if 0 <= each < self.source.height else None for each in wanted]
        rows += [None] * (isa.WINDOW - len(rows))
        if self.shortcut:
            rows[-1] = self.shortcut, row >> self.shape["upsampled"]
        return rows

    @property
    def offsets(self) -> list[int]:
        """Into the rows of the three sources and of the target, in words."""
        source = self.skip + self.first_group * self.source.width * self.shape["channelwise"]
        third = self.first_group * self.shortcut.width if self.shortcut else source
        return [source, source, third, self.first_group * self.target.width]

    @property
    def group_cycles(self) -> int:
        return max(1 + self.loops["pairs"] * self.loops["steps"], isa.GROUP_CYCLES)

    @property
    def last_step(self) -> int:
        """This and the other times are in cycles from the opening of the command's first group."""
        return (self.groups - 1) * self.group_cycles + self.loops["pairs"] * self.loops["steps"]

    @cached_property
    def ready(self) -> Array:
        """For each word that is made, the first time at which a step may read it."""
        x = np.arange(self.target.width)
        pair, lane = (x, 0) if self.stride == 2 else divmod(x, 2)
        ends = (pair + self.shape["primed"] + 1) * self.loops["steps"] + lane
        times = np.arange(self.groups)[:, None] * self.group_cycles + ends
        return times.repeat(1 + self.is_head) + (isa.RESULT_DELAY if self.filters else isa.POOL_DELAY)

    @cached_property
    def first_reads(self) -> list[Array]:
        """For each source, and each word of its row from `offsets` on, when it is first read."""
        loops, shape = self.loops, self.shape
        sizes = [loops[name] for name in ("groups", "pairs", "rows", "columns", "halves")]
        group, pair, ky, kx, half, lane = np.indices([*sizes, 2]).reshape(6, -1)
        opened = group * self.group_cycles + 1 + pair * loops["steps"]
        time, x = opened + (ky * sizes[3] + kx) * sizes[4] + half, 2 * pair + kx + lane - shape["inset"]
        plane = group if shape["channelwise"] else half // 2
        real = (x >= 0) & (x < shape["width"]) & (plane < self.source.planes)
        reads = [np.full(self.source.row_words - self.offsets[0], NEVER) for _ in range(isa.WINDOW)]
        for row, times in enumerate(reads):
            chosen = real & (ky == row)
            np.minimum.at(times, (plane * shape["width"] + x)[chosen], time[chosen])
        if self.shortcut:
            x = (2 * pair + lane).clip(max=self.target.width - 1) >> shape["upsampled"]
            reads[-1] = np.full(self.groups * self.shortcut.width, NEVER)
            np.minimum.at(reads[-1], group * self.shortcut.width + x, opened + int(np.prod(sizes[2:])))
        return reads


class Lowering:
    """Makes one graph's layers, for pictures of any size. They share their `Filters`.

    With `patches` the image comes from the intake, and otherwise from the resampler.
    """

    def __init__(self, graph: Graph, patches: bool) -> None:
        self.graph, self.patches = graph, patches
        self._nodes = [node for node in graph.nodes if not isinstance(node, Upsample)]
        self.filters = {node.name: self._filters(node) for node in self._nodes}

    def layers(self, height: int, width: int) -> list[Layer]:
        graph, sizes = self.graph, self.graph.sizes(height, width)
        tensors = {name: Tensor(name, *size, -(-graph.channels[name] // isa.LANES)) for name, size in sizes.items()}
        if self.patches:
            tensors[IMAGE] = Tensor(IMAGE, sizes[IMAGE][0] // PATCH, sizes[IMAGE][1] // PATCH, 3)
        tensors |= {name: replace(tensors[name], planes=2 * tensors[name].planes) for name in graph.outputs}
        return [self._layer(node, tensors) for node in self._nodes]

    def _enlarged(self, name: str) -> bool:
        return isinstance(self.graph.producers.get(name), Upsample)

    def _layer(self, node: Node, tensors: dict[str, Tensor]) -> Layer:
        source, *others = sorted(node.inputs, key=self._enlarged) if isinstance(node, Add) else node.inputs
        others = [self.graph.producers[name].inputs[0] if self._enlarged(name) else name for name in others]
        require(not any(map(self._enlarged, [source, *others])), "is upsampled, as only a shortcut may be", node)
        rows, columns, stride, (top, left, _, _) = node.window
        flags = {
            "fill": self.graph.encodings[source].zero_point,
            "inset": left,
            "wide": node.name in self.graph.outputs,
        }
        given: dict[str, Any] = {"kernel_rows": tuple(range(-top, rows - top)), "stride": stride}
        if source == IMAGE:
            given |= {"kernel_rows": (0,), "stride": 1} if self.patches else {"skip": columns - 1}
        elif isinstance(node, MaxPool):
            given["kernel_rows"] = 0, 1, rows - 1
            flags |= {"fill": 0, "inset": 1, "primed": 1, "pool": 1, "small_pool": rows == 2}
        elif isinstance(node, Depthwise):
            flags["primed"] = 1
        else:
            given["columns"] = columns
        if others:
            fits = len(given["kernel_rows"]) < isa.WINDOW and given["stride"] == 1
            require(fits, "has a shortcut, which the engine adds only at stride 1 to kernels of under 3 rows", node)
            given["shortcut"] = tensors[others[0]]
        return Layer(node, tensors[source], tensors[node.name], self.filters[node.name], flags=flags, **given)

    def _filters(self, node: Node) -> Filters | None:
        encodings, (rows, columns, stride, padding) = self.graph.encodings, node.window
        own = encodings[node.name]
        if isinstance(node, Add):
            zero_points = sum(encodings[name].zero_point for name in node.inputs)
            steps = 2 if self.patches else filters.LEAST_STEPS
            return filters.of_sum(self.graph.channels[node.name], zero_points, own, node.relu, steps)
        if isinstance(node, MaxPool):
            require(
                rows in (2, 3) and stride == 2, "is not a 2x2 or 3x3 pooling of stride 2, as the engine's are", node
            )
            return None
        require(isinstance(node, Conv | Depthwise), f"is a {type(node).__name__}, which the engine lacks", node)
        assert isinstance(node, Conv | Depthwise)
        weight, small = node.weight, max(rows, columns) <= isa.WINDOW
        if node.inputs[0] == IMAGE and self.patches:
            require(node.window == (PATCH, PATCH, PATCH, (0,) * 4), "must be 4x4 at stride 4 to read the frame", node)
            weight = weight.reshape(-1, PATCH, 3, PATCH).swapaxes(1, 2).reshape(len(weight), 1, 1, -1)
        elif node.inputs[0] == IMAGE:
            require(small and stride == 1 and not any(padding), "must be up to 3x3, unpadded and at stride 1", node)
            weight = np.pad(weight, ((0, 0), (0, 0), (isa.WINDOW - columns, 0), (0, 0))).reshape(
                len(weight), rows, 1, -1
            )
        else:
            require(small and stride <= 2 and padding[1] <= 1, "exceeds the engine's 3x3, stride 2 and padding 1", node)
            require(isinstance(node, Conv) or rows == columns == isa.WINDOW, "is depthwise, but not 3x3", node)
        return filters.of_filter(node, weight, own, isinstance(node, Depthwise))
