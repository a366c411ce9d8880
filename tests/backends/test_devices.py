"""Choosing a device, and what is said when it is absent or cannot do everything."""

import os
import pickle
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest

from milliface import Detector
from milliface.backends import litert, onnx, open_backend, pool, torch
from milliface.backends.devices import Device
from milliface.errors import ImageError, UsageError
from tests.networks import FloatBuilder, float_network
from tests.pictures import ASTRONAUT, noise

# The interface of a LiteRT delegate library. This one loads if it is told to, and takes no operator.
IDLE_DELEGATE = """
#include <string.h>
static int prepare(void *context, void *delegate) { return 0; }
static struct { void *data; int (*prepare)(void *, void *); void *rest[8]; } delegate = {0, prepare};
void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
    if (count == 1 && !strcmp(keys[0], "power") && !strcmp(values[0], "on")) return &delegate;
    report("the power is off");
    return 0;
}
void tflite_plugin_destroy_delegate(void *delegate) {}
"""


@pytest.fixture(scope="module")
def idle_delegate(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    path = tmp_path_factory.mktemp("delegate") / "idle.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=IDLE_DELEGATE, text=True, check=True)
    return path


def assert_same_faces(got, wanted, pixels):
    assert len(got) == len(wanted) > 0
    np.testing.assert_allclose(got.boxes, wanted.boxes, atol=pixels)
    np.testing.assert_allclose(got.landmarks, wanted.landmarks, atol=pixels)
    np.testing.assert_allclose(got.scores, wanted.scores, atol=0.05)


@pytest.mark.parametrize("backend", ["onnx", "litert", "torch"])
@pytest.mark.parametrize(("model", "pixels"), [("milli", 6), ("milli-float", 0.2)])
def test_every_back_end_finds_the_same_face_and_says_nothing(backend, model, pixels, astronaut, capfd):
    detector = pickle.loads(pickle.dumps(Detector(model, backend=backend, device="cpu", threads=1)))
    wanted = Detector(model, threads=1)(astronaut)
    assert_same_faces(detector(astronaut), wanted, pixels)
    assert_same_faces(detector(astronaut[..., ::-1].copy(), bgr=True), wanted, pixels)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("backend", ["native", "reference", "onnx", "litert", "torch"])
def test_an_absent_device_is_an_error_that_lists_those_present(backend, cli):
    status, output, errors = cli("detect", ASTRONAUT, "--backend", backend, "--device", "abacus")
    assert (status, output) == (2, "")
    assert errors.startswith(f"there is no device 'abacus' on the {backend} back end") and "choose from cpu" in errors


@pytest.mark.parametrize(
    ("backend", "device"),
    [
        ("onnx", "azure"),
        ("onnx", 0),
        ("onnx", "cpu,fast"),
        ("onnx", "cpu,a=b"),
        ("litert", "cpu,a=b"),
        ("torch", "cpu,precision=int4"),
    ],
)
def test_malformed_and_remote_devices_are_refused(backend, device):
    with pytest.raises(UsageError):
        Detector(backend=backend, device=device)


def test_a_devices_options_and_permission_are_read():
    device = Device("/opt/a+b/lib.so,mode=x=y+cpu", "litert")
    assert (device.name, device.options, device.may_fall_back) == ("/opt/a+b/lib.so", {"mode": "x=y"}, True)


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_is_listed_but_does_not_start_is_not_replaced_by_the_cpu(monkeypatch):
    if "cuda" in onnx.providers():
        pytest.skip("this ONNX Runtime has CUDA")
    listed = ["CUDAExecutionProvider", *onnxruntime.get_available_providers()]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    with pytest.raises(UsageError, match="'cuda' did not start on the onnx back end"):
        Detector("milli-float", device="cuda")


def test_what_a_delegate_leaves_to_the_cpu_is_refused_or_reported(idle_delegate, caplog):
    net = FloatBuilder()
    net.pool(net.conv(net.conv("image", 4), 4), 2, 2, False)
    graph, image = net.graph(), noise(8, 8)
    with pytest.raises(UsageError, match="the power is off"):
        open_backend(graph, "litert", f"{idle_delegate},power=off")
    with pytest.raises(UsageError, match=r"would leave 2 CONV_2D, 1 MAX_POOL_2D to the CPU; .*power=on\+cpu"):
        open_backend(graph, "litert", f"{idle_delegate},power=on").run(image)
    allowed = open_backend(graph, "litert", f"{idle_delegate},power=on+cpu")
    np.testing.assert_allclose(allowed.run(image), open_backend(graph, "reference").run(image), atol=1e-5)
    allowed.run(noise(4, 4))
    assert caplog.messages == [f"partial delegation: {idle_delegate} leaves 2 CONV_2D, 1 MAX_POOL_2D to the CPU"]


def test_what_an_execution_provider_leaves_to_the_cpu_is_refused_or_reported(caplog):
    if "qnn" not in onnx.providers():
        pytest.skip("needs onnxruntime-qnn")
    device, image = "qnn,offload_graph_io_quantization=1", noise(32, 32)
    with pytest.raises(UsageError, match="qnn would leave 9 DequantizeLinear to the CPU"):
        Detector(backend="onnx", device=device)(image)
    Detector(backend="onnx", device=f"{device}+cpu")(image)
    assert caplog.messages == ["partial delegation: qnn leaves 9 DequantizeLinear to the CPU"]


ACCELERATORS = {
    ("litert", "gpu"): litert.has_gpu,
    ("onnx", "qnn"): lambda: "qnn" in onnx.providers(),
    ("onnx", "cuda"): lambda: "cuda" in onnx.providers() and "cuda" in torch.devices(),
    ("torch", "cuda"): lambda: "cuda" in torch.devices(),
    ("torch", "mps"): lambda: "mps" in torch.devices(),
}


@pytest.mark.parametrize(("backend", "device"), ACCELERATORS)
def test_an_accelerator_that_is_here_finds_the_same_face(backend, device, astronaut):
    if not ACCELERATORS[backend, device]():
        pytest.skip(f"{backend} has no {device} here")
    model, part = "milli" if device == "qnn" else "milli-float", astronaut[:224, 128:320]
    assert_same_faces(Detector(model, backend=backend, device=device)(part), Detector(model)(part), 6)


@pytest.mark.parametrize("threads", [1, 2])
def test_torch_in_float16_and_in_batches_as_on_a_gpu(astronaut, threads, monkeypatch):
    detector = Detector("milli-float", backend="torch", device="cpu,precision=float16,batch=1", threads=threads)
    frames = [astronaut[:300, left : left + 300] for left in (0, 40, 90)]
    frames += [np.zeros((300, 300, 3), np.uint8), ASTRONAUT, astronaut[:200, 100:300, ::-1].copy()[..., ::-1]]
    batches, survivors = [], torch.TorchBackend._survivors
    monkeypatch.setattr(
        torch.TorchBackend, "_survivors", lambda *call: batches.append(len(call[1])) or survivors(*call)
    )
    found, exact = list(detector.map(frames)), Detector("milli-float")
    assert max(batches) == 3 and [len(faces) for faces in found] == [1, 1, 1, 0, 1, 1]
    for faces, frame in zip(found, frames, strict=True):
        if len(faces):
            assert_same_faces(faces, exact(frame), 2)


def test_a_bad_array_among_batches_is_refused():
    detector = Detector(backend="torch", device="cpu,batch=1", threads=1)
    with pytest.raises(ImageError, match="float64"):
        list(detector.map([np.zeros((8, 8, 3))] * 2))


def test_torch_lists_the_candidates_that_the_reference_does():
    net = FloatBuilder()
    fine = net.conv("image", 8, (3, 3), stride=2)
    net.conv(fine, 32, activation=None)
    net.conv(fine, 16, (3, 3), stride=2, activation=None)
    graph, images = net.graph(size_multiple=4, mean=(1, 2, 3)), list(noise(33, 14).reshape(3, 11, 14, 3))
    backends = (open_backend(graph, name) for name in ("torch", "reference"))
    for got, wanted in zip(*(each.candidates_of_each(images, 20, bgr=True) for each in backends), strict=True):
        assert got[["output", "row", "column"]].tolist() == wanted[["output", "row", "column"]].tolist() != []
        np.testing.assert_allclose(got["values"], wanted["values"], atol=1)


def test_threads_may_share_litert():
    backend, images = open_backend(float_network("pyramid"), "litert"), list(noise(384, 24).reshape(16, 24, 24, 3))
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(backend.run, images))
    for got, image in zip(together, images, strict=True):
        assert all(map(np.array_equal, got, backend.run(image)))


def test_the_pool_reuses_networks_but_not_too_many_nor_across_a_fork(monkeypatch):
    made = []
    networks = pool.Pool(lambda size, threads: made.append(size))
    large = (pool.PIXELS_KEPT, 2)
    for size in ((1, 1), (2, 2), (1, 1), large, large, (3, 3), large):
        with networks.borrowed(size, 1):
            pass
    assert made == [(1, 1), (2, 2), large, (3, 3), large]
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with networks.borrowed(large, 1):
        assert len(made) == 6
