"""A schedule as a list of words, and the microcode that goes through such a list."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum, auto

from milliface.errors import ModelError
from milliface.fpga import isa
from milliface.fpga.compiler.assembler import Code, Value
from milliface.fpga.compiler.image import LayerCost, WeightMemory
from milliface.fpga.compiler.layers import PATCH, Layer
from milliface.fpga.compiler.schedule import Collect, Make, Row, Task
from milliface.fpga.isa import Busy, Port, Source
from milliface.graph import Graph

COLUMN_BITS = 7
"""Of a candidate's place. Above them is the line: what `Commands.add` was told for its row."""

_KIND, _LINE = isa.RUN["layer"].offset, isa.RUN["first"].offset
_MOST_LAYERS = 1 << isa.RUN["layer"].width


class _Special(IntEnum):
    """Entries of one word. All others are commands, of two."""

    END = 0
    FEED = auto()
    AWAIT = auto()
    COLLECT = auto()


class Commands:
    """All of a program's lists, and the layers that they name. With `patches`, images come from the intake."""

    def __init__(self, patches: bool) -> None:
        self.patches = patches
        self.cycles = Counter[Layer]()
        self._lists: list[list[int]] = []
        self._numbers: dict[Layer, int] = {}
        self._layers: list[tuple[int, ...]] = []
        self._tables: list[int] = []

    def add(
        self,
        tasks: Sequence[Task],
        addresses: Mapping[Row, int],
        weights: WeightMemory,
        line: Callable[[Collect], int] = lambda task: 0,
    ) -> int:
        """Returns the list's number. The engine is taken to have written all that the list reads before it starts."""
        words, pauses = [], iter(self._pauses([task for task in tasks if isinstance(task, Make)]))
        for task in tasks:
            if isinstance(task, Make):
                words += self._command(task, addresses, weights, next(pauses))
            elif isinstance(task, Collect):
                if task.layer.target.width > isa.MOST_HITS:
                    raise ModelError(f"layer {task.layer.node.name!r} is over {isa.MOST_HITS} cells wide at this size")
                words.append(_special(_Special.COLLECT, addresses[task.layer.target, task.row] | line(task) << _LINE))
            elif task.row is None:
                words.append(_special(_Special.AWAIT))
            else:
                count = PATCH if self.patches else task.image.width
                fill = isa.pack(isa.FILL, target=addresses[task.image, task.row], count=count - 2)
                words.append(_special(_Special.FEED, fill))
        self._lists.append([*words, _special(_Special.END)])
        return len(self._lists) - 1

    def store(self, code: Code) -> list[int]:
        """Put it all in a program, and give the lists' addresses."""
        self._tables = [code.table(column) for column in zip(*self._layers, strict=True)]
        return [code.table(words) for words in self._lists]

    def run(
        self, code: Code, start: Value | int, on_hit: Callable[[Value], None] | None, offset: Value | None = None
    ) -> None:
        """Generates a walk through a list, with `offset` added to its addresses.

        `on_hit` is given each hit's place, while the hit's prediction can be read.
        """
        at = code.variable(start)
        moves = [offset * (1 + (1 << shift)) for shift in (_LINE, isa.SOURCES["third"].offset)] if offset else []
        with code.forever() as (again, done):
            run = code.load(0, at)
            with code.when(run >= 0):
                words = [run, code.load(1, at)]
                at.set(at + 2)
                layer = run >> _KIND
                words = [word + move for word, move in zip(words, moves, strict=True)] if moves else words
                settings = [code.load(table, layer) for table in self._tables]
                code.wait(Busy.QUEUE)
                for port, word in enumerate([*settings, *words[::-1]], Port.WEIGHTS):
                    code.write(port, word)
                code.jump(again)
            at.set(at + 1)
            kind, run = run >> _KIND & _MOST_LAYERS - 1, run + offset if offset else run
            code.jump(done, kind.equals(_Special.END))
            with code.when(kind < _Special.COLLECT):
                code.wait(Busy.INTAKE | Busy.RESAMPLER)
                code.jump(again, kind.equals(_Special.AWAIT))
                code.write(Port.FILL if self.patches else Port.RESAMPLE, run)
                code.jump(again)
            if on_hit:
                code.wait(Busy.HEAD)
                with code.forever():
                    code.jump(again, (code.read(Source.BUSY) & Busy.HITS).equals(0))
                    code.write(Port.NEXT_HIT)
                    line, row = run >> _LINE & (1 << _KIND - _LINE) - 1, run & (1 << _LINE) - 1
                    code.wait(Busy.HIT)
                    on_hit(line << COLUMN_BITS | code.read(Source.HIT) - row >> 1)

    def costs(self, graph: Graph, layers: Iterable[Layer], held: Counter[str], prefix: str = "") -> list[LayerCost]:
        """Each layer's cycles are those of every layer that was made from its node."""
        return [
            LayerCost(
                prefix + layer.node.name,
                (layer.target.height, layer.target.width, graph.channels[layer.node.name]),
                sum(cycles for each, cycles in self.cycles.items() if each.node is layer.node),
                layer.filters.size if layer.filters else 0,
                held[layer.node.name] * isa.LANES,
            )
            for layer in layers
        ]

    def _command(self, task: Make, addresses: Mapping[Row, int], weights: WeightMemory, pause: int) -> list[int]:
        layer = task.layer
        if layer not in self._numbers:
            if len(self._layers) == _MOST_LAYERS:
                raise ModelError(f"it has over {_MOST_LAYERS} layers, counting each size that it is run at")
            self._numbers[layer] = len(self._layers)
            self._layers.append((weights.place(layer.filters), *layer.words()))
        rows = zip([*layer.rows_read(task.row), (layer.target, task.row)], layer.offsets, strict=True)
        first, second, third, target = (addresses[row] + offset if row else isa.OUTSIDE for row, offset in rows)
        return [
            isa.pack(isa.RUN, target=target, first=first, layer=self._numbers[layer]),
            isa.pack(isa.SOURCES, second=second, third=third, pause=pause - 1),
        ]

    def _pauses(self, commands: Sequence[Make]) -> list[int]:
        """The engine has no interlock, so each command is held back until it cannot overtake what it depends on.

        This follows the engine as if the commands came without a break. Any break only adds to the margins.
        """
        starts: dict[Row, list[tuple[Layer, int]]] = {}
        pauses, earliest, spaced, written = [], 0, 0, isa.RESULT_DELAY
        for layer, row in commands:
            start = max(spaced, earliest, written + 1 - int(layer.ready[0]))
            for source, reads, offset in zip(layer.rows_read(row), layer.first_reads, layer.offsets, strict=False):
                for maker, began in starts.get(source, []) if source else []:
                    made, wanted = maker.offsets[-1], reads[max(maker.offsets[-1] - offset, 0) :]
                    ready = maker.ready[max(offset - made, 0) :][: len(wanted)]
                    start = max(start, began + int((ready - wanted[: len(ready)]).max(initial=-began)))
            pauses.append(start - earliest)
            starts.setdefault((layer.target, row), []).append((layer, start))
            self.cycles[layer] += start + layer.last_step + 2 - earliest
            earliest, written = start + layer.last_step + 2, start + int(layer.ready[-1])
            spaced = start + (layer.groups - 1) * layer.group_cycles + isa.GROUP_CYCLES
        return pauses


def _special(kind: _Special, payload: int = 0) -> int:
    return isa.pack(isa.RUN, layer=kind, special=1) | payload
