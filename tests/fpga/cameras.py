"""A sensor, and a plain model of what the front end and the overlay make of it."""

import numpy as np

from milliface.fpga.gateware.camera import tone_curve
from milliface.fpga.gateware.overlay import BOXES


def raw_words(samples, raster):
    """`RAW` words for one frame, with the blanking after it."""
    words = np.zeros((sum(raster.down), sum(raster.across)), np.uint64)
    words[: len(samples)] = 1 << 11
    words[: len(samples), : samples.shape[1]] = samples | 3 << 10
    return words.ravel()


def mosaic(picture):
    """RGGB samples that the tone curve turns back into this picture, as nearly as it can."""
    y, x = np.indices(picture.shape[:2])
    return np.searchsorted(tone_curve(), picture[y, x, y % 2 + x % 2]) << 2


def demosaiced(samples, raster):
    """The first row and the first column lack neighbours, and mean nothing."""
    tones, (y, x) = np.array(tone_curve())[samples >> 2], np.indices(samples.shape)
    red_y, red_x = y - (y + raster.red[1]) % 2, x - (x + raster.red[0]) % 2
    blue_y, blue_x = 2 * y - 1 - red_y, 2 * x - 1 - red_x
    return np.stack(
        [tones[red_y, red_x], (tones[red_y, blue_x] + tones[blue_y, red_x]) // 2, tones[blue_y, blue_x]], -1
    )


def binned(samples, raster, halved=False):
    (left, top), (width, height), cells = raster.corner, raster.seen, raster.binning // 2 << halved
    window = demosaiced(samples, raster)[top:, left:][: height * raster.binning, : width * raster.binning][1::2, 1::2]
    return (window.reshape(height >> halved, cells, -1, cells, 3).sum((1, 3)) // cells**2).astype(np.uint8)


def drawn(picture, boxes, raster):
    """`boxes` are in the detector's pixels."""
    picture, (left, top), outlines = picture.copy(), raster.corner, np.zeros(raster.seen[::-1], bool)
    for x1, y1, x2, y2 in np.hstack([np.floor(boxes[:BOXES, :2]), np.ceil(boxes[:BOXES, 2:])]).astype(int):
        outlines[[y1, y2 - 1], x1:x2] = outlines[y1:y2, [x1, x2 - 1]] = True
    rows, columns = np.nonzero(outlines.repeat(raster.binning, 0).repeat(raster.binning, 1))
    picture[top + rows, left + columns] = 0, 255, 0
    return picture


def colours(words):
    return (np.asarray(words, np.int64)[..., None] >> [0, 8, 16]) & 255
