"""Storing a float32 tensor in fewer bytes, where that loses nothing."""

from collections.abc import Mapping

import numpy as np

from milliface.arrays import Array

MOST_SHARED = 256
LEAST_REPEATS = 4
LEAST_SAVING = 256
"""Bytes. Describing a packed tensor takes about this many more."""


def shared_values(tensor: Array) -> tuple[Array, Array] | None:
    """If the tensor repeats a few values many times: those, and which of them each element is."""
    table, choice = np.unique(tensor, return_inverse=True)
    few = 1 < len(table) <= min(MOST_SHARED, tensor.size // LEAST_REPEATS)
    return (table, choice.reshape(tensor.shape)) if few else None


def pack(tensor: Array) -> dict[str, Array]:
    """The smallest form: `values`, as float16 if they fit, with a bit `mask` of where they go or `choices` of them."""
    kept = tensor != 0
    forms = [{"values": tensor}, {"values": tensor[kept], "mask": np.packbits(kept)}]
    if shared := shared_values(tensor):
        bits = shared[1].reshape(-1, 1) >> np.arange(_bits(shared[0])) & 1
        forms.append({"values": shared[0], "choices": np.packbits(bits)})
    if is_half(tensor):
        forms = [form | {"values": form["values"].astype(np.float16)} for form in forms]
    return min(forms, key=lambda form: sum(part.nbytes for part in form.values()) + LEAST_SAVING * len(form))


def unpack(parts: Mapping[str, Array], shape: list[int]) -> Array:
    values, size = parts["values"].astype(np.float32), int(np.prod(shape))
    if "mask" in parts:
        kept = np.unpackbits(parts["mask"])[:size].astype(bool)
        dense = np.zeros(len(kept), np.float32)
        dense[kept] = values
        values = dense
    elif "choices" in parts:
        bits = np.unpackbits(parts["choices"])[: size * _bits(values)].reshape(size, _bits(values))
        values = values[bits @ (1 << np.arange(_bits(values)))]
    return values.reshape(shape)


def is_half(tensor: Array) -> bool:
    with np.errstate(over="ignore"):
        return bool((tensor.astype(np.float16) == tensor).all())


def _bits(table: Array) -> int:
    return max(len(table) - 1, 1).bit_length()
