"""The model families, and the models that come with milliface."""

import os
from pathlib import Path

from milliface.errors import ModelError
from milliface.graph.checks import require
from milliface.graph.model_file import Model, load_model
from milliface.models.family import Family
from milliface.models.milli import Milli
from milliface.models.mtcnn import Mtcnn
from milliface.models.retinaface import RetinaFace

FAMILIES: dict[str, type[Family]] = {family.name: family for family in (Milli, RetinaFace, Mtcnn)}

WEIGHTS = Path(__file__).parent / "weights"
BUNDLED = ("milli", "milli-float")


def model_path(name: str | os.PathLike[str]) -> Path:
    """The file of a bundled model, or else the path itself."""
    path = WEIGHTS / f"{name}.safetensors" if name in BUNDLED else Path(name)
    if not path.exists():
        raise ModelError(f"{path}: no such model file; the bundled models are {', '.join(BUNDLED)}")
    return path


def open_model(name: str | os.PathLike[str]) -> Model:
    """A bundled model or a model file, checked against its family."""
    path = model_path(name)
    model = load_model(path)
    try:
        require(model.family in FAMILIES, f"its family, {model.family!r}, is unknown; upgrade milliface")
        FAMILIES[model.family].check(model)
    except ModelError as error:
        raise ModelError(f"{path}: not a usable model: {error}") from error
    return model
