"""Face detection in milliseconds and milliwatts.

>>> from milliface import Detector
>>> faces = Detector()("photo.jpg")
>>> faces.boxes, faces.scores, faces.landmarks
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from milliface.errors import ImageError, MillifaceError, ModelError

if TYPE_CHECKING:
    from milliface.detector import Detector
    from milliface.edit.cropping import align, crop
    from milliface.edit.drawing import draw
    from milliface.edit.hiding import anonymize
    from milliface.edit.tracking import Tracker, track
    from milliface.faces import Faces

__all__ = [
    "Detector",
    "Faces",
    "ImageError",
    "MillifaceError",
    "ModelError",
    "Tracker",
    "align",
    "anonymize",
    "crop",
    "draw",
    "track",
]
__version__ = "0.1.0"

_MODULES = {
    "Detector": "detector",
    "Faces": "faces",
    "Tracker": "edit.tracking",
    "align": "edit.cropping",
    "anonymize": "edit.hiding",
    "crop": "edit.cropping",
    "draw": "edit.drawing",
    "track": "edit.tracking",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line can configure NumPy before it loads."""
    if name not in _MODULES:
        raise AttributeError(f"module 'milliface' has no attribute {name!r}")
    return getattr(import_module(f"milliface.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
