"""Back ends run a graph. None of them knows which model it is running."""

from collections.abc import Mapping

from milliface.backends.base import Backend
from milliface.errors import UsageError
from milliface.graph import Graph

BACKENDS = ("auto", "native", "reference", "onnx", "litert", "torch")


def open_backend(
    graph: Graph,
    name: str = "auto",
    device: str | None = None,
    heads: Mapping[str, tuple[float, float]] | None = None,
) -> Backend:
    """`heads` has the range of each part of a prediction, for the back ends whose int8 outputs have 8 bits."""
    if name not in BACKENDS:
        raise UsageError(f"there is no back end {name!r}; choose from {', '.join(BACKENDS)}")
    if name == "auto":
        name = "native" if graph.is_integer else "onnx"
    if name == "onnx":
        from milliface.backends.onnx import OnnxBackend

        return OnnxBackend(graph, device, heads)
    if name == "litert":
        from milliface.backends.litert import LiteRtBackend

        return LiteRtBackend(graph, device, heads)
    if name == "torch":
        from milliface.backends.torch import TorchBackend

        return TorchBackend(graph, device)
    if device not in (None, "cpu"):
        raise UsageError(
            f"there is no device {device!r} on the {name} back end; choose from cpu, or use onnx, litert or torch"
        )
    if name == "reference":
        from milliface.backends.reference import ReferenceBackend

        return ReferenceBackend(graph)
    from milliface.backends.native import NativeBackend

    return NativeBackend(graph)
