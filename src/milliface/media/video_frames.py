"""A decoded video frame. It is edited in its own planes, so the rest of the picture keeps its exact colours."""

import re

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from milliface.arrays import Array, Pixels
from milliface.contiguous import contiguous
from milliface.media.frames import Frame, Plane, upright

ORIENTATION_OF_SIGNS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
"""From the top left four of a display matrix to the EXIF orientation that does the same."""


class VideoFrame(Frame):
    def __init__(self, raw: av.VideoFrame, index: int, converter: VideoReformatter, threads: int) -> None:
        self.raw = raw
        side_data = raw.side_data.get("DISPLAYMATRIX")
        self.matrix = None if side_data is None else np.frombuffer(bytes(side_data), np.int32)
        signs = () if self.matrix is None else np.sign(np.rint(self.matrix[[0, 1, 3, 4]] / 65536)).astype(int)
        self._orientation = ORIENTATION_OF_SIGNS.get(tuple(signs))
        rgb = converter.reformat(raw, format="rgb24", threads=threads).to_ndarray()
        assert raw.time is not None
        super().__init__(contiguous(upright(rgb, self._orientation)), index, raw.time)

    def encodable(self) -> av.VideoFrame:
        """The frame as planar YUV of 8 or 10 bits, which it usually is already."""
        raw = self.raw
        odd = raw.width % 2 or raw.height % 2
        if not re.fullmatch("yuvj?444p(10le)?" if odd else "yuvj?4(20|22|44)p(10le)?", raw.format.name):
            deep = "10le" if raw.format.components[0].bits > 8 else ""
            space = Colorspace.ITU601 if raw.format.is_rgb or raw.format.has_palette else None
            layout = f"yuv{444 if odd else 420}p{deep}"
            self.raw = raw.reformat(format=layout, dst_colorspace=space, dst_color_range=space and ColorRange.MPEG)
        return self.raw

    def planes(self) -> list[Plane]:
        raw = self.encodable()
        raw.make_writable()  # The decoder predicts later frames from this one.
        bits = raw.format.components[0].bits
        return [Plane(upright(_values(plane, bits), self._orientation), 1 << (bits - 1)) for plane in raw.planes]

    def paint(self, pixels: Pixels) -> None:
        """Only the pixels that differ are converted back, with the chroma that they touch."""
        old = self.encodable()
        stored = np.empty((old.height, old.width, 3), np.uint8)
        upright(stored, self._orientation)[:] = pixels
        new = av.VideoFrame.from_numpy_buffer(stored, "rgb24")
        new.colorspace = old.colorspace
        new = new.reformat(format=old.format.name, dst_color_range=old.color_range or ColorRange.MPEG)
        rows, columns = np.divmod(np.flatnonzero(pixels != self.pixels) // 3, pixels.shape[1])
        for (values, _), plane in zip(self.planes(), new.planes, strict=True):
            at = rows * len(values) // len(pixels), columns * values.shape[1] // pixels.shape[1]
            values[at] = upright(_values(plane, old.format.components[0].bits), self._orientation)[at]
        self.pixels = pixels


def _values(plane: av.video.plane.VideoPlane, bits: int) -> Array:
    dtype = np.dtype(np.uint8 if bits == 8 else "<u2")
    return np.ndarray((plane.height, plane.width), dtype, memoryview(plane), 0, (plane.line_size, dtype.itemsize))
