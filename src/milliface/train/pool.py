"""Decoded photos, held on the training device, where crops are cut from them.

If the data set does not fit, a random part of it is held at a time, and the next is decoded meanwhile.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from milliface.arrays import Array, Pixels
from milliface.datasets.records import Sample
from milliface.errors import ImageError
from milliface.media.images import read_photo
from milliface.parallel import ordered_map
from milliface.resize import resize

LEVELS = 3
"""Each sheet is kept at full, half and quarter size, so that shrunk crops do not alias."""

BYTES_A_PIXEL = 4 * (1 + 1 / 4 + 1 / 16)
SMALL_SIDE = 700
"""Photos no longer than this go four to a sheet, so that a crop is seldom mostly empty."""

ENOUGH_PIXELS = 1_500_000
ENOUGH_FACE = 24
"""A photo with more than enough pixels is shrunk, as far as its smallest face allows."""


@dataclass(frozen=True)
class Pool:
    pixels: torch.Tensor
    """Every level of every sheet, end to end. Each is an int32 whose low bytes are red, green and blue."""
    layout: Array
    """(sheets, LEVELS, 3): the first pixel, the width and the height."""
    faces: Array
    """Those of every sheet, end to end."""
    first_face: Array
    """(sheets + 1,)."""
    chances: Array
    """(sheets,), which add up to 1."""


def held_size(sample: Sample) -> tuple[int, int]:
    width, height = sample.size
    smallest = (sample.labels[:, 2:4] - sample.labels[:, :2]).max(1).min(initial=np.inf)
    scale = min(max((ENOUGH_PIXELS / (width * height)) ** 0.5, ENOUGH_FACE / smallest), 1)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def load(sample: Sample) -> tuple[Pixels, Array]:
    """The photo at its `held_size`, and its faces there."""
    width, height = held_size(sample)
    pixels = resize(read_photo(sample.path, width / sample.size[0]).pixels, height, width)
    return pixels, sample.labels * np.array([width / sample.size[0], height / sample.size[1]] * 7 + [1], np.float32)


class Pools:
    """What is held at any step follows from the seed alone, so a resumed run sees the same crops."""

    def __init__(
        self,
        samples: Sequence[Sample],
        weights: Array,
        memory: float,
        seed: Sequence[int],
        device: torch.device,
        threads: int,
        on_error: Callable[[ImageError], None],
    ) -> None:
        self._samples, self._chances, self._memory = samples, weights / weights.sum(), memory
        self._seed, self._device, self._threads, self._on_error = seed, device, threads, on_error
        self._sizes = np.array([held_size(sample) for sample in samples])
        self._bytes = self._sizes.prod(1) * BYTES_A_PIXEL
        self._all_fit = self._bytes.sum() <= memory
        self._loading: dict[int, Future[Pool]] = {}
        self._loader = ThreadPoolExecutor(1)
        self.photos_at_once = len(samples) if self._all_fit else max(int(memory / 2 / (self._chances @ self._bytes)), 1)

    def __getitem__(self, turn: int) -> Pool:
        turns = [0] if self._all_fit else [turn, turn + 1]
        self._loading = {t: self._loading.get(t) or self._loader.submit(self._load, t) for t in turns}
        return self._loading[turns[0]].result()

    def close(self) -> None:
        self._loader.shutdown(cancel_futures=True)
        self._loading.clear()

    def _load(self, turn: int) -> Pool:
        random = np.random.default_rng([*self._seed, turn])
        chances = self._chances
        if not self._all_fit:
            chances = random.multinomial(self.photos_at_once, chances).astype(float)
        chosen = random.permutation(np.flatnonzero(chances))
        is_small = self._sizes[chosen].max(1) <= SMALL_SIDE
        small = sorted(chosen[is_small], key=lambda index: tuple(self._sizes[index] // 64))
        fours = [np.resize(small[at : at + 4], 4) for at in range(0, len(small), 4)]
        groups = [*chosen[~is_small, None], *fours]

        sheets = np.array([self._sizes[group].max(0) * (1 if len(group) == 1 else 2) for group in groups])
        sides = (sheets[:, None] >> np.arange(LEVELS)[:, None]).clip(min=2)
        ends = sides.prod(2).cumsum().reshape(-1, LEVELS)
        layout = np.dstack([ends - sides.prod(2), sides])
        pixels = torch.empty(int(ends[-1, -1]), dtype=torch.int32, device=self._device)

        def fill(number: int) -> Array:
            sheet, faces = self._compose(groups[number], *sheets[number])
            for first, width, height in layout[number].tolist():
                sheet = resize(sheet, height, width)
                words = np.ndarray(width * height, "<i4", np.append(sheet, np.uint8(0)), strides=(3,))
                pixels[first : first + len(words)] = torch.from_numpy(words.copy())
            return faces

        faces = list(ordered_map(fill, range(len(groups)), self._threads))
        weights = np.array([chances[np.unique(group)].sum() for group in groups])
        return Pool(pixels, layout, np.concatenate(faces), np.cumsum([0, *map(len, faces)]), weights / weights.sum())

    def _compose(self, group: Array, width: int, height: int) -> tuple[Pixels, Array]:
        photos = list(self._photos(group))
        if len(photos) == 1:
            return photos[0]
        sheet = np.zeros((height, width, 3), np.uint8)
        for place, (photo, faces) in enumerate(photos):
            left, top = place % 2 * width // 2, place // 2 * height // 2
            sheet[top : top + len(photo), left : left + photo.shape[1]] = photo
            faces[:, :14] += [left, top] * 7
        return sheet, np.concatenate([faces for _, faces in photos])

    def _photos(self, group: Array) -> Iterator[tuple[Pixels, Array]]:
        """One that proves to be damaged is left blank."""
        for index in group:
            try:
                yield load(self._samples[index])
            except ImageError as error:
                self._on_error(error)
                yield np.zeros((*self._sizes[index][::-1], 3), np.uint8), self._samples[index].labels[:0].copy()
