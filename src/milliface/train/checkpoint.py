"""A run's folder: the checkpoint to go on from, and the record of how the run went."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from milliface.errors import ModelError, UsageError
from milliface.files import written_whole
from milliface.graph.model_file import Model, load_model, read_safetensors, save_model
from milliface.train.plots import plot_history

FORMAT_VERSION = 1
METADATA_KEY = "milliface-checkpoint"


@dataclass
class Position:
    """How far a run has come."""

    settings: dict[str, str]
    """Everything that decides the result. Only a run with the same may go on from here."""
    stage: int = 0
    """How many of the model's graphs are finished."""
    step: int = 0
    """Within the stage."""
    steps_before: int = 0
    seconds: float = 0
    stage_began: float = 0
    history: list[dict[str, float]] = field(default_factory=list)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.checkpoint = path, path / "checkpoint.safetensors"

    def open(self, settings: Mapping[str, str]) -> tuple[Position, dict[str, torch.Tensor]]:
        """Where the run stopped, or else its beginning."""
        if not self.checkpoint.exists():
            return Position(dict(settings)), {}
        tensors, metadata = read_safetensors(self.checkpoint)
        try:
            header = json.loads(metadata[METADATA_KEY])
            if header.pop("version") != FORMAT_VERSION:
                raise ModelError(f"{self.checkpoint}: written by a later milliface; upgrade")
            position = Position(**header)
        except (KeyError, TypeError, json.JSONDecodeError) as error:
            raise ModelError(f"{self.checkpoint}: not a training checkpoint ({error!r})") from error
        if differing := [name for name, value in position.settings.items() if settings.get(name) != value]:
            raise UsageError(
                f"{self.path}: holds an unfinished run with other settings ({', '.join(differing)}); "
                "repeat its command to finish it, choose another output, or delete that folder"
            )
        return position, {name: torch.from_numpy(value) for name, value in tensors.items()}

    def save(self, position: Position, state: Mapping[str, torch.Tensor]) -> None:
        tensors = {name: np.array(value.detach().cpu().numpy(), order="C") for name, value in state.items()}
        header = json.dumps({"version": FORMAT_VERSION, **asdict(position)})
        with written_whole(self.checkpoint) as draft:
            draft.write_bytes(safetensors.numpy.save(tensors, {METADATA_KEY: header}))
        with written_whole(self.path / "history.jsonl") as draft:
            draft.write_text("".join(f"{json.dumps(row)}\n" for row in position.history))

    def plot(self, position: Position) -> None:
        plot_history(position.history, self.path / "progress.png")

    def keep_stage(self, stage: int, model: Model) -> None:
        """The model as it is when that many of its graphs are finished."""
        save_model(model, self.path / f"stage{stage}.safetensors")

    def stage(self, stage: int) -> Model:
        return load_model(self.path / f"stage{stage}.safetensors")

    def finish(self, stages: int) -> None:
        """Once the model is safely written, leave only the record."""
        for name in ("checkpoint", *(f"stage{stage}" for stage in range(stages + 1))):
            (self.path / f"{name}.safetensors").unlink(missing_ok=True)
