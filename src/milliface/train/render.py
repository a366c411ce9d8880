"""The pixels of a batch of crops, made on the training device. Planes are (crops, 3, size, size), from 0 to 255."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from milliface.train.compiling import compiled_on_gpu

BYTES = (0xFF, 0xFF00, 0xFF0000)
BLUR_RADIUS = 2
BLOCK = 8
TO_YCBCR = ((0.299, 0.587, 0.114), (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813))
TO_RGB = ((1, 0, 1.402), (1, -0.3441, -0.7141), (1, 1.772, 0))


@compiled_on_gpu
def warp(pixels: Tensor, layout: Tensor, to_source: Tensor, blocky: Tensor, fill: Tensor, size: int) -> Tensor:
    """Bilinear samples or, where `blocky` is 1, the nearest pixels. `to_source` is (crops, 2, 3), affine."""
    steps = torch.arange(size, device=pixels.device, dtype=torch.float32)
    per_column, per_row, origin = to_source[..., None, None].unbind(2)
    points = per_column * steps + (per_row * steps[:, None] + origin)
    points = points.lerp_(points.round(), blocky[:, None, None, None])
    last = (layout[:, 1:, None, None] - 1).float()
    held = points.clamp(min=0).clamp_(max=last)
    outside = points.sub_(held).abs_().amax(1, keepdim=True).clamp_(max=1)
    corner = held.floor().clamp_(max=last - 1)
    across, down = held.sub_(corner).chunk(2, dim=1)
    first, width = layout[:, :2, None, None].unbind(1)
    column, row = corner.int().unbind(1)
    index, masks = row.mul_(width.int()).add_(column).long().add_(first), pixels.new_tensor(BYTES)[:, None, None]

    def tap(at: Tensor) -> Tensor:
        return (pixels.index_select(0, at.ravel()).view(-1, 1, size, size) & masks).float()

    upper, lower = (tap(at).lerp_(tap(at + 1), across) for at in (index, index + width))
    return upper.lerp_(lower, down).mul_(255 / masks).lerp_(fill[..., None, None], outside)


@compiled_on_gpu
def recolour(planes: Tensor, matrix: Tensor, curve: Tensor) -> Tensor:
    gamma, gain, lift = curve[..., None, None].unbind(1)
    mixed = ((matrix / 255) @ planes.flatten(2)).clamp_(1e-4, 1)
    return mixed.log_().mul_(gamma).exp_().mul_(255 * gain).add_(255 * lift).view_as(planes)


def degrade(planes: Tensor, seed: int, blur: Tensor, noise: Tensor, coarseness: Tensor) -> Tensor:
    """As a cheap camera would: blur the first few crops, add noise, compress a few, and round."""
    if len(blur):
        planes[: len(blur)] = _blurred(planes[: len(blur)], blur)
    generator = None if planes.is_meta else torch.Generator(planes.device).manual_seed(seed)
    grain = torch.rand(planes.shape[2:], generator=generator, device=planes.device) - 0.5
    planes = planes.addcmul_(noise[:, None, None, None], grain)
    if len(coarseness):
        some = slice(min(len(blur) // 2, len(planes) - len(coarseness)), None)  # So that some crops get both.
        planes[some][: len(coarseness)] = _compressed(planes[some][: len(coarseness)], coarseness)
    return as_pixels(planes)


def as_pixels(planes: Tensor) -> Tensor:
    """(crops, size, size, 3) whole numbers."""
    return torch.stack(planes.clamp_(0, 255).round_().unbind(1), -1)


@compiled_on_gpu
def _blurred(planes: Tensor, sigma: Tensor) -> Tensor:
    taps = (-((torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, device=planes.device) / sigma[:, None]) ** 2) / 2).softmax(1)
    planes, size = functional.pad(planes, (BLUR_RADIUS,) * 4, "replicate"), planes.shape[2]
    for axis in (2, 3):
        total = torch.zeros_like(planes.narrow(axis, 0, size))
        for offset, tap in enumerate(taps.T):
            total.addcmul_(planes.narrow(axis, offset, size), tap[:, None, None, None])
        planes = total
    return planes


@compiled_on_gpu
def _compressed(planes: Tensor, coarseness: Tensor) -> Tensor:
    """JPEG's losses: the cosines of each 8x8 block are rounded, the finer ones more. 1 is about quality 50."""
    order = torch.arange(BLOCK, device=planes.device)
    cosines = functional.normalize(torch.cos((order + 0.5) * order[:, None] * math.pi / BLOCK))
    transform, fineness = torch.kron(cosines, cosines), (order + order[:, None]).ravel()
    steps = (fineness * planes.new_tensor([5, 18, 18])[:, None] + 10) * coarseness[:, None, None]
    blocks = (planes.new_tensor(TO_YCBCR) @ planes.flatten(2)).view(len(planes), 3, -1, BLOCK, planes.shape[3])
    blocks = torch.unflatten(blocks, 4, (-1, BLOCK)).transpose(3, 4)
    rounded = (blocks.flatten(4).flatten(2, 3) @ transform.T).div_(steps[:, :, None]).round_().mul_(steps[:, :, None])
    return (planes.new_tensor(TO_RGB) @ (rounded @ transform).view(blocks.shape).transpose(3, 4).flatten(2)).view_as(
        planes
    )
