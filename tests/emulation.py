"""Running generated code for instruction sets that this CPU lacks."""

import ctypes
import shutil
import subprocess
from dataclasses import asdict
from functools import cache

import numpy as np
import pytest

from milliface import arrays, boxes, contiguous, resize
from milliface.backends.native import backend, program
from milliface.backends.native.records import JOB
from milliface.codegen.emitter import I16, I32
from milliface.codegen.instruction_sets import INSTRUCTION_SETS, X86, supported
from milliface.codegen.library import compile_object
from milliface.models import cascade, single_shot

GENERATORS = (backend, boxes, cascade, contiguous, resize, single_shot)

BASE = 0x1000_0000

# Maps standard input at BASE, calls `entry` with the twelve words there, and puts its result in the first.
START = f"""
.globl _start
_start:
    mov x0, #{BASE}; mov x1, #0x10000000; mov x2, #3; mov x3, #0x11; mov x4, #0; mov x5, #0; mov x8, #222; svc #0
    mov x19, x0
    ldp x0, x1, [x19, #80]; stp x0, x1, [sp, #-16]!
    ldp x0, x1, [x19, #64]; stp x0, x1, [sp, #-16]!
    ldp x0, x1, [x19]; ldp x2, x3, [x19, #16]; ldp x4, x5, [x19, #32]; ldp x6, x7, [x19, #48]
    bl entry
    str x0, [x19]
    mov x0, #0; mov x8, #93; svc #0
"""

QEMU_CPUS = {"neon": "cortex-a72", "neon-dot": "cortex-a76"}
"""The Raspberry Pi 4's and the Pi 5's. The first traps on a dot-product instruction."""


def use(name, monkeypatch, folder):
    """Make milliface generate code for the named instruction set, and run it as best this machine can."""
    isa = INSTRUCTION_SETS[name]
    if isa not in supported():
        if isa.architecture == "aarch64":
            _use_qemu(isa, monkeypatch, folder)
        elif INSTRUCTION_SETS["avx2"] in supported():
            isa = ModelledVnni(**asdict(isa) | {"features": ("avx2",)})
        else:
            pytest.skip(f"cannot run {name} here")
    for module in GENERATORS:
        monkeypatch.setattr(module, "host", lambda: isa)
        for cached in {"_function", "_library"} & set(vars(module)):
            monkeypatch.setattr(module, cached, cache(getattr(module, cached).__wrapped__))


class ModelledVnni(X86):
    """VNNI's kernels and weight layout, with the missing instructions spelt out as Intel's manual defines them."""

    def pin(self, value):
        return value

    def instruction(self, name, result, first, second):
        if first.view(I16).lanes < 32:
            return super().instruction(name, result, first, second)
        halves = np.arange(first.lanes).reshape(2, -1)
        low, high = (
            X86.instruction(self, name, result, first.shuffle(h), first.like(second).shuffle(h)) for h in halves
        )
        return low.shuffle(range(2 * low.lanes), high)

    def vpdpbusd(self, sums, activations, weights):
        x, w = activations.view(I32), weights.view(I32)
        for byte in range(4):
            sums = sums + (x.unsigned_shift(8 * byte) & 255) * ((w << (24 - 8 * byte)) >> 24)
        return sums


def _use_qemu(isa, monkeypatch, folder):
    if not all(map(shutil.which, ("qemu-aarch64", "aarch64-linux-gnu-as", "aarch64-linux-gnu-ld"))):
        pytest.skip("needs qemu-user and binutils-aarch64-linux-gnu")
    subprocess.run(["aarch64-linux-gnu-as", "-o", folder / "start.o"], input=START, text=True, check=True)
    memory = _GuestMemory()

    class Library:
        def __init__(self, isa, generate, identity):
            self.path = folder / f"{len(list(folder.iterdir()))}.o"
            self.path.write_bytes(compile_object(isa, generate, "aarch64-unknown-linux-gnu"))

        def function(self, name, arguments):
            executable = self.path.with_suffix(f".{name}")
            link = [
                "aarch64-linux-gnu-ld",
                f"--defsym=entry={name}",
                folder / "start.o",
                self.path,
                "-o",
                executable,
            ]
            subprocess.run(link, check=True)
            return lambda *words: memory.call(["qemu-aarch64", "-cpu", QEMU_CPUS[isa.name], executable], words, folder)

    for module in GENERATORS:
        monkeypatch.setattr(module, "Library", Library)
        monkeypatch.setattr(module, "address", memory.address)
    monkeypatch.setattr(program, "address", memory.address)


class _GuestMemory:
    """Learns of each array when its address is taken, and copies those that a call can reach there and back."""

    def __init__(self):
        self.owners = {}

    def address(self, array):
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        self.owners[np.lib.array_utils.byte_bounds(owner)] = owner
        return arrays.address(array)

    def call(self, command, words, folder):
        image, placed = bytearray(128), {}

        def relocate(word):
            for (low, high), owner in self.owners.items():
                if low <= word < high:
                    if low not in placed:
                        placed[low] = len(image), high - low, owner
                        image.extend(ctypes.string_at(low, high - low) + bytes(-(high - low) % 64))
                        if owner.dtype == JOB:
                            at = placed[low][0]
                            moved = [relocate(int(field)) for field in owner.view(np.int64)]
                            image[at : at + JOB.itemsize] = np.array(moved, np.int64).tobytes()
                    return BASE + placed[low][0] + word - low
            return word

        image[: 8 * len(words)] = np.array([relocate(int(word)) for word in words], np.int64).tobytes()
        (folder / "memory").write_bytes(image)
        with (folder / "memory").open("r+b") as file:
            subprocess.run(command, stdin=file, check=True)
        after = (folder / "memory").read_bytes()
        for low, (at, size, owner) in placed.items():
            if owner.dtype != JOB and owner.flags.writeable:
                ctypes.memmove(low, after[at : at + size], size)
        return int.from_bytes(after[:8], "little", signed=True)
