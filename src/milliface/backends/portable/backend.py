"""What the back ends that run an exported graph have in common."""

from abc import abstractmethod

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.backends.base import Backend
from milliface.backends.portable.dequantize import encode
from milliface.backends.portable.lowering import lower
from milliface.backends.portable.splitting import HeadRanges
from milliface.graph import Graph


class PortableBackend(Backend):
    """An int8 graph runs just as it is exported. A float one runs in float32, with its heads left whole."""

    def __init__(self, graph: Graph, heads: HeadRanges | None) -> None:
        super().__init__(graph)
        self.portable = lower(graph, "int8", heads) if graph.is_integer else lower(graph, "float32")

    @abstractmethod
    def _real_outputs(self, images: Array, threads: int) -> list[Array]:
        """The portable graph's outputs, as float32, for a stack of padded images."""

    def run(self, image: Pixels, threads: int = 1) -> list[Array]:
        return [output[0] for output in self.run_batch(image[None], threads)]

    def run_batch(self, images: Array, threads: int = 1) -> list[Array]:
        graph = self.graph
        sizes = graph.sizes(*images.shape[1:3])
        parts = self._real_outputs(graph.padded(images), threads)
        if not graph.is_integer:
            return parts
        encodings = [graph.encodings[name] for name in graph.outputs]
        outputs = [
            np.zeros((len(images), *sizes[name], graph.channels[name]), encoding.dtype)
            for name, encoding in zip(graph.outputs, encodings, strict=True)
        ]
        for (_, tensor, source, channels, part), values in zip(self.portable.outputs, parts, strict=True):
            encoding, grid = encodings[source], self.portable.grids[tensor]
            if part == "scores":  # The lowest step stands for all below it, which no threshold may let through.
                values = np.where(values < grid.ends[0] + grid.scale / 2, -np.inf, values)
            real = values * encoding.scale if encoding.bits == 8 else values  # Only heads are in real units.
            outputs[source][..., channels] = encode(real, encoding, channels)
        return outputs
