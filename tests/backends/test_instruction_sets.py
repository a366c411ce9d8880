"""Every instruction set against the reference, bit for bit."""

import shutil
import subprocess
from functools import cache, partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milliface import Detector
from milliface.backends.native import NativeBackend, program
from milliface.backends.native.scheduler import emit_program
from milliface.backends.reference import ReferenceBackend
from milliface.codegen.instruction_sets import INSTRUCTION_SETS
from milliface.codegen.library import compile_object
from milliface.models import open_model
from tests import emulation
from tests.networks import NETWORKS, integer_network, smallest_side
from tests.pictures import ASTRONAUT, noise

KINDS = ("uniform", "extremes", "black", "white")


@pytest.fixture(params=INSTRUCTION_SETS)
def isa(request, monkeypatch, tmp_path):
    return lambda: emulation.use(request.param, monkeypatch, tmp_path)


def assert_same(native, image):
    expected = ReferenceBackend(native.graph).run(image)
    for name, got, wanted in zip(native.graph.outputs, native.run(image), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, f"{name} at {image.shape}", strict=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_equals_the_reference(isa, name, monkeypatch):
    isa()
    monkeypatch.setattr(program, "STRIP_PIXELS", 1)  # The shallowest strips, so that every ring wraps.
    native, least = NativeBackend(integer_network(name)), smallest_side(name)
    for extra in range(10):  # Below, at and above every tile of pixels.
        assert_same(native, noise(least + 2, least + extra, KINDS[extra % 2], extra))
    for kind in KINDS:
        assert_same(native, noise(least + 41, least + 150, kind))

    @settings(max_examples=12)
    @given(st.integers(least, 70), st.integers(least, 70), st.sampled_from(KINDS), st.integers(0, 99))
    def any_shape(height, width, kind, seed):
        assert_same(native, noise(height, width, kind, seed))

    any_shape()


@cache
def reference_faces():
    return Detector(backend="reference", threshold=0.02)(ASTRONAUT)


def test_whole_detections_are_the_same(isa, astronaut):
    expected = reference_faces()
    isa()
    detector = Detector(threshold=0.02, threads=1)
    assert len(expected) > 3
    assert detector(np.asfortranarray(astronaut)) == expected
    assert detector(astronaut[..., ::-1].copy(), bgr=True) == expected


@pytest.mark.parametrize("name", NETWORKS)
def test_the_networks_exercise_their_whole_range(name):
    outputs = ReferenceBackend(integer_network(name)).run(noise(64, 64))
    assert np.median([len(np.unique(output)) for output in outputs]) > 200


@pytest.mark.skipif(not shutil.which("x86_64-linux-gnu-objdump"), reason="needs binutils")
@pytest.mark.parametrize(("name", "expected"), [("avx-vnni", "{vex} vpdpbusd %ymm"), ("avx512-vnni", "vpdpbusd %zmm")])
def test_vnni_compiles_to_its_own_instructions(name, expected, tmp_path):
    isa = INSTRUCTION_SETS[name]
    for graph in (open_model("milli").graphs["network"], integer_network("pyramid")):
        generate = partial(emit_program, isa=isa, kernels=program.Program(graph, isa).kernels)
        (tmp_path / "code.o").write_bytes(compile_object(isa, generate, "x86_64-unknown-linux-gnu"))
        listing = subprocess.check_output(["x86_64-linux-gnu-objdump", "-dt", tmp_path / "code.o"], text=True)
        assert expected in listing
        assert ("%zmm" in listing) == (name == "avx512-vnni")
        assert "*UND*" not in listing  # It calls no library.
