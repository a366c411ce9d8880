"""Running a graph on LiteRT: with XNNPACK, its GPU accelerator, or a vendor's delegate."""

import atexit
import ctypes
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from milliface.arrays import Array
from milliface.backends.devices import CPU, Device
from milliface.backends.hush import hushed
from milliface.backends.pool import Pool
from milliface.backends.portable import HeadRanges, lower
from milliface.backends.portable.backend import PortableBackend
from milliface.errors import UsageError, needs_extra
from milliface.graph import IMAGE, Conv, Graph

with needs_extra("export", "the litert back end"):
    from ai_edge_litert import compiled_model, interpreter

    from milliface.backends.litert_writer import to_litert

GPU = "gpu"
_ACCELERATORS = compiled_model.HardwareAccelerator

_NARRATION, _ANYTHING = rb"INFO: |WARNING: \[|[IW]\d{4} |Warning: |error: XDG_|$|\xe2\x94\x94 ", b""
"""LiteRT's C++ tells of each step on standard error, and its Python has no setting to stop that."""

Network = Callable[[Array], list[Array]]
"""From one image to the outputs, as the file has them."""


class LiteRtBackend(PortableBackend):
    """A file has one input size, so one is written and loaded for each size that comes."""

    def __init__(self, graph: Graph, device: str | None = None, heads: HeadRanges | None = None) -> None:
        super().__init__(graph, heads)
        self._device, self._networks = Device(device, "litert"), Pool(self._load)
        if self._device.name in (CPU, GPU):
            self._device.take_no_options()
        else:
            self._delegate()
        if self._device.name == GPU and not has_gpu():
            raise self._device.absent(_devices(), "LiteRT found no graphics adapter that it can use")

    def _real_outputs(self, images: Array, threads: int) -> list[Array]:
        grids, tensors = self.portable.grids, self.portable.graph.outputs
        with self._networks.borrowed(images.shape[1:3], threads) as network:
            each = [network(image[None].astype(np.uint8 if grids else np.float32, copy=False)) for image in images]
        outputs = [np.concatenate(values) for values in zip(*each, strict=True)]
        if not grids:
            return outputs
        return [
            (values.astype(np.float32) + (128 - grids[name].zero_point)) * grids[name].scale
            for name, values in zip(tensors, outputs, strict=True)
        ]

    def _load(self, size: tuple[int, int], threads: int) -> Network:
        model = to_litert(self.portable, size)
        return self._on_gpu(model) if self._device.name == GPU else self._interpreted(model, threads)

    def _delegate(self) -> Any:
        try:
            ctypes.CDLL(self._device.name)  # If this failed inside LiteRT, it would print a traceback of its own.
            return interpreter.load_delegate(self._device.name, self._device.options)
        except (AttributeError, OSError, ValueError) as error:
            raise self._device.absent(_devices(), error) from error

    def _interpreted(self, model: bytes, threads: int) -> Network:
        settings: dict[str, Any] = {"model_content": model, "num_threads": threads}
        if self._device.name != CPU:
            settings["experimental_delegates"] = [self._delegate()]
            settings["experimental_op_resolver_type"] = interpreter.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        try:
            with hushed(_NARRATION):
                loaded = interpreter.Interpreter(**settings)
                loaded.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise UsageError(f"{self._device.name} cannot run this model: {error}") from error
        if self._device.name != CPU:
            self._device.leaves_to_cpu(partitions(loaded)[1])
        source, outputs = loaded.get_input_details()[0]["index"], [o["index"] for o in loaded.get_output_details()]

        def network(image: Array) -> list[Array]:
            loaded.set_tensor(source, image)
            loaded.invoke()
            return [loaded.get_tensor(output) for output in outputs]

        return network

    def _on_gpu(self, model: bytes) -> Network:
        dtype, float32 = np.int8 if self.graph.is_integer else np.float32, self.graph.precision != "float16"
        if not (compiled := _wholly_on_gpu(model, float32)):
            self._device.leaves_to_cpu(None)
        with hushed(_NARRATION):
            compiled = compiled or _compiled(model, float32, _ACCELERATORS.GPU | _ACCELERATORS.CPU)
            source, outputs = compiled.create_input_buffers(0), compiled.create_output_buffers(0)
            shapes = [output.get_tensor_details()["shape"] for output in outputs]
            outputs[0].read(np.prod(shapes[0]), dtype)  # The first reading has more to tell.

        def network(image: Array) -> list[Array]:
            with _gpu_lock:
                source[0].write(image)
                compiled.run_by_index(0, source, outputs)
                return [o.read(np.prod(shape), dtype).reshape(shape) for o, shape in zip(outputs, shapes, strict=True)]

        return network


def partitions(loaded: Any) -> tuple[int, list[str]]:
    """For an interpreter: how many parts of the graph a delegate took, and the operators that it left.

    LiteRT lists the delegate's parts after the operators that they replace, so the last to write a tensor makes it.
    """
    makers = {tensor: operator for operator in loaded._get_ops_details() for tensor in operator["outputs"]}
    waiting, used = [output["index"] for output in loaded.get_output_details()], {}
    while waiting:
        if (operator := makers.get(waiting.pop())) and operator["index"] not in used:
            used[operator["index"]] = operator["op_name"]
            waiting.extend(operator["inputs"])
    left = [kind for kind in used.values() if kind != "DELEGATE"]
    return len(used) - len(left), left


_gpu_lock = threading.Lock()


def _devices() -> list[str]:
    return [CPU, *[GPU] * has_gpu(), "or the path of a delegate library"]


@cache
def has_gpu() -> bool:
    """The only way to ask is to compile something."""
    layer = Conv(name="layer", inputs=(IMAGE,), weight=np.ones((4, 1, 1, 3), np.float32), bias=np.ones(4, np.float32))
    with hushed(_ANYTHING):
        return _wholly_on_gpu(to_litert(lower(Graph((layer,), (layer.name,)), "float32"), (8, 8)), True) is not None


def _wholly_on_gpu(model: bytes, float32: bool) -> Any:
    """Or None. The CPU is not offered, since LiteRT might count what XNNPACK takes as accelerated."""
    try:
        with hushed(_NARRATION):
            compiled = _compiled(model, float32, _ACCELERATORS.GPU)
    except RuntimeError:
        return None
    return compiled if compiled.is_fully_accelerated() else None


def _compiled(model: bytes, float32: bool, accelerators: Any) -> Any:
    options = compiled_model.Options(accelerators, gpu_options=compiled_model.GpuOptions(enforce_f32=float32))
    with _gpu_lock:
        return compiled_model.CompiledModel.from_buffer(model, environment=_environment(), options=options)


@cache
def _environment() -> Any:
    environment = compiled_model.Environment.create()
    atexit.register(hushed(_NARRATION)(environment.close))
    return environment
