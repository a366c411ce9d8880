"""What a user may ask of a model of any family."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from milliface import Detector
from milliface.backends.native import NativeBackend, backend
from milliface.backends.reference import ReferenceBackend
from milliface.compress import quantize as quantization
from milliface.compress.calibration import calibration_crops
from milliface.errors import UsageError
from milliface.graph import IMAGE
from milliface.graph.model_file import Model, save_model
from milliface.media.images import read_image
from milliface.models.checkpoints import import_model
from milliface.models.mtcnn import Mtcnn
from milliface.resize import resize, scaled
from tests.networks import IntegerBuilder
from tests.pictures import ASTRONAUT, FACE, iou, noise

CHECKPOINTS = {"retinaface": "mobilenet0.25_Final.pth", "mtcnn": "mtcnn"}


def with_heads(net, sources, channels, gain, **fields):
    """`gain` tames the boxes' random outputs, and every logit is left near zero, so that about half pass."""
    for source in sources:
        name = net.conv(source, channels, activation=None, bits=16)
        net.encodings[name] = replace(net.encodings[name], scale=np.full(channels, 2**-8, np.float32))
        net.nodes[-1].rescale[0, np.arange(channels) % 16 > 0] //= gain
    graph = net.graph(**fields)
    for name, output in zip(
        graph.outputs, ReferenceBackend(graph).run(resize(read_image(ASTRONAUT), 160, 160)), strict=True
    ):
        head = graph.producers[name]
        head.bias[:] -= (np.median(output, (0, 1)) * 2.0 ** (15 + head.rescale[1]) / head.rescale[0]).astype(np.int32)
    return graph


def random_model(family):
    """Small, in int8, with random weights."""
    if family == "retinaface":
        net = IntegerBuilder()
        levels = [net.conv(IMAGE, 8, (8, 8), stride=8, padding=(0,) * 4, activation="prelu", zero_point=40)]
        levels += [net.conv(levels[-1], 16, (3, 3), stride=2, activation=None, zero_point=128)]
        levels += [net.conv(levels[-1], 16, (3, 3), stride=2, activation=None, zero_point=128)]
        return Model(family, {"network": with_heads(net, levels, 32, 8, size_multiple=32)})
    graphs, layer = {}, {"padding": (0,) * 4, "activation": "prelu", "zero_point": 90}
    for name, pool in (("pnet", 2), ("rnet", 4), ("onet", 8)):
        net = IntegerBuilder(seed=pool)
        last = net.conv(net.pool(net.conv(IMAGE, 10, (3, 3), **layer), pool, pool, False), 16, (5, 5), **layer)
        graphs[name] = with_heads(net, [last], 16, 100)
    return Model(family, graphs)


@pytest.fixture(scope="module", params=CHECKPOINTS)
def random_detector(request):
    return Detector(random_model(request.param), threshold=0.5, threads=1)


def test_back_ends_threads_channel_order_and_pickling_change_nothing(random_detector, astronaut):
    image = resize(astronaut, 170, 230)
    expected = Detector(random_detector.model, threshold=0.5, backend="reference")(image)
    assert len(expected) > 10
    assert (np.diff(expected.scores) <= 0).all() and expected.scores.min() >= 0.5
    assert expected.boxes.min() >= 0 and (expected.boxes <= [230, 170] * 2).all()
    assert random_detector(image) == expected
    assert random_detector(np.asfortranarray(image[..., ::-1]), bgr=True) == expected
    assert random_detector.with_options(threads=3)(image) == expected
    assert list(random_detector.with_options(threads=2).map([image] * 3)) == [expected] * 3
    assert pickle.loads(pickle.dumps(random_detector))(image) == expected


@pytest.mark.parametrize("size", [(1, 1), (11, 300), (300, 2), (20, 20)])
def test_any_size_is_taken(random_detector, size):
    faces = random_detector.with_options(threshold=0, turned=True, min_face=1)(noise(*size))
    assert faces.landmarks.shape == (len(faces), 5, 2) and (faces.boxes <= size[::-1] * 2).all()


def test_settings_reach_the_search_and_survive_pickling(random_detector, astronaut):
    image, is_cascade = resize(astronaut, 170, 230), random_detector.model.family == "mtcnn"
    more = [{"nms": "none"}, {"thresholds": (0.1, 0.1)}] if is_cascade else [{"nms": "giou"}, {"overlap": 0.8}]
    for settings in more:
        other = pickle.loads(pickle.dumps(random_detector.with_options(settings=settings)))
        assert len(other(image)) > len(random_detector(image))


