"""A layer's weights and parameters, as words of the engine's weight memory."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from milliface.arrays import Array
from milliface.fpga import isa
from milliface.graph import Encoding, Filter
from milliface.graph.arithmetic import rescale
from milliface.graph.checks import require

LEAST_STEPS = 3
"""For a pair of pixels. It leaves the memory's write port free often enough for the resampler."""

_MOST_SHIFT = (1 << isa.CHANNEL["shift"].width) - 1
_MOST_SHORTCUT = (1 << isa.SHORTCUT_BITS - 1) - 1
_MOST_SHORTCUT_STEPS = 32


@dataclass(frozen=True, eq=False)
class Filters:
    """For each group of `LANES` output channels: a word of parameters, and a word for each step."""

    parameters: list[int]
    weights: list[list[int]]
    shortcut_weights: list[list[int]]
    channelwise: bool

    def __getitem__(self, groups: slice) -> "Filters":
        return Filters(self.parameters[groups], self.weights[groups], self.shortcut_weights[groups], self.channelwise)

    @property
    def full_words(self) -> int:
        """How many words must lie in the part of the memory that has every row."""
        return len(self.parameters) + (0 if self.channelwise else sum(map(len, self.weights)))

    @property
    def size(self) -> int:
        """In bytes of that memory."""
        narrow = len(self.parameters) + sum(map(len, self.weights + self.shortcut_weights)) - self.full_words
        return (self.full_words * isa.FULL_CHUNKS + narrow * isa.NARROW_CHUNKS) * isa.WORD // 8


