from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from milliface import ModelError
from milliface.backends.base import CANDIDATE
from milliface.backends.reference import ReferenceBackend
from milliface.boxes import FACE, LOGIT_SHIFT, boxes_of
from milliface.models import cascade
from milliface.models.checkpoints import import_model
from milliface.models.family import least_logit
from milliface.models.mtcnn import Mtcnn, cut, floors, pyramid
from milliface.models.mtcnn_networks import SIDES
from milliface.resize import resize, scratch_bytes, table_entry_bytes
from tests.pictures import noise

DEFAULTS = Mtcnn.settings({})


def on_pytorch(state, pools, pixels):
    """The logit, the box and any landmarks, from the checkpoint's own tensors."""
    x = (torch.tensor(pixels).permute(2, 0, 1)[None] - 127.5) / 128
    layers = [name.removesuffix(".bias") for name in state if name.endswith(".bias")]

    def apply(layer):
        weight, bias = state[f"{layer}.weight"], state[f"{layer}.bias"]
        if layer.startswith("conv"):
            return functional.conv2d(x, weight, bias)
        return functional.linear(x.permute(0, 3, 2, 1).flatten(1), weight, bias)[..., None, None]

    for layer in (layer for layer in layers if "_" not in layer):
        x = functional.prelu(apply(layer), state[f"prelu{layer[-1]}.weight"])
        x = functional.max_pool2d(x, pools.pop(0), 2, ceil_mode=True) if pools else x
    classes, box, *landmarks = (apply(layer)[0].permute(1, 2, 0) for layer in layers if "_" in layer)
    paired = [each[..., [0, 5, 1, 6, 2, 7, 3, 8, 4, 9]] for each in landmarks]
    return torch.cat([classes.diff(), box, *paired], -1).numpy()


@pytest.mark.parametrize(("name", "pools"), [("pnet", [2]), ("rnet", [3, 3]), ("onet", [3, 3, 2])])
def test_the_networks_are_pytorchs(name, pools, data, astronaut):
    pixels = resize(astronaut[50:190, 160:300], *((31, 44) if name == "pnet" else (SIDES[name],) * 2))
    expected = on_pytorch(torch.load(data / f"weights/mtcnn/{name}.pt", weights_only=True), list(pools), pixels)
    (got,) = ReferenceBackend(import_model(str(data / "weights/mtcnn")).graphs[name]).run(pixels)
    np.testing.assert_allclose(got[..., : expected.shape[-1]], expected, atol=1e-4)


@given(st.integers(0, 999))
def test_each_step_is_the_papers_formula(seed):
    random, cells = np.random.default_rng(seed), np.zeros(30, CANDIDATE)
    cells["row"], cells["column"] = random.permutation(30), random.integers(0, 40, 30)
    cells["values"] = random.integers(-70, 70, (30, 16))
    shares = cells["values"][:, 1:15].reshape(-1, 7, 2) / 256

    windows = (2 * np.c_[cells["column"], cells["row"]][:, None] + [[0], [12]]) * (333 / 100, 250 / 75)
    moved = windows + shares[:, :2] * np.ptp(windows, axis=1, keepdims=True)
    proposals = cascade.windows(cells, 3, (75, 100), (250, 333))
    np.testing.assert_allclose(proposals["points"][:, :4] / 16, np.concatenate([windows, moved], 1), atol=0.1)

    squares = cascade.squares(proposals, (250, 333))
    boxes, side = boxes_of(squares).reshape(-1, 2, 2), np.ptp(moved, axis=1).max(1)[:, None]
    assert (boxes % 1 == 0).all()
    np.testing.assert_allclose(np.ptp(boxes, axis=1), np.tile(side, 2), atol=0.7)
    np.testing.assert_allclose(boxes.mean(1), moved.mean(1), atol=0.7)

    judged = boxes[cells["row"]]
    points = judged[:, [0, 1, 0, 0, 0, 0, 0]] + shares * np.ptp(judged, axis=1, keepdims=True)
    refined, faces = cascade.refine(cells, squares), cascade.faces(cells, squares, (250, 333), (500, 666))
    np.testing.assert_allclose(refined["points"][:, :4] / 16, np.concatenate([judged, points[:, :2]], 1), atol=0.1)
    points[:, :2] = points[:, :2].clip(0, (333, 250))
    np.testing.assert_allclose(faces["points"] / 16, 2 * points, atol=0.1)
    for result in (proposals, refined, faces):
        np.testing.assert_array_equal(result["rank"] >> LOGIT_SHIFT, cells["values"][:, 0])


