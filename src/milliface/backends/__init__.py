"""Back ends run a graph. None of them knows which model it is running."""

from milliface.backends.base import Backend
from milliface.errors import UsageError
from milliface.graph import Graph

BACKENDS = ("auto", "native", "reference", "onnx")


def open_backend(graph: Graph, name: str = "auto", device: str | None = None) -> Backend:
    if name not in BACKENDS:
        raise UsageError(f"there is no back end {name!r}; choose from {', '.join(BACKENDS)}")
    if device not in (None, "cpu"):
        raise UsageError(f"there is no device {device!r} on the {name} back end; choose from cpu")
    if name == "native" or (name == "auto" and graph.is_integer):
        from milliface.backends.native import NativeBackend

        return NativeBackend(graph)
    if name == "reference":
        from milliface.backends.reference import ReferenceBackend

        return ReferenceBackend(graph)
    from milliface.backends.onnx import OnnxBackend

    return OnnxBackend(graph)
