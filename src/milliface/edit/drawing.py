"""Showing what was found."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from milliface.arrays import Pixels
from milliface.faces import Faces
from milliface.media.pixels import Picture, as_rgb

COLOURS = ("#00e676", "#ffd600", "#00b0ff", "#ff4081", "#ff9100", "#b388ff")
SMALLEST_LABELLED = 32
"""In a crowd, the labels and landmarks of faces smaller than this would hide the picture."""

_font = cache(ImageFont.load_default)


def draw(picture: Picture, faces: Faces) -> Pixels:
    """A copy, as RGB, with boxes, landmarks, scores and track ids."""
    pixels = as_rgb(picture).copy()
    tracks = [None] * len(faces) if faces.tracks is None else faces.tracks.tolist()
    for face in zip(faces.boxes.tolist(), faces.landmarks.tolist(), faces.scores.tolist(), tracks, strict=True):
        _draw_face(pixels, *face)
    return pixels


def _draw_face(pixels: Pixels, box: list[float], points: list[list[float]], score: float, id_: int | None) -> None:
    """Only the patch that it marks goes through Pillow, which takes ten times as long as a copy does."""
    left, top, right, bottom = box
    size = max(right - left, bottom - top)
    colour, line = COLOURS[((id_ or 1) - 1) % len(COLOURS)], max(round(size / 60), 1)
    marks = [box[:2], box[2:]]
    if labelled := size >= SMALLEST_LABELLED:
        label, font = (f"#{id_} " if id_ else "") + f"{score:.2f}", _font(max(7 * line, 11))
        _, _, width, height = font.getbbox(label)
        above = max(top - height - 2, 0)
        marks += [[left, above], [left + width + 4, above + height + 2], *points]
    (x, end_x), (y, end_y) = (
        (max(int(min(v)) - line, 0), max(int(max(v)) + line + 2, 0)) for v in zip(*marks, strict=True)
    )
    patch, marks = pixels[y:end_y, x:end_x], [[across - x, down - y] for across, down in marks]
    if not patch.size:
        return
    image = Image.fromarray(patch)
    pen = ImageDraw.Draw(image)
    pen.rectangle(marks[0] + marks[1], outline=colour, width=line)
    if labelled:
        for point in marks[4:]:
            pen.circle(point, line, fill=colour)
        pen.rectangle(marks[2] + marks[3], fill=colour)
        pen.text((marks[2][0] + 2, marks[2][1]), label, "black", font)
    patch[:] = np.asarray(image)
