"""Choosing a batch of crops, and moving the labels with them. `render` makes the pixels."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from milliface.arrays import Array
from milliface.datasets.records import COLUMNS, CONFIDENCE, LANDMARKS, MIRRORED
from milliface.train.pool import LEVELS, Pool
from milliface.train.recipe import Augmentation
from milliface.train.render import degrade, recolour, warp

SMALLEST_AREA = 16
LEAST_VISIBLE = 0.3
"""A smaller face, or one with less of it inside the crop, counts as background."""

NEAR_A_FACE = 0.6
CLOSE_UP_FROM = 48
MOST_ENLARGEMENT = 4


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """(crops, size, size, 3) float32, whole numbers from 0 to 255."""
    faces: Tensor
    """(crops, most faces, 15), largest first. Rows of zeros fill each crop's list."""


class _Draw:
    """One random value for each crop."""

    def __init__(self, random: np.random.Generator, count: int) -> None:
        self.random, self.count = random, count

    def between(self, low: float, high: float, *shape: int) -> Array:
        return self.random.uniform(low, high, (self.count, *shape))

    def factor(self, low: float, high: float) -> Array:
        return np.asarray(np.exp(self.between(np.log(low), np.log(high))))

    def chance(self, share: float) -> Array:
        return self.between(0, 1) < share


def cut_batch(pool: Pool, count: int, size: int, settings: Augmentation, random: np.random.Generator) -> Batch:
    draw, sheets = _Draw(random, count), random.choice(len(pool.chances), count, p=pool.chances)
    scale, centre = _frame(pool, sheets, size, settings, draw)
    angle = draw.between(-settings.angle, settings.angle) * draw.chance(settings.turn) * np.pi / 180
    stretch, mirror = draw.factor(0.92, 1.08), np.where(draw.chance(settings.mirror), -1, 1)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).transpose(2, 0, 1)
    forward = np.column_stack([mirror * scale * stretch, scale / stretch])[..., None] * turn

    level = np.floor(np.log2(draw.between(1, 1.5) / scale)).clip(0, LEVELS - 1).astype(int)
    layout = pool.layout[sheets, level]
    backward = np.linalg.inv(forward)
    origin = centre[..., None] - backward @ np.full((2, 1), size / 2 - 0.5)
    to_source = np.dstack([backward, origin]) * (layout[:, 1:] / pool.layout[sheets, 0, 1:])[..., None] - [0, 0, 0.5]

    sent = partial(_sent, pool.pixels.device)
    fill = draw.between(0, 255, 3) * draw.chance(0.5)[:, None]
    blocky = draw.chance(settings.blocky)
    plan = sent(layout, torch.int64), sent(to_source), sent(blocky), sent(fill)
    colours, planes = tones(count, settings, random, pool.pixels.device), plan[1].new_empty(count, 3, size, size)
    at_once = 1 if pool.pixels.is_cpu else count  # One crop stays in a CPU's cache.
    for part, *each in zip(*(torch.split(values, at_once) for values in (planes, *plan, *colours)), strict=True):
        part[:] = recolour(warp(pool.pixels, each[0], each[1], each[2], each[3], size), each[4], each[5])
    blurred, compressed = (round(share * count) for share in (settings.blur, settings.jpeg))
    noise, seed = draw.between(0, 20) * draw.chance(settings.noise), int(random.integers(1 << 62))
    harm = draw.factor(0.4, 1.3)[:blurred], noise, draw.factor(0.2, 1.5)[:compressed]
    images = degrade(planes, seed, *map(sent, harm))
    return Batch(images, sent(_moved_faces(pool, sheets, centre, forward, size)))


