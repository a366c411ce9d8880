import io
from dataclasses import fields, replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from milliface.datasets.records import Sample
from milliface.train.crops import cut_batch
from milliface.train.pool import Pools, held_size
from milliface.train.recipe import Augmentation
from milliface.train.render import _blurred, _compressed, warp

GEOMETRY = replace(Augmentation(**{member.name: 0 for member in fields(Augmentation)}), mirror=0.5, turn=0.5, angle=35)
CPU = torch.device("cpu")


def pools_of(samples, memory=1e9, on_error=pytest.fail):
    return Pools(samples, np.ones(len(samples)), memory, [0], CPU, 2, on_error)


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    """Photos of many sizes, each with one face: a green square, with red about its left eye."""
    folder, samples = tmp_path_factory.mktemp("spots"), []
    for number, (width, height) in enumerate([(301, 203), (200, 333), (150, 150), (901, 403), (2400, 1600), (250, 90)]):
        pixels, (x, y) = np.zeros((height, width, 3), np.uint8), (width // 3, height // 4)
        pixels[y : y + 60, x : x + 60, 1], pixels[y + 14 : y + 26, x + 9 : x + 21, 0] = 255, 255
        Image.fromarray(pixels).save(folder / f"{number}.png", compress_level=1)
        points = np.add([[0, 0], [60, 60], [15, 20], [45, 20], [30, 30], [20, 45], [40, 45]], [x, y])
        samples.append(Sample(folder / f"{number}.png", (width, height), np.array([[*points.ravel(), 1]], "f4")))
    return samples


@pytest.fixture(scope="module")
def pool(spots):
    return pools_of(spots)[0]


@given(st.integers(0, 10**6))
def test_labels_move_with_the_pixels(pool, seed):
    batch = cut_batch(pool, 4, 128, replace(GEOMETRY, scales=(0.25, 1.5)), np.random.default_rng(seed))
    for image, faces in zip(batch.images.numpy(), batch.faces.numpy(), strict=True):
        for face in faces[(faces[:, :2].min(1) > 12) & (faces[:, 2:4].max(1) < 116)]:
            reach = 0.17 * (face[2] - face[0])
            left, top, right, bottom = np.rint(face[:4] + np.array([-1, -1, 1, 1]) * min(reach + 2, 12)).astype(int)
            part, places = image[top:bottom, left:right], np.mgrid[top:bottom, left:right][::-1] + 0.5
            if part[0].any() or part[-1].any() or part[:, 0].any() or part[:, -1].any():
                continue  # It touches the fill, or a neighbour.
            eye, middle = ((places * part[..., c]).sum((1, 2)) / part[..., c].sum() for c in (0, 1))
            assert np.abs(middle - (face[:2] + face[2:4]) / 2).max() < 0.6
            assert min(np.abs(eye - face[at : at + 2]).max() for at in (4, 6)) < 0.8
            assert face[4] < face[6], "the eye on the left of the picture comes first"
            assert part[..., 1].sum() / 255 == pytest.approx((face[2] - face[0]) * (face[3] - face[1]), rel=0.1)


def test_warping_agrees_with_opencv(astronaut):
    matrix = np.array([[0.8, -0.3, 150.3], [0.25, 1.1, 40.6]], np.float32)
    pixels = torch.tensor(np.dstack([astronaut, astronaut[..., 0]]).view(np.int32).ravel())
    layout, zeros = torch.tensor([[0, 512, 512]]), torch.zeros(1, 3)
    ours = warp(pixels, layout, torch.tensor(matrix[None]), zeros[:, 0], zeros, 96)[0].permute(1, 2, 0).numpy()
    theirs = cv2.warpAffine(astronaut.astype("f4"), matrix, (96, 96), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    assert np.abs(ours - theirs).mean() < 0.2


def test_blur_and_jpeg_are_like_the_real_ones(astronaut):
    part = astronaut[:256, 96:352]
    planes, saved = torch.tensor(part).permute(2, 0, 1)[None].float().contiguous(), io.BytesIO()
    blurred = cv2.GaussianBlur(part.astype("f4"), (5, 5), 1.0, borderType=cv2.BORDER_REPLICATE)
    np.testing.assert_allclose(_blurred(planes, torch.ones(1))[0].permute(1, 2, 0), blurred, atol=0.01)
    Image.fromarray(part).save(saved, "JPEG", quality=50)
    real = np.asarray(Image.open(saved), float) - part
    ours = _compressed(planes, torch.ones(1))[0].permute(1, 2, 0).numpy() - part
    assert 0.7 < ours.std() / real.std() < 1.3 and np.corrcoef(ours.ravel(), real.ravel())[0, 1] > 0.4


def test_a_set_that_does_not_fit_is_held_in_turns_that_repeat(spots):
    small = spots[:3] + spots[5:]
    first, again = pools_of(small, 5e5), pools_of(small, 5e5)
    turns = [first[turn].pixels for turn in range(8)]
    assert torch.equal(turns[3], again[3].pixels) and len({p.numpy().tobytes() for p in turns}) > 1


def test_large_photos_shrink_only_as_far_as_their_faces_allow(spots):
    tiny = replace(spots[4], faces=spots[4].faces / 3)
    assert (held_size(spots[4]), held_size(tiny)) == ((1500, 1000), (2400, 1600))


def test_a_damaged_photo_is_named_and_teaches_nothing(spots, tmp_path):
    (tmp_path / "cut.png").write_bytes(spots[3].path.read_bytes()[:900])
    errors = []
    pool = pools_of([replace(spots[3], path=tmp_path / "cut.png")], on_error=errors.append)[0]
    batch = cut_batch(pool, 2, 32, Augmentation(), np.random.default_rng(0))
    assert "cut.png" in str(errors[0]) and not batch.faces.any()
