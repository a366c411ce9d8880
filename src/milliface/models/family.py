"""What every model family offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from milliface.arrays import Array, Pixels
from milliface.backends.base import FRACTION_BITS, PREDICTION_SIZE, Backend
from milliface.graph import Graph
from milliface.graph.checks import require
from milliface.graph.model_file import Model
from milliface.models.building import State
from milliface.models.settings import read_settings

OpenBackend = Callable[[Graph], Backend]


class Search(NamedTuple):
    """What is asked of a family for one image."""

    size: tuple[int, int]
    """The height and width of the picture, of which the image may be a scaled copy."""
    floor: int
    """The least logit to report, in 256ths."""
    settings: Any
    bgr: bool = False
    threads: int = 1
    smallest: float | None = None
    """The smallest face wanted, in pixels of the image."""


class Family(ABC):
    """A kind of network, and the processing before and after it."""

    name: ClassVar[str]
    threshold: ClassVar[float]
    overlap: ClassVar[int] = 102
    """Suppression's IoU, in 256ths."""
    reliable_face: ClassVar[int]
    """The size in pixels to which a picture's smallest wanted face may be shrunk."""
    settings_type: ClassVar[type]
    marker: ClassVar[str]
    """How the names of some tensors in its checkpoints begin, and none in another family's."""
    head_ranges: ClassVar[Mapping[str, tuple[float, float]]]
    """The span of the logits, box values and landmark values that matter, for formats whose outputs have 8 bits.
    One output, such as `boxes_8`, may have a span of its own."""
    batch_pixels = 0
    """Images of one size are best given to `find_each` together, up to this many pixels in all."""

    @abstractmethod
    def __init__(self, model: Model, open_backend: OpenBackend) -> None: ...

    @abstractmethod
    def find(self, image: Pixels, search: Search) -> Array:
        """The `FACE`s, best first."""

    def find_each(self, images: Sequence[Pixels], search: Search) -> list[Array]:
        """`find` for several images of one size."""
        return [self.find(image, search) for image in images]

    @classmethod
    @abstractmethod
    def check(cls, model: Model) -> None:
        """Raise `ModelError` unless the graphs take and give what this family's processing relies on."""

    @classmethod
    @abstractmethod
    def graphs(cls, state: State | None) -> dict[str, Graph]:
        """The float networks, with a checkpoint's weights or with zeros."""

    @classmethod
    def untrained(cls) -> Model:
        return Model(cls.name, cls.graphs(None))

    @classmethod
    def settings(cls, given: Mapping[str, object]) -> Any:
        return read_settings(cls.settings_type, cls.name, given)


def check_heads(graph: Graph, predictions: int) -> None:
    for name in graph.outputs:
        channels = predictions * PREDICTION_SIZE
        require(graph.channels[name] == channels, f"output {name!r} must have {channels} channels")
        if encoding := graph.encodings.get(name):
            fixed_point = encoding.bits == 16 and (encoding.scale == 2.0**-FRACTION_BITS).all()
            require(fixed_point, f"output {name!r} must be int16, in 256ths")


def least_logit(threshold: float) -> int:
    """The fixed-point logit from which a score reaches the threshold."""
    if threshold in (0, 1):
        return 1 << 15 if threshold else -1 << 15
    return math.ceil(math.log(threshold / (1 - threshold)) * (1 << FRACTION_BITS))
