"""A graph as a list of stages, and the place of each stage's rows in memory for an image of some size.

The image enters a strip at a time. In each strip every stage makes all the rows that it now can, so it
trails the image by a fixed lag, and only a ring of its latest rows is kept.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from milliface.arrays import CACHE_LINE, Array, address, aligned_zeros, round_up
from milliface.backends.base import PREDICTION_SIZE
from milliface.backends.native.convolution import ConvKernel
from milliface.backends.native.depthwise import DepthwiseKernel, SeparableKernel
from milliface.backends.native.finish import Finish
from milliface.backends.native.head import HeadKernel
from milliface.backends.native.kernel import Kernel, is_read_in_place, pitch_of
from milliface.backends.native.movement import AddKernel, CopyKernel, LoadKernel, MaxPoolKernel
from milliface.backends.native.records import RING, SCRATCH_BYTES, SOURCE, STAGE
from milliface.codegen.instruction_sets import InstructionSet
from milliface.graph import IMAGE, Add, Conv, Depthwise, Graph, MaxPool, Node, Upsample, Window

STRIP_PIXELS = 1 << 16
"""Strips of about this many pixels stay in cache from one stage to the next."""

SHARED_STRIP_PIXELS = 1 << 17
SHARED_STRIP_ROWS = 64
"""Each thread's share of a strip is at least this large, since the rows at its edges cross between caches."""


class Source(NamedTuple):
    stage: int
    step: int = 1
    offset: int = 0
    shift: int = 0
    clamp: bool = False


@dataclass
class Stage:
    tensor: str
    kernel: Kernel
    parameters: bytes
    sources: list[Source]
    lag: int
    pitch: int
    fill: int = 0
    left: int = 0
    right: int = 0
    history: int = 0
    """Rows that readers need from before the current strip."""


@dataclass(frozen=True)
class Plan:
    rings: Array
    rings_address: int
    strips: int
    arena_bytes: int


