"""The squares that MTCNN's networks learn from: what the stages before propose, and random ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from milliface.arrays import Array, Pixels
from milliface.backends import open_backend
from milliface.datasets.records import COLUMNS, CONFIDENCE, mirrored
from milliface.errors import ImageError
from milliface.graph.model_file import Model
from milliface.models.mtcnn import Mtcnn, cut
from milliface.models.mtcnn_networks import SIDES
from milliface.overlap import ious
from milliface.parallel import ordered_map
from milliface.resize import scaled
from milliface.train.crops import Batch, tones
from milliface.train.objective import Material
from milliface.train.pool import load
from milliface.train.render import as_pixels, recolour

NEGATIVE_BELOW, PARTIAL_FROM, POSITIVE_FROM = 0.3, 0.4, 0.65
MIX = (3, 1, 1)
"""Negative, partial and positive squares in a batch."""

MOST_A_PHOTO = (120, 40, 40)
RANDOM_SQUARES = {"pnet": 150, "rnet": 10, "onet": 5}
SQUARES_A_FACE, MOST_FACES = 24, 12
SMALLEST_FACE = 14
PIXELS = (150_000, 600_000)
"""Each photo is shrunk to a random size in this range before it is mined."""

PHOTOS_A_TURN = 96
USES = 6
"""Of each square, on average. Then more are mined, and the oldest are dropped if memory is short."""


@dataclass(frozen=True)
class Squares:
    images: Array
    faces: Array
    """(n, 15), in units of each square's side, from its corner. Zeros where there is no face."""


class Miner:
    def __init__(self, key: str, model: Model, material: Material) -> None:
        self.key, self.material, self.cascade = key, material, Mtcnn(model, open_backend)
        self.photos = min(PHOTOS_A_TURN, 2 * len(material.samples))
        squares = self.photos * sum(MOST_A_PHOTO) / 2
        self.steps_a_turn = math.ceil(USES * squares / material.recipe.batch)
        self.turns_held = max(int(material.recipe.memory * 1e9 / (2 * squares * 3 * SIDES[key] ** 2)), 1)
        self.turns: dict[int, list[Squares]] = {}

    def __call__(self, step: int) -> Batch:
        latest, random = step // self.steps_a_turn, self.material.random(0, step)
        held = range(max(latest + 1 - self.turns_held, 0), latest + 1)
        self.turns = {turn: self.turns.get(turn) or self._mine(turn) for turn in held}
        chosen = list(self._draw(random))
        images, faces = np.concatenate([s.images for s in chosen]), np.concatenate([s.faces for s in chosen])
        settings, device = self.material.recipe.augmentation, self.material.processes.device
        mirror = random.random(len(images)) < settings.mirror
        images[mirror], faces[mirror] = images[mirror, :, ::-1], mirrored(faces[mirror], 1)
        planes = torch.from_numpy(images).to(device).permute(0, 3, 1, 2).contiguous().float()
        pixels = as_pixels(recolour(planes, *tones(len(planes), settings, random, device)))
        return Batch(pixels, torch.from_numpy(faces[:, None]).to(device))

    def _draw(self, random: np.random.Generator) -> Iterator[Squares]:
        ends = np.rint(np.cumsum([0, *MIX]) / sum(MIX) * self.material.recipe.batch).astype(int)
        for kind, count in enumerate(np.diff(ends)):
            stocks = [turn[kind] for turn in self.turns.values() if len(turn[kind].images)]
            stocks = stocks or [max(next(iter(self.turns.values())), key=lambda squares: len(squares.images))]
            for number, share in zip(*np.unique(random.choice(len(stocks), count), return_counts=True), strict=True):
                picked = random.choice(len(stocks[number].images), share)
                yield Squares(stocks[number].images[picked], stocks[number].faces[picked])

    def _mine(self, turn: int) -> list[Squares]:
        weights, stage = self.material.weights, list(SIDES).index(self.key)
        photos = self.material.random(1, stage, turn).choice(len(weights), self.photos, p=weights / weights.sum())
        jobs = [(index, self.material.random(2, stage, turn, place)) for place, index in enumerate(photos)]
        found = list(ordered_map(partial(self._squares, stage), jobs, torch.get_num_threads()))
        return [
            Squares(np.concatenate([s.images for s in kind]), np.concatenate([s.faces for s in kind]))
            for kind in zip(*found, strict=True)
        ]

    def _squares(self, stage: int, job: tuple[int, np.random.Generator]) -> list[Squares]:
        """One photo's, of each kind."""
        index, random = job
        try:
            photo, faces = load(self.material.samples[index])
        except ImageError as error:
            self.material.on_error(error)
            photo, faces = np.zeros((64, 64, 3), np.uint8), np.zeros((0, COLUMNS), np.float32)
        shrunk = scaled(photo, min((random.uniform(*PIXELS) / photo[..., 0].size) ** 0.5, 1))
        faces[:, :14] *= np.tile(np.divide(shrunk.shape[1::-1], photo.shape[1::-1]), 7)
        learnable = (faces[:, CONFIDENCE] >= 0.5) & ((faces[:, 2:4] - faces[:, :2]).max(1) >= SMALLEST_FACE)
        proposed = self.cascade.proposals(shrunk, stage, thresholds=(0.5, 0.5)) if stage else np.zeros((0, 4))
        made_up = _random_squares(shrunk, faces[learnable], RANDOM_SQUARES[self.key], stage, random)
        boxes = np.concatenate([random.permutation(proposed), random.permutation(made_up)]).round()

        faces, learnable = np.vstack([faces, np.zeros(COLUMNS)]), np.append(learnable, False)
        iou = ious(boxes, faces)
        nearest, best = iou.argmax(1), iou.max(1)
        own = faces[nearest]
        own[:, :14] = (own[:, :14] - np.tile(boxes[:, :2], 7)) / np.tile(boxes[:, 2:] - boxes[:, :2], 7)
        own[best < PARTIAL_FROM] = 0
        positive, usable = best >= POSITIVE_FROM, learnable[nearest]
        kinds = best < NEGATIVE_BELOW, usable & (best >= PARTIAL_FROM) & ~positive, usable & positive
        picks = (np.flatnonzero(kind)[:most] for kind, most in zip(kinds, MOST_A_PHOTO, strict=True))
        return [Squares(cut(shrunk, boxes[each], SIDES[self.key]), own[each].astype(np.float32)) for each in picks]


def _random_squares(photo: Pixels, faces: Array, anywhere: int, stage: int, random: np.random.Generator) -> Array:
    """Some anywhere, and some about each face. Later stages need few of the wilder ones: proposals supply them."""
    size = np.array(photo.shape[1::-1])
    sides = np.exp(random.uniform(np.log(12), np.log(max(size.min() / 2, 13)), (anywhere, 1)))
    centres = sides / 2 + random.random((anywhere, 2)) * (size - sides)
    near = random.permutation(faces)[:MOST_FACES].repeat(SQUARES_A_FACE // (stage + 1), 0)
    span = np.sqrt((near[:, 2:4] - near[:, :2]).prod(1, keepdims=True))
    wildness = random.choice([0.08, 0.2, 0.5], (len(near), 1), p=[0.5, 0.35, 0.15])
    centres = np.vstack([centres, (near[:, :2] + near[:, 2:4]) / 2 + span * random.normal(0, wildness, (len(near), 2))])
    sides = np.vstack([sides, span * np.exp(random.normal(0.08, 1.2 * wildness))]).round().clip(min=8)
    corners = (centres - sides / 2).round()
    return np.hstack([corners, corners + sides])
