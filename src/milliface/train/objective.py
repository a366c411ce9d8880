"""What a model family gives the training loop, and the losses that families share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from milliface.arrays import Array
from milliface.backends.base import PREDICTION_SIZE
from milliface.datasets.records import CONFIDENCE, Sample
from milliface.errors import ImageError
from milliface.graph.model_file import Model
from milliface.models.single_shot import NETWORK
from milliface.train.crops import Batch, cut_batch
from milliface.train.pool import Pools
from milliface.train.processes import Processes
from milliface.train.recipe import Recipe

LOSSES = ("score", "box", "landmarks")

Batches = Callable[[int], Batch]
"""From the number of a step to its batch, which depends on nothing else."""


@dataclass(frozen=True)
class Material:
    """What batches are made from."""

    samples: Sequence[Sample]
    weights: Array
    """How often to draw each sample."""
    recipe: Recipe
    processes: Processes
    on_error: Callable[[ImageError], None]

    def random(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, self.processes.rank, *key])


class Objective(ABC):
    """The defaults here are those of a family with one network, which learns from crops of whole scenes."""

    graphs: ClassVar[Mapping[str, float]] = {NETWORK: 1}
    """In the order that they are trained, each with its share of a time budget."""
    sizes = (256, 448)
    """The default side of a crop, on a CPU and on CUDA."""
    examples_a_crop = 1
    """How many of its inputs count as one crop, in a batch's default size and in an epoch."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @abstractmethod
    def first_prediction(self) -> Sequence[float]:
        """What an untrained head should give, whatever it sees."""

    @abstractmethod
    def losses(self, key: str, outputs: list[Tensor], faces: Tensor) -> Tensor:
        """The `LOSSES`, of one graph, weighted, for the faces of a `Batch`."""

    def batches(self, key: str, model: Model, material: Material) -> AbstractContextManager[Batches]:
        """For one graph of the model, in which those before it are already trained."""
        return _crops(material)


@contextmanager
def _crops(material: Material) -> Iterator[Batches]:
    recipe, processes = material.recipe, material.processes
    place = (recipe.seed, processes.rank), processes.device, torch.get_num_threads()
    with closing(Pools(material.samples, material.weights, recipe.memory * 1e9, *place, material.on_error)) as pools:
        steps_a_pool = math.ceil(pools.photos_at_once * recipe.crops_a_photo / recipe.batch)

        def batch(step: int) -> Batch:
            pool = pools[step // steps_a_pool]
            return cut_batch(pool, recipe.batch, recipe.size, recipe.augmentation, material.random(0, step))

        yield batch


def predictions(outputs: list[Tensor]) -> Tensor:
    """(batch, predictions, 16), output after output and row by row."""
    return torch.cat([output.reshape(len(output), -1, PREDICTION_SIZE) for output in outputs], 1)


def cell_centres(output: Tensor, stride: int) -> Tensor:
    """(rows * columns, 2): x and y, in pixels."""
    rows, columns = ((torch.arange(side, device=output.device) + 0.5) * stride for side in output.shape[1:3])
    return torch.cartesian_prod(rows, columns).flip(1)


def ignored_cells(output: Tensor, stride: int, faces: Tensor) -> Tensor:
    """(batch, rows * columns): whether each cell touches a region that is to be ignored."""
    regions = faces[..., :4] * (faces[..., CONFIDENCE:] == 0)
    touched = []
    for axis, side in enumerate((output.shape[2], output.shape[1])):
        edges = torch.arange(side, device=output.device) * stride
        touched.append(((regions[..., axis, None] < edges + stride) & (regions[..., axis + 2, None] > edges)).float())
    return (touched[1].mT @ touched[0]).flatten(1) > 0


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]).clamp(min=0) * (boxes[..., 3] - boxes[..., 1]).clamp(min=0)


def overlap(a: Tensor, b: Tensor) -> Tensor:
    """IoU, of boxes that broadcast."""
    width, height = ((a[..., i + 2].minimum(b[..., i + 2]) - a[..., i].maximum(b[..., i])).clamp(min=0) for i in (0, 1))
    shared = width * height
    return shared / (area(a) + area(b) - shared + 1e-6)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)


def imitation_losses(outputs: list[Tensor], wanted: list[Tensor]) -> Tensor:
    """The `LOSSES` against a teacher of the same family, prediction by prediction, weighted to those that matter."""
    own, taught = predictions(outputs), predictions(wanted)
    chance = taught[..., 0].sigmoid()
    cross_entropy, entropy = (functional.softplus(z) - z * chance for z in (own[..., 0], taught[..., 0]))
    weight = chance.maximum(own[..., 0].detach().sigmoid()) ** 2
    errors = functional.smooth_l1_loss(own, taught, reduction="none", beta=0.05)
    parts = 20 * (cross_entropy - entropy), errors[..., 1:5].mean(-1), errors[..., 5:15].mean(-1)
    return torch.stack([weighted_mean(part, w) for part, w in zip(parts, (weight, chance**2, chance**2), strict=True)])
