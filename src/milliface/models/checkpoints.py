"""Turning a trainer's checkpoint, which holds only weights, into a float model."""

import hashlib
from pathlib import Path

from milliface.arrays import Array
from milliface.errors import ModelError
from milliface.graph.checks import check
from milliface.graph.model_file import METADATA_KEY, Model, read_safetensors
from milliface.models import FAMILIES, model_path, open_model
from milliface.models.building import State
from milliface.models.mtcnn_networks import SIDES
from milliface.models.torch_file import is_torch_file, read_torch_file

MTCNN_FILES = [f"{name}.pt" for name in SIDES]

EXPECTED = (
    "expected RetinaFace's mobilenet0.25_Final.pth, the folder that holds MTCNN's"
    f" {', '.join(MTCNN_FILES)}, or a milli state dict"
)


def import_model(name: str) -> Model:
    """A checkpoint as a model. A model file, or a bundled name, is taken as it is."""
    path = model_path(name)
    files = checkpoint_files(path)
    if missing := [file.name for file in files if not file.is_file()]:
        raise ModelError(f"{path}: has no {' or '.join(missing)}; {EXPECTED}")
    state: dict[str, Array] = {}
    if path.is_dir():
        state = {f"{file.stem}.{key}": tensor for file in files for key, tensor in read_torch_file(file).items()}
    elif is_torch_file(path):
        state = read_torch_file(path)
    else:
        try:
            state, metadata = read_safetensors(path)
        except ModelError as error:
            raise ModelError(f"{path}: neither a PyTorch nor a safetensors file; {EXPECTED}") from error
        if METADATA_KEY in metadata:
            return open_model(path)
    sources = (f"{file.name}, sha256 {hashlib.sha256(file.read_bytes()).hexdigest()}" for file in files)
    return _build(state, path, {"checkpoint": "; ".join(sources)})


def checkpoint_files(path: Path) -> list[Path]:
    return [path / name for name in MTCNN_FILES] if path.is_dir() else [path]


def _build(state: State, path: Path, provenance: dict[str, str]) -> Model:
    family = next((each for each in FAMILIES.values() if any(key.startswith(each.marker) for key in state)), None)
    if family is None:
        raise ModelError(f"{path}: its tensors are not those of a known network; {EXPECTED}")
    try:
        model = Model(family.name, family.graphs(state), provenance)
        for graph in model.graphs.values():
            check(graph)
        family.check(model)
    except (IndexError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: not a {family.name} checkpoint: {error}; {EXPECTED}") from error
    return model
