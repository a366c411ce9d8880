"""The model file: safetensors, with the graphs as JSON in its metadata. Loading one runs no code."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from milliface.arrays import Array
from milliface.errors import ModelError
from milliface.files import written_whole
from milliface.graph.checks import check, require
from milliface.graph.graph import Encoding, Graph
from milliface.graph.operators import OPERATORS
from milliface.graph.packing import pack, unpack

FORMAT_VERSION = 2
"""It adds packed tensors. A file that has none is written as version 1."""

METADATA_KEY = "milliface"


@dataclass(frozen=True, eq=False)
class Model:
    family: str
    """Names the pre- and post-processing that goes with the graphs."""
    graphs: Mapping[str, Graph]
    provenance: Mapping[str, str] = field(default_factory=dict)
    """Where the weights came from and what was done to them, in words."""

    @property
    def is_integer(self) -> bool:
        return all(graph.is_integer for graph in self.graphs.values())

    def noted(self, kind: str, how: str) -> "Model":
        """With one more step in its provenance, such as `training 2`."""
        number = 1 + sum(name.startswith(kind) for name in self.provenance)
        return dataclasses.replace(self, provenance={**self.provenance, f"{kind} {number}": how})


def save_model(model: Model, path: Path) -> None:
    tensors: dict[str, Array] = {}
    packed: list[str] = []

    def store(value: Array, name: str) -> dict[str, Any]:
        parts = pack(value) if value.dtype == np.float32 and not model.is_integer else {"values": value}
        if parts["values"] is value:
            tensors[name] = np.ascontiguousarray(value)
            return {"tensor": name}
        tensors.update({f"{name}:{kind}": np.ascontiguousarray(part) for kind, part in parts.items()})
        packed.append(name)
        return {"packed": name, "shape": value.shape}

    def describe(record: Any, prefix: str) -> dict[str, Any]:
        fields = {}
        for name in (member.name for member in dataclasses.fields(record)):
            value = getattr(record, name)
            if isinstance(value, np.ndarray):
                fields[name] = store(value, f"{prefix}/{name}")
            elif value is not None:
                fields[name] = value
        return fields

    graphs = {}
    for key, graph in model.graphs.items():
        check(graph)
        graphs[key] = describe(graph, key) | {
            "nodes": [{"op": type(node).__name__, **describe(node, f"{key}/{node.name}")} for node in graph.nodes],
            "encodings": {name: describe(e, f"{key}/{name}") for name, e in graph.encodings.items()},
        }
    header = {"version": FORMAT_VERSION if packed else 1, **describe(model, ""), "graphs": graphs}
    header["sha256"] = _checksum(header, tensors)
    with written_whole(path) as draft:
        draft.write_bytes(safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(header)}))


def load_model(path: Path) -> Model:
    tensors, metadata = read_safetensors(path)
    if METADATA_KEY not in metadata:
        raise ModelError(f"{path}: holds weights but no graph; make a model of it with `milliface import`")
    try:
        return _parse(json.loads(metadata[METADATA_KEY]), tensors)
    except ModelError as error:
        raise ModelError(f"{path}: not a usable model: {error}") from error
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: not a usable model: its description is malformed ({error!r})") from error


def read_safetensors(path: Path) -> tuple[dict[str, Array], dict[str, str]]:
    """The tensors and the metadata of a safetensors file."""
    if not path.is_file():
        raise ModelError(f"{path}: no such model file")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except (safetensors.SafetensorError, AttributeError, OSError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: not a milliface model file, or a damaged one ({error})") from error


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def _parse(header: dict[str, Any], tensors: Mapping[str, Array]) -> Model:
    version = header["version"]
    require(version in (1, FORMAT_VERSION), f"its format is {version!r}, not 1 or 2; upgrade milliface")
    require(header.pop("sha256") == _checksum(header, tensors), "it is damaged (the checksum differs)")

    def fetch(stored: Mapping[str, Any]) -> Array:
        if "tensor" in stored:
            return tensors[stored["tensor"]]
        names = {kind: f"{stored['packed']}:{kind}" for kind in ("values", "mask", "choices")}
        return unpack({kind: tensors[name] for kind, name in names.items() if name in tensors}, stored["shape"])

    def restore(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: fetch(v) if isinstance(v, dict) else tuple(v) if isinstance(v, list) else v
            for name, v in fields.items()
        }

    graphs = {}
    for key, fields in header["graphs"].items():
        nodes = tuple(OPERATORS[node.pop("op")](**restore(node)) for node in fields.pop("nodes"))
        encodings = {name: Encoding(**restore(e)) for name, e in fields.pop("encodings").items()}
        graphs[key] = Graph(nodes=nodes, encodings=encodings, **restore(fields))
        check(graphs[key])
    return Model(str(header["family"]), graphs, {key: str(v) for key, v in header["provenance"].items()})
