"""A float graph as ONNX, and on ONNX Runtime."""

import os
from functools import cache
from typing import Any

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.backends.base import Backend
from milliface.errors import UsageError, needs_extra
from milliface.graph import IMAGE, Add, Concat, Depthwise, Filter, Graph, MaxPool, Node, Upsample

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read when the library loads.

with needs_extra("export", "the onnx back end"):
    import onnx
    import onnxruntime
    from onnx import helper, numpy_helper

OPSET = 17
IR_VERSION = 8


class OnnxBackend(Backend):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        if graph.is_integer:
            raise UsageError("the onnx back end runs float models: use backend native, or model milli-float")
        onnxruntime.disable_telemetry_events()
        serialised = to_onnx(graph).SerializeToString()

        @cache
        def session(threads: int) -> Any:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = threads
            options.enable_mem_pattern = False  # It would keep a plan for every size that it has seen.
            options.log_severity_level = 3
            return onnxruntime.InferenceSession(serialised, options, providers=["CPUExecutionProvider"])

        self._session = session

    def run(self, image: Pixels, threads: int = 1) -> list[Array]:
        self.graph.sizes(*image.shape[:2])
        outputs = self._session(threads).run(None, {IMAGE: self.graph.padded(image)[None]})
        return [output[0] for output in outputs]


def to_onnx(graph: Graph) -> onnx.ModelProto:
    """Takes (batch, height, width, 3) uint8 RGB, padded to the graph's multiple. Outputs are channels-last."""
    writer = _Writer()
    planar = writer.add("Cast", writer.add("Transpose", IMAGE, perm=[0, 3, 1, 2]), to=onnx.TensorProto.FLOAT)
    if any(graph.mean):
        planar = writer.add("Sub", planar, np.reshape(graph.mean, (3, 1, 1)))
    names = {IMAGE: planar}
    for node in graph.nodes:
        names[node.name] = writer.translate(node, [names[name] for name in node.inputs])
    outputs = []
    for name in graph.outputs:
        writer.nodes.append(helper.make_node("Transpose", [names[name]], [name], perm=[0, 2, 3, 1]))
        shape = ["batch", None, None, graph.channels[name]]
        outputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    image = helper.make_tensor_value_info(IMAGE, onnx.TensorProto.UINT8, ["batch", "height", "width", 3])
    return helper.make_model(
        helper.make_graph(writer.nodes, "milliface", [image], outputs, writer.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="milliface",
    )


class _Writer:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Append a node, whose inputs are names or float constants, and name its output."""
        name, sources = f"/{len(self.nodes)}/{operator}", []
        for index, source in enumerate(inputs):
            if not isinstance(source, str):
                self.constants.append(numpy_helper.from_array(source.astype(np.float32), f"{name}/{index}"))
                source = f"{name}/{index}"
            sources.append(source)
        self.nodes.append(helper.make_node(operator, sources, [name], **attributes))
        return name

    def translate(self, node: Node, inputs: list[str]) -> str:
        height, width, stride, padding = node.window
        window = {"kernel_shape": [height, width], "strides": [stride] * 2, "pads": list(padding)}
        result = inputs[0]
        if isinstance(node, MaxPool):
            return self.add("MaxPool", result, **window)
        if isinstance(node, Upsample):
            rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return self.add("Resize", result, "", np.array([1, 1, 2, 2]), mode="nearest", **rounding)
        if isinstance(node, Concat):
            return self.add("Concat", *inputs, axis=1)
        assert isinstance(node, Filter | Add)
        if isinstance(node, Filter):
            group = len(node.weight) if isinstance(node, Depthwise) else 1
            result = self.add("Conv", result, node.weight.transpose(0, 3, 1, 2), node.bias, group=group, **window)
            if node.slope is not None:
                result = self.add("PRelu", result, node.slope[:, None, None])
        if len(inputs) > 1:
            result = self.add("Add", result, inputs[1])
        return self.add("Relu", result) if node.relu else result
