"""A float graph's operators on PyTorch tensors, which are (batch, channels, height, width)."""

from collections.abc import Callable

from milliface.errors import needs_extra
from milliface.graph import IMAGE, Add, Concat, Depthwise, Filter, Graph, MaxPool, Node, Upsample

with needs_extra("train", "training, or the torch back end,"):
    import torch
    from torch import Tensor
    from torch.nn import functional


def run_graph(graph: Graph, image: Tensor, evaluate: Callable[[Node, list[Tensor]], Tensor]) -> list[Tensor]:
    """The graph's outputs, channels last. `image` is (batch, height, width, 3): float, padded, its mean taken off."""
    tensors = {IMAGE: image.permute(0, 3, 1, 2)}
    for node in graph.nodes:
        tensors[node.name] = evaluate(node, [tensors[name] for name in node.inputs])
        for name in set(node.inputs).difference(graph.outputs):
            if graph.readers[name][-1] is node:
                del tensors[name]
    return [tensors[name].permute(0, 2, 3, 1) for name in graph.outputs]


def weighted_sum(node: Filter, source: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`weight` is laid out as the node's own is: (out, height, width, in)."""
    top, left, bottom, right = node.padding
    if (top, left) != (bottom, right):
        source, top, left = functional.pad(source, (left, right, top, bottom)), 0, 0
    groups = len(weight) if isinstance(node, Depthwise) else 1
    return functional.conv2d(source, weight.permute(0, 3, 1, 2), bias, node.stride, (top, left), groups=groups)


def activate(node: Filter, total: Tensor, slope: Tensor | None, inputs: list[Tensor]) -> Tensor:
    """What follows the weighted sum, which it may overwrite: the slope or the shortcut, and the ReLU."""
    if slope is not None:
        total = functional.prelu(total, slope)
    if node.shortcut:
        total = total.add_(inputs[1])
    return total.relu_() if node.relu else total


def without_weights(node: Node, inputs: list[Tensor]) -> Tensor:
    """Any operator but a `Filter`."""
    if isinstance(node, MaxPool):
        return functional.max_pool2d(inputs[0], node.size, node.stride, ceil_mode=node.ceil_mode)
    if isinstance(node, Upsample):
        return functional.interpolate(inputs[0], scale_factor=2.0)
    if isinstance(node, Concat):
        return torch.cat(inputs, 1)
    assert isinstance(node, Add)
    total = inputs[0] + inputs[1]
    return total.relu_() if node.relu else total
