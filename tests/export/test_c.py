"""The C export, compiled and run: natively, and for aarch64 under qemu-user."""

import ctypes
import mmap
import platform
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milliface import Detector
from milliface.codegen.instruction_sets import host
from milliface.export.c import c_library
from milliface.export.c.entry import C_FACE
from milliface.graph import Filter
from milliface.resize import resize
from tests.export.models import int8_model
from tests.pictures import ASTRONAUT

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def needs(*programs):
    if platform.system() != "Linux" or not all(map(shutil.which, programs)):
        pytest.skip(f"needs Linux, with {' and '.join(programs)}")


def assert_equal_faces(got, wanted):
    np.testing.assert_array_equal(got["box"], wanted.boxes)
    np.testing.assert_array_equal(got["landmarks"], wanted.landmarks)
    np.testing.assert_allclose(got["score"], wanted.scores, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "tools", "runner"),
    [
        (["--isa", host().name], "", []),
        (["--target", "aarch64"], "aarch64-linux-gnu-", ["qemu-aarch64", "-cpu", "cortex-a72"]),
    ],
    ids=["native", "aarch64"],
)
def test_the_example_prints_pythons_faces(options, tools, runner, cli, detector, astronaut, tmp_path):
    needs(f"{tools}g++", *runner[:1])
    assert cli("export", "milli", "--format", "c", "-o", tmp_path, *options)[0] == 0
    library, program = tmp_path / "milliface.o", tmp_path / "detect"
    source = ASTRONAUT.with_name("detect.cpp")
    subprocess.run([f"{tools}g++", "-O2", *STRICT, "-I", tmp_path, source, library, "-o", program], check=True)
    symbols = subprocess.check_output([f"{tools}nm", "--extern-only", library], text=True)
    assert symbols.split()[1:] == ["T", "milliface_detect"]
    weights = sum(node.weight.size for node in detector.model.graphs["network"].nodes if isinstance(node, Filter))
    assert program.stat().st_size < weights + 300_000

    picture = resize(astronaut[10:226, 60:348], 480, 640).copy()  # One face for the coarse pass, and one small.
    picture[352:, :128] = resize(astronaut, 128, 128)
    emulated = [*runner, "-L", "/usr/aarch64-linux-gnu"] if runner else []
    printed = subprocess.check_output([*emulated, program], input=b"P6 640 480 255\n" + picture.tobytes())
    rows = np.array(printed.split(), np.float32).reshape(-1, 15)
    assert len(rows) >= 2
    got = {"score": rows[:, 0], "box": rows[:, 1:5], "landmarks": rows[:, 5:].reshape(-1, 5, 2)}
    assert_equal_faces(got, detector(picture))


def fenced(size):
    """Bytes of garbage that end where a page that cannot be touched begins."""
    length = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, length + mmap.PAGESIZE), np.uint8)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + length), mmap.PAGESIZE, 0)
    memory[:length] = 0xA5
    return memory[length - size : length]


class Loaded:
    """An export as a shared library with no other in it."""

    def __init__(self, model, size, folder):
        needs("cc")
        library = c_library(model, size, isa=host().name, name="other")
        (folder / "other.o").write_bytes(library.object_file)
        link = ["cc", "-shared", "-nostdlib", "-Wl,--no-undefined,--fatal-warnings", "other.o", "-o", "other.so"]
        subprocess.run(link, cwd=folder, check=True)
        self.function, word = ctypes.CDLL(folder / "other.so").other_detect, ctypes.c_int64
        self.function.argtypes = [word, word, ctypes.c_int, ctypes.c_double, word, word, word]
        self.function.restype = word
        self.workspace = fenced(int(library.header.split("OTHER_WORKSPACE_BYTES ")[1].split()[0]) + 1)[1:]

    def __call__(self, image, threshold, order=0, capacity=4096):
        faces = fenced(capacity * C_FACE.itemsize).view(C_FACE)
        memory = (self.workspace.ctypes.data, faces.ctypes.data, capacity)
        count = self.function(image.ctypes.data, image.strides[0], order, threshold, *memory)
        return None if count < 0 else faces[:count]


@pytest.mark.parametrize(("family", "size"), [("milli", (299, 301)), ("retinaface", (513, 515)), ("mtcnn", (61, 75))])
def test_every_family_gives_pythons_faces_at_any_threshold(family, size, astronaut, tmp_path):
    exported, detector = Loaded(int8_model(family), size, tmp_path), Detector(int8_model(family), threads=1)
    image = fenced(3 * size[0] * size[1]).reshape(*size, 3)
    image[:] = resize(astronaut, *size)
    assert len(exported(image, 0.1)) > 0

    @settings(max_examples=10)
    @given(st.floats(0, 1), st.booleans(), st.sampled_from([1, -1]))
    def any_call(threshold, bgr, direction):
        wanted = detector.with_options(threshold=threshold)(image[::direction], bgr=bgr)
        assert_equal_faces(exported(image[::direction], threshold, bgr), wanted[:4096])

    any_call()


def test_invalid_arguments_are_refused_and_the_capacity_is_kept_to(astronaut, tmp_path):
    exported, image = Loaded(int8_model("retinaface"), (64, 64), tmp_path), astronaut[:64, :64]
    assert exported(image, 0, capacity=2).tobytes() == exported(image, 0)[:2].tobytes() != b""
    assert len(exported(image, 0, capacity=0)) == len(exported(image, 1)) == 0
    for threshold in (-0.1, 1.1, np.nan):
        assert exported(image, threshold) is None
    assert exported(image, 0.5, order=2) is None
    assert exported(image[:, :63].copy(), 0.5) is None
    assert exported.function(0, 192, 0, 0.5, exported.workspace.ctypes.data, 0, 0) == -1
    assert exported.function(image.ctypes.data, 192, 0, 0.5, 0, 0, 0) == -1


def test_a_models_notes_stay_a_comment_in_the_header():
    needs("cc")
    notes = {"note */": "*/ #error injected\n#error again /* ??/\n\\", "name": "Zoë $name"}
    header = c_library(replace(int8_model("retinaface"), provenance=notes), (32, 32)).header
    subprocess.run(["cc", "-std=c99", *STRICT, "-fsyntax-only", "-xc", "-"], input=header, text=True, check=True)
    assert "injected" in header and header.isascii()


@pytest.mark.parametrize(
    ("target", "isa", "start", "machine"),
    [
        ("arm64-apple-macos", None, b"\xcf\xfa\xed\xfe", None),
        ("aarch64-linux-android", "neon-dot", b"\x7fELF", 183),
        ("x86-64", "ssse3", b"\x7fELF", 62),
        (None, "neon-dot", None, None),
    ],
)
def test_other_targets_get_their_own_kind_of_object(target, isa, start, machine):
    library = c_library(int8_model("retinaface"), (32, 32), target, isa)
    assert library.object_file.startswith(start or b"") and machine in (None, library.object_file[18])
    assert ("x86_64" if machine == 62 else "aarch64") in library.header
