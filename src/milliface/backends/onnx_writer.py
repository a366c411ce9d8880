"""Writing a graph as ONNX, in standard operators. int8 is in the QDQ form."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from milliface import __version__
from milliface.arrays import Array
from milliface.backends.portable import Activation, Grid, Portable
from milliface.errors import needs_extra
from milliface.graph import IMAGE, Add, Concat, Depthwise, Filter, MaxPool, Node, Upsample

with needs_extra("onnx", "ONNX"):
    import onnx
    from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8

Shape = Iterable[int | str | None]


class OnnxWriter:
    """Collects nodes. An input is a tensor's name, an array, or Python numbers, which become int64 or float32."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[str, str, tuple[int, ...], bytes], onnx.TensorProto] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Append a node, and name its output."""
        name = f"/{len(self._nodes)}/{operator}"
        sources = [source if isinstance(source, str) else self.constant(source) for source in inputs]
        self._nodes.append(helper.make_node(operator, sources, [name], name, **attributes))
        return name

    def cast(self, tensor: str, dtype: type) -> str:
        return self.add("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def input(self, name: str, dtype: type, shape: Shape) -> str:
        self._inputs.append(_declare(name, dtype, shape))
        return name

    def output(self, name: str, tensor: str, shape: Shape) -> None:
        """Give a float32 tensor its public name."""
        for node in self._nodes:
            for names in (node.input, node.output):
                names[:] = [name if each == tensor else each for each in names]
        self._outputs.append(_declare(name, np.float32, shape))

    def model(self) -> onnx.ModelProto:
        return helper.make_model(
            helper.make_graph(self._nodes, "milliface", self._inputs, self._outputs, list(self._constants.values())),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="milliface",
            producer_version=__version__,
        )

    def constant(self, value: Any, owner: str = "") -> str:
        """Equal constants of one owner are stored once. QNN takes a stored tensor to have only one set of scales."""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        key = owner, array.dtype.str, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, f"/constant/{len(self._constants)}")
        return self._constants[key].name


def to_onnx(
    portable: Portable, size: tuple[int, int] | None = None, *, pads: bool = True, pixels: type = np.uint8
) -> onnx.ModelProto:
    """Takes (batch, height, width, 3) RGB from 0 to 255, and gives float32, channels last.

    With a `size` the batch is 1 and every shape is fixed. Without `pads` the caller pads to the graph's multiple.
    """
    writer, graph = OnnxWriter(), portable.graph
    image = writer.input(IMAGE, pixels, (1, *size, 3) if size else ("batch", "height", "width", 3))
    tensors = write_network(writer, portable, image, size, pads=pads)
    sizes = graph.sizes(*size) if size else {}
    for output, tensor in zip(portable.outputs, tensors, strict=True):
        cells = sizes.get(output.tensor) or (f"rows_{output.source}", f"columns_{output.source}")
        writer.output(output.name, tensor, (1 if size else "batch", *cells, len(output.channels)))
    return writer.model()


def with_metadata(model: onnx.ModelProto, key: str, text: str) -> bytes:
    helper.set_model_props(model, {key: text})
    return bytes(model.SerializeToString())


def write_network(
    writer: OnnxWriter, portable: Portable, image: str, size: tuple[int, int] | None, *, pads: bool = True
) -> list[str]:
    """From pixels to the float32 outputs, all channels last."""
    network, graph = _Network(writer, portable), portable.graph
    multiple, grid = graph.size_multiple, portable.grids.get(IMAGE)
    if pads and multiple > 1 and not size:
        missing = writer.add("Mod", writer.add("Neg", writer.add("Shape", image)), [1, multiple, multiple, 1])
        image = writer.add("Pad", image, writer.add("Concat", [0, 0, 0, 0], missing, axis=0))
    real = writer.add("DequantizeLinear", image, *_parameters(grid)) if grid else writer.cast(image, network.float)
    if size and any(side % multiple for side in size):  # After the conversion, since NPUs cannot pad plain bytes.
        amounts = [0, 0, 0, 0, 0, *(-side % multiple for side in size), 0]
        real = network.rounded(IMAGE, writer.add("Pad", real, amounts, network.float(-grid.zero_point if grid else 0)))
    planar = network.rounded(IMAGE, writer.add("Transpose", real, perm=[0, 3, 1, 2]))
    if any(graph.mean) and not grid:
        planar = writer.add("Sub", planar, np.array(graph.mean, network.float).reshape(1, 3, 1, 1))
    names = {IMAGE: planar}
    for node in graph.nodes:
        names[node.name] = network.rounded(node.name, network.translate(node, [names[name] for name in node.inputs]))
    outputs = [network.rounded(name, writer.add("Transpose", names[name], perm=[0, 2, 3, 1])) for name in graph.outputs]
    return [writer.cast(name, np.float32) for name in outputs] if portable.precision == "float16" else outputs


class _Network:
    def __init__(self, writer: OnnxWriter, portable: Portable) -> None:
        self.add, self.constant, self.portable, self.grids = writer.add, writer.constant, portable, portable.grids
        self.float = np.float16 if portable.precision == "float16" else np.float32

    def rounded(self, name: str, tensor: str) -> str:
        if not self.grids:
            return tensor
        parameters = _parameters(self.grids[name])
        return self.add("DequantizeLinear", self.add("QuantizeLinear", tensor, *parameters), *parameters)

    def translate(self, node: Node, inputs: list[str]) -> str:
        height, width, stride, padding = node.window
        window = {"kernel_shape": [height, width], "strides": [stride] * 2, "pads": list(padding)}
        if isinstance(node, MaxPool):
            return self.add("MaxPool", *inputs, **window)
        if isinstance(node, Upsample):
            rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return self.add("Resize", *inputs, "", [1.0, 1.0, 2.0, 2.0], mode="nearest", **rounding)
        if isinstance(node, Concat):
            return self.add("Concat", *inputs, axis=1)
        if isinstance(node, Activation):
            if node.leak:
                return self.add("LeakyRelu", *inputs, alpha=node.leak)
            return self.add("PRelu", *inputs, self._slopes(node))
        assert isinstance(node, Filter | Add)
        if isinstance(node, Filter):
            group = len(node.weight) if isinstance(node, Depthwise) else 1
            result = self.add("Conv", *inputs, *self._weights(node), group=group, **window)
        else:
            result = self.add("Add", *inputs)
        clamps_at_zero = self.grids and not self.grids[node.name].zero_point
        return self.add("Relu", result) if node.relu and not clamps_at_zero else result

    def _weights(self, node: Filter) -> list[Array | str]:
        weight = node.weight.transpose(0, 3, 1, 2)
        if not self.grids:
            return [weight.astype(self.float), node.bias.astype(self.float)]
        scales = self.portable.weight_scales[node.name]
        return [
            self.add(
                "DequantizeLinear",
                self.constant(values, node.name),
                scales,
                np.zeros(len(values), values.dtype),
                axis=0,
            )
            for values in (weight, node.bias)
        ]

    def _slopes(self, node: Activation) -> Array | str:
        slopes = node.slope[:, None, None]
        if not self.grids:
            return slopes.astype(self.float)
        grid = Grid.covering(slopes.min(), slopes.max())
        return self.add("DequantizeLinear", self.constant(grid.encode(slopes), node.name), *_parameters(grid))


def _parameters(grid: Grid) -> tuple[np.float32, np.uint8]:
    return np.float32(grid.scale), np.uint8(grid.zero_point)


def _declare(name: str, dtype: type, shape: Shape) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), list(shape))
