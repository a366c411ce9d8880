import json
import os
import sys

import pytest

from milliface import Detector
from milliface.cost.frames import SIZES, frame_of
from milliface.cost.latency import pinned, thread_settings
from milliface.cost.profile import Profile
from milliface.models import FAMILIES
from milliface.models.mtcnn import Mtcnn
from milliface.models.mtcnn_networks import SIDES
from tests.export.models import float_model
from tests.pictures import noise

QUICK = ("--runs", 3, "--warm-up", 0, "--format", "jsonl")


@pytest.mark.parametrize(
    ("times", "balanced", "fastest"),
    [
        ({1: 68.0, 2: 45.2, 3: 36.6}, 2, 3),  # Tuokkola's Tables 2 and 3, VGA
        ({1: 181.3, 2: 124.6, 3: 100.4}, 2, 3),  # 4 and 5, FHD
        ({1: 802.2, 2: 553.3, 4: 410.2}, 2, 4),  # 4 and 5, 4K
        ({1: 1.0, 2: 9.0}, 1, 1),
    ],
)
def test_the_named_numbers_of_threads(times, balanced, fastest):
    assert thread_settings(times) == {"single": 1, "balanced": balanced, "fastest": fastest}


@pytest.mark.parametrize(("size", "operations"), [("qvga", 4.0e8), ("vga", 1.5e9), ("fhd", 1.0e10), ("4k", 4.3e10)])
def test_retinafaces_operations_are_those_of_the_thesis_table_1(size, operations):
    (graph,) = FAMILIES["retinaface"].untrained().graphs.values()
    assert 2 * graph.multiply_adds(*SIZES[size][::-1]) == pytest.approx(operations, rel=0.03)


def test_a_line_for_each_number_of_threads(cli):
    status, out, _ = cli("bench", "--size", "VGA", "--threads", 1, 2, "--starts", 1, "--layers", *QUICK)
    one, two = map(json.loads, out.splitlines())
    assert status == 0 and (one["threads"], two["threads"], one["runs"], one["size"]) == (1, 2, 3, "640x480")
    assert sorted(one["settings"] + two["settings"]) == ["balanced", "fastest", "single"]
    assert one["min_ms"] <= one["median_ms"] <= one["max_ms"] and one["init_ms"] > 0 and one["faces"] == 1
    assert sys.platform != "linux" or 20 < one["peak_mb"] < 300
    assert set(one["stages_ms"]) == {"resize", "network", "decode", "suppress", "other"}
    graph = Detector().model.graphs["network"]
    assert one["multiply_adds"] == graph.multiply_adds(480, 640) + graph.multiply_adds(60, 80)
    assert sum(layer["multiply_adds"] for layer in one["layers"]) == one["operations"] / 2


@pytest.mark.parametrize("backend", ["native", "reference", "onnx", "torch", "litert"])
def test_each_back_end_that_can_times_the_graphs_own_layers(backend):
    detector = Detector("milli" if backend == "native" else "milli-float", backend=backend)
    layers = list(Profile(detector, noise(64, 64)).layers(1))
    graph, timed = detector.model.graphs["network"], {layer["layer"] for layer in layers if layer["ms"] is not None}
    assert sum(layer["multiply_adds"] for layer in layers) == graph.multiply_adds(64, 64)
    assert not timed if backend == "litert" else {graph.nodes[0].name, *graph.outputs} <= timed


def test_a_cascades_work_follows_its_proposals():
    model, frame = float_model("mtcnn"), noise(48, 64)
    detector = Detector(model, backend="reference", threshold=0.5, settings={"thresholds": (0.1, 0.1)})
    profile = Profile(detector, frame)
    for stages, name in enumerate(("rnet", "onet"), 1):
        wanted = Mtcnn.proposals(detector._family, frame, stages, thresholds=(0.1, 0.1))
        passes = [each for each in profile.passes if each.network == name]
        assert sum(each.images for each in passes) == len(wanted) > 0 and len(passes[0].image) == SIDES[name]
    assert {"pnet", "crop", "onet"} <= set(profile.seconds) and sys.getprofile() is None


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="Linux only")
def test_pinning_holds_the_sweep_to_its_cores_and_is_undone(cli):
    before = os.sched_getaffinity(0)
    with pinned({max(before)}):
        assert os.sched_getaffinity(0) == {max(before)}
    _, out, _ = cli("bench", "--size", "64x64", "--cpus", max(before), "--starts", 0, *QUICK)
    assert json.loads(out)["settings"] == ["single"] and os.sched_getaffinity(0) == before
    status, _, err = cli("bench", "--cpus", "9000-9001")
    assert status == 2 and "may not use core 9000" in err


@pytest.mark.parametrize("size", [*list(SIZES.values())[:3], (33, 517)])
def test_frames_have_the_size_asked_for(size, astronaut):
    assert frame_of(astronaut, *size).shape == (size[1], size[0], 3)
