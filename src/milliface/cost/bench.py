"""Everything that `milliface bench` measures, for one model and one frame."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from milliface.arrays import Pixels
from milliface.cost.latency import Method, latency, repeat, thread_settings
from milliface.cost.profile import Profile, stage_milliseconds
from milliface.cost.startup import startup
from milliface.detector import Detector

PROFILED_RUNS = 10


def bench(
    make: "partial[Detector]", frame: Pixels, threads: Iterable[int], method: Method, *, layers: bool = False
) -> list[dict[str, Any]]:
    """A record for each number of threads. What is measured only on one thread is the same in all of them."""
    detector, runs = make(threads=1), min(method.runs, PROFILED_RUNS)
    faces, profile = len(detector(frame)), Profile(detector, frame)
    # A detector each, so that the threads of the last one have gone, and do not spin beside these.
    times = {count: latency(partial(make(threads=count), frame), method) for count in sorted(set(threads))}
    named = thread_settings({count: figures["median_ms"] for count, figures in times.items()})
    subject = {
        "precision": "+".join(dict.fromkeys(graph.precision for graph in detector.model.graphs.values())),
        "backend": next((type(each.backend).__name__.removesuffix("Backend").lower() for each in profile.passes), None),
        "size": f"{frame.shape[1]}x{len(frame)}",
    }
    start = startup(partial(make, threads=1), frame, method.starts)
    repeat(partial(detector, frame), 0, method.warm_up)  # This core has been waiting, and has slowed down.
    work = {
        "faces": faces,
        "multiply_adds": profile.multiply_adds,
        "operations": 2 * profile.multiply_adds,
        **start,
        "stages_ms": stage_milliseconds(detector, frame, runs),
        **({"layers": list(profile.layers(runs))} if layers else {}),
    }
    return [
        subject | {"threads": count, "settings": [name for name in named if named[name] == count]} | figures | work
        for count, figures in times.items()
    ]
