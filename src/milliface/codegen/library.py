"""Compiling generated code, keeping it on disk, and calling it."""

import ctypes
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir

from milliface.codegen.instruction_sets import InstructionSet
from milliface.files import written_whole

Generator = Callable[[Any], object]
"""Writes functions into the LLVM module that it is given."""


class Library:
    """Machine code in this process. Calls into it release the GIL."""

    def __init__(self, isa: InstructionSet, generate: Generator, identity: str) -> None:
        """`identity` must tell apart everything that `generate` might write, given its source code."""
        code = _cached(isa, generate, identity)
        # In LLVM's global context: the garbage collector might free a private one before the engine.
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(isa), use_lmm=True)
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def function(self, name: str, arguments: int) -> Callable[..., int]:
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arguments)
        function = signature(self._engine.get_function_address(name))
        function.library = self  # type: ignore[attr-defined]  # The code must outlive its callers.
        return function


def compile_object(isa: InstructionSet, generate: Generator, triple: str | None = None) -> bytes:
    """An object file, for this machine unless `triple` names another."""
    source = ir.Module()
    generate(source)
    machine, module = _machine(isa, triple), binding.parse_assembly(str(source), binding.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Kernels are laid out by hand, so only tidy up: a full pipeline would reorder their sums.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(2)))
    return bytes(machine.emit_object(module))


def cache_directory() -> Path:
    if chosen := os.environ.get("MILLIFACE_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("milliface", appauthor=False)


def _machine(isa: InstructionSet, triple: str | None = None) -> Any:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    features = ",".join(f"+{feature}" for feature in isa.features)
    target = binding.Target.from_triple(triple or binding.get_process_triple())
    if triple:
        return target.create_target_machine(features=features, reloc="pic", codemodel="small")
    return target.create_target_machine(features=features, jit=True)


def _cached(isa: InstructionSet, generate: Generator, identity: str) -> bytes:
    """The object code from the cache, or compiled afresh if the entry is missing or damaged."""
    setting = (identity, isa, binding.get_process_triple(), llvmlite.__version__, _source_digest())
    key = hashlib.sha256(repr(setting).encode()).digest()
    path = cache_directory() / f"{isa.name}-{key.hex()[:32]}.bin"
    with suppress(OSError):
        entry = path.read_bytes()
        if entry[:32] == hashlib.sha256(key + entry[32:]).digest():
            return entry[32:]
    code = compile_object(isa, generate)
    with suppress(OSError), written_whole(path) as draft:  # With nowhere to write, compile on every run.
        draft.write_bytes(hashlib.sha256(key + code).digest() + code)
    return code


@cache
def _source_digest() -> str:
    paths = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
