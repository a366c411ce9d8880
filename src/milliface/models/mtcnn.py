"""MTCNN (Zhang et al., 2016): P-Net proposes windows from a pyramid, and R-Net and O-Net each judge and move them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import ClassVar

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.boxes import FACE, SUBPIXEL_BITS, best_first, boxes_of, joined, suppress
from milliface.errors import ImageError, ModelError
from milliface.graph import Graph
from milliface.graph.checks import require
from milliface.graph.model_file import Model
from milliface.models import cascade
from milliface.models.building import State
from milliface.models.family import Family, OpenBackend, Search, check_heads, least_logit
from milliface.models.mtcnn_networks import SIDES, network
from milliface.models.settings import choice, number, numbers, setting
from milliface.parallel import ordered_map
from milliface.resize import resize

SMALLEST_FACE = 20
"""In pixels, unless another is asked for."""

MOST_ENLARGEMENT = 1.5

THRESHOLDS = (0.6, 0.7)
"""P-Net's and R-Net's. They follow a lower final threshold down, as far as 0.5, or it would find nothing more."""

SUPPRESSIONS = {"scale": (126, "iou"), "pnet": (179, "iou"), "rnet": (179, "iou"), "onet": (179, "smaller")}
"""Within each scale and after each network: the overlap in 256ths, and its measure.

The first is just under a half, since windows four pixels apart overlap by exactly that and rounding would decide.
"""

FEWEST_AT_ONCE, MOST_AT_ONCE = 8, 128
"""Crops that one thread cuts and judges together."""


def _suppressions(words: list[str]) -> tuple[str, ...]:
    if words != ["none"] and not set(words) <= set(SUPPRESSIONS):
        raise ValueError
    return tuple(words)


@dataclass(frozen=True)
class Settings:
    thresholds: tuple[float, float] | None = setting(
        None, "P-Net's and R-Net's, such as 0.6,0.7", partial(numbers, low=0, high=1, counts=[2])
    )
    factor: float = number(0.709, 0.25, 0.95)
    """From each scale of the pyramid to the next."""
    scales: tuple[float, ...] | None = setting(
        None, "up to 32 factors to 2, such as 0.5,0.25", partial(numbers, low=1e-4, high=2, counts=range(1, 33))
    )
    """Fixed scales, in place of the pyramid."""
    sampling: str = choice("mean", "drop")
    nms: tuple[str, ...] = setting(tuple(SUPPRESSIONS), f"none, or some of {','.join(SUPPRESSIONS)}", _suppressions)


class Mtcnn(Family):
    name = "mtcnn"
    marker = "pnet."
    threshold = 0.7
    reliable_face = SIDES["onet"]
    settings_type = Settings
    head_ranges: ClassVar = {"scores": (-4, 16), "boxes": (-0.6, 0.6), "landmarks": (-0.1, 1.1)}

    def __init__(self, model: Model, open_backend: OpenBackend) -> None:
        self.backends = {name: open_backend(graph) for name, graph in model.graphs.items()}

    @classmethod
    def check(cls, model: Model) -> None:
        require(set(model.graphs) == set(SIDES), f"an mtcnn model has the graphs {', '.join(SIDES)}")
        for name, side in SIDES.items():
            graph = model.graphs[name]
            check_heads(graph, 1)
            try:
                sizes = graph.sizes(side, side)
            except ImageError as error:
                raise ModelError(f"{name}: {error}") from error
            one = [sizes[output] for output in graph.outputs] == [(1, 1)]
            require(one, f"{name} must make one prediction from {side}x{side} pixels")
        pnet = model.graphs["pnet"]
        require(pnet.strides[pnet.outputs[0]] == cascade.WINDOW_STRIDE, "pnet's stride must be 2")

    @classmethod
    def graphs(cls, state: State | None) -> dict[str, Graph]:
        return {name: network(name, state) for name in SIDES}

    def find(self, image: Pixels, search: Search) -> Array:
        *_, faces = self.stages(image, search)
        return faces

    def stages(self, image: Pixels, search: Search) -> Iterator[Array]:
        """The proposals that R-Net is given, then those that O-Net is given, and then the faces."""
        settings: Settings = search.settings
        seen = image.shape[0], image.shape[1]
        first, second = floors(search.floor, settings)
        levels = [
            _suppress("scale", [self._propose(image, level, size, first, search)], seen, settings)
            for level, size in enumerate(pyramid(seen, search.smallest, settings))
        ]
        proposals = cascade.squares(_suppress("pnet", levels, seen, settings), seen)
        yield proposals
        passed = self._judge("rnet", image, proposals, second, search, cascade.refine)
        proposals = cascade.squares(_suppress("rnet", passed, seen, settings), seen)
        yield proposals
        as_faces = partial(cascade.faces, seen=seen, size=search.size)
        found = self._judge("onet", image, proposals, search.floor, search, as_faces)
        yield _suppress("onet", found, search.size, settings)

    def proposals(self, image: Pixels, stages: int, smallest: float | None = None, **settings: object) -> Array:
        """(n, 4) int32 x1, y1, x2, y2, best first: the squares left after 1 or 2 stages. They may cross the edges."""
        search = Search((len(image), image.shape[1]), least_logit(self.threshold), self.settings(settings))
        found = next(islice(self.stages(image, search._replace(smallest=smallest)), stages - 1, None))
        return boxes_of(found).astype(np.int32)

    def _propose(self, image: Pixels, level: int, size: tuple[int, int], floor: int, search: Search) -> Array:
        shrunk = resize(image, *size, search.settings.sampling)
        candidates = self.backends["pnet"].candidates(shrunk, floor, bgr=search.bgr, threads=search.threads)
        return cascade.windows(candidates, level, size, (image.shape[0], image.shape[1]))

    def _judge(
        self, name: str, image: Pixels, proposals: Array, floor: int, search: Search, decode: Callable[..., Array]
    ) -> list[Array]:
        def judge(part: Array) -> Array:
            crops = cascade.cut(image, part, SIDES[name], search.settings.sampling)
            return decode(self.backends[name].screen(crops, floor, bgr=search.bgr), part)

        share = min(max(-(-len(proposals) // search.threads), FEWEST_AT_ONCE), MOST_AT_ONCE)
        parts = [proposals[first : first + share] for first in range(0, len(proposals), share)]
        return list(ordered_map(judge, parts, min(search.threads, len(parts)) or 1))


def floors(floor: int, settings: Settings) -> list[int]:
    """The least logits of P-Net and R-Net that go with O-Net's."""
    if settings.thresholds:
        return [least_logit(threshold) for threshold in settings.thresholds]
    return [min(least_logit(threshold), max(floor, 0)) for threshold in THRESHOLDS]


