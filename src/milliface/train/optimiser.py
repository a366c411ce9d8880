"""Muon for the inner convolutions and Adam for the rest, or SGD; and the learning rate's schedule."""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch import Tensor

from milliface.train.network import Network
from milliface.train.recipe import Recipe

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
"""Five rounds of this polynomial take every singular value to about 1 (Jordan et al., 2024)."""

WARM_UP_STEPS = 30
STEADY_SHARE = 0.2
LARGEST_GRADIENT = 4


def rate_at(recipe: Recipe, step: int, epoch: float, done: float) -> float:
    """It warms up, holds, and falls in a line to nothing; or it falls tenfold at each of the recipe's drops."""
    steady = min(max(1 - done, 0) / (1 - STEADY_SHARE), 1)
    fall = 0.1 ** sum(epoch >= drop for drop in recipe.drops) if recipe.drops else steady
    return recipe.rate * fall * min((step + 1) / WARM_UP_STEPS, 1)


class Optimiser:
    """All gradients are views of one vector, so that they are averaged between processes and clipped in one go."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        trained = {name: value for name, value in network.named_parameters() if value.requires_grad}
        sizes = [value.numel() for value in trained.values()]
        self.gradient = next(iter(trained.values())).new_zeros(sum(sizes))
        self._matrices: defaultdict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        self._decayed: list[Tensor] = [value for name, value in trained.items() if name.endswith("direction")]
        self._decay, others = recipe.weight_decay, list[Tensor]()
        heads = {
            value
            for name in network.graph.outputs
            if name in network.named
            for value in network.named[name].parameters()
        }
        for value, gradient in zip(trained.values(), torch.split(self.gradient, sizes), strict=True):
            value.grad = gradient.view_as(value)
            is_matrix = recipe.optimiser == "muon" and value.ndim == 4 and value.shape[3] > 1 and value not in heads
            (self._matrices[len(value), value[0].numel()] if is_matrix else others).append(value)
        self._momenta = [self.gradient.new_zeros(len(group), *shape) for shape, group in self._matrices.items()]
        self._rest: torch.optim.Optimizer = (
            torch.optim.SGD(others, momentum=0.9, foreach=True)
            if recipe.optimiser == "sgd"
            else torch.optim.Adam(others, betas=(0.9, 0.98), fused=not self.gradient.is_meta)
        )
        self.step(0)  # PyTorch makes its state at the first step, and `state` must have it from the start.

    def state(self) -> Iterator[Tensor]:
        yield from self._momenta
        for state in self._rest.state.values():
            yield from (state[name] for name in sorted(state))

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """A gradient that is not finite counts as zero."""
        self.gradient.mul_((LARGEST_GRADIENT / self.gradient.norm()).clamp(max=1)).nan_to_num_(0, 0, 0)
        if self._decay and self._decayed:
            torch._foreach_mul_(self._decayed, 1 - rate * self._decay)
        for (shape, group), momentum in zip(self._matrices.items(), self._momenta, strict=True):
            gradients = torch.stack([value.grad.view(shape) for value in group if value.grad is not None])
            update = _orthogonalised(gradients.lerp_(momentum.lerp_(gradients, 1 - MOMENTUM), MOMENTUM))
            changes = [change.view_as(value) for value, change in zip(group, update.contiguous(), strict=True)]
            torch._foreach_sub_(group, changes, alpha=rate * 0.2 * max(shape) ** 0.5)  # As large as Adam's steps.
        self._rest.param_groups[0]["lr"] = rate
        self._rest.step()
        self.gradient.zero_()


def _orthogonalised(matrices: Tensor) -> Tensor:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ
    result: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        square = result @ result.mT
        result = torch.baddbmm(result, square.baddbmm(square, square, beta=cubic, alpha=quintic), result, beta=linear)
    return result
