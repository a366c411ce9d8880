"""The integer arithmetic that every back end matches, and the weights that make it fast."""

import numpy as np

from milliface.arrays import Array, round_up
from milliface.graph.graph import IMAGE

LANE_BUDGET = 128
"""If positive weights add to at most this and negative ones to at least minus this, their products with
any bytes add up within int16. Such weights can share one 16-bit lane of a vector."""

CHANNEL_MULTIPLE = 16
"""In memory, each pixel of every tensor but the image is padded to a multiple of this many channels."""

MOST_FRACTION_BITS = 30


def to_fixed_point(values: Array, fraction_bits: int) -> Array:
    """The nearest values that int16 holds with this many bits after the point, as float32. Halves round up."""
    return np.asarray(np.floor(values * 2.0**fraction_bits + 0.5).clip(-32768, 32767) / 2.0**fraction_bits, np.float32)


def rescale(sums: Array, multiplier_and_shift: Array, shortcut: Array | int = 0) -> Array:
    """R(sat16(sat16(sums >> shift) + shortcut), multiplier), where R(a, m) = (a * m + 2**14) >> 15."""
    multiplier, shift = multiplier_and_shift.astype(np.int32)
    narrowed = np.clip(np.clip(sums >> shift, -32768, 32767) + shortcut, -32768, 32767)
    result: Array = (narrowed * multiplier + (1 << 14)) >> 15
    return result


def lane_load(lanes: Array) -> Array:
    """How much of the budget the weights along the last axis use."""
    load: Array = np.maximum(lanes.clip(min=0).sum(-1), -lanes.clip(max=0).sum(-1))
    return load


def pixel_pitch(tensor: str, channels: int) -> int:
    """Values from one pixel of a tensor to the next, in memory."""
    return channels if tensor == IMAGE else round_up(channels, CHANNEL_MULTIPLE)


def in_quads(weight: Array, pitch: int) -> Array:
    """A convolution's weights in the order of its input in memory, where pixels are `pitch` bytes apart.

    (out, height, width, in) becomes (out, height, quads, 4), with zeros for the bytes that are no channel.
    """
    out, height, width, channels = weight.shape
    pixels = np.zeros((out, height, width, pitch), weight.dtype)
    pixels[..., :channels] = weight
    rows = np.zeros((out, height, round_up(width * pitch, 4)), weight.dtype)
    rows[..., : width * pitch] = pixels.reshape(out, height, -1)
    return rows.reshape(out, height, -1, 4)


def in_lanes(quads: Array, group: int) -> Array:
    """(out, lanes, 2 * group): the weights that share a lane if `group` quads are summed in int16.

    One lane takes the first two bytes of each of those quads, and another takes the last two.
    """
    out, height, count, _ = quads.shape
    whole = np.zeros((out, height, round_up(count, group), 4), quads.dtype)
    whole[:, :, :count] = quads
    return whole.reshape(out, -1, group, 2, 2).swapaxes(2, 3).reshape(out, -1, 2 * group)
