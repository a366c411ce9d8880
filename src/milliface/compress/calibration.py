"""Choosing what to calibrate on: crops around the faces that the float model finds, at every size.

The later networks of a cascade get what the earlier ones really propose.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from milliface.arrays import Array, Pixels
from milliface.backends.reference import ReferenceBackend
from milliface.boxes import boxes_of
from milliface.errors import DataError, ImageError
from milliface.graph.model_file import Model
from milliface.media.images import read_image
from milliface.models import FAMILIES, cascade
from milliface.models.family import Family, Search, least_logit
from milliface.models.mtcnn import Mtcnn
from milliface.models.mtcnn_networks import SIDES
from milliface.models.single_shot import NETWORK
from milliface.parallel import on_few_cores
from milliface.progress import progress
from milliface.resize import scaled

Crops = Mapping[str, Sequence[Array]]
"""For each of a model's graphs, RGB images. Those of one size may come in stacks: (images, height, width, 3)."""

CROPS = {NETWORK: (256, (8, 320)), "pnet": (96, (8, 48))}
"""For a network that searches whole pictures: the side of a crop, and the sizes to which its face may be scaled."""

SEARCH_SIDE = 640
MOST_ENLARGEMENT = 1.5

CROPS_A_CASCADE_PHOTO = 4
PROPOSALS_A_CROP = {"rnet": 8, "onet": 6}
STACK = 32


def calibration_crops(
    model: Model, photos: Sequence[Path], count: int, on_error: Callable[[ImageError], None], seed: int = 0
) -> Crops:
    """`count` crops: one each from that many photos, or several from each if there are fewer."""
    random, family = np.random.default_rng(seed), FAMILIES[model.family](model, ReferenceBackend)
    searcher = "pnet" if isinstance(family, Mtcnn) else NETWORK
    wanted = count if searcher == NETWORK else -(-count // CROPS_A_CASCADE_PHOTO)
    chosen, any_faces = random.permutation(len(photos))[:wanted], False
    crops: dict[str, list[Array]] = {name: [] for name in model.graphs}

    def search(index: int) -> tuple[Pixels, Pixels, list[Array]] | ImageError:
        try:
            photo = read_image(photos[index])
        except ImageError as error:
            return error
        searched = scaled(photo, min(SEARCH_SIDE / max(photo.shape), 1))
        return photo, searched, _stages(family, searched, (photo.shape[0], photo.shape[1]))

    for turn, outcome in enumerate(progress(on_few_cores(search, chosen), "photos", len(chosen))):
        if isinstance(outcome, ImageError):
            on_error(outcome)
            continue
        photo, searched, (*proposals, faces) = outcome
        share = len(range(turn, count, len(chosen)))
        any_faces |= len(faces) > 0
        crops[searcher] += [_crop(photo, boxes_of(faces), random, *CROPS[searcher]) for _ in range(share)]
        for (name, each), boxes in zip(PROPOSALS_A_CROP.items(), proposals, strict=False):
            crops[name] += list(cascade.cut(searched, random.permutation(boxes)[: each * share], SIDES[name]))
    if not any_faces:
        raise DataError("no faces in the calibration photos; give photos like those that the model will see")
    return {name: list(_stacks(images)) if name in PROPOSALS_A_CROP else images for name, images in crops.items()}


def _stages(family: Family, image: Pixels, size: tuple[int, int]) -> list[Array]:
    """A cascade is run at its most lenient, so that the crops include the doubtful ones."""
    search = Search(size, least_logit(min(family.threshold, 0.5)), family.settings({}))
    return list(family.stages(image, search)) if isinstance(family, Mtcnn) else [family.find(image, search)]


def _stacks(images: Sequence[Pixels]) -> Iterator[Array]:
    return (np.stack(images[first : first + STACK]) for first in range(0, len(images), STACK))


def _crop(photo: Pixels, boxes: Array, random: np.random.Generator, crop: int, face_sizes: tuple[int, int]) -> Pixels:
    """Where the photo ends, black fills the right and the bottom, as it does in a detection."""
    size = np.array(photo.shape[1::-1])
    corners = random.choice(boxes).reshape(2, 2) if len(boxes) else np.array([0 * size, size])
    wanted = np.exp(random.uniform(*np.log(face_sizes)))
    scale = np.clip(wanted / np.ptp(corners, axis=0).max(), crop / size.max(), None)
    scale = min(scale, MOST_ENLARGEMENT)
    side = round(crop / scale)
    corner = corners.mean(0) - side * random.uniform(0.3, 0.7, 2)
    left, top = np.minimum(corner, size - side * 7 // 8).clip(0).astype(int)
    part = scaled(photo[top : top + side, left : left + side], scale)[:crop, :crop]
    return np.pad(part, ((0, crop - part.shape[0]), (0, crop - part.shape[1]), (0, 0)))
