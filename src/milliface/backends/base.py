"""What every back end offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.errors import UsageError
from milliface.graph import Graph

FRACTION_BITS = 8
"""A detection head's values are int16 with this many bits after the point."""

PREDICTION_SIZE = 16
"""A head has this many channels for each prediction. The first is the score's logit."""

CANDIDATE = np.dtype([("output", "i8"), ("row", "i8"), ("column", "i8"), ("values", "i2", PREDICTION_SIZE)])
"""A prediction that passed the threshold. `column` counts predictions, of which a cell may have several."""


class Backend(ABC):
    """Runs one graph on images of any size. Any number of threads may share it."""

    runs_fixed_point = False
    batch_pixels = 0
    """Images of one size are best given to `candidates_of_each` together, up to this many pixels in all."""

    def __init__(self, graph: Graph) -> None:
        if graph.is_fixed_point and not self.runs_fixed_point:
            raise UsageError("16-bit fixed point runs only on the reference back end; use that, or another precision")
        self.graph = graph

    @abstractmethod
    def run(self, image: Pixels, threads: int = 1) -> list[Array]:
        """The graph's outputs for an RGB image, each (height, width, channels)."""

    def candidates(
        self,
        image: Pixels,
        floor: int,
        *,
        bgr: bool = False,
        threads: int = 1,
        meanwhile: Callable[[], object] | None = None,
    ) -> Array:
        """The predictions whose fixed-point logit is at least `floor`: `CANDIDATE`s, in no set order.

        `meanwhile` is called once, on this thread, while any others that the back end has are at work.
        """
        if meanwhile:
            meanwhile()
        return self._listed(self.run(image[..., ::-1] if bgr else image, threads), floor)

    def candidates_of_each(self, images: Sequence[Pixels], floor: int, *, bgr: bool = False) -> list[Array]:
        """`candidates` for several images of one size."""
        return [self.candidates(image, floor, bgr=bgr) for image in images]

    def run_batch(self, images: Array) -> list[Array]:
        """The graph's outputs for one or more RGB images of one size, each (images, height, width, channels)."""
        return [np.stack(outputs) for outputs in zip(*map(self.run, images), strict=True)]

    def screen(self, images: Array, floor: int, *, bgr: bool = False) -> Array:
        """`candidates` for a batch of images that each give one cell. A candidate's `row` is its image's number."""
        return self._listed(self.run_batch(images[..., ::-1] if bgr else images), floor)

    def layer_seconds(self, image: Pixels, floor: int, runs: int) -> list[dict[str, float]]:
        """For each run, the time that each layer took on one thread. Empty if the runtime does not tell.

        Fused layers go by the name of one of them, and work that belongs to no layer by a name of the runtime's.
        """
        return []

    def _listed(self, outputs: list[Array], floor: int) -> Array:
        found = []
        for index, output in enumerate(outputs):
            predictions = output.reshape(len(output), -1, PREDICTION_SIZE)
            rows, columns = np.nonzero(self._fixed_point(predictions[..., 0]) >= floor)
            kept = np.empty(len(rows), CANDIDATE)
            kept["output"], kept["row"], kept["column"] = index, rows, columns
            kept["values"] = self._fixed_point(predictions[rows, columns])
            found.append(kept)
        return np.concatenate(found)

    def _fixed_point(self, values: Array) -> Array:
        return values if self.graph.is_integer else np.rint(values * (1 << FRACTION_BITS)).clip(-32768, 32767)
