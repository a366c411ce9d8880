"""A network: operators in the order that they run, and what follows from how they are connected."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from milliface.arrays import Array, Pixels, round_up
from milliface.errors import ImageError
from milliface.graph.operators import Concat, Filter, Node, Upsample
from milliface.graph.packing import is_half

IMAGE = "image"
"""The name of every graph's input: uint8 RGB."""


@dataclass(frozen=True, eq=False)
class Encoding:
    """An integer tensor stands for `(value - zero_point) * scale`. Padding holds the zero point."""

    scale: Array
    """(channels,) float32."""
    zero_point: int = 0
    bits: int = 8
    """8 is uint8. 16 is int16, for outputs only."""

    @property
    def limits(self) -> tuple[int, int]:
        return (0, 255) if self.bits == 8 else (-32768, 32767)

    @property
    def dtype(self) -> type[np.uint8] | type[np.int16]:
        return np.uint8 if self.bits == 8 else np.int16

    def decode(self, values: Array) -> Array:
        real: Array = (values.astype(np.float32) - self.zero_point) * self.scale
        return real


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    size_multiple: int = 1
    """The image is padded with black, on the right and below, to multiples of this."""
    mean: tuple[float, float, float] = (0, 0, 0)
    """A float graph subtracts this from the pixels."""
    encodings: Mapping[str, Encoding] = field(default_factory=dict)
    """One for every tensor of an integer graph; none for a float graph."""

    @property
    def is_integer(self) -> bool:
        return bool(self.encodings)

    @property
    def is_fixed_point(self) -> bool:
        return any(node.fraction_bits is not None for node in self.nodes)

    @cached_property
    def precision(self) -> str:
        """`int8`, `fixed16`, `float16` if that holds every parameter exactly, or `float32`."""
        if self.is_integer or self.is_fixed_point:
            return "int8" if self.is_integer else "fixed16"
        arrays = (array for node in self.nodes if isinstance(node, Filter) for array in node.parameters.values())
        return "float16" if all(map(is_half, arrays)) else "float32"

    @cached_property
    def channels(self) -> dict[str, int]:
        channels = {IMAGE: 3}
        for node in self.nodes:
            if isinstance(node, Filter):
                channels[node.name] = len(node.weight)
            elif isinstance(node, Concat):
                channels[node.name] = sum(channels[name] for name in node.inputs)
            else:
                channels[node.name] = channels[node.inputs[0]]
        return channels

    @cached_property
    def strides(self) -> dict[str, int]:
        """Image pixels from one cell of each tensor to the next."""
        strides = {IMAGE: 1}
        for node in self.nodes:
            source = strides[node.inputs[0]]
            strides[node.name] = source // 2 if isinstance(node, Upsample) else source * node.window.stride
        return strides

    @cached_property
    def producers(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        readers: dict[str, list[Node]] = {name: [] for name in self.channels}
        for node in self.nodes:
            for name in node.inputs:
                readers[name].append(node)
        return readers

    def sizes(self, height: int, width: int) -> dict[str, tuple[int, int]]:
        """The height and width of each tensor, for an image of this size."""
        sizes = {IMAGE: (round_up(height, self.size_multiple), round_up(width, self.size_multiple))}
        for node in self.nodes:
            size = sizes[node.name] = node.output_size(*sizes[node.inputs[0]])
            if min(size) < 1 or any(sizes[name] != size for name in node.inputs[1:]):
                raise ImageError(f"this network cannot take {width}x{height} pixels: see layer {node.name}")
        return sizes

    def multiply_adds(self, height: int, width: int) -> int:
        return sum(self.layer_multiply_adds(height, width).values())

    def layer_multiply_adds(self, height: int, width: int) -> dict[str, int]:
        sizes = self.sizes(height, width)
        return {
            node.name: node.weight.size * sizes[node.name][0] * sizes[node.name][1] if isinstance(node, Filter) else 0
            for node in self.nodes
        }

    def padded(self, image: Pixels) -> Pixels:
        """`image` may also be a stack of them."""
        height, width = (-side % self.size_multiple for side in image.shape[-3:-1])
        return np.pad(image, [(0, 0)] * (image.ndim - 3) + [(0, height), (0, width), (0, 0)])
