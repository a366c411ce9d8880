"""The gateware as Verilog."""

import tempfile
from inspect import cleandoc
from pathlib import Path
from typing import Any

from amaranth import Shape
from amaranth.back import rtlil
from amaranth.lib.wiring import In

from milliface import __version__
from milliface.fpga.gateware.core import Core
from milliface.fpga.yowasp import run_tool

MODULE = "milliface_core"


def to_verilog(design: Any, name: str, ecp5: bool = False) -> str:
    """As `amaranth.back.verilog` writes it, but without needing a second Yosys."""
    with tempfile.TemporaryDirectory() as folder:
        text = rtlil.convert(design, name=name, platform=object() if ecp5 else None, emit_src=False)
        Path(folder, "design.il").write_text(text)
        script = "read_rtlil design.il; proc -nomux -norom; memory_collect; write_verilog -noattr -norename design.v"
        run_tool("yosys", Path(folder), "-q", "-p", script)
        return Path(folder, "design.v").read_text()


def core_verilog(ecp5: bool = False) -> str:
    """The core alone. With `ecp5` it instantiates that family's multipliers and block RAMs, and else needs no cells."""
    core = Core()
    ports = [
        f"    {'input' if member.flow == In else 'output':6} {Shape.cast(member.shape).width:2}  {'__'.join(path)}"
        for path, member, _ in core.signature.flatten(core)
    ]
    lines = [
        f"{MODULE}: the face detector of milliface {__version__}. `rst` is synchronous and active high.",
        "",
        *cleandoc(Core.__doc__ or "").splitlines(),
        "",
        "Besides `clk` and `rst`, with their widths:",
        *ports,
    ]
    return "".join(f"// {line}".rstrip() + "\n" for line in lines) + "\n" + to_verilog(core, MODULE, ecp5)
