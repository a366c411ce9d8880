"""Everything that a model loads, and the image that holds it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from milliface.errors import ModelError
from milliface.fpga import isa
from milliface.fpga.compiler.filters import Filters

STREAMED = 0x40000
"""From the start of the image to the segments that are fetched during a frame. The first segment is never longer."""


class LayerCost(NamedTuple):
    name: str
    shape: tuple[int, int, int]
    cycles: int
    """Of the engine, in one run of its network, if it never had to wait."""
    weight_bytes: int
    held_bytes: int
    """The most of its output that is in memory at once."""


@dataclass(frozen=True)
class Program:
    """A model, compiled for one size of frame."""

    size: tuple[int, int]
    """Height and width."""
    boot: list[int]
    """The words that start it, from the flash or from a host."""
    streamed: bytes
    """Weights that it reads from the flash as it runs."""
    capacity: int
    """The most candidates that a frame may have without overflowing."""
    layers: list[LayerCost]
    memories: dict[str, tuple[int, int]]
    """The words that it uses of each, and the words that there are."""

    @property
    def flash(self) -> bytes:
        """What belongs at `isa.FLASH_OFFSET`."""
        boot = as_bytes(self.boot)
        return boot.ljust(STREAMED, b"\xff") + self.streamed if self.streamed else boot


class Record(NamedTuple):
    address: int
    words: Sequence[int]
    chunks: int = 1


class WeightMemory:
    """Hands out the words of the weight memory from `start` up, and those that have fewer rows from their start."""

    def __init__(self, start: int = 0) -> None:
        self.start = start
        self.full: list[int] = []
        self.narrow: list[int] = []
        self._placed: dict[Filters, int] = {}

    @property
    def end(self) -> int:
        return self.start + len(self.full)

    def place(self, filters: Filters | None) -> int:
        """The word for `Port.WEIGHTS`."""
        if filters is None:
            return 0
        if filters not in self._placed:
            self._placed[filters] = isa.pack(
                isa.WEIGHTS,
                parameters=self._add([filters.parameters], narrow=False),
                weights=self._add(filters.weights, narrow=filters.channelwise),
                shortcut_weights=self._add(filters.shortcut_weights, narrow=True),
            )
        return self._placed[filters]

    def records(self) -> list[Record]:
        """Raises `ModelError` if too much was placed."""
        kinds = (("weights", self.end, isa.FULL_WORDS), ("depthwise weights", len(self.narrow), NARROW_WORDS))
        for name, used, there in kinds:
            if used > there:
                raise ModelError(f"its {name} need {used} words, and the engine has {there}; prune its channels")
        return [Record(self.start, self.full, isa.FULL_CHUNKS), Record(isa.FULL_WORDS, self.narrow, isa.NARROW_CHUNKS)]

    def _add(self, groups: list[list[int]], narrow: bool) -> int:
        address = isa.FULL_WORDS + len(self.narrow) if narrow else self.end
        (self.narrow if narrow else self.full).extend(word for group in groups for word in group)
        return address % isa.WEIGHT_WORDS


NARROW_WORDS = isa.WEIGHT_WORDS - isa.FULL_WORDS


def segment(weights: Iterable[Record], program: Mapping[int, Sequence[int]] | None = None) -> list[int]:
    words, total = [], 0
    for address, given, chunks in [*weights, *(Record(*run) for run in (program or {}).items())]:
        if given:
            words.append(
                isa.pack(isa.RECORD, address=address, count=len(given) - 2, chunks=chunks - 2, program=chunks == 1)
            )
            words += [word >> isa.WORD * chunk & (1 << isa.WORD) - 1 for word in given for chunk in range(chunks)]
    words.append(isa.pack(isa.RECORD, end=1))
    for word in words:
        total = isa.checksum(total, word)
    return [isa.MAGIC, *words, -isa.checksum(total, 0) % (1 << isa.WORD)]


def as_bytes(words: Sequence[int]) -> bytes:
    return bytes.fromhex("".join(f"{word:09x}" for word in words) + "f" * (len(words) % 2))
