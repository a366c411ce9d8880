"""Writing a graph as a LiteRT flatbuffer, in built-in operators and for one size of image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from milliface import __version__
from milliface.arrays import Array
from milliface.backends.portable import Activation, Grid, Portable
from milliface.errors import needs_extra
from milliface.graph import IMAGE, Add, Concat, Conv, Depthwise, Filter, MaxPool, Node, Upsample, Window

with needs_extra("export", "LiteRT"):
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

SIGNATURE = "serving_default"

_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "PRELU": 1, "QUANTIZE": 1}
"""The version at which an operator gained int8, where that is not 2."""

_ALIGNMENT = 16


def to_litert(portable: Portable, size: tuple[int, int], metadata: Mapping[str, bytes] | None = None) -> bytes:
    """Takes (1, height, width, 3) RGB from 0 to 255. In int8 that is uint8 and the outputs are int8; else float32."""
    network = _Network(portable, size)
    for node in portable.graph.nodes:
        network.translate(node)
    outputs = {output.name: network.tensors[output.tensor] for output in portable.outputs}
    return network.file.serialise({IMAGE: network.image}, outputs, metadata or {})


class _Buffer(schema.BufferT):  # type: ignore[misc]
    def Pack(self, builder: Any) -> Any:
        """Aligned as the schema asks, which its generated Python leaves out. Microcontrollers read weights in place."""
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


class _File:
    """The tables of a model with one subgraph. Tensors are known by their numbers."""

    def __init__(self) -> None:
        self._buffers, self._tensors, self._operators = [_Buffer()], list[Any](), list[Any]()
        self._codes: dict[tuple[str, int], int] = {}

    def tensor(self, name: str, shape: Sequence[int], dtype: Any, quantization: Any = None, buffer: int = 0) -> int:
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        self._tensors.append(
            schema.TensorT(shape=np.array(shape, np.int32), type=kind, buffer=buffer, name=name, hasRank=True)
        )
        self._tensors[-1].quantization = quantization
        return len(self._tensors) - 1

    def constant(self, values: Array, quantization: Any = None) -> int:
        name = f"constant_{len(self._buffers)}"
        return self.tensor(name, values.shape, values.dtype, quantization, self._buffer(values.tobytes()))

    def operator(self, kind: str, version: int, inputs: Sequence[int], output: int, options: Any = None) -> int:
        code = self._codes.setdefault((kind, version), len(self._codes))
        operator = schema.OperatorT(opcodeIndex=code, inputs=list(inputs), outputs=[output], builtinOptions=options)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self._operators.append(operator)
        return output

    def serialise(self, inputs: Mapping[str, int], outputs: Mapping[str, int], metadata: Mapping[str, bytes]) -> bytes:
        for name, number in outputs.items():
            self._tensors[number].name = name
        graph = schema.SubGraphT(self._tensors, list(inputs.values()), list(outputs.values()), self._operators, "main")
        ends = ([schema.TensorMapT(*entry) for entry in side.items()] for side in (inputs, outputs))
        numbers = [(getattr(schema.BuiltinOperator, kind), version) for kind, version in self._codes]
        model = schema.ModelT(
            version=3,
            operatorCodes=[
                schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), version=version, builtinCode=code)
                for code, version in numbers
            ],
            subgraphs=[graph],
            description=f"milliface {__version__}",
            metadata=[schema.MetadataT(name, self._buffer(value)) for name, value in metadata.items()],
            buffers=self._buffers,
            signatureDefs=[schema.SignatureDefT(*ends, signatureKey=SIGNATURE)],
        )
        builder = flatbuffers.Builder(1 << 20)
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _buffer(self, content: bytes) -> int:
        self._buffers.append(_Buffer(np.frombuffer(content, np.uint8)))
        return len(self._buffers) - 1


def _quantization(scales: Array | float, zero_point: int = 0, axis: int = 0) -> Any:
    scales = np.array(scales, np.float32, ndmin=1)
    zero_points = np.full(len(scales), zero_point, np.int64)
    return schema.QuantizationParametersT(scale=scales, zeroPoint=zero_points, quantizedDimension=axis)


def _signed(grid: Grid) -> Any:
    return _quantization(grid.scale, grid.zero_point - 128)


class _Network:
    def __init__(self, portable: Portable, size: tuple[int, int]) -> None:
        self.file, self.portable, self.graph, self.grids = _File(), portable, portable.graph, portable.grids
        self.sizes = self.graph.sizes(*size)
        bytes_in = (np.uint8, _quantization(1)) if self.grids else (np.float32, None)
        self.image = self.file.tensor(IMAGE, (1, *size, 3), *bytes_in)
        self.tensors = {IMAGE: self._normalised(size)}

    def _emit(
        self,
        kind: str,
        inputs: Sequence[int],
        like: str,
        options: Any = None,
        size: Sequence[int] | None = None,
        grid: Grid | None = None,
    ) -> int:
        """An operator whose output is like the tensor `like`, but for any `size` or `grid` given."""
        shape = (1, *(size or self.sizes[like]), self.graph.channels[like])
        name = f"{like}/{kind.lower()}"
        if not self.grids:
            return self.file.operator(kind, 1, inputs, self.file.tensor(name, shape, np.float32), options)
        output = self.file.tensor(name, shape, np.int8, _signed(grid or self.grids[like]))
        return self.file.operator(kind, _INT8_VERSIONS.get(kind, 2), inputs, output, options)

    def _normalised(self, size: tuple[int, int]) -> int:
        """Black is padded on before the mean is taken off."""
        pixels, raw, (height, width) = self.image, Grid(1, 0), self.sizes[IMAGE]
        if self.grids:
            pixels = self._emit("QUANTIZE", [pixels], IMAGE, size=size, grid=raw)
        if size != (height, width):
            amounts = self._amounts((0, 0, height - size[0], width - size[1]))
            pixels = self._emit("PAD", [pixels, amounts], IMAGE, grid=raw)
        if any(self.graph.mean):
            mean = self.graph.mean[0] if self.grids else self.graph.mean  # An NPU holds one number in a register.
            less_mean = self._operand(np.array(np.negative(mean), np.float32), Grid(1, 255))
            pixels = self._emit("ADD", [pixels, less_mean], IMAGE, schema.AddOptionsT())
        return pixels

    def translate(self, node: Node) -> None:
        kind, inputs, options = self._operator(node, [self.tensors[name] for name in node.inputs])
        if isinstance(node, Filter | Add) and node.relu:
            options.fusedActivationFunction = schema.ActivationFunctionType.RELU
        self.tensors[node.name] = self._emit(kind, inputs, node.name, options)

    def _operator(self, node: Node, inputs: list[int]) -> tuple[str, list[int], Any]:
        if isinstance(node, Add):
            return "ADD", inputs, schema.AddOptionsT()
        if isinstance(node, Concat):
            return "CONCATENATION", inputs, schema.ConcatenationOptionsT(axis=3)
        if isinstance(node, Upsample) and not self.grids:
            # XNNPACK has no nearest-neighbour resize. NPUs have, and some of them lack this.
            name = node.inputs[0]
            copies = self.file.tensor(
                f"{name}/copies", (1, *self.sizes[name], 4 * self.graph.channels[name]), np.float32
            )
            self.file.operator("CONCATENATION", 1, 4 * inputs, copies, schema.ConcatenationOptionsT(axis=3))
            return "DEPTH_TO_SPACE", [copies], schema.DepthToSpaceOptionsT(blockSize=2)
        if isinstance(node, Upsample):
            size = self.file.constant(np.array(self.sizes[node.name], np.int32))
            return "RESIZE_NEAREST_NEIGHBOR", [*inputs, size], schema.ResizeNearestNeighborOptionsT()
        if isinstance(node, Activation):
            if node.leak:
                return "LEAKY_RELU", inputs, schema.LeakyReluOptionsT(node.leak)
            slopes = self._operand(node.slope[None, None], Grid.covering(node.slope.min(), node.slope.max()))
            return "PRELU", [*inputs, slopes], None
        if self.grids and isinstance(node, Conv) and node.window == Window(4, 4, 4):
            node, inputs = self._in_two_steps(node, inputs[0])
        source, padding = self._padded(node, inputs[0])
        window = {"padding": padding, "strideW": node.window.stride, "strideH": node.window.stride}
        if isinstance(node, MaxPool):
            return (
                "MAX_POOL_2D",
                [source],
                schema.Pool2DOptionsT(filterWidth=node.size, filterHeight=node.size, **window),
            )
        assert isinstance(node, Filter)
        inputs = [source, *self._weights(node)]
        if isinstance(node, Depthwise):
            return "DEPTHWISE_CONV_2D", inputs, schema.DepthwiseConv2DOptionsT(depthMultiplier=1, **window)
        return "CONV_2D", inputs, schema.Conv2DOptionsT(**window)

    def _in_two_steps(self, node: Conv, source: int) -> tuple[Conv, list[int]]:
        """An Ethos-U55 strides by 3 at most, and else takes a command for each pixel. So gather 2x2 pixels first."""
        name, (out, _, _, read) = node.inputs[0], node.weight.shape
        grid, shape = self.grids[name], (1, *(side // 2 for side in self.sizes[name]), 4 * read)
        identity = self.file.constant(np.eye(4 * read, dtype=np.int8).reshape(-1, 2, 2, read), _quantization(1))
        zeros = self.file.constant(np.zeros(4 * read, np.int32), _quantization(1))
        gathered = self.file.tensor(f"{node.name}/gathered", shape, np.int8, _signed(grid))
        options = schema.Conv2DOptionsT(padding=schema.Padding.VALID, strideW=2, strideH=2)
        self.file.operator("CONV_2D", _INT8_VERSIONS["CONV_2D"], [source, identity, zeros], gathered, options)
        weight = node.weight.reshape(out, 2, 2, 2, 2, read).swapaxes(2, 3).reshape(out, 2, 2, -1)
        return replace(node, weight=weight, stride=2), [gathered]

    def _padded(self, node: Node, source: int) -> tuple[int, int]:
        """LiteRT knows no padding, and the padding that it calls SAME. Any other takes an operator of its own."""
        name, (*kernel, stride, padding) = node.inputs[0], node.window
        size, cells = np.array(self.sizes[name]), np.array(self.sizes[node.name])
        before = np.array(padding[:2])
        after = ((cells - 1) * stride + kernel - before - size).clip(min=0)
        if not (before.any() or after.any()):
            return source, schema.Padding.VALID
        if (cells == -(-size // stride)).all() and (before == (before + after) // 2).all():
            return source, schema.Padding.SAME
        kind, inputs = "PAD", [source, self._amounts((*before, *after))]
        if isinstance(node, MaxPool):
            lowest = self._operand(np.array(np.finfo(np.float16).min, np.float32), self.grids.get(name))
            kind, inputs = "PADV2", [*inputs, lowest]
        return self._emit(kind, inputs, name, size=(before + size + after).tolist()), schema.Padding.VALID

    def _amounts(self, padding: Sequence[int]) -> int:
        top, left, bottom, right = padding
        return self.file.constant(np.array([(0, 0), (top, bottom), (left, right), (0, 0)], np.int32))

    def _operand(self, values: Array, grid: Grid | None) -> int:
        if self.grids and grid:
            return self.file.constant(np.asarray(grid.encode(values) ^ 128).view(np.int8), _signed(grid))
        return self.file.constant(values)

    def _weights(self, node: Filter) -> list[int]:
        axis = 3 if isinstance(node, Depthwise) else 0
        weight = node.weight.swapaxes(0, axis)
        if self.grids:
            scales = self.portable.weight_scales[node.name]
            arrays = (weight, axis), (node.bias, 0)
            return [self.file.constant(values, _quantization(scales, axis=along)) for values, along in arrays]
        if self.portable.precision == "float16":
            return [
                self._from_float16(weight, f"{node.name}/weight"),
                self._from_float16(node.bias, f"{node.name}/bias"),
            ]
        return [self.file.constant(weight), self.file.constant(node.bias)]

    def _from_float16(self, values: Array, name: str) -> int:
        stored, widened = (
            self.file.constant(values.astype(np.float16)),
            self.file.tensor(name, values.shape, np.float32),
        )
        return self.file.operator("DEQUANTIZE", 3, [stored], widened)
