"""What `detect`, `crop` and `anonymize` do with one input."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from milliface.batch.items import Destination, Item
from milliface.detector import Detector
from milliface.edit.cropping import align, crop
from milliface.edit.hiding import HOLD, heads, hide, with_covers, without_bodies
from milliface.edit.tracking import track
from milliface.errors import ImageError
from milliface.faces import Faces
from milliface.media.frames import Clip, Frame
from milliface.media.images import Photo
from milliface.media.saving import as_image, save_image, with_suffix_among
from milliface.media.sources import PHOTO_SUFFIXES, VIDEO_SUFFIXES, open_source
from milliface.progress import progress


@dataclass(frozen=True)
class Result:
    source: str
    width: int
    height: int
    faces: Faces
    frame: int | None = None
    time: float | None = None


Outcome = Result | Path
"""The faces of a picture, or a file that has been written whole."""


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    detector: Detector
    every: int = 1
    destination: Destination | None = None
    show_progress: bool = False

    def __call__(self, item: Item) -> Generator[Outcome, None, None]:
        scale = 1 if self.destination else self.detector.scale
        media = open_source(item.source, scale, self.detector.threads)
        if isinstance(media, Photo):
            yield from self.photo(item, media, self.detector.find(media.pixels, size=media.size))
        else:
            yield from self.clip(item, media)

    @abstractmethod
    def photo(self, item: Item, photo: Photo, faces: Faces) -> Iterator[Outcome]: ...

    @abstractmethod
    def clip(self, item: Item, clip: Clip) -> Iterator[Outcome]: ...

    def tracked(self, clip: Clip, detector: Detector | None = None) -> Iterator[tuple[Frame, Faces]]:
        frames = progress(clip, "frames", clip.length) if self.show_progress else clip
        return track(frames, detector or self.detector, every=self.every)

    def copy_path(self, item: Item, media: Photo | Clip) -> Path:
        assert self.destination
        wanted = self.destination.of(item)
        path = media.copy_name(wanted) if isinstance(media, Clip) else with_suffix_among(wanted, PHOTO_SUFFIXES, ".jpg")
        if self.destination.is_file and path != wanted:
            raise ImageError(f"{item.name}: cannot be written as {wanted.suffix}; name the output {path.suffix}")
        return self.destination.checked(path)

    def save_copy(self, item: Item, photo: Photo) -> Path:
        path = self.copy_path(item, photo)
        save_image(as_image(photo, photo.profile), path)
        return path


class Detect(Job):
    """With a destination, it also writes copies with the faces drawn on."""

    def photo(self, item: Item, photo: Photo, faces: Faces) -> Iterator[Outcome]:
        yield Result(item.name, photo.size[1], photo.size[0], faces)
        if self.destination:
            _draw_on(photo, faces)
            yield self.save_copy(item, photo)

    def clip(self, item: Item, clip: Clip) -> Iterator[Outcome]:
        path = self.copy_path(item, clip) if self.destination else None
        with ExitStack() as stack:
            write = stack.enter_context(clip.writer(path)) if path else None
            for frame, faces in self.tracked(clip):
                if write:
                    _draw_on(frame, faces)
                    write(frame)
                yield Result(item.name, frame.pixels.shape[1], len(frame.pixels), faces, frame.index, frame.time)
        if path:
            yield path


def _draw_on(frame: Frame, faces: Faces) -> None:
    from milliface.edit.drawing import draw  # Loading fonts would slow the start of every plain detection.

    if len(faces):
        frame.paint(draw(frame.pixels, faces))


@dataclass(frozen=True, kw_only=True)
class Crop(Job):
    margin: float
    aligned: bool

    def photo(self, item: Item, photo: Photo, faces: Faces) -> Iterator[Outcome]:
        assert self.destination
        base = self.destination.of(item)
        paths = (base.with_stem(f"{base.stem}_{number}") for number in range(1, len(faces) + 1))
        usual = (".jpg", ".jpeg", ".png", ".webp")
        return self._save(photo, faces, [with_suffix_among(path, usual, ".jpg") for path in paths], photo.profile)

    def clip(self, item: Item, clip: Clip) -> Iterator[Outcome]:
        assert self.destination
        for frame, faces in self.tracked(clip):
            assert faces.tracks is not None
            folders = (self.destination.of(item) / f"track_{id_}" for id_ in faces.tracks)
            yield from self._save(frame, faces, [folder / f"{frame.index:06}.jpg" for folder in folders], None)

    def _save(self, frame: Frame, faces: Faces, paths: list[Path], profile: bytes | None) -> Iterator[Outcome]:
        assert self.destination
        crops = align(frame.pixels, faces) if self.aligned else crop(frame.pixels, faces, margin=self.margin)
        for pixels, path in zip(crops, paths, strict=True):
            save_image(as_image(Frame(pixels), profile), self.destination.checked(path))
            yield path


@dataclass(frozen=True, kw_only=True)
class Anonymize(Job):
    method: str
    turned_in_video: bool

    def photo(self, item: Item, photo: Photo, faces: Faces) -> Iterator[Outcome]:
        hide(photo, heads(without_bodies(faces)), self.method)
        yield self.save_copy(item, photo)

    def clip(self, item: Item, clip: Clip) -> Iterator[Outcome]:
        path, detector = self.copy_path(item, clip), self.detector.with_options(turned=self.turned_in_video)
        tracked = ((frame, without_bodies(faces)) for frame, faces in self.tracked(clip, detector))
        with clip.writer(path) as write:
            for frame, covers in with_covers(tracked, HOLD + self.every - 1):
                hide(frame, covers, self.method)
                write(frame)
        yield path


MEDIA_SUFFIXES = PHOTO_SUFFIXES | VIDEO_SUFFIXES | {".ts"}
