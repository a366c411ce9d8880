"""What every back end offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.graph import Graph

FRACTION_BITS = 8
"""A detection head's values are int16 with this many bits after the point."""

PREDICTION_SIZE = 16
"""A head has this many channels for each prediction. The first is the score's logit."""

CANDIDATE = np.dtype([("output", "i8"), ("row", "i8"), ("column", "i8"), ("values", "i2", PREDICTION_SIZE)])
"""A prediction that passed the threshold. `column` counts predictions, of which a cell may have several."""


class Backend(ABC):
    """Runs one graph on images of any size. Any number of threads may share it."""

    def __init__(self, graph: Graph) -> None:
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
        found = []
        for index, output in enumerate(self.run(image[..., ::-1] if bgr else image, threads)):
            if not self.graph.is_integer:
                output = np.rint(output * (1 << FRACTION_BITS)).clip(-32768, 32767)
            predictions = output.reshape(len(output), -1, PREDICTION_SIZE)
            rows, columns = np.nonzero(predictions[..., 0] >= floor)
            kept = np.empty(len(rows), CANDIDATE)
            kept["output"], kept["row"], kept["column"] = index, rows, columns
            kept["values"] = predictions[rows, columns]
            found.append(kept)
        return np.concatenate(found)
