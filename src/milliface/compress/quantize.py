"""Post-training quantization.

Layers are converted in order. Each is fitted to give, from the inputs that the integer layers before it
really produce, what the float layer gives from float inputs. So it makes up for their errors as far as a
linear layer can, and its bias takes up the mean of what is left.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.backends.reference import evaluate, windows
from milliface.compress.calibration import Crops
from milliface.compress.ranges import choose_encodings, measure_ranges
from milliface.compress.rounding import fitting_steps, round_weights
from milliface.compress.sixteen_bits import to_fixed16, to_float16
from milliface.errors import UsageError
from milliface.graph import IMAGE, Conv, Encoding, Filter, Graph
from milliface.graph.arithmetic import in_lanes, in_quads, pixel_pitch
from milliface.graph.model_file import Model
from milliface.parallel import on_few_cores
from milliface.progress import progress

PRECISIONS = ("int8", "float16", "fixed16")

GROUP = 4
"""Weights are made to fit this many quads in each int16 sum, the most that the kernels can use."""

DAMPING = 0.5
"""Added to each input's variance, in squared steps. It keeps the fit near the trained weights."""

GAINS = np.geomspace(0.85, 1.5, 48)
"""Scales to try, relative to the one at which the weights just fit. Above 1, some are cut short."""

LEAST_MULTIPLIER = {8: 256, 16: 8192}
"""By the output's bits. With less, sums would saturate before the output does."""

MOST_FOR_A_SLOPE = 1024
"""Negative sums share the shift, which is faster. So that they too have room, a slope raises that least, up to this."""

SAMPLES_A_CROP = 1024


def quantize(model: Model, crops: Crops, precision: str = "int8") -> Model:
    """`crops` are those of `calibration_crops`. Float16 needs none."""
    if precision not in PRECISIONS:
        raise UsageError(f"there is no precision {precision!r}; choose from {', '.join(PRECISIONS)}")
    check_quantizable(model, "the model")
    if precision == "float16":
        graphs, how = {name: to_float16(graph) for name, graph in model.graphs.items()}, precision
    else:
        convert = quantize_graph if precision == "int8" else to_fixed16
        graphs = {name: convert(graph, crops[name]) for name, graph in model.graphs.items()}
        counts = (sum(math.prod(stack.shape[:-3]) for stack in crops[name]) for name in graphs)
        how = f"{precision}, calibrated on {' + '.join(map(str, counts))} crops"
    return Model(model.family, graphs, {**model.provenance, "quantization": how})


def check_quantizable(model: Model, name: str) -> None:
    for graph in model.graphs.values():
        if graph.is_integer or graph.is_fixed_point:
            raise UsageError(f"{name}: already {graph.precision}; quantize the float model, such as milli-float")


def quantize_graph(graph: Graph, crops: Sequence[Pixels]) -> Graph:
    encodings, origins = choose_encodings(graph, measure_ranges(graph, crops))
    integers: dict[str, list[Array]] = {IMAGE: [graph.padded(crop) for crop in crops]}
    floats = {IMAGE: [pixels - np.array(graph.mean, np.float32) for pixels in integers[IMAGE]]}
    nodes = []
    for node in progress(graph.nodes, "layers"):
        float_inputs, integer_inputs = (
            [list(each) for each in zip(*(tensors[name] for name in node.inputs), strict=True)]
            for tensors in (floats, integers)
        )
        nodes.append(node)
        if isinstance(node, Filter):
            nodes[-1] = _quantize_filter(node, float_inputs, integer_inputs, encodings, origins.get(node.name, 0))
        floats[node.name] = list(on_few_cores(partial(evaluate, node, encodings={}), float_inputs))
        integers[node.name] = list(on_few_cores(partial(evaluate, nodes[-1], encodings=encodings), integer_inputs))
        for name in set(node.inputs):
            if graph.readers[name][-1] is node:
                del floats[name], integers[name]
    return Graph(tuple(nodes), graph.outputs, graph.size_multiple, encodings=encodings)


def _quantize_filter(
    node: Filter,
    floats: list[list[Array]],
    integers: list[list[Array]],
    encodings: Mapping[str, Encoding],
    origin: Array | int,
) -> Filter:
    """All that follows is in steps of the encodings: of the input's for inputs, of the output's for sums."""
    source, own = encodings[node.inputs[0]], encodings[node.name]
    input_scale = source.scale if isinstance(node, Conv) else source.scale[:, None, None, None]
    trained = (node.weight * input_scale).reshape(len(node.weight), -1) / own.scale[:, None].astype(np.float64)
    mean, covariance, target_mean, cross = _moments(node, floats, integers, encodings)
    covariance = covariance + DAMPING * np.eye(trained.shape[1])
    fitted = (np.linalg.inv(covariance) @ (cross + DAMPING * trained)[..., None])[..., 0]

    lanes, channels = _lanes(node), np.arange(len(fitted))
    wanted = fitting_steps(fitted, lanes)[:, None] / GAINS
    ratio = encodings[node.shortcut].scale / own.scale if node.shortcut else None
    least, shifts = LEAST_MULTIPLIER[own.bits], isinstance(node, Conv)  # Depthwise kernels are fastest with none.
    rescales, shortcut_weights = _representable(node, wanted, least, shifts, ratio)
    weights, best = round_weights(fitted, covariance, lanes, _steps(rescales))
    rescale, shortcut_weight = rescales[:, channels, best], shortcut_weights[channels, best]
    steps, unit = _steps(rescale), 2.0 ** rescale[1]

    bias = (target_mean - origin / own.scale) / steps - (weights * mean).sum(1) + (unit - 1) / 2
    if node.shortcut:
        bias -= unit * shortcut_weight * encodings[node.shortcut].zero_point
    return replace(
        node,
        weight=weights.reshape(node.weight.shape).astype(np.int8),
        bias=np.rint(bias).clip(-(2**30), 2**30).astype(np.int32),
        slope=None,
        rescale=rescale,
        negative_rescale=None if node.slope is None else _sloped(rescale, node.slope),
        shortcut_weight=shortcut_weight if node.shortcut else None,
    )


