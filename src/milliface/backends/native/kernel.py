"""What all kernels have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from milliface.codegen.emitter import Code, Fields, Value
from milliface.codegen.instruction_sets import InstructionSet
from milliface.graph import Add, Filter, Graph, Node, Upsample
from milliface.graph.arithmetic import pixel_pitch


@dataclass(frozen=True)
class Row:
    """A kernel's arguments: it makes the pixels from `start` to `stop` of row `y`."""

    code: Code
    job: Fields
    sources: list[Value]
    """The address of pixel 0 in each row that it reads. Reading up to 64 bytes past the padding is safe."""
    source_width: Value
    target: Value
    parameters: Value
    scratch: Value
    y: Value
    start: Value
    stop: Value


@dataclass(frozen=True)
class Kernel(ABC):
    """Its fields are all that its code depends on, so layers with equal kernels share one function."""

    isa: InstructionSet

    @abstractmethod
    def emit(self, row: Row) -> None: ...


def pitch_of(graph: Graph, name: str) -> int:
    return pixel_pitch(name, graph.channels[name])


def is_read_in_place(graph: Graph, node: Node) -> bool:
    """An upsampling that is only ever added to something is never made: its readers halve their coordinates."""
    return (
        isinstance(node, Upsample)
        and node.name not in graph.outputs
        and all(isinstance(each, Filter | Add) and each.inputs[0] != node.name for each in graph.readers[node.name])
    )


def channel_runs(channels: int, widest: int) -> list[tuple[int, int, int]]:
    """Cover channels with tiles, widest first: (first channel, end, channels in each tile)."""
    runs, first = [], 0
    for size in (64, 32, 16):
        if size <= widest and (count := (channels - first) // size):
            runs.append((first, first + count * size, size))
            first += count * size
    return runs
