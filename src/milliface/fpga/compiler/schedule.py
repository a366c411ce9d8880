"""The order in which rows are made, and where each lies in memory while it is needed."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from milliface.arrays import round_up
from milliface.errors import ModelError
from milliface.fpga import isa
from milliface.fpga.compiler.layers import Layer, Tensor
from milliface.graph import IMAGE

Row = tuple[Tensor, int]

_UNDER_WAY = 2
"""Commands that may still be running or waiting when the sequencer has moved on."""


class Make(NamedTuple):
    layer: Layer
    row: int


class Feed(NamedTuple):
    """Wait for the image's row before this one, and start on this one if there is such a row."""

    image: Tensor
    row: int | None


class Collect(NamedTuple):
    """Decode the hits in a row of a head."""

    layer: Layer
    row: int


Task = Make | Feed | Collect


@dataclass(frozen=True)
class Schedule:
    tasks: list[Task]
    addresses: dict[Row, int]
    end: int
    """The first address above all that it uses."""

    def held_words(self) -> Counter[str]:
        """The most that each tensor takes up at once."""
        most: Counter[str] = Counter()
        spans = _lifetimes(self.tasks)
        for tensor in {tensor for tensor, _ in spans}:
            first, last = np.array([span for (each, _), span in spans.items() if each == tensor]).T
            most[tensor.name] = (
                int(((first <= first[:, None]) & (first[:, None] <= last)).sum(1).max()) * tensor.row_words
            )
        return most


def schedule(layers: Sequence[Layer], start: int = 0, fixed: dict[Row, int] | None = None) -> Schedule:
    """Each row is made just before its first use, except that some tensors are finished before anything follows.

    Those that are read at two resolutions always are, since they must wait anyway. If that does not fit above
    `start`, so are the smallest tensors, which takes their consumers' line buffers out of the busiest moment.
    Rows that are `fixed` are results, and have their addresses already.
    """
    fixed, least = fixed or {}, 1 << 30
    readers = {
        layer.target: [each for each in layers if layer.target in (each.source, each.shortcut)] for layer in layers
    }
    always = {tensor for tensor, reading in readers.items() if len({each.target.height for each in reading}) != 1}
    windowed = {
        layer.source: layer.source.height * layer.source.row_words for layer in layers if len(layer.kernel_rows) > 1
    }
    for limit in sorted({0, *windowed.values()}):
        whole = (
            always | {tensor for tensor, _ in fixed} | {tensor for tensor, size in windowed.items() if size <= limit}
        )
        tasks = with_collects(_in_order(layers, whole))
        spans = {row: span for row, span in _lifetimes(tasks).items() if row not in fixed}
        addresses, end = _packed(spans, start)
        if end <= isa.ACTIVATION_WORDS:
            return Schedule(tasks, addresses | fixed, end)
        least = min(least, end)
    needed, there = (words * isa.LANES // 1024 for words in (least + 63, isa.ACTIVATION_WORDS))
    raise ModelError(f"its activations need {needed} KiB, and the engine has {there}; use a smaller size or model")


def with_collects(tasks: Iterable[Task]) -> list[Task]:
    """A head's hits are decoded once the engine has other work, and before the next head adds its own."""
    result: list[Task] = []
    pending, since = None, 0
    for task in tasks:
        if pending and isinstance(task, Make) and (task.layer.is_head or since == _UNDER_WAY):
            result.append(pending)
            pending = None
        result.append(task)
        if isinstance(task, Make):
            pending, since = (Collect(*task), 0) if task.layer.is_head else (pending, since + 1)
    return [*result, pending] if pending else result


def _in_order(layers: Sequence[Layer], whole: Collection[Tensor]) -> list[Task]:
    makers, made = {layer.target: layer for layer in layers}, Counter[Tensor]()
    image = next(layer.source for layer in layers if layer.source.name == IMAGE)
    tasks: list[Task] = [Feed(image, 0)]

    def need(tensor: Tensor, last: int) -> None:
        for row in range(made[tensor], last + 1):
            if tensor == image:
                tasks.append(Feed(image, row + 1 if row + 1 < image.height else None))
            else:
                for source in filter(None, makers[tensor].rows_read(row)[::-1]):
                    need(*source)
                tasks.append(Make(makers[tensor], row))
            made[tensor] = row + 1

    for tensor in makers:
        if tensor in whole:
            need(tensor, tensor.height - 1)
    return tasks if made[image] == image.height else [*tasks, Feed(image, None)]


def _lifetimes(tasks: Sequence[Task]) -> dict[Row, tuple[int, int]]:
    """The first and the last task during which each row's memory is its own."""
    spans: dict[Row, tuple[int, int]] = {}
    commands = [0] * _UNDER_WAY
    feeding: Row | None = None
    for index, task in enumerate(tasks):
        if isinstance(task, Feed):
            used, feeding = [feeding], None if task.row is None else (task.image, task.row)
            if feeding:
                spans[feeding] = commands[-_UNDER_WAY], index
        else:
            used = [(task.layer.target, task.row)]
            if isinstance(task, Make):
                used += task.layer.rows_read(task.row)
                commands.append(index)
        for row in filter(None, used):
            spans[row] = spans.get(row, (index,))[0], index
    return spans


def _packed(spans: dict[Row, tuple[int, int]], start: int) -> tuple[dict[Row, int], int]:
    """Each row at the lowest even address that is free for all of its life. The order of placing decides the fit."""
    first, last = np.array(list(spans.values())).T
    sizes = np.array([round_up(tensor.row_words, 2) for tensor, _ in spans])

    def place(order: Iterable[int]) -> tuple[dict[Row, int], int]:
        addresses = np.full(len(sizes), -1)
        for index in order:
            others = np.flatnonzero((addresses >= 0) & (first <= last[index]) & (last >= first[index]))
            others = others[addresses[others].argsort()]
            free = np.maximum.accumulate(np.append(start, addresses[others] + sizes[others]))
            addresses[index] = free[np.argmax(np.append(addresses[others] - free[:-1] >= sizes[index], True))]
        return dict(zip(spans, addresses.tolist(), strict=True)), int((addresses + sizes).max())

    packings = (place(np.lexsort(keys)) for keys in ([first - last], [first - last, -sizes]))
    return min(packings, key=lambda packing: packing[1])
