"""The errors that milliface raises on purpose. Each message names the thing, the cause and the way out."""

from collections.abc import Iterator
from contextlib import contextmanager


class MillifaceError(Exception):
    """Something that the user can put right. The command line prints it as one line."""


class UsageError(MillifaceError, ValueError):
    """An argument is out of range, or does not go with another."""


class ImageError(MillifaceError, ValueError):
    """A picture cannot be read."""


class ModelError(MillifaceError, ValueError):
    """A model is missing, damaged, or not one that milliface can run."""


class DataError(MillifaceError, ValueError):
    """A data set, or a file of labels or predictions, cannot be used."""


class MeasurementError(MillifaceError):
    """This machine cannot give a figure that could be trusted."""


class MissingExtraError(MillifaceError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that its absence says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        remedy = f'pip install ".[{extra}]" in a clone, or else "milliface[{extra}]"'
        raise MissingExtraError(f"{purpose} needs {error.name}: {remedy}") from error