def _moments(
    node: Filter, floats: list[list[Array]], integers: list[list[Array]], encodings: Mapping[str, Encoding]
) -> tuple[Array, Array, Array, Array]:
    """The integer inputs' mean and covariance, the wanted sums' mean, and their covariance with the inputs."""
    linear = replace(node, inputs=node.inputs[:1], relu=False, slope=None)
    size = node.weight[0].size
    sets = 1 if isinstance(node, Conv) else len(node.weight)  # Each depthwise filter has inputs of its own.

    def sums(crop: int) -> tuple[Array, Array]:
        real, stored = floats[crop], integers[crop]
        target = evaluate(linear, real[:1], {})
        cells = target.shape[:-1]
        at = np.unravel_index(np.random.default_rng(crop).permutation(math.prod(cells))[:SAMPLES_A_CROP], cells)
        target = target[at]
        if node.shortcut:
            target += real[1][at] - encodings[node.shortcut].decode(stored[1][at])
        target = (target / encodings[node.name].scale).astype(np.float64)
        taps = np.stack([tap[at] for tap in windows(node, stored[0], encodings[node.inputs[0]].zero_point)], 1)
        inputs = np.ones((sets, size + 1, len(taps)))
        inputs[:, :-1] = taps.reshape(len(taps), size, sets).T
        return inputs @ inputs.mT, target.T.reshape(sets, -1, len(taps)) @ inputs.mT

    square, cross = np.zeros((sets, size + 1, size + 1)), np.zeros((len(node.weight), size + 1))
    for its_square, its_cross in on_few_cores(sums, range(len(floats))):
        square += its_square
        cross += its_cross.reshape(cross.shape)
    square, cross = square / square[0, -1, -1], cross / square[0, -1, -1]
    mean, target_mean = square[:, -1, :-1], cross[:, -1]
    covariance = square[:, :-1, :-1] - mean[:, :, None] * mean[:, None]
    return mean, covariance, target_mean, cross[:, :-1] - target_mean[:, None] * mean


def _lanes(node: Filter) -> Array:
    """The int16 lane of each weight of one output channel."""
    size, channels = node.weight[0].size, node.weight.shape[3]
    lanes = np.zeros(size + 1, int)
    if isinstance(node, Conv):
        pitch = pixel_pitch(node.inputs[0], channels)
        numbers = np.arange(1, size + 1).reshape(1, *node.weight.shape[1:])
        members = in_lanes(in_quads(numbers, pitch), GROUP)[0]
        lanes[members] = np.arange(len(members))[:, None]
    return lanes[1:]


def _steps(rescale: Array) -> Array:
    return np.asarray(rescale[0] * 2.0 ** -(15.0 + rescale[1]))


def _rescale(steps: Array, least: Array | int, shifts: bool) -> Array:
    """The smallest shift that leaves a multiplier of at least `least`."""
    multiplier = steps * 2.0**15
    shift = np.ceil(np.log2(least / np.abs(multiplier).clip(2.0**-15, least))) * shifts
    return np.array([np.rint(multiplier * 2**shift).clip(-32767, 32767), shift], np.int16)


def _sloped(rescale: Array, slope: Array) -> Array:
    return np.array([np.rint(rescale[0] * slope).clip(-32767, 32767), rescale[1]], np.int16)


def _representable(
    node: Filter, steps: Array, least: int, shifts: bool, shortcut_ratio: Array | None
) -> tuple[Array, Array]:
    """Rescales near the (channels, choices) steps, and the shortcut weights that go with them."""
    slope = np.ones((len(steps), 1)) if node.slope is None else np.abs(node.slope)[:, None]
    ratio = np.zeros_like(slope) if shortcut_ratio is None else shortcut_ratio[:, None]
    smallest = np.maximum(least, ratio * 2**15 / 127)  # The shortcut's weight must fit in int8.
    smallest = smallest / slope.clip(min(least / MOST_FOR_A_SLOPE, 1), 1)
    finest = 2.0**-24 if shifts else smallest / 2**15
    rescale = _rescale(np.clip(steps, finest, 0.999 / slope.clip(min=1)), smallest, shifts)
    weights = np.floor(ratio * 2**15 / rescale[0]).clip(0, 127)
    exact = np.rint(ratio * 2**15 / weights.clip(min=1))  # The multiplier that gives the shortcut its true gain.
    rescale[0] = np.where(weights > 0, exact.clip(1, 32767), rescale[0])
    return rescale, weights.astype(np.int8)
