"""Models with random weights that between them use every path of the engine."""

import numpy as np

from milliface.graph import IMAGE
from milliface.graph.model_file import Model
from tests.networks import IntegerBuilder

UNPADDED = (0, 0, 0, 0)


def head(net, source, gentler=5):
    """Its values are made small enough for boxes to differ, and its distances positive."""
    name = net.conv(source, 16, activation=None, bits=16)
    node = net.nodes[-1]
    node.rescale[1] += gentler
    node.weight[1:5] = np.abs(node.weight[1:5])
    node.bias[1:5] = 1000
    return name


def tamed(net, name):
    """The builder's shortcuts would saturate. These do not, but some take the engine several steps."""
    node = net.nodes[-1]
    node.rescale[0], node.rescale[1] = 200, np.resize([4, 4, 5, 6], len(node.bias))
    return name


def every_layer(seed=0):
    """Of the milli family. Its widths are odd, its channels fill no group, and its zero points are not zero."""
    net = IntegerBuilder(seed, image_zero_point=3)
    stem = net.conv(IMAGE, 20, (4, 4), stride=4, padding=UNPADDED, zero_point=7)
    filtered = net.depthwise(stem, activation=None, zero_point=120)
    fine = tamed(net, net.conv(filtered, 20, shortcut=stem, zero_point=10))
    strided = net.depthwise(fine, stride=2, activation="prelu", zero_point=90)
    dense = net.conv(strided, 20, (3, 3), activation="prelu", zero_point=60, group=0)
    merged = net.add(net.upsample(dense), fine, relu=True, zero_point=5)
    halved = net.conv(merged, 20, (3, 2), stride=2, padding=(1, 0, 1, 0), zero_point=30)
    joined = tamed(net, net.conv(merged, 20, (2, 3), padding=(1, 1, 0, 1), shortcut=net.upsample(halved)))
    pooled = net.pool(joined, 2, 2, ceil_mode=False)
    head(net, pooled)
    head(net, net.pool(net.conv(net.add(pooled, dense, zero_point=100), 9), 3, 2, ceil_mode=True))
    return Model("milli", {"network": net.graph(size_multiple=8)})


def single_layer(extend):
    """A stem, whatever `extend` adds to it, and a head."""
    net = IntegerBuilder()
    head(net, extend(net, net.conv(IMAGE, 16, (4, 4), stride=4, padding=UNPADDED)))
    return Model("milli", {"network": net.graph(size_multiple=8)})


def small_cascade(seed=0):
    """Of the MTCNN family, with an O-Net whose weights must be streamed in several parts."""
    shapes = {
        "pnet": [(6, 3, 2), (9, 3, 0), (12, 3, 0)],
        "rnet": [(8, 3, 3), (8, 3, 3), (8, 2, 0), (20, 3, 0)],
        "onet": [(8, 2, 3), (8, 3, 3), (8, 3, 2), (128, 2, 0), (200, 3, 0)],
    }
    graphs = {}
    for name, layers in shapes.items():
        net, source = IntegerBuilder(seed, image_zero_point=128), IMAGE
        for width, size, pool in layers:
            source = net.conv(source, width, (size, size), padding=UNPADDED, activation="prelu", zero_point=40)
            source = net.pool(source, pool, 2, ceil_mode=True) if pool else source
        head(net, source, gentler=8)
        graphs[name] = net.graph()
    return Model("mtcnn", graphs)
