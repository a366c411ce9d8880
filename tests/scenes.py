"""Small labelled data sets, made of the astronaut's head on clutter, and written as each labelling tool writes them."""

import json

import numpy as np
from PIL import Image

from milliface.datasets.records import Sample
from tests.pictures import ASTRONAUT, FACE

LANDMARKS = np.array([[203, 101], [246, 104], [224, 126], [202, 140], [243, 143]])
HEAD = (150, 30, 300, 200)


def scenes(folder, count, size=(160, 128), sides=(28, 60), seed=0):
    """Photos with a face in the left half and, in every other one, a second in the right half."""
    random, astronaut, samples = np.random.default_rng(seed), Image.open(ASTRONAUT), []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        left = int(random.integers(0, 300))
        photo, faces = astronaut.crop((left, 280, left + 200, 500)).resize(size), []
        for half in range(1 + number % 2):
            head = astronaut.crop(HEAD).resize(np.rint(np.array([1, 170 / 150]) * random.uniform(*sides)).astype(int))
            corner = random.integers(0, np.subtract([size[0] // 2, size[1]], head.size))
            corner[0] += half * size[0] // 2
            photo.paste(head, tuple(corner.tolist()))
            points = (np.vstack([FACE.reshape(2, 2), LANDMARKS]) - HEAD[:2]) * head.size / [150, 170] + corner
            faces.append([*points.round().ravel(), 1])
        photo.save(folder / f"photo {number}.jpg", quality=92)
        samples.append(Sample(folder / f"photo {number}.jpg", size, np.array(faces, np.float32)))
    return samples


def _sized(face):
    return [face[0], face[1], face[2] - face[0], face[3] - face[1]]


def _flagged(face, flag):
    return [value for point in face[4:14].reshape(5, 2) for value in (*point, flag)]


def _line(values):
    return " ".join(f"{value:g}" for value in values) + "\n"


def as_wider(samples, folder):
    rows = (
        f"{s.path.name}\n{len(s.faces)}\n" + "".join(_line([*_sized(f), *[0] * 6]) for f in s.faces) for s in samples
    )
    (folder / "wider_face_train_bbx_gt.txt").write_text("".join(rows))


def as_retinaface(samples, folder):
    rows = (f"# {s.path.name}\n" + "".join(_line([*_sized(f), *_flagged(f, 0), 0.8]) for f in s.faces) for s in samples)
    (folder / "label.txt").write_text("".join(rows))


def as_scrfd(samples, folder):
    rows = (
        f"# {s.path.name} {_line(s.size)}" + "".join(_line([*f[:4], *_flagged(f, 0)]) for f in s.faces) for s in samples
    )
    (folder / "labelv2.txt").write_text("".join(rows))


def as_coco(samples, folder):
    images = [
        {"id": n, "file_name": s.path.name, "width": s.size[0], "height": s.size[1]} for n, s in enumerate(samples)
    ]
    boxes = [
        {"image_id": n, "category_id": 7, "bbox": _sized(face), "keypoints": _flagged(face, 2)}
        for n, sample in enumerate(samples)
        for face in sample.faces.astype(float)
    ]
    document = {"images": images, "annotations": boxes, "categories": [{"id": 7, "name": "face"}]}
    (folder / "annotations.json").write_text(json.dumps(document, indent=1))


def as_voc(samples, folder):
    box = (
        "<object><name>face</name><bndbox><xmin>{:g}</xmin><ymin>{:g}</ymin><xmax>{:g}</xmax><ymax>{:g}</ymax></bndbox>"
    )
    for sample in samples:
        size = "<size><width>{}</width><height>{}</height></size>".format(*sample.size)
        faces = "".join(f"{box.format(*face)}</object>\n" for face in sample.faces)
        text = f"<annotation>\n<filename>old name.png</filename>\n{size}\n{faces}</annotation>\n"
        (folder / f"{sample.path.stem}.xml").write_text(text)


def as_yolo(samples, folder):
    for sample in samples:
        points = sample.faces[:, :14].reshape(-1, 7, 2) / sample.size
        rows = ([0, *each[:2].mean(0), *each[1] - each[0], *each[2:].ravel()] for each in points)
        (folder / f"{sample.path.stem}.txt").write_text("".join(map(_line, rows)))
