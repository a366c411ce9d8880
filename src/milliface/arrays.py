"""Names for the arrays that pass between modules."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

Pixels: TypeAlias = NDArray[np.uint8]
"""(height, width, 3). The pixels of a row are contiguous; rows may lie any distance apart."""

CACHE_LINE = 64


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def address(array: Array) -> int:
    return array.ctypes.data


def aligned_zeros(size: int) -> NDArray[np.uint8]:
    """Bytes that start on a cache line."""
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    return raw[-address(raw) % CACHE_LINE :][:size]
