"""milli's objective: dynamic-k assignment, then quality focal, DIoU and landmark losses."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from milliface.datasets.records import BOX, CONFIDENCE, LANDMARKS
from milliface.train.objective import Objective, area, cell_centres, ignored_cells, overlap, predictions, weighted_mean

SIZES = {8: (0, 56), 16: (20, 160), 32: (64, 1e9)}
"""The faces that each stride's cells may take."""

WINDOW = 4
"""A face chooses among this many cells each way, around its centre."""

MOST_CELLS = 10
SMALL_FACE = 16
LANDMARKS_FROM = 14
NO_BID = 1 << 62


class MilliObjective(Objective):
    def first_prediction(self) -> Sequence[float]:
        return [-4.6, *[1.2] * 4, *[0] * 11]

    def losses(self, key: str, outputs: list[Tensor], faces: Tensor) -> Tensor:
        levels = [(output, self.recipe.size // output.shape[1]) for output in outputs]
        logits, boxes, landmarks = decode(levels)
        owners = assign(levels, logits.detach(), boxes.detach(), faces)
        truth = faces.gather(1, owners.clamp(min=0)[..., None].expand(-1, -1, faces.shape[2]))
        wanted, confidence = truth[..., BOX], truth[..., CONFIDENCE] * (owners >= 0)
        iou, size = overlap(boxes, wanted), area(wanted).clamp(min=16).sqrt()
        quality = iou.detach() * confidence * (size / max(self.recipe.faint_below, 1)).clamp(max=1).sqrt()
        emphasis = torch.where((owners >= 0) & (size < SMALL_FACE), self.recipe.small_faces, 1)
        weight = (quality + 0.1) * confidence * emphasis

        counted = (owners >= 0) | ~torch.cat([ignored_cells(*level, faces) for level in levels], 1)
        focal = (functional.softplus(logits) - logits * quality) * (quality - logits.sigmoid()) ** 2
        score = (focal * counted * emphasis).sum() / weight.sum().clamp(min=1)

        hull = boxes[..., 2:].maximum(wanted[..., 2:]) - boxes[..., :2].minimum(wanted[..., :2])
        apart = (boxes[..., :2] + boxes[..., 2:] - wanted[..., :2] - wanted[..., 2:]) / 2
        distance = apart.square().sum(-1) / (hull.square().sum(-1) + 1)
        box = weighted_mean(1 - iou + distance + 0.2 * (boxes - wanted).abs().mean(-1) / size, weight)

        known = ~truth[..., LANDMARKS].isnan() * (weight * (size > LANDMARKS_FROM))[..., None]
        marks = weighted_mean((landmarks - truth[..., LANDMARKS].nan_to_num()).abs() / size[..., None], known)
        return torch.stack([score, 2 * box, 2 * marks])


def decode(levels: Sequence[tuple[Tensor, int]]) -> tuple[Tensor, Tensor, Tensor]:
    """Every cell's logit, and its box and landmarks in pixels."""
    values = predictions([output for output, _ in levels])
    centres = torch.cat([cell_centres(*level) for level in levels])
    strides = torch.cat([output.new_full((output[0, ..., 0].numel(), 1), stride) for output, stride in levels])
    logits, before, after, landmarks, _ = torch.split(values, [1, 2, 2, 10, 1], -1)
    boxes = torch.cat([centres - before * strides, centres + after * strides], -1)
    return logits[..., 0], boxes, centres.repeat(1, 5) + landmarks * strides


def assign(levels: Sequence[tuple[Tensor, int]], logits: Tensor, boxes: Tensor, faces: Tensor) -> Tensor:
    """The face that each cell is to predict, or -1.

    Each face takes its cheapest nearby cells: as many as the IoUs of their boxes add up to (Ge et al., 2021).
    """
    cells, allowed, distance = (torch.cat(parts, -1) for parts in zip(*_nearby(levels, faces), strict=True))
    flat = cells.flatten(1)
    proposed = boxes.gather(1, flat[..., None].expand(-1, -1, 4)).view(*cells.shape, 4)
    iou, logit = overlap(proposed, faces[:, :, None, BOX]) * allowed, logits.gather(1, flat).view_as(cells)
    cost = (functional.softplus(logit) - logit * iou) * (iou - logit.sigmoid()) ** 2 - 3 * (iou + 1e-7).log()
    cost = torch.where(allowed, cost + 10 ** (distance.clamp(max=5) - 3), 1e9)
    count = iou.topk(MOST_CELLS).values.sum(-1, keepdim=True).long().clamp(min=1)
    cheapest = cost.topk(MOST_CELLS, largest=False).values
    chosen = allowed & (cost <= cheapest.gather(-1, count - 1))
    # The lowest bid for a cell wins it. A face's best cell outbids its neighbours' spare ones.
    price = ((cost + 50 * (cost > cheapest[..., :1])).clamp(0, 1e3) * 4096).long()
    bids = torch.where(
        chosen, price * faces.shape[1] + torch.arange(faces.shape[1], device=faces.device)[:, None], NO_BID
    )
    best = flat.new_full(logits.shape, NO_BID).scatter_reduce(1, flat, bids.flatten(1), "amin")
    return torch.where(best < NO_BID, best % faces.shape[1], -1)


def _nearby(levels: Sequence[tuple[Tensor, int]], faces: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For each level, (batch, faces, cells): each cell's number, whether the face may have it, and how far it is."""
    middle, half = (
        (faces[:, :, None, 2:4] + faces[:, :, None, :2]) / 2,
        (faces[:, :, None, 2:4] - faces[:, :, None, :2]) / 2,
    )
    size, steps = area(faces).sqrt(), torch.arange(WINDOW, device=faces.device) - WINDOW // 2
    found, first = [], 0
    for output, stride in levels:
        side, (least, most) = output.shape[1], SIZES[stride]
        place = (middle / stride).round().clamp(0, side).long() + torch.cartesian_prod(steps, steps)
        away = ((place + 0.5) * stride - middle).abs()
        inside = ((place >= 0) & (place < side) & (away <= half.clamp(min=0.6 * stride))).all(-1)
        suits = (faces[..., CONFIDENCE] > 0) & (size >= least) & (size < most)
        column, row = place.clamp(0, side - 1).unbind(-1)
        found.append((first + row * side + column, inside & suits[..., None], away.norm(dim=-1) / stride))
        first += side * side
    return found
