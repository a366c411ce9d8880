import ctypes
import gc
import mmap
import sys
import threading

import numpy as np
import pytest

from milliface.arrays import address
from milliface.backends.native import NativeBackend, backend, program
from milliface.backends.reference import ReferenceBackend
from milliface.errors import ImageError, UsageError
from milliface.graph import IMAGE
from milliface.models import open_model
from tests.networks import IntegerBuilder, float_network, integer_network
from tests.pictures import noise


@pytest.fixture(scope="module")
def native():
    return NativeBackend(open_model("milli").graphs["network"])


def ordered(candidates):
    return np.sort(candidates, order=["output", "row", "column"]).tobytes()


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@pytest.mark.parametrize("size", [(250, 500), (1500, 333), (40, 4500)])
def test_threads_and_strips_change_nothing(native, size, threads, monkeypatch):
    monkeypatch.setattr(program, "SHARED_STRIP_PIXELS", 1 << 14)
    image = noise(*size)
    expected = ReferenceBackend(native.graph).run(image)
    for _ in range(5):
        for got, wanted in zip(native.run(image, threads), expected, strict=True):
            np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("floor", [-32768, -1200, 32768])
def test_candidates_are_the_references(native, floor):
    image = noise(300, 421)
    expected = ReferenceBackend(native.graph).candidates(image, floor, bgr=True)
    assert ordered(native.candidates(image, floor, bgr=True, threads=2)) == ordered(expected)


def test_no_candidate_is_lost_when_the_list_overflows(monkeypatch):
    monkeypatch.setattr(backend, "FIRST_CAPACITY", 5)
    net = IntegerBuilder()
    net.conv(net.conv(IMAGE, 20), 32, (3, 3), activation=None, bits=16)  # Two predictions a cell.
    graph, image = net.graph(), noise(50, 60)
    expected = ReferenceBackend(graph).candidates(image, 0)
    assert len(expected) > 100
    assert ordered(NativeBackend(graph).candidates(image, 0)) == ordered(expected)


def test_working_memory_does_not_grow_with_height(native):
    sizes = {native.program.plan(height, 4096, 1, whole_outputs=False).arena_bytes for height in (2160, 9000, 60000)}
    assert len(sizes) == 1
    assert sizes.pop() < 8e6


def test_stale_memory_is_never_read(native):
    image = noise(130, 70)
    first = native.run(image)
    for workspace in native._idle:
        workspace.arena[:] = np.random.default_rng(0).integers(0, 256, len(workspace.arena))
    assert all(map(np.array_equal, first, native.run(image)))


@pytest.mark.skipif(sys.platform != "linux", reason="uses mprotect")
@pytest.mark.parametrize("bgr", [False, True])
def test_nothing_is_read_past_the_image(native, bgr):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address(pages) + mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    for width in range(1, 70):
        image = pages[mmap.PAGESIZE - 6 * width : mmap.PAGESIZE].reshape(2, width, 3)
        assert len(native.candidates(image, -32768, bgr=bgr)) == 21 * -(-width // 32)


def test_an_interruption_leaves_the_helpers_usable(native):
    def interrupt():
        raise KeyboardInterrupt

    image = noise(300, 300)
    with pytest.raises(KeyboardInterrupt):
        native.candidates(image, -1200, threads=2, meanwhile=interrupt)
    assert ordered(native.candidates(image, -1200, threads=2)) == ordered(native.candidates(image, -1200))


def test_helpers_end_with_their_back_end(native):
    before = set(threading.enumerate())
    other = NativeBackend(native.graph)
    other.run(noise(300, 300), threads=3)
    assert len(set(threading.enumerate()) - before) == 2
    del other
    gc.collect()
    assert not set(threading.enumerate()) - before


def test_refusals():
    with pytest.raises(UsageError, match="milliface quantize"):
        NativeBackend(float_network("cascade"))
    with pytest.raises(ImageError, match="cannot take 10x10"):
        NativeBackend(integer_network("cascade")).run(noise(10, 10))