def of_filter(node: Filter, weight: Array, encoding: Encoding, channelwise: bool) -> Filters:
    """`weight` is the node's own, arranged as its input lies in memory: (out, rows, columns, channels read)."""
    assert node.rescale is not None
    weight, bias = weight.astype(np.int64), node.bias.astype(np.int64)
    sides = np.stack([node.rescale, node.rescale if node.negative_rescale is None else node.negative_rescale])
    multipliers, shifts = sides.astype(np.int64).swapaxes(0, 1)
    low, high = (bias + 255 * part.sum((1, 2, 3)) for part in (weight.clip(max=0), weight.clip(min=0)))

    # A dead channel has a vast shift, which the hardware lacks. Its shifted sum is a constant.
    shift = np.where(low < 0, shifts[1], shifts[0])
    dead = low >> shift == high >> shift
    weight[dead], shifts[:, dead] = 0, 0
    bias, low, high = (np.where(dead, (low >> shift).clip(-32768, 32767), each) for each in (bias, low, high))
    require(shifts.max() <= _MOST_SHIFT, f"shifts its sums by over {_MOST_SHIFT} bits, which the engine cannot", node)

    added = np.zeros((len(bias), 0), np.int64)
    if node.shortcut_weight is not None:
        factor = node.shortcut_weight.astype(np.int64)
        _check_folding(node, encoding, low >> shifts[0], high >> shifts[0], factor, multipliers[0])
        whole = factor << shifts[0]
        steps = max(-(-int(np.abs(whole).max()) // _MOST_SHORTCUT), 1)
        require(steps <= _MOST_SHORTCUT_STEPS, "weighs its shortcut more heavily than the engine can", node)
        added = (whole[:, None] + np.arange(steps)) // steps
        low, high = low + 255 * whole.clip(max=0), high + 255 * whole.clip(min=0)
    limit = 1 << isa.SUM_BITS - 1
    require(low.min() >= -limit and high.max() < limit, f"could overflow the engine's {isa.SUM_BITS}-bit sums", node)

    channels = {"bias": bias, "multiplier": multipliers[0], "negative_multiplier": multipliers[1]}
    parameters = _parameters(channels | {"shift": shifts[0], "negative_shift": shifts[1]}, encoding, node.relu)
    weights = _channelwise_words(weight[..., 0]) if channelwise else _dense_words(weight)
    return Filters(parameters, weights, _single_taps(added), channelwise)


def of_sum(channels: int, zero_points: int, encoding: Encoding, relu: bool, steps: int) -> Filters:
    """An `Add`: a tap of 1, a shortcut of 1, and a multiplier that changes nothing. Further `steps` add nothing."""
    ones = np.ones(channels, np.int64)
    unchanged = {"bias": -zero_points * ones, "multiplier": 32767 * ones, "negative_multiplier": 32767 * ones}
    added = np.pad(ones[:, None], ((0, 0), (0, steps - 2)))
    return Filters(_parameters(unchanged, encoding, relu), _single_taps(ones[:, None]), _single_taps(added), True)


def _check_folding(node: Filter, encoding: Encoding, low: Array, high: Array, factor: Array, multiplier: Array) -> None:
    """The engine adds the shortcut before the sum is narrowed to 16 bits, not after. That must not show."""
    least, plain = encoding.zero_point if node.relu else 0, np.stack([multiplier, 0 * multiplier])
    for saturates, end, pull in ((low < -32768, -32768, factor.clip(min=0)), (high > 32767, 32767, factor.clip(max=0))):
        results = [rescale(end + shortcut, plain) + encoding.zero_point for shortcut in (0 * pull, 255 * pull)]
        same = results[0].clip(least, 255) == results[1].clip(least, 255)
        require((same | ~saturates).all(), "can saturate before its shortcut, which the engine cannot copy", node)


def _in_groups(array: Array) -> Array:
    """(channels, ...) as (groups, ..., `LANES`), with zeros for the channels that are missing."""
    padded = np.pad(array, [(0, -len(array) % isa.LANES)] + [(0, 0)] * (array.ndim - 1))
    return np.moveaxis(padded.reshape(len(padded) // isa.LANES, isa.LANES, *array.shape[1:]), 1, -1)


def _word(columns: Iterable[int]) -> int:
    word, rest = 0, isa.COLUMN_BITS - isa.NARROW_BITS
    for lane, column in enumerate(columns):
        high, low = divmod(column, 1 << isa.NARROW_BITS)
        word |= low << lane * isa.NARROW_BITS | high << isa.LANES * isa.NARROW_BITS + lane * rest
    return word


def _columns(by_row: Array) -> list[int]:
    """From the low bytes of (rows, `LANES`) numbers."""
    return [int.from_bytes(column.tobytes(), "little") for column in by_row.astype(np.uint8).T]


def _dense_words(weight: Array) -> list[list[int]]:
    out, rows, columns, read = weight.shape
    halves = max(-(-read // isa.ROWS), -(-LEAST_STEPS // (rows * columns)))
    padded = np.pad(weight, [(0, 0)] * 3 + [(0, halves * isa.ROWS - read)])
    return [[_word(_columns(step)) for step in group] for group in _in_groups(padded.reshape(out, -1, isa.ROWS))]


def _channelwise_words(taps: Array) -> list[list[int]]:
    """From (channels, steps, `WINDOW`). The last row's top bits follow the rows."""
    tops = taps[..., -1:] >> 8 & (1 << isa.SHORTCUT_BITS - 8) - 1
    return [[_word(_columns(step)) for step in group] for group in _in_groups(np.concatenate([taps, tops], -1))]


def _single_taps(weights: Array) -> list[list[int]]:
    return _channelwise_words(np.pad(weights[..., None], ((0, 0), (0, 0), (isa.SHORTCUT_ROW, 0))))


def _parameters(fields: dict[str, Array], encoding: Encoding, relu: bool) -> list[int]:
    packed = [
        isa.pack(isa.CHANNEL, **dict(zip(fields, each, strict=True))) for each in zip(*fields.values(), strict=True)
    ]
    shared = isa.pack(isa.GROUP, zero_point=encoding.zero_point, relu=relu, wide=encoding.bits == 16)
    groups = _in_groups(np.array(packed, np.uint64)).tolist()
    return [_word(group) | shared << isa.COLUMN_BITS * isa.LANES for group in groups]
