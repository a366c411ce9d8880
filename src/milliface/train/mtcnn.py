"""MTCNN's objective: each network in turn, on squares mined with those before it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from milliface.datasets.records import BOX, CONFIDENCE, LANDMARKS
from milliface.datasets.teaching import AVERAGE_FACE
from milliface.graph.model_file import Model
from milliface.train.mining import POSITIVE_FROM, Miner
from milliface.train.objective import Batches, Material, Objective, overlap, predictions, weighted_mean

HARDEST = 0.7
"""Only this share of a batch's negatives and positives, those with the greatest loss, teach the score."""

WEIGHTS = {"pnet": (1, 0.5, 0.5), "rnet": (1, 0.5, 0.5), "onet": (1, 0.5, 1)}


class MtcnnObjective(Objective):
    graphs: ClassVar[Mapping[str, float]] = {"pnet": 0.15, "rnet": 0.3, "onet": 0.55}
    examples_a_crop = 24

    def first_prediction(self) -> Sequence[float]:
        return [-1, 0, 0, 0, 0, *AVERAGE_FACE.ravel(), 0]

    def batches(self, key: str, model: Model, material: Material) -> AbstractContextManager[Batches]:
        return nullcontext(Miner(key, model, material))

    def losses(self, key: str, outputs: list[Tensor], faces: Tensor) -> Tensor:
        values, faces, square = predictions(outputs)[:, 0], faces[:, 0], faces.new_tensor([0, 0, 1, 1])
        has_face = faces[:, CONFIDENCE] > 0
        positive = overlap(faces, square) >= POSITIVE_FROM - 1e-4
        judged = positive | ~has_face
        errors = functional.binary_cross_entropy_with_logits(values[:, 0], positive.float(), reduction="none") * judged
        hardest = torch.arange(len(errors), device=faces.device) < HARDEST * judged.sum()
        score = weighted_mean(errors.sort(descending=True).values, hardest)
        box = weighted_mean((values[:, 1:5] + square - faces[:, BOX]).square().sum(1), has_face)
        known = ~faces[:, LANDMARKS].isnan() & positive[:, None]
        marks = 10 * weighted_mean((values[:, 5:15] - faces[:, LANDMARKS].nan_to_num()).square(), known)
        return torch.stack([score, box, marks]) * faces.new_tensor(WEIGHTS[key])
