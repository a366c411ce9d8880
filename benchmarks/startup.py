"""Time and peak memory of `milliface detect PHOTO` as a whole process. Linux only."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.timing import print_table

# A child starts with its parent's peak memory, so this process must stay small: another one makes the photos.
MAKE_PHOTO = "import sys; from PIL import Image; Image.open(sys.argv[1]).resize({}).save(sys.argv[2], quality=92)"
LIBRARIES = "import numpy, llvmlite.binding, PIL.JpegImagePlugin"


def measure(command: list[object], cache: Path) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    environment, start = os.environ | {"MILLIFACE_CACHE_DIR": str(cache)}, time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path, help="scaled to each size")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    detect = [Path(sys.executable).with_name("milliface"), "detect"]
    with tempfile.TemporaryDirectory() as name:
        folder, commands = Path(name), {}
        for size, kind in (((1024, 768), "JPEG"), ((4096, 2160), "JPEG"), ((4096, 2160), "PNG")):
            path = folder / f"{size[0]}.{kind}"
            subprocess.run([sys.executable, "-c", MAKE_PHOTO.format(size), options.photo, path], check=True)
            commands[f"{size[0]}x{size[1]} {kind}"] = [*detect, path]
        runs = {"The very first run, which compiles": [measure(next(iter(commands.values())), folder)]}
        commands["Python importing NumPy, llvmlite and Pillow"] = [sys.executable, "-c", LIBRARIES]
        for _ in range(options.rounds):
            for label, command in commands.items():
                runs.setdefault(label, []).append(measure(command, folder))
    rows = ([label, f"{median(t for t, _ in r):.2f}", f"{max(m for _, m in r):.0f}"] for label, r in runs.items())
    print_table(["", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()