@pytest.mark.parametrize("settings", [{"nms": "soft"}, {"colour": 1}, {"factor": "nan"}, {"input": "640"}])
def test_a_wrong_setting_is_named(random_detector, settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        random_detector.with_options(settings=settings)


def test_a_static_input_is_the_picture_scaled_and_padded(detector, astronaut):
    padded = np.pad(resize(astronaut, 256, 256), ((0, 0), (0, 64), (0, 0)))
    expected, faces = detector(padded), detector.with_options(settings={"input": "320x256"})(astronaut)
    assert len(faces) == 1 and faces.scores == expected.scores
    np.testing.assert_allclose(faces.boxes, 2 * expected.boxes, atol=1 / 8)


def test_screening_loses_nothing_when_the_list_overflows(monkeypatch, astronaut):
    monkeypatch.setattr(backend, "FIRST_CAPACITY", 3)
    graph, crops = random_model("mtcnn").graphs["rnet"], resize(astronaut, 24 * 40, 24).reshape(40, 24, 24, 3)
    floor = int(np.median(ReferenceBackend(graph).run(crops[..., ::-1])[0][..., 0]))
    expected = ReferenceBackend(graph).screen(crops, floor, bgr=True)
    assert 3 < len(expected) < 40
    assert NativeBackend(graph).screen(crops, floor, bgr=True).tobytes() == expected.tobytes()


def test_a_setting_on_the_command_line(cli):
    def count(*settings):
        return cli("detect", ASTRONAUT, "--threshold", 0.3, *settings)[1].count("\n")

    assert count("--set", "overlap=1", "--set", "nms=giou") > count()
    assert cli("detect", ASTRONAUT, "--set", "overlap")[0] == cli("detect", ASTRONAUT, "--set", "factor=0.5")[0] == 2


def test_info_describes_every_graph(random_detector, cli, tmp_path):
    save_model(random_detector.model, tmp_path / "m")
    status, output, _ = cli("info", tmp_path / "m", "--layers")
    assert status == 0 and random_detector.model.family in output
    assert output.count("operator") == len(random_detector.model.graphs)


@pytest.fixture(scope="module", params=CHECKPOINTS)
def published(request, data):
    """The float model, and a detector with an int8 one that is made in haste."""
    model = import_model(str(data / "weights" / CHECKPOINTS[request.param]))
    crops = calibration_crops(model, [ASTRONAUT, data / "media/selfie.jpg"], 12, pytest.fail)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantization, "GAINS", quantization.GAINS[::12])
        return model, Detector(quantization.quantize(model, crops))


def test_int8_finds_what_float_does_in_a_crowd(published, data):
    model, detector = published
    crowd = read_image(data / "media/selfie.jpg")[450:, :900]
    expected, faces = Detector(model, threshold=0.9)(crowd), detector(crowd)
    assert len(expected) > 50
    assert np.mean([iou(faces.boxes, box).max() > 0.6 for box in expected.boxes]) > 0.93


@pytest.mark.parametrize("height", [24, 60, 250, 600, 1400])
def test_a_face_of_any_size_is_found(published, astronaut, height):
    scale, (left, top, right, bottom) = height / 111, (0, 0, 512, 512) if height < 100 else (160, 50, 290, 190)
    faces = published[1](scaled(astronaut[top:bottom, left:right], scale))
    assert iou(faces.boxes, (FACE - [left, top] * 2) * scale).max() > 0.6


def test_min_face_and_turned(published, astronaut):
    detector = published[1]
    assert iou(detector.with_options(min_face=100)(ASTRONAUT).boxes[0], FACE) > 0.7
    assert not len(detector.with_options(min_face=200)(ASTRONAUT))
    upside_down = detector.with_options(turned=True)(np.rot90(astronaut, 2))[0]
    assert iou(512 - upside_down.boxes[0, [2, 3, 0, 1]], FACE) > 0.7


def test_the_commands(published, cli, tmp_path):
    save_model(published[1].model, tmp_path / "m")
    arguments = (ASTRONAUT, "--model", tmp_path / "m")
    output = cli("detect", *arguments, "--format", "jsonl")[1]
    assert iou(json.loads(output)["faces"][0]["box"], FACE) > 0.75
    assert cli("crop", *arguments, "--align", "-o", tmp_path / "faces")[0] == 0
    assert Detector()(tmp_path / "faces/astronaut_1.jpg").scores[0] > 0.5
    assert cli("anonymize", *arguments, "-o", tmp_path / "hidden.png")[0] == 0
    assert read_image(tmp_path / "hidden.png")[66:177, 178:270].std((0, 1)).max() == 0


def test_each_stage_of_the_cascade_narrows_the_proposals(data, astronaut):
    family = Mtcnn(import_model(str(data / "weights/mtcnn")), ReferenceBackend)
    first, second = (family.proposals(astronaut, stages) for stages in (1, 2))
    assert len(first) > 4 * len(second) and min(iou(boxes, FACE).max() for boxes in (first, second)) > 0.6
