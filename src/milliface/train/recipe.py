"""Every setting of a training run, and the TOML file that holds them."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from milliface.errors import UsageError

RECIPES = Path(__file__).parent / "recipes"
Settings = TypeVar("Settings", "Recipe", "Augmentation")


def _setting(default: Any, low: float = 0, high: float = math.inf) -> Any:
    return field(default=default, metadata={"limits": (low, high)})


@dataclass(frozen=True)
class Augmentation:
    """Shares of the crops, but for `scales` and `angle`."""

    scales: tuple[float, float] = _setting((0.3, 1.7), 0.05, 8)
    close_up: float = _setting(0.12, high=1)
    mirror: float = _setting(0.5, high=1)
    turn: float = _setting(0.12, high=1)
    angle: float = _setting(35.0, high=180)
    colour: float = _setting(0.6, high=1)
    noise: float = _setting(0.15, high=1)
    blur: float = _setting(0.125, high=1)
    jpeg: float = _setting(0.25, high=1)
    blocky: float = _setting(0.1, high=1)


@dataclass(frozen=True)
class Recipe:
    """docs/training.md explains each setting. Where 0 is the default, it leaves the choice to the trainer."""

    arch: str = ""
    stages: tuple[tuple[int, ...], ...] = _setting((), 1, 2048)
    epochs: float = _setting(0.0)
    graph_epochs: Mapping[str, float] = field(default_factory=dict, metadata={"limits": (1e-6, math.inf)})
    steps: int = _setting(0)
    minutes: float = _setting(0.0)
    seed: int = _setting(0)
    batch: int = _setting(0)
    size: int = _setting(0, high=2048)
    crops_a_photo: int = _setting(8, low=1)
    validation_photos: int = _setting(200)
    memory: float = _setting(0.0)
    optimiser: str = field(default="muon", metadata={"choices": ("muon", "sgd")})
    rate: float = _setting(0.0, high=1)
    drops: tuple[float, ...] = _setting(())
    weight_decay: float = _setting(0.0, high=1)
    frozen: tuple[str, ...] = ()
    activation: str = field(default="", metadata={"choices": ("relu", "leaky")})
    landmarks: bool = True
    small_faces: float = _setting(1.0, low=0.1)
    faint_below: float = _setting(0.0)
    blend: float = _setting(1.0, high=1)
    imitation: float = _setting(0.5, high=1)
    shares: Mapping[str, float] = field(default_factory=dict, metadata={"limits": (1e-6, math.inf)})
    augmentation: Augmentation = Augmentation()


def bundled_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def read_recipe(name: str) -> Recipe:
    path = RECIPES / f"{name}.toml" if name in bundled_recipes() else Path(name)
    if not path.is_file():
        raise UsageError(f"{path}: no such recipe; the bundled ones are {', '.join(bundled_recipes())}")
    try:
        return changed(Recipe(), tomllib.loads(path.read_text("utf-8-sig")))
    except UnicodeError as error:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from error


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """With each new value checked against its setting's type and limits."""
    known = {member.name: member for member in fields(settings)}
    values = {}
    for name, value in changes.items():
        if name not in known:
            raise UsageError(f"there is no setting {name!r}; choose from {', '.join(known)}")
        if is_dataclass(known[name].type) and isinstance(value, dict):
            values[name] = changed(getattr(settings, name), value)
        else:
            values[name] = _checked(name, value, known[name].type, known[name].metadata)
    return replace(settings, **values)


def _checked(name: str, value: Any, kind: Any, rules: Mapping[str, Any]) -> Any:
    parts: Any = getattr(kind, "__args__", ())
    if isinstance(value, dict) and parts[:1] == (str,) and ... not in parts:
        return {key: _checked(name, item, parts[1], rules) for key, item in value.items()}
    if isinstance(value, list | tuple) and parts and (... in parts or parts == (float,) * len(value)):
        return tuple(_checked(name, item, parts[0], rules) for item in value)
    if kind in (str, bool) and isinstance(value, kind) and value in rules.get("choices", [value]):
        return value
    low, high = rules.get("limits", (0, 0))
    if kind in (int, float) and type(value) in (kind, int) and low <= value <= high and math.isfinite(value):
        return kind(value)
    span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
    wanted = {int: f"a whole number {span}", float: f"a number {span}", bool: "true or false"}
    wanted[str] = " or ".join(rules.get("choices", ["text"]))
    raise UsageError(f"{name} must be {wanted.get(kind, 'a list or table, as in docs/training.md')}, not {value!r}")