def pyramid(size: tuple[int, int], smallest: float | None, settings: Settings) -> list[tuple[int, int]]:
    """The height and width of each copy that P-Net searches. In the last, one window spans the shorter side."""
    window, scales = SIDES["pnet"], list(settings.scales or ())
    if not scales:
        scale, last = min(window / (smallest or SMALLEST_FACE), MOST_ENLARGEMENT), window / min(size)
        while scale >= last:
            scales.append(scale)
            scale *= settings.factor
        scales += [last] * bool(scales)
    sizes = dict.fromkeys((round(size[0] * scale), round(size[1] * scale)) for scale in scales)
    return [level for level in sizes if min(level) >= window]


def cut(image: Pixels, boxes: Array, side: int) -> Array:
    """(n, side, side, 3): (n, 4) boxes, rounded to whole pixels, as a network of the cascade is given them."""
    proposals = np.zeros(len(boxes), FACE)
    proposals["points"][:, :2] = np.rint(boxes).astype(np.int32).reshape(-1, 2, 2) << SUBPIXEL_BITS
    return cascade.cut(image, proposals, side)


def _suppress(step: str, batches: Sequence[Array], size: tuple[int, int], settings: Settings) -> Array:
    if step not in settings.nms:
        return best_first(joined(batches))
    overlap, measure = SUPPRESSIONS[step]
    return suppress(batches, overlap, max(size), measure)
