"""MTCNN's three networks. Layers are named after their tensors in facenet-pytorch's checkpoints."""

import numpy as np

from milliface.arrays import Array
from milliface.graph import IMAGE, Conv, Graph, MaxPool
from milliface.models.building import Builder, State, as_predictions

SIDES = {"pnet": 12, "rnet": 24, "onet": 48}
"""The networks in order, and the side of the square that each judges."""

LAYERS = {
    "pnet": (("conv", 10, 3, 2), ("conv", 16, 3, 0), ("conv", 32, 3, 0)),
    "rnet": (("conv", 28, 3, 3), ("conv", 48, 3, 3), ("conv", 64, 2, 0), ("dense", 128, 3, 0)),
    "onet": (("conv", 32, 3, 3), ("conv", 64, 3, 3), ("conv", 64, 3, 2), ("conv", 128, 2, 0), ("dense", 256, 3, 0)),
}
"""The kind, the width and the kernel's size, and that of the pooling after it, if any."""

MEAN, SPREAD = 127.5, 128
UNTRAINED_SLOPE = 0.25


def network(name: str, state: State | None) -> Graph:
    """`state` holds the tensors of all three, such as `pnet.conv1.weight`."""
    net, source = Builder(state), IMAGE
    for number, (kind, width, size, pool) in enumerate(LAYERS[name], 1):
        layer, read = f"{kind}{number}", net.channels[source]
        if kind == "conv":
            weight = net.kernel(f"{name}.{layer}.weight", width, read, size) / (SPREAD if source == IMAGE else 1)
        else:  # Its input was flattened column by column.
            weight = net.tensor(f"{name}.{layer}.weight", width, size * size * read)
            weight = weight.reshape(width, size, size, read).swapaxes(1, 2)
        slope = net.tensor(f"{name}.prelu{number}.weight", width, untrained=UNTRAINED_SLOPE)
        source = net.filter(Conv, layer, (source,), weight, net.tensor(f"{name}.{layer}.bias", width), slope)
        if pool:
            source = net.add(MaxPool(name=f"pool{number}", inputs=(source,), size=pool, stride=2, ceil_mode=True))

    def joined(part: str, *shape: int) -> Array:
        head = f"{name}.{kind}{number + 1}"
        classes, box = net.tensor(f"{head}_1.{part}", 2, *shape), net.tensor(f"{head}_2.{part}", 4, *shape)
        landmarks = net.tensor(f"{head}_3.{part}", 10, *shape) if name == "onet" else np.zeros((10, *shape))
        paired = landmarks.reshape(2, 5, *shape).swapaxes(0, 1).reshape(10, *shape)  # It gives every x, then every y.
        return as_predictions(classes[None], box[None], paired[None])

    weight = joined("weight", width, *(1, 1) * (kind == "conv")).reshape(-1, 1, 1, width)
    head = net.filter(Conv, "head", (source,), weight, joined("bias"))
    return Graph(tuple(net.nodes), (head,), mean=(MEAN,) * 3)
