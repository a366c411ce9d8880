"""From an int8 model to the program and the weights that the gateware loads."""

from collections.abc import Callable, Mapping
from typing import Any

from milliface.errors import ModelError, UsageError
from milliface.fpga import isa
from milliface.fpga.compiler.cascade import compile_mtcnn
from milliface.fpga.compiler.image import Program
from milliface.fpga.compiler.single_shot import compile_milli
from milliface.graph.model_file import Model
from milliface.models import FAMILIES
from milliface.models.family import least_logit

__all__ = ["Program", "compile_model"]

SIDES = range(16, 1024)

_COMPILERS: dict[str, tuple[Callable[[Model, tuple[int, int], int, Any, int], Program], tuple[int, int]]] = {
    "milli": (compile_milli, (240, 320)),
    "mtcnn": (compile_mtcnn, (120, 160)),
}


def compile_model(
    model: Model,
    size: tuple[int, int] | None = None,
    *,
    threshold: float | None = None,
    settings: Mapping[str, object] | None = None,
    capacity: int = isa.TABLE_SLOTS,
) -> Program:
    """Raises `ModelError`, with what does not fit, if the gateware cannot give exactly the reference's faces.

    Args:
        size: The frames' height and width. The default is 240 and 320, or for MTCNN 120 and 160.
        threshold, settings: As for a `Detector`.
        capacity: The most candidates to hold. Fewer bound the time that a crowded frame takes.
    """
    if model.family not in _COMPILERS:
        raise ModelError(f"the gateware runs the families {' and '.join(_COMPILERS)}, not {model.family}")
    if not all(graph.is_integer for graph in model.graphs.values()):
        raise ModelError("the gateware runs int8 models only; make one with `milliface quantize`")
    family, (compiler, usual) = FAMILIES[model.family], _COMPILERS[model.family]
    height, width = size or usual
    threshold = family.threshold if threshold is None else threshold
    if not 0 <= threshold <= 1:
        raise UsageError(f"the threshold must be from 0 to 1, not {threshold!r}")
    if height not in SIDES or width not in SIDES:
        raise UsageError(f"a frame's sides must be from {SIDES[0]} to {SIDES[-1]} pixels, not {width}x{height}")
    if not 0 < capacity <= isa.TABLE_SLOTS:
        raise UsageError(f"the gateware holds 1 to {isa.TABLE_SLOTS} candidates, not {capacity}")
    try:
        return compiler(model, (height, width), least_logit(threshold), family.settings(settings or {}), capacity)
    except ModelError as error:
        raise ModelError(f"this model does not fit the gateware at {width}x{height}: {error}") from error
