"""The inputs of a run, and where their copies go."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from milliface.errors import ImageError, UsageError
from milliface.media.sources import PHOTO_SUFFIXES, VIDEO_SUFFIXES, is_stream, photos_in, without_password

Skip = Callable[[BaseException | str], None]


@dataclass(frozen=True)
class Item:
    source: str
    """The path or URL that is opened."""
    name: str
    """What results call it."""
    relative: Path
    """Its place below the folder that holds all the inputs, which its copies take too."""

    @property
    def is_long(self) -> bool:
        """Going by its name. A long item is given every core, and its results come as they are ready."""
        return is_stream(self.source) or self.relative.suffix.lower() in VIDEO_SUFFIXES


def collect(sources: Sequence[str], skip: Skip, output: Path | None = None) -> list[Item]:
    """Every input, with folders read through. An `output` folder inside one of them is left out."""
    if "" in sources:
        raise UsageError("a path is empty; for the current folder, write .")
    places = {source: Path(os.path.normpath(Path(source).absolute())) for source in sources if not is_stream(source)}
    folders = [place if place.is_dir() else place.parent for place in places.values()]
    root, items = Path(os.path.commonpath(folders or [Path()])), []
    for source in sources:
        if is_stream(source):
            name = without_password(source)
            items.append(Item(source, name, Path(re.sub(r"\W+", "-", name.split("?")[0]).strip("-")[:100])))
            continue
        found = list(photos_in(Path(source), skip, PHOTO_SUFFIXES | VIDEO_SUFFIXES))
        if output and Path(source).resolve() in output.resolve().parents:
            inner = Path(source) / output.resolve().relative_to(Path(source).resolve())
            found = [path for path in found if inner not in path.parents]
        if not found:
            skip(f"{source}: no photos or videos in this folder")
        below = places[source].relative_to(root)
        items += [Item(str(path), str(path), below / path.relative_to(source)) for path in found]
    return items


class Destination:
    """A folder that mirrors the inputs, or one file for one input. It never gives out the path of an input."""

    def __init__(self, path: Path, items: Sequence[Item], *, is_file: bool = False, for_copies: bool = True) -> None:
        self.path, self.is_file = path.absolute(), is_file
        self._inputs = {os.path.realpath(item.source) for item in items}
        self._identities = {_identity(Path(item.source)) for item in items} - {None}
        if path.exists() and path.is_dir() == is_file:
            raise UsageError(f"{path}: is a {'folder' if is_file else 'file'}; give the output another name")
        if for_copies and any(self._is_input(self.of(item)) for item in items):
            raise UsageError(f"{path}: writing there would replace an input; choose another place")

    def of(self, item: Item) -> Path:
        return self.path if self.is_file else self.path / item.relative

    def checked(self, target: Path) -> Path:
        if self._is_input(target):
            raise ImageError(f"{target}: is an input, and is not replaced")
        return target

    def _is_input(self, target: Path) -> bool:
        """Its real path serves on another machine, and its identity where names ignore case."""
        return target.exists() and (os.path.realpath(target) in self._inputs or _identity(target) in self._identities)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
