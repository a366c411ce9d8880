import gzip
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from milliface.datasets.lists import read_list
from milliface.datasets.reading import read_data
from milliface.datasets.records import MIRRORED
from milliface.errors import DataError
from tests.scenes import as_coco, as_retinaface, as_scrfd, as_voc, as_wider, as_yolo, scenes

WRITERS = [as_wider, as_retinaface, as_scrfd, as_coco, as_voc, as_yolo]


@pytest.fixture
def samples(tmp_path):
    return scenes(tmp_path / "images", 4)


def assert_same(read, written, columns=4):
    assert [(s.path.name, s.size) for s in read] == [(s.path.name, s.size) for s in written]
    for ours, theirs in zip(read, written, strict=True):
        np.testing.assert_allclose(ours.faces[:, :columns], theirs.faces[:, :columns], atol=1e-2)


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("windows", [False, True])
def test_every_format_gives_the_same_faces(write, windows, samples, tmp_path):
    (tmp_path / "labels").mkdir()
    write(samples, tmp_path / "labels")
    for path in (tmp_path / "labels").iterdir() if windows else ():
        text = re.sub(r"(?m)(^|# |\")photo (\d)\.jpg", r"\1C:\\\\Me\\\\Photo \2.JPG", path.read_text())
        path.write_text(text.replace("\n", " \r\n\r\n"), "utf-8-sig")
    for given in (tmp_path, tmp_path / "labels"):
        data = read_data(given)
        assert_same(data.training, samples, 4 if write in (as_wider, as_voc) else 15)
        assert list(data.report()) == []
    assert np.isnan(data.training[0].faces[0, 4]) == (write in (as_wider, as_voc))


def test_the_published_labels_are_read_whole(data, tmp_path):
    (tmp_path / "label.txt").write_bytes(gzip.decompress((data / "wider/train_label.txt.gz").read_bytes()))
    entries = list(read_list(tmp_path / "label.txt"))
    assert len(entries) == 12_880
    assert 159_000 < sum(len(entry.faces) for entry in entries) <= 159_424


def test_wider_s_empty_photos_and_invalid_faces(samples, tmp_path):
    text = "photo 0.jpg\n0\n0 0 0 0 0 0 0 0 0 0\nphoto 1.jpg\n2\n5 5 9 9 0 0 0 1 0 0\n20 5 9 9 2 0 0 0 1 0\n"
    (tmp_path / "gt.txt").write_text(text)
    empty, crowded = read_data(tmp_path / "gt.txt").training
    assert (len(empty.faces), crowded.faces[:, -1].tolist()) == (0, [0, 1])


def test_what_is_left_out_is_counted(samples, tmp_path):
    (tmp_path / "images/broken.jpg").write_text("no")
    (tmp_path / "label.txt").write_text(
        "# gone.jpg\n1 1 5 5\n# broken.jpg\n1 1 5 5\n# photo 0.jpg\n1 1 5 5\n9 9 0 4\n900 9 4 4\n"
        "# photo 1.jpg\n9 9 -4 4\n# photo 0.jpg\n"
    )
    data = read_data(tmp_path)
    assert [len(sample.faces) for sample in data.training] == [1]
    report = "\n".join(data.report())
    for part in ("missing: 1 (gone.jpg)", "cannot be read: 1", "their photo: 3", "are used: 1", "no labels: 2"):
        assert part in report


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("label.txt", "# photo 0.jpg\n1 2 3 4\n1,5 2 3 4\n", "line 3 is '1,5 2 3 4'"),
        ("label.txt", "# photo 0.jpg\n1 2 nan 4\n", "line 2"),
        ("label.txt", "My faces\n# photo 0.jpg\n", "line 1"),
        ("gt.txt", "photo 0.jpg\n2\n1 2 3 4\n", "line 2 gives 2 faces, but 1 follow"),
        ("photo 0.txt", "0 0.5 0.5 0.1 0.1\n0 0.5 0.5 0.1\n", "line 2"),
        ("photo 0.txt", "0 50 50 10 10\n", "not pixels"),
        ("photo 0.txt", "0 .1 .1 .2 .1 .2 .2 .1 .2\n", "no polygons"),
        ("photo 0.txt", "0 0.5 0.5 0.1 0.1".encode("utf-16"), "UTF-8"),
        ("a.json", '{"images": [],\n"annotations": [}', "line 2"),
        ("a.json", '{"images": [{"id": 1}], "annotations": []}', "no 'file_name'"),
        ("a.json", '{"images": [], "annotations": [{"image_id": 3}]}', "no image has that id"),
        ("photo 0.xml", "<annotation>\n<object></annotation>", "line 2"),
        (
            "photo 0.xml",
            "<annotation><object><bndbox><xmin>1,5</xmin></bndbox></object></annotation>",
            "xmin> is '1,5'",
        ),
        ("notes.txt", "hello", "no labels there"),
    ],
)
def test_a_malformed_file_is_named(name, text, message, samples, tmp_path):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(DataError, match=re.escape(message)) as caught:
        read_data(tmp_path)
    assert name in str(caught.value)


