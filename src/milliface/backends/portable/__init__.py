"""A graph in the terms that ONNX and LiteRT share: one job an operator, and one scale a tensor."""

from milliface.backends.portable.dequantize import dequantize, encode
from milliface.backends.portable.lowering import PRECISIONS, Portable, lower
from milliface.backends.portable.per_tensor import Grid
from milliface.backends.portable.splitting import PARTS, Activation, HeadRanges, Output

__all__ = [
    "PARTS",
    "PRECISIONS",
    "Activation",
    "Grid",
    "HeadRanges",
    "Output",
    "Portable",
    "dequantize",
    "encode",
    "lower",
]
