"""The detector that users call."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain, groupby, islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.backends import open_backend
from milliface.boxes import LOGIT_SHIFT, as_faces, suppress, turned_back
from milliface.contiguous import contiguous
from milliface.errors import UsageError
from milliface.faces import Faces
from milliface.graph.model_file import Model
from milliface.media.pixels import Picture, as_pixels
from milliface.models import FAMILIES, open_model
from milliface.models.family import Search, least_logit
from milliface.parallel import available_cpus, ordered_map
from milliface.resize import resize

MOST_THREADS_A_FRAME = 8
"""By default. A frame is shared out one layer at a time, and more threads would mostly wait for each other."""

MOST_BATCHES_AT_ONCE = 8
"""For a GPU. Each is held in memory while a thread prepares it, and as many again wait."""

LARGEST_BATCH = 256

MIN_FACE_SLACK = 0.8
"""A face of just `min_face` pixels may get a somewhat smaller box, which must still be reported."""


class Detector:
    """Finds faces. Threads may share one, and it can be pickled or used after a fork.

    Args:
        model: A bundled model, `milli` or `milli-float`, or the path of a model file.
        threshold: The least score to report, between 0 and 1. The default is 0.5, or for MTCNN 0.7.
        min_face: The smallest face wanted, in pixels. Above 20, the search is faster.
        threads: How many cores to use. The default is all that the process may use.
        backend: `native`, `reference`, `onnx`, `litert` or `torch`. `auto` is `native` for int8 and else `onnx`.
        device: None for the CPU, or one that the back end has, such as `cuda` or `gpu`.
        turned: Also find faces that lie on their side or upside down. It takes four times as long.
        settings: Those of the model's family, such as `{"nms": "giou"}`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model = "milli",
        *,
        threshold: float | None = None,
        min_face: float | None = None,
        threads: int | None = None,
        backend: str = "auto",
        device: str | None = None,
        turned: bool = False,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self.model = model if isinstance(model, Model) else open_model(model)
        fixed_point = any(graph.is_fixed_point for graph in self.model.graphs.values())
        chosen = "reference" if backend == "auto" and fixed_point else backend
        family = FAMILIES[self.model.family]
        self._family = family(self.model, partial(open_backend, name=chosen, device=device, heads=family.head_ranges))
        self._where: dict[str, Any] = {"backend": backend, "device": device}
        self._configure(threshold=threshold, min_face=min_face, threads=threads, turned=turned, settings=settings)

    def _configure(
        self,
        *,
        threshold: float | None,
        min_face: float | None,
        threads: int | None,
        turned: bool,
        settings: Mapping[str, object] | None,
    ) -> None:
        if threshold is not None and not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise UsageError(f"the threshold must be from 0 to 1, not {threshold!r}")
        if min_face is not None and not (isinstance(min_face, Real) and 0 < min_face < math.inf):
            raise UsageError(f"the smallest face must be a positive number of pixels, not {min_face!r}")
        if threads is not None and not (isinstance(threads, Integral) and 1 <= threads <= 1024):
            raise UsageError(f"the number of threads must be from 1 to 1024, not {threads!r}")
        self._options: dict[str, Any] = {
            "threshold": threshold,
            "min_face": min_face,
            "threads": threads,
            "turned": turned,
            "settings": dict(settings or {}),
        }
        self._settings = self._family.settings(self._options["settings"])
        self._threshold = self._family.threshold if threshold is None else float(threshold)
        self._floor, self._min_face = least_logit(self._threshold), min_face
        self._threads = int(threads or available_cpus())
        self._frame_threads = self._threads if threads else min(self._threads, MOST_THREADS_A_FRAME)

    def with_options(self, **changes: Any) -> "Detector":
        """Another `threshold`, `min_face`, `threads`, `turned` or `settings`, at no cost: the two share their model."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        other._configure(**self._options | changes)
        return other

    @property
    def threshold(self) -> float:
        return self._threshold

    @property
    def min_face(self) -> float | None:
        return self._min_face

    @property
    def threads(self) -> int:
        return self._threads

    @property
    def settings(self) -> dict[str, object]:
        """Those of the family's that were given."""
        return dict(self._options["settings"])

    def __call__(self, image: Picture, *, bgr: bool = False) -> Faces:
        """The faces in a path, encoded bytes, a PIL image or a uint8 array. `bgr` is for OpenCV's arrays."""
        if isinstance(image, np.ndarray):
            return self.find(*as_pixels(image, bgr))
        from milliface.media.images import read_photo

        photo = read_photo(image, self.scale)
        return self.find(photo.pixels, size=photo.size)

    def map(self, images: Iterable[Picture], *, bgr: bool = False) -> Iterator[Faces]:
        """The faces in each image, lazily and in order. Each thread reads and searches images of its own."""
        # An array is copied before the next is asked for: a camera loop may fill the same one again.
        single, batch_pixels = self.with_options(threads=1), self._family.batch_pixels * (not self._options["turned"])
        ahead = self._threads > 1 or batch_pixels
        held = (i.copy(order="K") if ahead and isinstance(i, np.ndarray) else i for i in images)
        if not batch_pixels:
            return ordered_map(partial(single, bgr=bgr), held, self._threads)
        batches, threads = _batches(held, batch_pixels), min(self._threads, MOST_BATCHES_AT_ONCE)
        return chain.from_iterable(ordered_map(partial(single._find_each, bgr=bgr), batches, threads))

    def find(self, pixels: Pixels, bgr: bool = False, *, size: tuple[int, int] | None = None) -> Faces:
        """The faces in `pixels`, which may be a scaled copy of a picture of `size` (height, width)."""
        size = size or (pixels.shape[0], pixels.shape[1])
        search = self._search_turned if self._options["turned"] else self._search
        return self._reported(search(self._shrunk(pixels, size), size, bgr))

    def _find_each(self, batch: list[Picture], bgr: bool) -> list[Faces]:
        """For one picture, or for arrays that are laid out alike."""
        if len(batch) == 1:
            return [self(batch[0], bgr=bgr)]
        arrays, orders = zip(*(as_pixels(array, bgr) for array in batch), strict=True)
        size = arrays[0].shape[:2]
        shrunk = [self._shrunk(pixels, size) for pixels in arrays]
        return list(map(self._reported, self._family.find_each(shrunk, self._asked(shrunk[0], size, orders[0]))))

    def _shrunk(self, pixels: Pixels, size: tuple[int, int]) -> Pixels:
        if not self._min_face:
            return pixels
        height, width = (max(round(side * self.scale), 1) for side in size)
        return resize(pixels, min(height, pixels.shape[0]), min(width, pixels.shape[1]))

    def _reported(self, found: Array) -> Faces:
        faces = as_faces(found)
        if self._min_face:
            return faces[(faces.boxes[:, 2:] - faces.boxes[:, :2]).max(1) >= MIN_FACE_SLACK * self._min_face]
        return faces

    def _asked(self, pixels: Pixels, size: tuple[int, int], bgr: bool) -> Search:
        smallest = self._min_face and self._min_face * max(pixels.shape[:2]) / max(size)
        return Search(size, self._floor, self._settings, bgr, self._frame_threads, smallest)

    def _search(self, pixels: Pixels, size: tuple[int, int], bgr: bool) -> Array:
        return self._family.find(pixels, self._asked(pixels, size, bgr))

    def _search_turned(self, pixels: Pixels, size: tuple[int, int], bgr: bool) -> Array:
        """A threshold below the model's own holds only upright and the way up that shows the most faces.

        In the other views, weak candidates are nearly all false, and would multiply the false alarms.
        """
        views = []
        for turns in range(4):
            seen = size[::-1] if turns % 2 else size
            views.append(turned_back(self._search(contiguous(np.rot90(pixels, turns)), seen, bgr), turns, seen))
        margins = [(view["rank"] >> LOGIT_SHIFT) - least_logit(self._family.threshold) for view in views]
        likeliest = np.argmax([margin.clip(min=0).sum() for margin in margins])
        views = [view if turns in (0, likeliest) else view[margins[turns] >= 0] for turns, view in enumerate(views)]
        return suppress(views, self._family.overlap, max(size))

    @property
    def scale(self) -> float:
        """The factor by which pictures are shrunk before they are searched."""
        return min(self._family.reliable_face / self._min_face, 1) if self._min_face else 1

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._where, **self._options), (self.model,)


def _batches(images: Iterable[Picture], most_pixels: int) -> Iterator[list[Picture]]:
    """Runs of like arrays. Any other picture goes alone, since its size is not known until it is read."""
    for layout, run in groupby(images, lambda i: (i.shape, i.strides, i.dtype) if isinstance(i, np.ndarray) else None):
        count = most_pixels // max(math.prod(layout[0][:2]), 1) if layout else 1
        while batch := list(islice(run, min(max(count, 1), LARGEST_BATCH))):
            yield batch
