"""Networks with random weights that between them use every operator in every way."""

from dataclasses import replace

import numpy as np

from milliface.graph import IMAGE, Add, Concat, Conv, Depthwise, Encoding, Graph, MaxPool, Upsample
from milliface.graph.arithmetic import LANE_BUDGET, in_lanes, in_quads, lane_load


class FloatBuilder:
    def __init__(self, seed=0):
        self.random, self.nodes, self.channels = np.random.default_rng(seed), [], {IMAGE: 3}

    def append(self, kind, inputs, channels, **fields):
        name = f"{kind.__name__}{len(self.nodes)}"
        self.nodes.append(kind(name=name, inputs=tuple(filter(None, inputs)), **fields))
        self.channels[name] = channels
        return name

    def filter(self, kind, source, shape, stride=1, padding=None, activation="relu", shortcut=None, **_):
        spread = (100 if source == IMAGE else 0.8) * np.prod(shape[1:]) ** 0.5
        fields = {
            "weight": (self.random.normal(size=shape) / spread).astype(np.float32),
            "bias": self.random.normal(0, 0.2, shape[0]).astype(np.float32),
            "stride": stride,
            "padding": (shape[1] // 2, shape[2] // 2) * 2 if padding is None else padding,
            "relu": activation == "relu",
            "slope": self.random.uniform(-1.3, 1.3, shape[0]).astype(np.float32) if activation == "prelu" else None,
        }
        return self.append(kind, (source, shortcut), shape[0], **fields)

    def conv(self, source, channels, size=(1, 1), **options):
        return self.filter(Conv, source, (channels, *size, self.channels[source]), **options)

    def depthwise(self, source, size=(3, 3), **options):
        return self.filter(Depthwise, source, (self.channels[source], *size, 1), **options)

    def pool(self, source, size, stride, ceil_mode):
        return self.append(MaxPool, [source], self.channels[source], size=size, stride=stride, ceil_mode=ceil_mode)

    def add(self, a, b, relu=False, **_):
        return self.append(Add, [a, b], self.channels[a], relu=relu)

    def upsample(self, source):
        return self.append(Upsample, [source], self.channels[source])

    def concat(self, *sources):
        return self.append(Concat, sources, sum(self.channels[name] for name in sources))

    def graph(self, **fields):
        read = {name for node in self.nodes for name in node.inputs}
        return Graph(tuple(self.nodes), tuple(n.name for n in self.nodes if n.name not in read), **fields)


class IntegerBuilder(FloatBuilder):
    """`group` makes weights that use the whole budget of that grouping; 0 makes them as large as int8 allows."""

    def __init__(self, seed=0, image_zero_point=0):
        super().__init__(seed)
        self.encodings = {IMAGE: Encoding(np.ones(3, np.float32), image_zero_point)}

    def append(self, kind, inputs, channels, **fields):
        name = super().append(kind, inputs, channels, **fields)
        self.encodings[name] = Encoding(np.ones(channels, np.float32), self.encodings[inputs[0]].zero_point)
        return name

    def add(self, a, b, relu=False, zero_point=0):
        name = super().add(a, b, relu)
        self.encodings[name] = replace(self.encodings[name], zero_point=zero_point)
        return name

    def filter(self, kind, source, shape, *, group=4, zero_point=0, bits=8, saturate=False, **options):
        name = super().filter(kind, source, shape, **options)
        node, random, out = self.nodes[-1], self.random, shape[0]
        weight = random.normal(size=shape)
        weight[0], weight[-1] = 1, -1  # These reach the very ends of a lane.
        if group:
            pitch = 3 if source == IMAGE else shape[3] + -shape[3] % 16
            lanes = in_lanes(in_quads(weight, pitch), group) if kind is Conv else weight.reshape(out, 1, -1)
            weight *= (LANE_BUDGET / lane_load(lanes).max(1))[:, None, None, None]
        weight = (weight if group else weight * 127).clip(-127, 127).astype(np.int8)
        flat = weight.reshape(out, -1).astype(float)
        bias = random.integers(-500, 500, out) - 64 * flat.sum(1)
        gain = 2**15 / np.linalg.norm(flat, axis=1).clip(min=2) * (100 if bits == 16 else 1)
        shift = random.integers(0, 5, out) * (kind is Conv or not group)
        rescale = np.array([(gain * 2**shift).clip(1, 32767), shift], np.int16)
        if saturate:
            bias, rescale[0], rescale[1] = (
                random.choice([-32767, 32767, 0], out),
                random.choice([1, 200, 32767], out),
                0,
            )
        negative = np.array([rescale[0] * random.uniform(-1, 1, out), random.permutation(rescale[1])], np.int16)
        if len(self.nodes) % 2:  # The quantizer gives both sides one shift, which has a path of its own.
            negative[1] = rescale[1]
        self.nodes[-1] = replace(
            node,
            weight=weight,
            bias=bias.astype(np.int32),
            slope=None,
            rescale=rescale,
            negative_rescale=None if node.slope is None else negative,
            shortcut_weight=random.integers(-128, 128, out).astype(np.int8) if node.shortcut else None,
        )
        self.encodings[name] = Encoding(np.ones(out, np.float32), zero_point, bits)
        return name

    def graph(self, **fields):
        return super().graph(encodings=self.encodings, **fields)


def convolutions(net):
    stem = net.conv(IMAGE, 24, (3, 3), activation="prelu", zero_point=40)
    for channels, group in ((1, 4), (15, 2), (16, 1), (17, 0), (32, 4), (48, 2), (65, 4), (112, 4)):
        net.conv(stem, channels, group=group)
    net.conv(IMAGE, 32, (4, 4), stride=4, padding=(1, 2, 3, 3), group=0)
    net.conv(stem, 20, (3, 3), stride=2, zero_point=9)
    net.conv(stem, 16, (1, 5), activation=None, zero_point=128, saturate=True)
    net.conv(net.conv(stem, 144), 40, (2, 1), activation=None, bits=16)
    net.conv(stem, 64, activation="prelu", bits=16, saturate=True)
    net.conv(stem, 24, (3, 3), shortcut=stem, saturate=True)
    net.conv(stem, 7, (3, 3), group=0, activation="prelu", zero_point=20)
    net.conv(net.conv(stem, 10), 16, (3, 3))
    net.conv(net.conv(stem, 28), 16, (4, 3), group=2)
    narrow = net.conv(stem, 8)
    net.conv(stem, 8, shortcut=narrow, activation=None, zero_point=77)
    return net.graph()


def depthwise_filters(net):
    for channels in (8, 32, 112):
        source = net.conv(IMAGE, channels, activation=None, zero_point=channels)
        net.conv(net.depthwise(source, activation=None, zero_point=128), channels, shortcut=source)
    source = net.conv(IMAGE, 48, activation=None, zero_point=100)
    net.depthwise(source, stride=2, activation="prelu", zero_point=30)
    net.depthwise(source, (5, 5), saturate=True)
    net.depthwise(source, (2, 4), shortcut=None, zero_point=3)
    net.depthwise(source, (1, 1), activation="prelu", zero_point=60)
    net.depthwise(source, shortcut=source)
    net.depthwise(source, group=0, activation="prelu", zero_point=99)
    return net.graph()


def pyramid(net):
    """RetinaFace's shape: leaky layers, a top-down path and context modules."""
    leaky = {"activation": "prelu", "zero_point": 25}
    fine = net.conv(net.depthwise(net.conv(IMAGE, 8, (3, 3), stride=2, **leaky), **leaky), 16, **leaky)
    middle = net.conv(net.depthwise(fine, stride=2, **leaky), 40, **leaky)
    coarse = net.conv(net.depthwise(middle, stride=2, **leaky), 40, **leaky)
    merged = net.conv(net.add(middle, net.upsample(coarse), zero_point=30), 16, (3, 3), **leaky)
    net.conv(fine, 16, shortcut=net.upsample(merged))
    net.depthwise(net.upsample(net.conv(coarse, 40)), shortcut=net.upsample(coarse))
    for level in (
        net.add(fine, net.upsample(merged), zero_point=50),
        net.add(merged, merged, relu=True, zero_point=7),
    ):
        near = net.conv(level, 10, (3, 3))
        net.conv(net.concat(net.conv(level, 70), near, net.conv(near, 5, (3, 3))), 32, activation=None, bits=16)
    return net.graph(size_multiple=8, mean=(104, 117, 123))


def cascade_stage(net):
    """MTCNN's shape: no padding, PReLU, pooling in ceil mode, and a dense layer. It needs 24x24 pixels."""
    layer = {"padding": (0, 0, 0, 0), "activation": "prelu", "zero_point": 90}
    first = net.conv(IMAGE, 28, (3, 3), **layer)
    second = net.pool(net.conv(net.pool(first, 3, 2, True), 48, (3, 3), **layer), 3, 2, True)
    net.conv(net.conv(net.conv(second, 64, (2, 2), **layer), 128, (3, 3), **layer), 16, activation=None, bits=16)
    net.pool(first, 2, 2, True)
    net.pool(first, 3, 1, False)
    return net.graph(mean=(127.5,) * 3)


NETWORKS = {
    "convolutions": convolutions,
    "depthwise": depthwise_filters,
    "pyramid": pyramid,
    "cascade": cascade_stage,
}


def smallest_side(name):
    return 24 if name == "cascade" else 1


def integer_network(name):
    return NETWORKS[name](IntegerBuilder(image_zero_point=0 if name == "depthwise" else 117))


def float_network(name):
    return NETWORKS[name](FloatBuilder())