def test_a_proposal_that_leaves_the_image_or_has_no_size_is_dropped():
    proposals = np.zeros(4, FACE)
    moved = [[-30, 0, -10, 20], [5, 5, 5, 5], [20, 20, 10, 10], [90, 90, 110, 100]]
    proposals["points"][:, 2:4] = 16 * np.reshape(moved, (-1, 2, 2))
    assert boxes_of(cascade.squares(proposals, (100, 100))).tolist() == [[90, 85, 110, 105]]


@given(st.integers(-3, 4), st.integers(-3, 4), st.integers(1, 5), st.sampled_from([12, 24, 48]))
def test_a_crop_is_opencvs_from_a_picture_padded_with_black(left, top, factor, side):
    image, length = noise(120, 180), factor * side
    x, y = 60 * left, 60 * top  # Every factor divides these, so that the edges fall between the crop's pixels.
    part = np.pad(image, ((500, 500), (500, 500), (0, 0)))[500 + y :, 500 + x :][:length, :length]
    (crop,) = cut(image, np.array([[x, y, x + length, y + length]]), side)
    np.testing.assert_allclose(crop, cv2.resize(part, (side, side), interpolation=cv2.INTER_AREA), atol=2)


@given(st.lists(st.integers(0, 99), min_size=4, max_size=4), st.sampled_from([24, 48]))
def test_a_crop_from_inside_is_a_plain_resize(edges, side):
    image, (left, right), (top, bottom) = noise(100, 100), sorted(edges[:2]), sorted(edges[2:])
    (crop,) = cut(image, np.array([[left, top, right + 1, bottom + 1]]), side)
    np.testing.assert_array_equal(crop, resize(image[top : bottom + 1, left : right + 1], side, side))


def test_a_cuts_scratch_holds_any_resize():
    for width_in in (1, 2, 23, 47, 49, 640, 4097):
        for width in range(1, 49):
            pairs = (-(-width_in // width) + 2) // 2
            assert width * table_entry_bytes(pairs) + 6 * (width_in + 2 * pairs + 1) <= scratch_bytes(width_in, width)


@given(st.integers(20, 5000), st.integers(20, 5000))
def test_the_pyramid_runs_from_the_smallest_face_to_the_whole_frame(height, width):
    levels = np.array(pyramid((height, width), None, DEFAULTS))
    np.testing.assert_allclose(levels[0], (0.6 * height, 0.6 * width), atol=0.5)
    assert levels[-1].min() == 12
    assert (levels[1:] >= 0.709 * levels[:-1] - 1).all() and (np.diff(levels.sum(1)) < 0).all()


def test_fixed_scales_and_tiny_pictures():
    assert pyramid((120, 160), None, Mtcnn.settings({"scales": "0.5,0.25,0.125,0.05"})) == [
        (60, 80),
        (30, 40),
        (15, 20),
    ]
    assert pyramid((19, 900), None, DEFAULTS) == []


def test_the_earlier_thresholds_follow_a_low_one_down_to_a_half():
    for last, earlier in ((0.9, (0.6, 0.7)), (0.65, (0.6, 0.65)), (0.25, (0.5, 0.5))):
        assert floors(least_logit(last), DEFAULTS) == list(map(least_logit, earlier))
    assert floors(0, Mtcnn.settings({"thresholds": (0.2, 0.9)})) == [least_logit(0.2), least_logit(0.9)]


def test_networks_in_the_wrong_places_are_refused():
    model = Mtcnn.untrained()
    for place, other, problem in (("rnet", "onet", "cannot take 24x24"), ("onet", "rnet", "one prediction")):
        with pytest.raises(ModelError, match=problem):
            Mtcnn.check(replace(model, graphs={**model.graphs, place: model.graphs[other]}))
