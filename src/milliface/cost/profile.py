"""Where a detection's time and operations go. It watches from outside, so detections pay nothing for it."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from time import perf_counter
from types import FrameType
from typing import Any, NamedTuple

from milliface.arrays import Pixels
from milliface.backends.base import Backend
from milliface.boxes import suppress
from milliface.cost.latency import medians
from milliface.detector import Detector
from milliface.models import cascade
from milliface.models.single_shot import SingleShot
from milliface.resize import resize

OTHER = "other"
_STAGES = {
    resize.__code__: "resize",
    cascade.cut.__code__: "crop",
    SingleShot.decode.__code__: "decode",
    cascade.windows.__code__: "decode",
    cascade.refine.__code__: "decode",
    cascade.squares.__code__: "decode",
    cascade.faces.__code__: "decode",
    suppress.__code__: "suppress",
}


class Pass(NamedTuple):
    """A network was given `images` pictures like `image`."""

    network: str
    backend: Backend
    image: Pixels
    images: int
    floor: int


class Profile:
    """Watches one detection on one thread."""

    def __init__(self, detector: Detector, frame: Pixels) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        """For each stage: a network's name, `resize`, `crop`, `decode`, `suppress` or `other`."""
        self.passes: list[Pass] = []
        self._networks = {graph: name for name, graph in detector.model.graphs.items()}
        self._open: list[tuple[FrameType | None, str]] = [(None, OTHER)]
        single, before = detector.with_options(threads=1), sys.getprofile()
        self._since = perf_counter()
        sys.setprofile(self._on_event)
        try:
            single(frame)
        finally:
            sys.setprofile(before)

    def _on_event(self, frame: FrameType, event: str, _: object) -> None:
        self.seconds[self._open[-1][1]] += perf_counter() - self._since
        if event == "call" and (stage := _STAGES.get(frame.f_code) or self._network_of(frame)):
            self._open.append((frame, stage))
        elif event == "return" and frame is self._open[-1][0]:
            self._open.pop()
        self._since = perf_counter()

    def _network_of(self, frame: FrameType) -> str | None:
        if frame.f_code.co_name not in ("candidates", "screen"):
            return None
        given = frame.f_locals
        if not isinstance(backend := given.get("self"), Backend):
            return None
        network, images = self._networks[backend.graph], given["images"] if "images" in given else [given["image"]]
        self.passes.append(Pass(network, backend, images[0], len(images), given["floor"]))
        return network

    @property
    def multiply_adds(self) -> int:
        return sum(each.images * each.backend.graph.multiply_adds(*each.image.shape[:2]) for each in self.passes)

    def layers(self, runs: int) -> Iterator[dict[str, Any]]:
        """Each layer's work in all the passes, and its time where the back end tells."""
        work: Counter[tuple[str, str]] = Counter()
        seconds: dict[tuple[str, str], float] = defaultdict(float)
        for network, backend, image, images, floor in self.passes:
            for layer, count in backend.graph.layer_multiply_adds(*image.shape[:2]).items():
                work[network, layer] += images * count
            for layer, time in medians(backend.layer_seconds(image, floor, runs)).items():
                seconds[network, layer] += images * time
        for key in dict.fromkeys([*work, *seconds]):
            if work[key] or key in seconds:
                time_ms = 1000 * seconds[key] if key in seconds else None
                yield {"network": key[0], "layer": key[1], "multiply_adds": work[key], "ms": time_ms}


def stage_milliseconds(detector: Detector, frame: Pixels, runs: int) -> dict[str, float]:
    """Medians, in the order that the stages first ran."""
    seconds = medians([Profile(detector, frame).seconds for _ in range(runs)])
    return {stage: 1000 * seconds[stage] for stage in sorted(seconds, key=OTHER.__eq__)}
