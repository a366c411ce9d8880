"""Training: one loop, which fits any graph, float or integer, to its family's objective."""

from milliface.errors import needs_extra

with needs_extra("train", "training"):
    from milliface.train.recipe import Recipe, read_recipe
    from milliface.train.run import train

__all__ = ["Recipe", "read_recipe", "train"]