class Program:
    def __init__(self, graph: Graph, isa: InstructionSet) -> None:
        self.graph, self.isa = graph, isa
        self.stages = [Stage(IMAGE, LoadKernel(isa), b"", [], lag=0, pitch=3)]
        self.stage_of = {IMAGE: 0}
        fused = {graph.readers[node.name][0].name: node for node in graph.nodes if self._can_fuse(node)}
        for node in graph.nodes:
            if not self._can_fuse(node) and not is_read_in_place(graph, node):
                self._add_stage(fused.get(node.name, node), node)
        self.kernels = {stage.kernel: len(stage.sources) for stage in self.stages}
        """Each distinct kernel, and the number of rows that it reads."""
        self._tabulate()

    def _can_fuse(self, node: Node) -> bool:
        readers = self.graph.readers[node.name]
        if not isinstance(node, Depthwise) or node.shortcut or node.name in self.graph.outputs or len(readers) > 1:
            return False
        reader = readers[0]
        pointwise = isinstance(reader, Conv) and reader.window == Window() and reader.inputs[0] == node.name
        return pointwise and self.graph.encodings[reader.name].bits == 8

    def _add_stage(self, first: Node, last: Node) -> None:
        """`first` reads the window and `last` makes the output. They differ where two nodes are fused."""
        graph, (height, _, stride, (top, left, _, right)) = self.graph, first.window
        main = self.stage_of[first.inputs[0]]
        if isinstance(first, Upsample):
            sources = [Source(main, shift=1)]
        else:
            sources = [Source(main, stride, y - top, clamp=isinstance(first, MaxPool)) for y in range(height)]
        for name in last.inputs[1:]:
            if is_read_in_place(graph, producer := graph.producers[name]):
                sources.append(Source(self.stage_of[producer.inputs[0]], shift=1))
            else:
                sources.append(Source(self.stage_of[name]))
        lag = max(((self.stages[s.stage].lag << s.shift) + s.offset) // s.step for s in sources)
        for source in sources:
            read = self.stages[source.stage]
            oldest = (source.offset - lag * source.step) >> source.shift
            read.history = max(read.history, -oldest - read.lag)
        read = self.stages[main]
        read.left, read.right = max(read.left, left * read.pitch), max(read.right, right * read.pitch)
        read.fill = (graph.encodings[read.tensor].zero_point - self.isa.offset) % 256
        pitch = pitch_of(graph, last.name) * graph.encodings[last.name].bits // 8
        self.stage_of[last.name] = len(self.stages)
        self.stages.append(Stage(last.name, *self._kernel(first, last), sources, lag, pitch))

    def _kernel(self, first: Node, last: Node) -> tuple[Kernel, bytes]:
        graph, isa, pitch = self.graph, self.isa, pitch_of(self.graph, last.name)
        if isinstance(last, Conv):
            conv = ConvKernel.of(isa, graph, last)
            if conv.finish.bits == 16:
                head = HeadKernel(isa, conv, graph.outputs.index(last.name), len(last.weight) // PREDICTION_SIZE)
                return head, head.pack(last)
            if not isinstance(first, Depthwise):
                return conv, conv.pack(last)
            separable = SeparableKernel(isa, DepthwiseKernel.of(isa, graph, first), conv)
            return separable, separable.pack(first, last)
        if isinstance(last, Depthwise):
            depthwise = DepthwiseKernel.of(isa, graph, last)
            return depthwise, depthwise.pack(last)
        if isinstance(last, Add):
            return AddKernel(isa, pitch, Finish.of(isa, graph, last)), b""
        if isinstance(last, MaxPool):
            return MaxPoolKernel(isa, pitch, last.size, last.stride), b""
        sources = tuple((graph.channels[name], pitch_of(graph, name)) for name in last.inputs)
        return CopyKernel(isa, pitch, sources, shift=int(isinstance(last, Upsample))), b""

    def _tabulate(self) -> None:
        numbers = {kernel: index for index, kernel in enumerate(self.kernels)}
        rows, blob = [], b""
        sources: list[Source] = []
        for stage in self.stages:
            head = (numbers[stage.kernel], len(blob), len(sources), len(stage.sources))
            rows.append((*head, stage.lag, stage.pitch, stage.left, stage.right, stage.fill))
            blob += stage.parameters + bytes(-len(stage.parameters) % CACHE_LINE)
            sources += stage.sources
        self.stage_table, self.source_table = np.array(rows, STAGE), np.array(sources, SOURCE)
        self.parameters = aligned_zeros(len(blob))
        self.parameters[:] = np.frombuffer(blob, np.uint8)

    def plan(self, height: int, width: int, threads: int, *, whole_outputs: bool) -> Plan:
        """With `whole_outputs` the outputs are kept entire, to be read afterwards."""
        graph, stages, sizes = self.graph, self.stages, self.graph.sizes(height, width)
        share = max(SHARED_STRIP_PIXELS // width, SHARED_STRIP_ROWS) if threads > 1 else STRIP_PIXELS // width
        strip = round_up(max(share * threads, 1), math.lcm(*graph.strides.values()))
        depth = max((sizes[stage.tensor][0] + stage.lag) * graph.strides[stage.tensor] for stage in stages)
        if height <= 2 * strip:
            strip = round_up(depth, strip)  # Each stage in one step.
        top, rings = threads * SCRATCH_BYTES, []
        reach = round_up(max(s.left + sizes[s.tensor][1] * s.pitch + s.right for s in stages), CACHE_LINE)
        blanks: dict[int, int] = {}
        for stage in stages:
            if fills_blank := stage.fill not in blanks:
                blanks[stage.fill] = top + reach
                top += 2 * reach + CACHE_LINE
            rate, (rows, length) = strip // graph.strides[stage.tensor], sizes[stage.tensor]
            kept = rows if whole_outputs and stage.tensor in graph.outputs else min(rows, rate + stage.history)
            left = round_up(stage.left, CACHE_LINE)
            row_bytes = left + round_up(length * stage.pitch + stage.right, CACHE_LINE) + CACHE_LINE
            rings.append((rows, length, rate, top + left, row_bytes, kept, blanks[stage.fill], reach * fills_blank))
            top += kept * row_bytes
        table = np.array(rings, RING)
        return Plan(table, address(table), -(-depth // strip), top)
