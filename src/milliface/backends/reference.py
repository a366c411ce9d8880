"""The graph in plain NumPy, in every precision. This is the specification that the other back ends match.

Wherever an image or a tensor is taken, a stack of them will do too.
"""

from collections.abc import Iterator, Mapping
from functools import reduce
from operator import iadd
from time import perf_counter

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.backends.base import Backend
from milliface.graph import IMAGE, Add, Concat, Conv, Encoding, Filter, Graph, MaxPool, Node, Upsample
from milliface.graph.arithmetic import rescale, to_fixed_point


class ReferenceBackend(Backend):
    runs_fixed_point = True

    def run_batch(self, images: Array) -> list[Array]:
        return self.run(images)

    def run(self, image: Pixels, threads: int = 1) -> list[Array]:
        self.graph.sizes(*image.shape[-3:-1])
        outputs = {name: value for name, value in trace(self.graph, image) if name in self.graph.outputs}
        return [outputs[name] for name in self.graph.outputs]

    def layer_seconds(self, image: Pixels, floor: int, runs: int) -> list[dict[str, float]]:
        each: list[dict[str, float]] = [{} for _ in range(runs)]
        for seconds in each:
            start = perf_counter()
            for name, _value in trace(self.graph, image):
                seconds[name] = perf_counter() - start
                start = perf_counter()
        return each


def trace(graph: Graph, image: Pixels) -> Iterator[tuple[str, Array]]:
    """The name and value of each tensor in turn."""
    pixels = graph.padded(image)
    tensors: dict[str, Array] = {IMAGE: pixels if graph.is_integer else pixels - np.array(graph.mean, "f4")}
    yield IMAGE, tensors[IMAGE]
    for node in graph.nodes:
        tensors[node.name] = evaluate(node, [tensors[name] for name in node.inputs], graph.encodings)
        yield node.name, tensors[node.name]
        for name in set(node.inputs):
            if graph.readers[name][-1] is node:
                del tensors[name]


def evaluate(node: Node, inputs: list[Array], encodings: Mapping[str, Encoding]) -> Array:
    """One operator: in integers if there are encodings, else in float32."""
    if isinstance(node, MaxPool):
        lowest = 0 if encodings else -np.inf
        pooled: Array = reduce(np.maximum, windows(node, inputs[0], lowest))
        return pooled
    if isinstance(node, Upsample):
        return inputs[0].repeat(2, axis=-3).repeat(2, axis=-2)
    if isinstance(node, Concat):
        return np.concatenate(inputs, axis=-1)
    assert isinstance(node, Filter | Add)
    return _integer_sum(node, inputs, encodings) if encodings else _float_sum(node, inputs)


def windows(node: Node, source: Array, fill: float) -> list[Array]:
    """For each position in the node's kernel, row by row, the input that it sees at every output pixel."""
    rows, columns, stride, (top, left, bottom, right) = node.window
    height, width = node.output_size(*source.shape[-3:-1])
    if any(node.window.padding):
        source = np.pad(
            source, [(0, 0)] * (source.ndim - 3) + [(top, bottom), (left, right), (0, 0)], constant_values=fill
        )
    return [source[..., y::stride, x::stride, :][..., :height, :width, :] for y in range(rows) for x in range(columns)]


def _weighted_sum(node: Filter, source: Array, fill: int, dtype: type[np.number]) -> Array:
    weight, taps = node.weight.astype(dtype).reshape(len(node.weight), -1), windows(node, source, fill)
    if isinstance(node, Conv):
        patches = np.concatenate(taps, axis=-1, dtype=dtype) if len(taps) > 1 else taps[0].astype(dtype, copy=False)
        total: Array = (patches.reshape(-1, patches.shape[-1]) @ weight.T).reshape(*patches.shape[:-1], -1)
        return total
    factors = weight.T[:, None].repeat(taps[0].shape[-2], 1)  # As long as a row, and so are NumPy's loops.
    return reduce(iadd, map(np.multiply, taps, factors))


def _float_sum(node: Filter | Add, inputs: list[Array]) -> Array:
    """In fixed point, doubles stand for a wide accumulator: they hold sums of 16-bit products exactly."""
    bits = node.fraction_bits
    dtype = np.float32 if bits is None else np.float64
    total = inputs[0].astype(dtype, copy=False)
    if isinstance(node, Filter):
        total = _weighted_sum(node, total, 0, dtype) + node.bias
        if node.slope is not None:
            total = np.maximum(total, 0) + np.minimum(total, 0) * node.slope
    if len(inputs) > 1:
        total = total + inputs[1]
    total = np.maximum(total, 0) if node.relu else total
    return total if bits is None else to_fixed_point(total, bits)


def _integer_sum(node: Filter | Add, inputs: list[Array], encodings: Mapping[str, Encoding]) -> Array:
    own, zero_points = encodings[node.name], [encodings[name].zero_point for name in node.inputs]
    if isinstance(node, Filter):
        assert node.rescale is not None
        # A double holds every int32 sum exactly, and NumPy multiplies matrices of doubles far faster.
        exact = np.float64 if isinstance(node, Conv) else np.int32
        sums = _weighted_sum(node, inputs[0], zero_points[0], exact).astype(np.int32) + node.bias
        shortcut = 0 if node.shortcut_weight is None else inputs[1].astype(np.int32) * node.shortcut_weight
        total = rescale(sums, node.rescale, shortcut)
        if node.negative_rescale is not None:
            total = np.where(sums < 0, rescale(sums, node.negative_rescale), total)
    else:
        total = inputs[0].astype(np.int32) + inputs[1] - sum(zero_points)
    low, high = own.limits
    return np.asarray(np.clip(total + own.zero_point, own.zero_point if node.relu else low, high), own.dtype)
