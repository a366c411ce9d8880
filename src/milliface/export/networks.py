"""A model as ONNX or LiteRT files, one for each of its networks."""

from collections.abc import Iterator

from milliface.backends.portable import Portable, lower
from milliface.errors import ImageError, UsageError
from milliface.export.description import METADATA_KEY, describe_network
from milliface.graph.model_file import Model
from milliface.models import FAMILIES
from milliface.models.mtcnn_networks import SIDES

Size = tuple[int, int]
"""Height and width."""

_CROPS = {name: (SIDES[name], SIDES[name]) for name in ("rnet", "onet")}
"""These networks judge crops, whatever the size of the image."""


def lowered(model: Model, precision: str) -> dict[str, Portable]:
    return {name: lower(graph, precision, FAMILIES[model.family].head_ranges) for name, graph in model.graphs.items()}


def onnx_files(model: Model, precision: str, size: Size | None) -> dict[str, bytes]:
    """By the name of each graph. With no size, they take any size and any batch."""
    from milliface.backends.onnx_writer import to_onnx, with_metadata

    return {
        name: with_metadata(
            to_onnx(portable, size and own), METADATA_KEY, describe_network(model, name, portable, own, "uint8", False)
        )
        for name, portable, own in _networks(model, precision, size)
    }


def litert_files(model: Model, precision: str, size: Size) -> dict[str, bytes]:
    from milliface.backends.litert_writer import to_litert

    files, int8 = {}, precision == "int8"
    for name, portable, own in _networks(model, precision, size):
        description = describe_network(model, name, portable, own, "uint8" if int8 else "float32", int8)
        files[name] = to_litert(portable, own or size, {METADATA_KEY: description.encode()})
    return files


def check_size(model: Model, size: Size) -> None:
    try:
        for name in model.graphs.keys() - _CROPS:
            model.graphs[name].sizes(*size)
    except ImageError as error:
        raise UsageError(f"{error}; give a larger size") from error


def _networks(model: Model, precision: str, size: Size | None) -> Iterator[tuple[str, Portable, Size | None]]:
    for name, portable in lowered(model, precision).items():
        yield name, portable, _CROPS.get(name, size)
