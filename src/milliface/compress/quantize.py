"""Post-training quantization.

Layers are converted in order. Each is fitted to give, from the inputs that the integer layers before it
really produce, what the float layer gives from float inputs. So it makes up for their errors as far as a
linear layer can, and its bias takes up the mean of what is left.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.backends.reference import evaluate, windows
from milliface.compress.ranges import choose_encodings, measure_ranges
from milliface.compress.rounding import round_weights
from milliface.errors import UsageError
from milliface.graph import IMAGE, Conv, Encoding, Filter, Graph
from milliface.graph.arithmetic import CHANNEL_MULTIPLE, in_lanes, in_quads
from milliface.graph.model_file import Model
from milliface.progress import progress

GROUP = 4
"""Weights are made to fit this many quads in each int16 sum, the most that the kernels can use."""

DAMPING = 0.5
"""Added to each input's variance, in squared steps. It keeps the fit near the trained weights."""

SAMPLES_A_CROP = 1024


def quantize(model: Model, crops: Sequence[Pixels]) -> Model:
    if model.is_integer:
        raise UsageError("the model is already int8; quantize the float model that it came from")
    graphs = {name: quantize_graph(graph, crops) for name, graph in model.graphs.items()}
    return Model(model.family, graphs, {**model.provenance, "quantization": f"int8, calibrated on {len(crops)} crops"})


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
        floats[node.name] = [evaluate(node, inputs, {}) for inputs in float_inputs]
        integers[node.name] = [evaluate(nodes[-1], inputs, encodings) for inputs in integer_inputs]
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

    # A step is multiplier / 2**(15 + shift). At shift 0 and this least step, int16 just spans the output.
    unshifted = 2.0**-15 * (256 if own.bits == 8 else 8192)
    steepest = np.ones(len(fitted)) if node.slope is None else np.abs(node.slope).clip(min=1)
    least = unshifted / (np.ones(len(fitted)) if node.slope is None else np.abs(node.slope).clip(0.25, 1))
    if isinstance(node, Conv):
        least = np.full(len(fitted), 2.0**-20)
    weights, steps = round_weights(fitted, covariance, _lanes(node), least, 0.999 / steepest)

    rescale = _multiplier_and_shift(steps, unshifted if isinstance(node, Conv) else 0)
    steps = rescale[0] * 2.0 ** -(15.0 + rescale[1])
    bias = (target_mean - origin / own.scale) / steps - (weights * mean).sum(1) + (2.0 ** rescale[1] - 1) / 2
    negative = None
    if node.slope is not None:
        negative = _multiplier_and_shift(steps * node.slope, unshifted if isinstance(node, Conv) else 0)
    return replace(
        node,
        weight=weights.reshape(node.weight.shape).astype(np.int8),
        bias=np.rint(bias).clip(-(2**30), 2**30).astype(np.int32),
        slope=None,
        rescale=rescale,
        negative_rescale=negative,
    )


def _moments(
    node: Filter, floats: list[list[Array]], integers: list[list[Array]], encodings: Mapping[str, Encoding]
) -> tuple[Array, Array, Array, Array]:
    """The integer inputs' mean and covariance, the wanted sums' mean, and their covariance with the inputs."""
    linear = replace(node, inputs=node.inputs[:1], relu=False, slope=None)
    random, size = np.random.default_rng(0), node.weight[0].size
    sets = 1 if isinstance(node, Conv) else len(node.weight)  # Each depthwise filter has inputs of its own.
    square, cross = np.zeros((sets, size + 1, size + 1)), np.zeros((len(node.weight), size + 1))
    for real, stored in zip(floats, integers, strict=True):
        target = evaluate(linear, real[:1], {})
        if node.shortcut and node.slope is None:
            target += real[1] - encodings[node.shortcut].decode(stored[1])
        at = np.divmod(random.permutation(target[..., 0].size)[:SAMPLES_A_CROP], target.shape[1])
        target = (target[at] / encodings[node.name].scale).astype(np.float64)
        taps = np.stack([tap[at] for tap in windows(node, stored[0], encodings[node.inputs[0]].zero_point)], 1)
        inputs = np.ones((sets, len(taps), size + 1))
        inputs[..., :-1] = taps.reshape(1, len(taps), -1) if isinstance(node, Conv) else taps.transpose(2, 0, 1)
        square += inputs.swapaxes(1, 2) @ inputs
        cross += (target.T.reshape(sets, -1, len(taps)) @ inputs).reshape(cross.shape)
    square, cross = square / square[0, -1, -1], cross / square[0, -1, -1]
    mean, target_mean = square[:, -1, :-1], cross[:, -1]
    covariance = square[:, :-1, :-1] - mean[:, :, None] * mean[:, None]
    return mean, covariance, target_mean, cross[:, :-1] - target_mean[:, None] * mean


def _lanes(node: Filter) -> Array:
    """The int16 lane of each weight of one output channel."""
    size, channels = node.weight[0].size, node.weight.shape[3]
    lanes = np.zeros(size + 1, int)
    if isinstance(node, Conv):
        pitch = channels if node.inputs[0] == IMAGE else channels + -channels % CHANNEL_MULTIPLE
        numbers = np.arange(1, size + 1).reshape(1, *node.weight.shape[1:])
        members = in_lanes(in_quads(numbers, pitch), GROUP)[0]
        lanes[members] = np.arange(len(members))[:, None]
    return lanes[1:]


def _multiplier_and_shift(steps: Array, least: float) -> Array:
    """The smallest shift that leaves a factor of at least `least`, so that no sum in range saturates."""
    shift = np.ceil(np.log2(np.maximum(least / np.abs(steps).clip(min=2.0**-30), 1)))
    multiplier = np.rint(steps * 2.0 ** (15 + shift)).clip(-32767, 32767)
    return np.array([multiplier, shift], np.int16)
