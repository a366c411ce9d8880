import numpy as np
import pytest
import torch

from milliface import Detector
from milliface.compress.statistics import channel_statistics
from milliface.models import FAMILIES, open_model
from milliface.models.checkpoints import import_model
from milliface.train import milli, retinaface
from milliface.train.mining import Miner
from milliface.train.network import Network, fixed
from milliface.train.objective import Material, imitation_losses, overlap, predictions
from milliface.train.optimiser import Optimiser
from milliface.train.preparation import OBJECTIVES, completed
from milliface.train.processes import Processes
from milliface.train.recipe import Recipe
from tests.scenes import scenes

CPU = torch.device("cpu")


def as_faces(*boxes, confidence=1):
    return torch.tensor([[[*box, *[np.nan] * 10, confidence] for box in boxes]], dtype=torch.float32)


def test_milli_decodes_as_the_detector_does(astronaut):
    image, model = astronaut[:256, 96:352], open_model("milli")
    outputs = fixed(model.graphs["network"])(torch.tensor(image[None]).float())
    logits, boxes, landmarks = milli.decode(list(zip(outputs, (8, 16, 32), strict=True)))
    face, best = Detector(model)(image)[0], logits[0].argmax()
    np.testing.assert_allclose(boxes[0, best], face.boxes[0], atol=0.07)
    np.testing.assert_allclose(landmarks[0, best], face.landmarks.ravel(), atol=0.07)


def test_retinaface_s_targets_are_what_the_published_network_predicts(data, astronaut):
    image, model = astronaut[:256, 96:352], import_model(str(data / "weights/mobilenet0.25_Final.pth"))
    outputs, face = fixed(model.graphs["network"])(torch.tensor(image[None]).float()), Detector(model)(image)[0]
    values, row = predictions(outputs)[0], torch.tensor(np.r_[face.boxes[0], face.landmarks.ravel(), 1]).float()
    best = values[:, 0].argmax()
    wanted = retinaface.encode(row.expand(len(values), -1), *retinaface.anchors(outputs))
    np.testing.assert_allclose(wanted[best], values[best, 1:15], atol=0.02)


def test_anchors_match_by_overlap_and_every_face_gets_its_best():
    anchors = torch.tensor([[0.0, 0, 16, 16], [2, 0, 18, 16], [40, 0, 56, 16], [80, 0, 96, 16]])
    faces = as_faces([0, 0, 16, 16], [44, 4, 52, 12], [86, 6, 89, 9])
    assert retinaface.match(anchors, faces).tolist() == [[0, 0, 1, -1]]


def test_milli_gives_neighbouring_faces_a_cell_each_and_a_well_predicted_one_several():
    outputs = [torch.zeros(1, 128 // stride, 128 // stride, 16) for stride in (8, 16, 32)]
    levels = list(zip(outputs, (8, 16, 32), strict=True))
    faces = as_faces([8, 8, 15, 16], [15, 8, 22, 16], [60, 60, 100, 110])
    logits, boxes, _ = milli.decode(levels)
    owners = milli.assign(levels, logits, faces[:, 2:, :4].expand_as(boxes), faces)[0]
    assert owners.add(1).bincount().tolist()[1:3] == [1, 1] and (owners == 2).sum() >= 9


@pytest.mark.parametrize(("family", "channels"), [("milli", 16), ("retinaface", 32)])
def test_an_ignored_region_teaches_nothing(family, channels):
    outputs = [torch.full((1, 64 // s, 64 // s, channels), -9.0) for s in (8, 16, 32)]
    outputs[0][0, 1, 1, 0] = outputs[0][0, 6, 6, 0] = 3
    outputs[0].requires_grad_()
    OBJECTIVES[family](Recipe(size=64)).losses(
        "network", outputs, as_faces([5, 5, 20, 20], confidence=0)
    ).sum().backward()
    assert outputs[0].grad[0, 1, 1, 0] == 0 < outputs[0].grad[0, 6, 6, 0]


def test_imitation_is_least_where_the_student_agrees():
    wanted = [torch.randn(2, 4, 4, 16, generator=torch.Generator().manual_seed(0))]
    assert imitation_losses(wanted, wanted).abs().max() < 1e-6
    assert (imitation_losses([wanted[0] + 0.1], wanted) > 0).all() and (
        imitation_losses([wanted[0] - 0.1], wanted) > 0
    ).all()


def test_mtcnn_s_batches_are_mixed_three_to_one_to_one_and_only_the_hardest_count(tmp_path):
    recipe, samples = completed(Recipe(arch="mtcnn", batch=100), None, CPU), scenes(tmp_path, 4)
    material = Material(samples, np.ones(4), recipe, Processes(CPU), pytest.fail)
    batch = Miner("pnet", FAMILIES["mtcnn"].untrained(), material)(0)
    iou = overlap(batch.faces[:, 0], torch.tensor([0, 0, 1, 1]))
    assert np.histogram(iou, [0, 0.3, 0.399, 0.649, 1.01])[0].tolist() == [60, 0, 20, 20]
    output = torch.linspace(-2, 2, 100)[:, None, None, None].repeat(1, 1, 1, 16).requires_grad_()
    OBJECTIVES["mtcnn"](recipe).losses("pnet", [output], batch.faces).sum().backward()
    taught = (output.grad[:, 0, 0] != 0).sum(0)
    assert (taught[0], taught[1], taught[5]) == (56, 40, 20)


@pytest.mark.parametrize("name", ["milli", "retinaface", "mtcnn", "int8"])
def test_a_step_stays_on_its_device_and_never_waits_for_it(name):
    """Meta tensors hold no values and mix with no others, so they catch what would stall or break a GPU."""
    model = open_model("milli") if name == "int8" else FAMILIES[name].untrained()
    (key, graph), side = next(iter(model.graphs.items())), 12 if name == "mtcnn" else 64
    means = {name: each.mean for name, each in channel_statistics(graph, []).items()} if name == "int8" else None
    network, recipe = Network(graph, means).to("meta"), Recipe(size=side)
    optimiser, images = Optimiser(network, recipe), torch.empty(2, side, side, 3, device="meta")
    losses = OBJECTIVES[model.family](recipe).losses(key, network(images), torch.empty(2, 5, 15, device="meta"))
    losses.sum().backward()
    optimiser.step(0.1)
    network.constrain()
    assert losses.is_meta and losses.shape == (3,)
