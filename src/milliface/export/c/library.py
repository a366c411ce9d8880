"""Choosing the target, compiling the object file and filling in its header."""

import json
import re
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from llvmlite import binding

from milliface import __version__
from milliface.arrays import CACHE_LINE
from milliface.codegen.instruction_sets import INSTRUCTION_SETS, InstructionSet
from milliface.codegen.library import compile_object
from milliface.errors import UsageError
from milliface.export.c.driver import Driver
from milliface.export.c.entry import emit_entry
from milliface.export.c.families import emit_search
from milliface.graph.model_file import Model
from milliface.models import FAMILIES

DEFAULT_SETS = {"x86_64": "avx2", "aarch64": "neon"}
"""Nearly every CPU of each kind that is in use has these."""

_SPELLINGS = {"x86-64": "x86_64", "amd64": "x86_64", "arm64": "aarch64"}
_SYSTEMS = r"(-\w+)?-(linux(-(gnu|musl|android\d*))?|none-elf|(darwin|macosx?|ios|freebsd)[\d.]*)"


class CLibrary(NamedTuple):
    object_file: bytes
    header: str


def c_library(
    model: Model, size: tuple[int, int], target: str | None = None, isa: str | None = None, name: str = "milliface"
) -> CLibrary:
    """`target` is x86-64 or aarch64, for Linux, or an LLVM triple. By default it is this machine, or that of `isa`."""
    if not model.is_integer:
        raise UsageError("the C export is int8: make such a model with `milliface quantize`, and export that")
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise UsageError(f"the name must be a C identifier that begins with a letter, not {name!r}")
    triple, instructions = _target(target, isa)
    drivers = []

    def generate(module: Any) -> None:
        drivers.append(driver := Driver(module, instructions, model.graphs, size))
        search = driver.finish(emit_search(driver, model))
        for function in module.functions:
            if function.blocks:
                function.linkage = "internal"
        emit_entry(module, f"{name}_detect", search, size[1])

    object_file = compile_object(instructions, generate, triple)
    header = Template(Path(__file__).with_name("header.h.in").read_text()).substitute(
        name=name,
        NAME=name.upper(),
        height=size[0],
        width=size[1],
        threshold=FAMILIES[model.family].threshold,
        workspace_bytes=drivers[0].workspace_bytes + 2 * CACHE_LINE,  # To align it, and for the result's address.
        version=__version__,
        family=model.family,
        triple=triple,
        features=", ".join(instructions.features) or "nothing special",
        # Escaped as JSON allows, so that it can neither end the comment nor form a trigraph.
        provenance=json.dumps(dict(model.provenance)).replace("*", r"\u002a").replace("?", r"\u003f"),
    )
    return CLibrary(object_file, header)


def _target(target: str | None, isa: str | None) -> tuple[str, InstructionSet]:
    if isa is not None and isa not in INSTRUCTION_SETS:
        raise UsageError(f"there is no instruction set {isa!r}; choose from {', '.join(INSTRUCTION_SETS)}")
    needed = INSTRUCTION_SETS[isa].architecture if isa else ""
    triple = target or binding.get_process_triple()
    for spelling, usual in _SPELLINGS.items():
        triple = re.sub(f"^{spelling}", usual, triple)
    if not target and not triple.startswith(needed):
        triple = needed
    if not (match := re.fullmatch(f"({'|'.join(DEFAULT_SETS)})({_SYSTEMS})?", triple)):
        raise UsageError(
            f"cannot write C for {triple!r}; the target is x86-64, aarch64, or a triple for one of them on Linux, "
            "Android, macOS, iOS, FreeBSD or no system, such as aarch64-linux-android or aarch64-none-elf"
        )
    if needed not in ("", match[1]):
        raise UsageError(f"the instruction set {isa} is for {needed}, not {match[1]}")
    return triple if match[2] else f"{triple}-unknown-linux-gnu", INSTRUCTION_SETS[isa or DEFAULT_SETS[match[1]]]
