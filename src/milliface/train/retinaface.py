"""RetinaFace's objective: anchors matched by IoU, hard negative mining, and smooth L1 on boxes and landmarks."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from milliface.datasets.records import BOX, CONFIDENCE, LANDMARKS
from milliface.models.retinaface import ANCHOR_SIZES, STRIDES, VARIANCES
from milliface.train.objective import Objective, cell_centres, ignored_cells, overlap, predictions, weighted_mean

MATCH, LAST_RESORT = 0.35, 0.2
"""An anchor learns the face that it overlaps by the first. A face's best anchor needs only the second."""

NEGATIVES_A_POSITIVE = 7


class RetinaFaceObjective(Objective):
    sizes = (320, 640)

    def first_prediction(self) -> Sequence[float]:
        return [-3, *[0] * 15]

    def losses(self, key: str, outputs: list[Tensor], faces: Tensor) -> Tensor:
        values, (centres, sides) = predictions(outputs), anchors(outputs)
        owners = match(torch.cat([centres - sides / 2, centres + sides / 2], 1), faces)
        truth = faces.gather(1, owners.clamp(min=0)[..., None].expand(-1, -1, faces.shape[2]))
        weight, wanted = truth[..., CONFIDENCE] * (owners >= 0), encode(truth, centres, sides)

        ignored = torch.cat([ignored_cells(*level, faces) for level in zip(outputs, STRIDES, strict=True)], 1)
        background = (owners < 0) & ~ignored.repeat_interleave(len(ANCHOR_SIZES[0]), 1)
        negatives = (functional.softplus(values[..., 0]) * background).sort(descending=True).values
        quota = NEGATIVES_A_POSITIVE * (owners >= 0).sum(1, keepdim=True).clamp(min=1)
        hardest = torch.arange(negatives.shape[1], device=faces.device) < quota
        positives = functional.softplus(-values[..., 0]) * weight
        score = (positives.sum() + (negatives * hardest).sum()) / weight.sum().clamp(min=1)

        errors = functional.smooth_l1_loss(values[..., 1:15], wanted.nan_to_num(), reduction="none")
        marks = weighted_mean(errors[..., LANDMARKS], ~wanted[..., LANDMARKS].isnan() * weight[..., None])
        return torch.stack([score, 2 * weighted_mean(errors[..., BOX].sum(-1), weight), 10 * marks])


def anchors(outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
    """(anchors, 2) centres and (anchors, 1) sides, in the order of the predictions."""
    centres, sides = [], []
    for output, stride, sizes in zip(outputs, STRIDES, ANCHOR_SIZES, strict=True):
        cells = cell_centres(output, stride)
        centres.append(cells.repeat_interleave(len(sizes), 0))
        sides.append(cells.new_tensor(sizes).repeat(len(cells))[:, None])
    return torch.cat(centres), torch.cat(sides)


def match(boxes: Tensor, faces: Tensor) -> Tensor:
    """(batch, anchors): the face that each anchor is to predict, or -1."""
    iou = overlap(faces[:, :, None], boxes) * (faces[..., CONFIDENCE:] > 0)
    best, anchor = iou.max(2, keepdim=True)
    best, owners = iou.scatter_(2, anchor, torch.where(best >= LAST_RESORT, 1 + best, best)).max(1)
    return torch.where(best >= MATCH, owners, -1)


def encode(faces: Tensor, centres: Tensor, sides: Tensor) -> Tensor:
    """The fourteen values that would decode to each anchor's face."""
    low, high, unit = faces[..., :2], faces[..., 2:4], VARIANCES[0] * sides
    growth = ((high - low).clamp(min=1) / sides).log() / VARIANCES[1]
    landmarks = (faces[..., LANDMARKS] - centres.repeat(1, 5)) / unit
    return torch.cat([((low + high) / 2 - centres) / unit, growth, landmarks], -1)
