"""The operators. Tensors are (height, width, channels), and each is named after the node that makes it.

A dense layer is a `Conv` whose kernel covers its whole input. An activation belongs to the layer before
it; one that stands alone is a 1x1 `Depthwise`.
"""

from dataclasses import dataclass
from typing import NamedTuple

from milliface.arrays import Array


class Window(NamedTuple):
    """The part of its input that an operator reads for one output pixel."""

    height: int = 1
    width: int = 1
    stride: int = 1
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Top, left, bottom, right."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    name: str
    inputs: tuple[str, ...]
    fraction_bits: int | None = None
    """Fixed-point graphs: a sum is rounded to this many bits after the point, and saturates at 16 in all."""

    @property
    def window(self) -> Window:
        """What is read of the first input. Other inputs are read at the output's own position."""
        return Window()

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        rows, columns, stride, (top, left, bottom, right) = self.window
        return (top + height + bottom - rows) // stride + 1, (left + width + right - columns) // stride + 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Filter(Node):
    """A weighted sum, plus the shortcut if there is a second input, then the activation.

    A filter may have a shortcut or a slope, but not both.
    """

    weight: Array
    """(channels out, height, width, channels read), float32 or int8."""
    bias: Array
    """(channels out,), float32 or int32."""
    stride: int = 1
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    relu: bool = False
    slope: Array | None = None
    """Float graphs: the factor for negative sums, per channel (leaky ReLU, PReLU)."""
    rescale: Array | None = None
    """Integer graphs: (2, channels out) int16, the multiplier and the shift."""
    negative_rescale: Array | None = None
    """Integer graphs: the same for negative sums, where there is a slope. The multiplier is signed."""
    shortcut_weight: Array | None = None
    """Integer graphs: (channels out,) int8, the factor that brings the shortcut to the shifted sums' scale."""

    @property
    def window(self) -> Window:
        return Window(self.weight.shape[1], self.weight.shape[2], self.stride, self.padding)

    @property
    def parameters(self) -> dict[str, Array]:
        """The weight, the bias and any slope, by name."""
        return {"weight": self.weight, "bias": self.bias} | ({} if self.slope is None else {"slope": self.slope})

    @property
    def shortcut(self) -> str | None:
        return self.inputs[1] if len(self.inputs) > 1 else None


class Conv(Filter):
    """Each output channel reads every input channel."""


class Depthwise(Filter):
    """Each output channel reads the input channel of its own number."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Node):
    size: int
    stride: int
    ceil_mode: bool = False
    """Keep the last window even if it hangs over the edge."""

    @property
    def window(self) -> Window:
        overhang = self.stride - 1 if self.ceil_mode else 0
        return Window(self.size, self.size, self.stride, (0, 0, overhang, overhang))


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Node):
    relu: bool = False


class Upsample(Node):
    """Nearest neighbour, by two."""

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        return 2 * height, 2 * width


class Concat(Node):
    """Along the channels."""


OPERATORS: dict[str, type[Node]] = {kind.__name__: kind for kind in (Conv, Depthwise, MaxPool, Add, Upsample, Concat)}
