"""Animated GIF, PNG, WebP and AVIF."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, ImageSequence

from milliface.media.frames import Clip, Frame
from milliface.media.images import decode, opened
from milliface.media.saving import as_image, save_image, with_suffix_among

SUFFIX_OF_FORMAT = {"GIF": ".gif", "PNG": ".png", "WEBP": ".webp", "AVIF": ".avif"}


def is_animation(image: Image.Image) -> bool:
    """The further images of a TIFF, a HEIC or a phone's JPEG are pages, previews or depth maps, not frames."""
    return image.format in SUFFIX_OF_FORMAT and getattr(image, "is_animated", False)


class Animation(Clip):
    def __init__(self, path: str, image: Image.Image) -> None:
        self._path, self._suffix = path, SUFFIX_OF_FORMAT[str(image.format)]
        self._loop, self._profile = image.info.get("loop"), image.info.get("icc_profile")
        self._milliseconds: list[float] = []

    def __iter__(self) -> Iterator[Frame]:
        elapsed = 0.0
        with opened(self._path) as (image, name, _):
            for index, each in enumerate(ImageSequence.Iterator(image)):
                photo = decode(each, name)
                self._milliseconds.append(each.info.get("duration", 0))
                yield Frame(photo.pixels, index, elapsed / 1000, photo.alpha)
                elapsed += self._milliseconds[-1]

    def copy_name(self, path: Path) -> Path:
        return with_suffix_among(path, (*SUFFIX_OF_FORMAT.values(), ".apng"), self._suffix)

    @contextmanager
    def writer(self, path: Path) -> Iterator[Callable[[Frame], None]]:
        images: list[Image.Image] = []
        yield lambda frame: images.append(as_image(frame, self._profile))
        options: dict[str, object] = {} if self._loop is None else {"loop": self._loop}
        if any(image.mode == "RGBA" for image in images):
            images = [image.convert("RGBA") for image in images]
            if path.suffix.lower() == ".gif":
                options["disposal"] = 2  # Or the frame before would show through.
        save_image(images[0], path, save_all=True, append_images=images[1:], duration=self._milliseconds, **options)
