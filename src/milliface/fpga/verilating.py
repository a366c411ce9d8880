"""Builds the simulator with Verilator, once for each version of the gateware."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from milliface.codegen.library import cache_directory
from milliface.files import written_whole
from milliface.fpga.gateware.camera import Raster
from milliface.fpga.gateware.system import System
from milliface.fpga.verilog import to_verilog
from milliface.fpga.yowasp import ToolError

DIVISOR = 4
"""The simulated serial port's cycles in a bit."""

TRACE_DEPTH = 2
"""The system and the core, which has its blocks' ports. The engine's own signals would take 20 KB a cycle."""

_HERE = Path(__file__).parent
_HARNESS = _HERE / "harness.cpp"
_OPTIONS = """
    --cc --exe --build --prefix Vsystem --top-module milliface -o bench -CFLAGS -fPIC -LDFLAGS -shared
    -O3 --x-assign fast --x-initial fast --noassert -Wno-fatal -Wno-lint -Wno-style
    --output-split 0 --output-split-cfuncs 500
    -MAKEFLAGS OPT_FAST=-O2 -MAKEFLAGS OPT_SLOW=-O0 -MAKEFLAGS OPT_GLOBAL=-O1 -MAKEFLAGS VM_PARALLEL_BUILDS=0
"""


def missing_tools() -> list[str]:
    return [tool for tool in ("verilator", "make", "c++") if not shutil.which(tool)]


def simulator_library(trace: bool, raster: Raster) -> Path:
    sources = [*sorted((_HERE / "gateware").glob("*.py")), _HERE / "isa.py", _HARNESS, Path(__file__)]
    key = hashlib.sha256(f"{trace} {raster} {version('amaranth')}".encode())
    for source in sources:
        key.update(source.read_bytes())
    library = cache_directory() / f"gateware-{key.hexdigest()[:32]}.so"
    if not library.exists():
        if missing := missing_tools():
            raise ToolError(f"simulating needs {', '.join(missing)}: on Debian, `apt install verilator make g++`")
        print("building the simulator, which takes a minute or two, once", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder, written_whole(library) as draft:
            shutil.copy(_build(Path(folder), trace, raster), draft)
    return library


def _build(folder: Path, trace: bool, raster: Raster) -> Path:
    (folder / "system.v").write_text(to_verilog(System(raster, DIVISOR), "milliface"))
    shutil.copy(_HARNESS, folder)
    tracing = ["--trace", "--trace-depth", str(TRACE_DEPTH)] * trace
    command = ["verilator", *_OPTIONS.split(), *tracing, "system.v", _HARNESS.name]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise ToolError(f"Verilator 5 or later is needed, and this one failed: {done.stderr.strip()[-2000:]}")
    return folder / "obj_dir" / "bench"
