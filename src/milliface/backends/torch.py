"""Running a graph on PyTorch: in float32 on the CPU, and in float16 and in batches on a GPU."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.backends.base import CANDIDATE, FRACTION_BITS, PREDICTION_SIZE, Backend
from milliface.backends.devices import CPU, Device
from milliface.backends.portable import dequantize, encode
from milliface.backends.torch_graph import activate, run_graph, weighted_sum, without_weights
from milliface.errors import UsageError
from milliface.graph import IMAGE, Filter, Graph, Node

import torch  # isort: skip  # After `torch_graph`, which says what to install if it is missing.
from torch import Tensor  # isort: skip

GPU_BATCH_PIXELS = 64 * 640 * 480
_TYPES = {"float16": torch.float16, "float32": torch.float32}


class TorchBackend(Backend):
    """An int8 graph runs as the float graph that it stands for."""

    def __init__(self, graph: Graph, device: str | None = None) -> None:
        super().__init__(graph)
        asked = Device(device, "torch")
        if asked.name not in devices():
            raise asked.absent(devices())
        self._device, self._float_graph = torch.device(asked.name), dequantize(graph)
        self._dtype, self.batch_pixels = _settings(asked)
        self._mean = self._uploaded(np.array(self._float_graph.mean))
        self._parameters = {
            node.name: {name: self._uploaded(array) for name, array in node.parameters.items()}
            for node in self._float_graph.nodes
            if isinstance(node, Filter)
        }
        self._one_at_a_time = threading.Lock()  # For a GPU: it bounds the memory, and MPS needs it.

    def _uploaded(self, array: Array) -> Tensor:
        return torch.tensor(array, dtype=self._dtype).to(self._device)

    def run(self, image: Pixels, threads: int = 1) -> list[Array]:
        return [output[0] for output in self.run_batch(image[None], threads)]

    def run_batch(self, images: Array, threads: int = 1) -> list[Array]:
        outputs = self._apply(images, False, threads, lambda outputs: [output.float() for output in outputs])
        if not self.graph.is_integer:
            return outputs
        encodings = (self.graph.encodings[name] for name in self.graph.outputs)
        return list(map(encode, outputs, encodings))

    def candidates(
        self,
        image: Pixels,
        floor: int,
        *,
        bgr: bool = False,
        threads: int = 1,
        meanwhile: Callable[[], object] | None = None,
    ) -> Array:
        if meanwhile:
            meanwhile()
        return self._survivors([image], floor, bgr, threads)[1]

    def candidates_of_each(self, images: Sequence[Pixels], floor: int, *, bgr: bool = False) -> list[Array]:
        numbers, found = self._survivors(images, floor, bgr, 1)
        return np.split(found, np.searchsorted(numbers, np.arange(1, len(images))))

    def screen(self, images: Array, floor: int, *, bgr: bool = False) -> Array:
        numbers, found = self._survivors(images, floor, bgr, 1)
        found["row"] = numbers
        return found

    def layer_seconds(self, image: Pixels, floor: int, runs: int) -> list[dict[str, float]]:
        each: list[dict[str, float]] = []
        finish = torch.get_device_module(self._device).synchronize

        def timed(node: Node, inputs: list[Tensor]) -> Tensor:
            finish()
            start = perf_counter()
            result = self._evaluate(node, inputs)
            finish()
            each[-1][node.name] = perf_counter() - start
            return result

        with self._turn(1), torch.inference_mode():
            pixels = self._uploaded(self.graph.padded(image)[None]) - self._mean
            for _ in range(runs):
                each.append({})
                run_graph(self._float_graph, pixels, timed)
        return each

    def _survivors(self, images: Sequence[Pixels] | Array, floor: int, bgr: bool, threads: int) -> tuple[Array, Array]:
        """The candidates of all the images in turn, and the image that each is from. Nothing else leaves the device."""

        def select(outputs: list[Tensor]) -> list[Tensor]:
            predictions = torch.cat([output.reshape(len(output), -1, PREDICTION_SIZE) for output in outputs], 1)
            places = (_fixed_point(predictions[..., 0]) >= floor).nonzero()
            return [places, _fixed_point(predictions[places[:, 0], places[:, 1]]).short()]

        places, values = self._apply(images, bgr, threads, select)
        sizes, graph = self.graph.sizes(*images[0].shape[:2]), self.graph
        rows, columns = np.array([sizes[name] for name in graph.outputs]).T
        columns = columns * [graph.channels[name] // PREDICTION_SIZE for name in graph.outputs]
        starts, found = np.cumsum(rows * columns) - rows * columns, np.empty(len(places), CANDIDATE)
        found["output"] = output = np.searchsorted(starts, places[:, 1], "right") - 1
        found["row"], found["column"] = np.divmod(places[:, 1] - starts[output], columns[output])
        found["values"] = values
        return places[:, 0], found

    def _apply(
        self, images: Sequence[Pixels] | Array, bgr: bool, threads: int, pick: Callable[[list[Tensor]], list[Tensor]]
    ) -> list[Array]:
        """Run the graph, and copy back what `pick` makes of its outputs."""
        height, width = images[0].shape[:2]
        shape = (len(images), *self.graph.sizes(height, width)[IMAGE], 3)
        staged = torch.empty(shape, dtype=torch.uint8, pin_memory=self._device.type == "cuda")
        stack = staged.numpy()
        stack[:, height:], stack[:, :, width:] = 0, 0
        for padded, image in zip(stack, images, strict=True):
            padded[:height, :width] = image
        with self._turn(threads), torch.inference_mode():
            pixels = staged.to(self._device, non_blocking=staged.is_pinned())
            real = (pixels.flip(-1) if bgr else pixels).to(self._dtype)
            if any(self._float_graph.mean):
                real -= self._mean
            return [each.cpu().numpy() for each in pick(run_graph(self._float_graph, real, self._evaluate))]

    @contextmanager
    def _turn(self, threads: int) -> Iterator[None]:
        if self._device.type != CPU:
            with self._one_at_a_time:
                yield
            return
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def _evaluate(self, node: Node, inputs: list[Tensor]) -> Tensor:
        if not isinstance(node, Filter):
            return without_weights(node, inputs)
        own = self._parameters[node.name]
        return activate(node, weighted_sum(node, inputs[0], own["weight"], own["bias"]), own.get("slope"), inputs)


def devices() -> list[str]:
    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    return [CPU, *["cuda"] * bool(cards), *cards, *["mps"] * torch.backends.mps.is_available()]


def _settings(device: Device) -> tuple[torch.dtype, int]:
    """The type to compute in, and the pixels in a batch. `batch` counts pictures of 640x480."""
    options, on_gpu = dict(device.options), device.name != CPU
    precision, batch = options.pop("precision", "float16" if on_gpu else "float32"), options.pop("batch", None)
    if options or precision not in _TYPES or not (batch is None or batch.isdecimal()):
        raise UsageError(f"torch's options are precision=float16 or float32, and batch=N; not those of {device.text!r}")
    return _TYPES[precision], GPU_BATCH_PIXELS * on_gpu if batch is None else int(batch) * 640 * 480


def _fixed_point(values: Tensor) -> Tensor:
    return (values.float() * (1 << FRACTION_BITS)).round().clamp(-32768, 32767)
