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
    image = Image.fromarray(as_rgb(picture))
    pen = ImageDraw.Draw(image)
    for face in faces:
        left, top, right, bottom = face.boxes[0].tolist()
        size, id_ = max(right - left, bottom - top), None if face.tracks is None else int(face.tracks[0])
        colour, line = COLOURS[((id_ or 1) - 1) % len(COLOURS)], max(round(size / 60), 1)
        pen.rectangle((left, top, right, bottom), outline=colour, width=line)
        if size < SMALLEST_LABELLED:
            continue
        for point in face.landmarks[0].tolist():
            pen.circle(point, line, fill=colour)
        label, font = (f"#{id_} " if id_ else "") + f"{face.scores[0]:.2f}", _font(max(7 * line, 11))
        _, _, width, height = pen.textbbox((0, 0), label, font)
        top = max(top - height - 2, 0)
        pen.rectangle((left, top, left + width + 4, top + height + 2), fill=colour)
        pen.text((left + 2, top), label, "black", font)
    return np.array(image)