def _frame(pool: Pool, sheets: Array, size: int, settings: Augmentation, draw: _Draw) -> tuple[Array, Array]:
    """Each crop's scale, and its centre on its sheet."""
    first, faces = pool.first_face[sheets], np.diff(pool.first_face)[sheets]
    chosen = np.zeros((draw.count, 2, 2))
    chosen[faces > 0] = pool.faces[(first + draw.between(0, 1) * faces).astype(int)[faces > 0], :4].reshape(-1, 2, 2)
    side = np.sqrt((chosen[:, 1] - chosen[:, 0]).prod(1)).clip(min=1)
    close_up = draw.chance(settings.close_up) & (side > CLOSE_UP_FROM)
    enlargement = (draw.factor(0.2 * size, 0.9 * size) / side).clip(0.5**LEVELS, MOST_ENLARGEMENT)
    scale = np.where(close_up, enlargement, draw.factor(*settings.scales))

    middle, reach = pool.layout[sheets, 0, 1:] / 2, size / 2 / scale[:, None]
    slack = np.abs(middle - reach) + 0.15 * reach
    near = chosen.mean(1) + draw.between(-0.8, 0.8, 2) * reach
    centre = np.select(
        [close_up[:, None], (draw.chance(NEAR_A_FACE) & (faces > 0))[:, None]],
        [near, near.clip(middle - slack, middle + slack)],
        middle + draw.between(-1, 1, 2) * slack,
    )
    return scale, centre


def _sent(device: torch.device, values: Array, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.from_numpy(values).to(dtype).to(device, non_blocking=device.type == "cuda")


def tones(count: int, settings: Augmentation, random: np.random.Generator, device: torch.device) -> tuple[Tensor, ...]:
    """For each crop, a colour matrix, and a gamma, gain and lift."""
    draw = _Draw(random, count)
    strength = draw.chance(settings.colour)
    saturation = (draw.factor(0.6, 1.5) ** strength * ~draw.chance(settings.colour / 10))[:, None, None]
    tint = np.exp(draw.between(-0.12, 0.12, 3) * strength[:, None])
    matrix = saturation * tint[..., None] * np.eye(3) + (1 - saturation) * np.array([0.3, 0.59, 0.11])
    gain = draw.factor(0.6, 1.35) ** strength * draw.factor(0.3, 1) ** draw.chance(settings.colour / 15)
    curve = np.column_stack([draw.factor(0.6, 1.8) ** strength, gain, draw.between(-0.08, 0.1) * strength])
    return _sent(device, matrix), _sent(device, curve)


def _moved_faces(pool: Pool, sheets: Array, centre: Array, forward: Array, size: int) -> Array:
    crop = np.repeat(np.arange(len(sheets)), np.diff(pool.first_face)[sheets])
    faces = pool.faces[pool.first_face[sheets][crop] + _places(crop)]
    points = (faces[:, :14].reshape(-1, 7, 2) - centre[crop, None]) @ forward[crop].swapaxes(1, 2) + size / 2
    # A face is nearer an ellipse than a rectangle, so a turned one gets the box of the turned ellipse.
    half = np.linalg.norm(forward[crop] * (faces[:, None, 2:4] - faces[:, None, :2]) / 2, axis=2)
    low, high = points[:, :2].mean(1) - half, points[:, :2].mean(1) + half
    mirrored = np.linalg.det(forward)[crop, None, None] < 0
    faces[:, :4] = np.column_stack([low, high])
    faces[:, LANDMARKS] = np.where(mirrored, points[:, 2:][:, MIRRORED], points[:, 2:]).reshape(-1, 10)

    area, visible = 4 * half.prod(1), (high.clip(max=size) - low.clip(min=0)).clip(min=0).prod(1)
    counts = np.where(faces[:, CONFIDENCE] > 0, (area > SMALLEST_AREA) & (visible > LEAST_VISIBLE * area), visible > 0)
    order = np.flatnonzero(counts)[np.lexsort([-area[counts], crop[counts]])]
    places = _places(crop[order])
    # A GPU's compiled steps need one shape; a CPU is better off with no more rows than it needs.
    most = min(size // 2, places.max(initial=0) + 1) if pool.pixels.is_cpu else size // 2
    moved = np.zeros((len(sheets), most, COLUMNS), np.float32)
    moved[crop[order][places < most], places[places < most]] = faces[order][places < most]
    return moved


def _places(groups: Array) -> Array:
    """Each element's place among its equals, in a sorted array."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)
