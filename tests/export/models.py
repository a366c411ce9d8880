"""Small models of each family with random weights. They find many faces in noise, which suits comparisons."""

from dataclasses import replace
from functools import cache

import numpy as np

from milliface.compress.quantize import quantize_graph
from milliface.graph import IMAGE
from milliface.graph.model_file import Model
from milliface.models import open_model
from tests.networks import FloatBuilder
from tests.pictures import iou, noise

FAMILY_NAMES = ("milli", "retinaface", "mtcnn")


def _head(net, source, predictions, offsets, landmarks=True, **options):
    net.conv(source, 16 * predictions, activation=None, **options)
    gains = np.tile([3, *[offsets] * 4, *[offsets * landmarks] * 10, 0], predictions).astype(np.float32)
    head = net.nodes[-1]
    net.nodes[-1] = replace(head, weight=head.weight * gains[:, None, None, None], bias=head.bias * gains)


def _retinaface():
    net, level = FloatBuilder(), IMAGE
    for stride in (2, 4, 8, 16, 32):
        level = net.conv(level, 8, (3, 3), stride=2, activation="prelu")
        net.nodes[-1] = replace(net.nodes[-1], slope=np.full(8, 0.1, np.float32))
        if stride >= 8:
            _head(net, level, 2, 0.5)
    return {"network": net.graph(size_multiple=32, mean=(123, 117, 104))}


def _mtcnn():
    graphs, valid = {}, {"padding": (0, 0, 0, 0)}
    for name, pools in (("pnet", 1), ("rnet", 2), ("onet", 3)):
        net = FloatBuilder(seed=pools)
        level = net.conv(IMAGE, 8, (3, 3), activation="prelu", **valid)
        for _ in range(pools):
            level = net.pool(level, 2, 2, ceil_mode=True)
        _head(net, level, 1, 0.03, landmarks=name == "onet", size=(5, 5) if name == "pnet" else (6, 6), **valid)
        graphs[name] = net.graph(mean=(127.5,) * 3)
    return graphs


@cache
def float_model(family):
    if family == "milli":
        return open_model("milli-float")
    return Model(family, {"retinaface": _retinaface, "mtcnn": _mtcnn}[family]())


@cache
def int8_model(family):
    if family == "milli":
        return open_model("milli")
    crops = [noise(64, 64, kind, seed) for seed in range(2) for kind in ("uniform", "extremes")]
    return Model(family, {name: quantize_graph(graph, crops) for name, graph in float_model(family).graphs.items()})


def matches(boxes, wanted, least_iou):
    """For each wanted box that one of `boxes` overlaps by enough, the numbers of the two."""
    pairs = [(iou(boxes, box).argmax(), number) for number, box in enumerate(wanted)]
    return np.array([pair for pair in pairs if iou(boxes[pair[0]], wanted[pair[1]]) >= least_iou]).T
