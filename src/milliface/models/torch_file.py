"""Reading the tensors of a file that `torch.save` wrote, without PyTorch and without running anything it names.

Such a file is a pickle, either in a zip archive beside its storages or, before PyTorch 1.6, followed by them.
The few names that a state dict uses are given stand-ins that only record their arguments. Any other is refused.
"""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from milliface.arrays import Array
from milliface.errors import ModelError

MOST_BYTES = 1 << 28
"""Far more than any family's checkpoint holds, even with an optimiser's state."""

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_TYPES = {"Double": "<f8", "Float": "<f4", "Half": "<f2", "Long": "<i8", "Int": "<i4", "Byte": "u1"}


class _Tensor(NamedTuple):
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.types: dict[str, np.dtype[Any]] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _Tensor(*arguments[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch" and name.removesuffix("Storage") in _STORAGE_TYPES:
            return _STORAGE_TYPES[name.removesuffix("Storage")]
        raise ModelError(f"it needs {module}.{name}, which is never run; save only the network's state_dict()")

    def persistent_load(self, identity: Any) -> str:
        _, dtype, key, *_ = identity
        self.types[key] = np.dtype(dtype)
        return str(key)


def is_torch_file(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(32)
    return start.startswith(b"PK\3\4") or _LEGACY_MAGIC.to_bytes(10, "little") in start


def read_torch_file(path: Path) -> dict[str, Array]:
    """A state dict, which may be wrapped in a training checkpoint or carry `DataParallel`'s prefix."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise ModelError(f"it is over {MOST_BYTES >> 20} MB")
        file = io.BytesIO(path.read_bytes())
        state, storages = (_read_archive if file.getvalue().startswith(b"PK") else _read_legacy)(file)
        state = state.get("state_dict", state)
        tensors = {name: value for name, value in state.items() if isinstance(value, _Tensor)}
        return {name.removeprefix("module."): _view(value, storages) for name, value in tensors.items()}
    except ModelError as error:
        raise ModelError(f"{path}: not a checkpoint that can be imported: {error}") from error
    except Exception as error:  # A damaged pickle can raise an error of any type.
        raise ModelError(f"{path}: not a PyTorch state dict, or a damaged one ({error!r})") from error


def _read_archive(file: io.BytesIO) -> tuple[Any, dict[str, Array]]:
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
            raise ModelError(f"it unpacks to over {MOST_BYTES >> 20} MB")
        root = archive.namelist()[0].split("/")[0]
        reader = _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl")))
        state = reader.load()
        return state, {key: np.frombuffer(archive.read(f"{root}/data/{key}"), t) for key, t in reader.types.items()}


def _read_legacy(file: io.BytesIO) -> tuple[Any, dict[str, Array]]:
    for _ in ("magic number", "version", "description of the machine"):
        _Unpickler(file).load()
    reader, storages = _Unpickler(file), {}
    state = reader.load()
    for key in _Unpickler(file).load():
        count, dtype = int.from_bytes(file.read(8), "little"), reader.types[key]
        storages[key] = np.frombuffer(file.read(count * dtype.itemsize), dtype, count)
    return state, storages


def _view(tensor: _Tensor, storages: Mapping[str, Array]) -> Array:
    """NumPy checks that it lies within its storage."""
    storage = storages[tensor.storage]
    strides = [stride * storage.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, storage.dtype, storage, tensor.offset * storage.itemsize, strides)
