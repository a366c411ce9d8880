"""Reading labelled photos, in the formats that data sets and labelling tools use."""

from milliface.datasets.reading import DataSet, read_data
from milliface.datasets.records import Sample

__all__ = ["DataSet", "Sample", "read_data"]