def test_only_face_classes_are_used(samples, tmp_path):
    (tmp_path / "images/photo 0.txt").write_text("0 .5 .5 .9 .9\n1 .5 .5 .1 .1\n")
    with pytest.raises(DataError, match="its classes are 0, 1; name those"):
        read_data(tmp_path)
    assert read_data(tmp_path, ["0"]).training[0].faces[:, 0] == pytest.approx([8])
    (tmp_path / "data.yaml").write_text("nc: 2\nnames: ['surface', 'Human Face']\n")
    assert read_data(tmp_path).training[0].faces[:, 0] == pytest.approx([72])
    with pytest.raises(DataError, match="no box has the class 'head'"):
        read_data(tmp_path, ["head"])


def test_splits_are_kept_apart_even_where_names_repeat(tmp_path):
    written = {}
    for seed, split in enumerate(("train", "val", "test")):
        written[split] = scenes(tmp_path / "images" / split, 2, seed=seed)
        (tmp_path / "labels" / split).mkdir(parents=True)
        as_yolo(written[split], tmp_path / "labels" / split)
    scenes(tmp_path / "more/valid", 1)
    data = read_data(tmp_path, unlabelled=True)
    assert [s.path for s in data.training + data.validation] == [s.path for s in written["train"] + written["val"]]
    assert_same(data.validation, written["val"])
    assert data.unlabelled == []


def test_a_name_that_fits_two_photos_is_refused(samples, tmp_path):
    shutil.copytree(tmp_path / "images", tmp_path / "others")
    as_wider(samples, tmp_path)
    with pytest.raises(DataError, match="could be"):
        read_data(tmp_path)


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("tool_turns", [False, True])
def test_labels_follow_a_turned_and_resized_photo(orientation, tool_turns, tmp_path):
    stored, exif = Image.new("L", (80, 40)), Image.Exif()
    stored.paste(255, (8, 16, 32, 24))
    exif[0x0112] = orientation
    stored.save(tmp_path / "a.png", exif=exif)
    shown = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    seen = shown if tool_turns else stored
    box = " ".join(str(2 * edge) for edge in seen.getbbox())
    (tmp_path / "label.txt").write_text(f"# a.png {2 * seen.width} {2 * seen.height}\n{box}\n")
    (sample,) = read_data(tmp_path).training
    assert (sample.size, tuple(sample.faces[0, :4].round())) == (shown.size, shown.getbbox())


def test_labels_for_another_shape_are_not_used(samples, tmp_path):
    as_coco(samples, tmp_path)
    Image.new("RGB", (100, 100)).save(samples[0].path)
    data = read_data(tmp_path)
    assert len(data.training) == 3 and "another shape: 1" in next(data.report())


def test_landmarks_that_begin_on_the_right_are_swapped(samples, tmp_path):
    as_coco(samples, tmp_path)
    document = json.loads((tmp_path / "annotations.json").read_text())
    for face in document["annotations"]:
        face["keypoints"] = np.reshape(face["keypoints"], (5, 3))[MIRRORED].ravel().tolist()
    (tmp_path / "annotations.json").write_text(json.dumps(document))
    assert_same(read_data(tmp_path).training, samples, 15)
