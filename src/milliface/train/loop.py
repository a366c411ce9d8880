"""The training loop: the same for every family, precision and device."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from milliface.arrays import Array
from milliface.compress.statistics import channel_statistics
from milliface.errors import ModelError
from milliface.graph import Graph
from milliface.graph.checks import check
from milliface.graph.model_file import Model
from milliface.train.checkpoint import Position, RunFolder
from milliface.train.compiling import compiled_on_gpu
from milliface.train.network import Network, fixed
from milliface.train.objective import LOSSES, Batches, Material, Objective, imitation_losses
from milliface.train.optimiser import Optimiser, rate_at

REPORTS, VALIDATIONS = 50, 10
"""In each stage, at most. A report comes with a checkpoint."""

LONGEST_SILENCE = 60
VALIDATION_SHARE = 0.1
"""Of the time, at most."""

SETTLING_PIXELS = 1 << 20
"""Of the first batch, from which a trained network's mean activations are measured."""


class _Mark(NamedTuple):
    """Where a stage was at its last report."""

    step: int
    seconds: float
    done: float


@dataclass
class Run:
    objective: Objective
    material: Material
    folder: RunFolder
    position: Position
    fresh: bool
    """Whether the weights start at random."""
    imitated: Model | None
    validate: Callable[[Model], float] | None
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._began = time.monotonic() - self.position.seconds
        self._next_validation = 0.0
        recipe, crops = self.material.recipe, len(self.material.samples) * self.objective.examples_a_crop
        self._steps_an_epoch = crops * recipe.crops_a_photo / (recipe.batch * self.material.processes.count)

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def train(self, model: Model, state: dict[str, Tensor]) -> Model:
        """From `position` to the end. `state` is the checkpoint's, if the run is being resumed."""
        position, leads = self.position, self.material.processes.leads
        if position.stage:
            model = self.folder.stage(position.stage)
        elif not (self.fresh or position.history):
            self._measure(model)
        for key in list(self.objective.graphs)[position.stage :]:
            with self.objective.batches(key, model, self.material) as batches:
                model = self._fit(model, key, batches, state)
            position.stage, state = position.stage + 1, {}
            position.step, position.steps_before = 0, position.steps_before + position.step
            if leads:
                self.folder.keep_stage(position.stage, model)
                self.folder.save(position, state)
        return model

    def _fit(self, model: Model, key: str, batches: Batches, saved: dict[str, Tensor]) -> Model:
        recipe, processes, position = self.material.recipe, self.material.processes, self.position
        network = self._network(model.graphs[key], batches)
        optimiser, losses = Optimiser(network, recipe), self._losses(network, key)
        state = network.state_dict() | {f"optimiser.{index}": value for index, value in enumerate(optimiser.state())}
        start = [value.detach().clone() for value in network.parameters()]
        for name, value in saved.items():
            state[name].copy_(value)
        processes.follow(network.state_dict().values())

        def current() -> Model:
            return replace(model, graphs={**model.graphs, key: _checked(network.to_graph())})

        position.stage_began = position.stage_began if position.step else self.seconds()
        totals, done = torch.zeros(len(LOSSES), device=processes.device), 0.0
        last = _Mark(position.step, self.seconds(), self._done(key))
        while done < 1:
            batch, done = batches(position.step), self._done(key)
            parts = losses(batch.images, batch.faces)
            parts.sum().backward()  # type: ignore[no-untyped-call]
            processes.average(optimiser.gradient)
            optimiser.step(rate_at(recipe, position.step, position.step / self._steps_an_epoch, done))
            network.constrain()
            totals += parts.detach().nan_to_num(0, 0, 0)
            position.step += 1

            done, position.seconds = self._done(key), self.seconds()
            due = int(done * REPORTS) > int(last.done * REPORTS) or position.seconds > last.seconds + LONGEST_SILENCE
            if due and processes.leads and done < 1:
                self._report(key, done, totals, last)
                if int(done * VALIDATIONS) > int(last.done * VALIDATIONS) and position.seconds > self._next_validation:
                    self._measure(current())
                self.folder.save(position, state)
                last, totals = _Mark(position.step, self.seconds(), done), totals.zero_()
        if recipe.blend < 1:
            network.blend(start, recipe.blend)
        processes.follow(network.state_dict().values())
        if processes.leads:
            self._report(key, 1, totals, last)
            self._measure(current())
        return current()

    def _network(self, graph: Graph, batches: Batches) -> Network:
        means: dict[str, Array] | None = None
        if not self.fresh:
            images = batches(self.position.step).images
            stack = images[: math.ceil(SETTLING_PIXELS / images[0, ..., 0].numel())].cpu().numpy().astype(np.uint8)
            means = {name: statistics.mean for name, statistics in channel_statistics(graph, [stack]).items()}
        with torch.random.fork_rng([]):
            torch.manual_seed(self.material.recipe.seed + self.position.stage)
            network = Network(graph, means)
        network.freeze(self.material.recipe.frozen)
        return network.to(self.material.processes.device)

    def _losses(self, network: Network, key: str) -> Callable[[Tensor, Tensor], Tensor]:
        device, share = self.material.processes.device, self.material.recipe.imitation
        teacher = fixed(self.imitated.graphs[key]).to(device) if self.imitated and share else None

        def predict(module: Network, images: Tensor) -> list[Tensor]:
            halves = device.type == "cuda" and not module.graph.is_integer and torch.cuda.is_bf16_supported(False)
            with torch.autocast("cuda" if halves else "cpu", torch.bfloat16, enabled=halves):
                outputs: list[Tensor] = module(images)
            return outputs

        def losses(images: Tensor, faces: Tensor) -> Tensor:
            outputs = predict(network, images)
            if teacher is None:
                return self.objective.losses(key, outputs, faces)
            taught = share * imitation_losses(outputs, predict(teacher, images))
            return taught + (1 - share) * self.objective.losses(key, outputs, faces) if share < 1 else taught

        return compiled_on_gpu(losses, "reduce-overhead")

    def _done(self, key: str) -> float:
        """The share of this stage's budget that is spent: of its steps or its time, whichever is more."""
        recipe, shares = self.material.recipe, list(self.objective.graphs.values())
        limits = (recipe.steps, math.ceil(recipe.graph_epochs.get(key, recipe.epochs) * self._steps_an_epoch))
        done = self.position.step / min(filter(None, limits), default=math.inf)
        if recipe.minutes:
            began = self.position.stage_began
            deadline = 60 * recipe.minutes * sum(shares[: self.position.stage + 1])
            done = max(done, self.material.processes.agreed((self.seconds() - began) / max(deadline - began, 1e-9)))
        return done

    def _record(self, values: dict[str, float]) -> None:
        step = self.position.steps_before + self.position.step
        self.position.history.append({"step": step, "seconds": round(self.seconds(), 1), **values})

    def _report(self, key: str, done: float, totals: Tensor, last: _Mark) -> None:
        losses = (totals / (self.position.step - last.step)).tolist()
        self._record({name: round(loss, 5) for name, loss in zip(LOSSES, losses, strict=True)})
        crops = (self.position.step - last.step) * self.material.recipe.batch * self.material.processes.count
        spent = max(self.seconds() - last.seconds, 1e-9)
        left = (1 - done) * (self.seconds() - self.position.stage_began) / done
        parts = ", ".join(f"{name} {loss:.3f}" for name, loss in zip(LOSSES, losses, strict=True))
        self.say(
            f"{key} {done:4.0%}  step {self.position.step:,}  loss: {parts}  "
            f"{crops / spent:,.0f} crops/s  {math.ceil(left / 60)} min left"
        )

    def _measure(self, model: Model) -> None:
        if not self.material.processes.leads:
            return
        began, is_whole = self.seconds(), not self.fresh or self.position.stage == len(self.objective.graphs) - 1
        if self.validate and is_whole:
            self._record({"ap": round(self.validate(model), 2)})
            self.say(f"validation: average precision {self.position.history[-1]['ap']:.1f}")
        self.folder.plot(self.position)
        self._next_validation = began + (self.seconds() - began) / VALIDATION_SHARE


def _checked(graph: Graph) -> Graph:
    try:
        check(graph)
    except ModelError as error:
        raise ModelError(f"training diverged ({error}); lower --rate") from error
    return graph
