"""The one description of a network that importers write, `compress` rewrites and back ends run."""

from milliface.graph.graph import IMAGE, Encoding, Graph
from milliface.graph.operators import Add, Concat, Conv, Depthwise, Filter, MaxPool, Node, Upsample, Window

__all__ = [
    "IMAGE",
    "Add",
    "Concat",
    "Conv",
    "Depthwise",
    "Encoding",
    "Filter",
    "Graph",
    "MaxPool",
    "Node",
    "Upsample",
    "Window",
]
