"""What only a new process can show: the time to initialise a detector, and the memory that it needs."""

import json
import pickle
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from milliface.arrays import Pixels
from milliface.cost.latency import medians
from milliface.detector import Detector
from milliface.errors import MeasurementError


def startup(make: Callable[[], Detector], frame: Pixels, starts: int) -> dict[str, float]:
    """The medians of `init_ms` and, except on Windows, `peak_mb`. `make` must be picklable."""
    job, results = pickle.dumps((make, frame), protocol=5), []
    for _ in range(starts):
        child = subprocess.run([sys.executable, "-P", "-m", __name__], input=job, capture_output=True)
        if child.returncode:
            *_, cause = f"exit status {child.returncode}", *child.stderr.decode(errors="replace").splitlines()
            raise MeasurementError(f"a new process could not run the detector ({cause}); --starts 0 does without one")
        results.append(json.loads(child.stdout.splitlines()[-1]))
    return medians(results)


def _measure(make: Callable[[], Detector], frame: Pixels) -> dict[str, float]:
    """Most back ends prepare for a size when they first meet it, so what the first detection takes extra counts."""
    start = time.perf_counter()
    detector = make()
    opened = time.perf_counter()
    detector(frame)
    first = time.perf_counter()
    detector(frame)
    extra = (first - opened) - (time.perf_counter() - first)
    return {"init_ms": 1000 * (opened - start + max(extra, 0)), **_peak_memory()}


def _peak_memory() -> dict[str, float]:
    if sys.platform == "darwin":
        import resource

        return {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}
    status = Path("/proc/self/status")  # On Linux, `getrusage` would give the parent's peak if that was higher.
    found = re.search(rb"VmHWM:\s*(\d+) kB", status.read_bytes()) if status.exists() else None
    return {"peak_mb": int(found[1]) * 1024 / 1e6} if found else {}


if __name__ == "__main__":
    print(json.dumps(_measure(*pickle.load(sys.stdin.buffer))))
