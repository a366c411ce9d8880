import io

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from milliface import Faces, anonymize
from milliface.edit.hiding import CELLS, METHODS, with_covers, without_bodies
from milliface.media.images import read_image, register_heif
from tests.clips import panning, read_clip, write_clip
from tests.pictures import FACE, noise

HEAD = np.s_[18:200, 150:302]
"""The astronaut's, with her hair."""


@pytest.mark.parametrize("turns", range(4))
def test_the_whole_head_is_covered_whichever_way_up(astronaut, turns):
    hidden = np.rot90(anonymize(np.rot90(astronaut, turns)), -turns)
    assert np.ptp(hidden[HEAD]) == 0
    np.testing.assert_array_equal(hidden[:120, :100], astronaut[:120, :100])


def test_only_a_doubtful_box_over_a_much_smaller_sure_face_is_a_body():
    boxes = [[40, 0, 60, 20], [0, 5, 100, 120], [0, 5, 100, 120], [0, 15, 100, 120], [35, 0, 70, 35]]
    faces = Faces(np.array(boxes, "f4"), np.array([0.9, 0.4, 0.3, 0.3, 0.3], "f4"), np.zeros((5, 5, 2), "f4"))
    assert without_bodies(faces) == faces[[0, 1, 3, 4]] and without_bodies(faces[1:]) == faces[1:]


def test_a_close_up_is_covered(astronaut):
    assert np.ptp(anonymize(cv2.resize(astronaut[50:190, 160:290], None, fx=11, fy=11))) == 0


@pytest.mark.parametrize("method", METHODS)
def test_nothing_but_a_few_means_is_left(method):
    """Shuffling the pixels of each cell changes nothing, so no deblurring can tell which picture it was."""
    face = Faces(np.array([[100, 100, 300, 300]], "f4"), np.ones(1, "f4"), np.full((1, 5, 2), 200, "f4"))
    picture, cell = cv2.resize(noise(20, 20), (400, 400)), 340 // CELLS
    shuffled, random = picture.copy(), np.random.default_rng(0)
    for top in range(30, 370, cell):
        for left in range(30, 370, cell):
            part = shuffled[top : top + cell, left : left + cell]
            part[:] = random.permutation(part.reshape(-1, 3)).reshape(part.shape)
    a, b = anonymize(picture, face, method=method), anonymize(shuffled, face, method=method)
    assert np.abs(a.astype(int) - b).max() <= 1
    assert (a[:30] == picture[:30]).all()


def test_missed_frames_stay_covered_before_between_and_after():
    def faces_at(number):
        seen = number in (8, 9, 10, 17, 18)
        box = np.array([[20 * number, 0, 20 * number + 50, 50]], "f4")[:seen]
        return Faces(box, np.ones(len(box), "f4"), np.zeros((len(box), 5, 2), "f4"), np.ones(len(box), int))

    results = list(with_covers((number, faces_at(number)) for number in range(40)))
    assert [number for number, _ in results] == list(range(40))
    for number, covers in results[:28]:
        ((left, top, right, bottom),) = covers
        assert left <= 20 * number and right >= 20 * number + 50 and top <= 0 and bottom >= 50
    assert not any(len(covers) for _, covers in results[29:])


@pytest.mark.parametrize("options", [(), ("--every", 4)])
def test_a_face_too_dark_to_find_is_covered_in_video(cli, detector, astronaut, tmp_path, options):
    frames, boxes = panning(astronaut, 24)
    for number in (0, 1, 2, 11, 12, 13):
        frames[number] = frames[number] // 128
        assert not detector.with_options(threshold=0.25)(frames[number])
    assert cli("anonymize", write_clip(tmp_path / "a.mp4", frames), "-o", tmp_path / "b.mp4", *options)[0] == 0
    for pixels, (left, top, right, bottom) in zip(read_clip(tmp_path / "b.mp4").pixels, boxes, strict=True):
        assert np.abs(pixels[top:bottom, left:right].astype(int) - 130).max() < 8


@pytest.mark.parametrize("suffix", [".jpg", ".mpo", ".png", ".webp", ".tif", ".avif", ".heic"])
def test_a_copy_carries_nothing_but_its_pixels(cli, astronaut, tmp_path, suffix):
    register_heif()
    exif, image = Image.Exif(), Image.fromarray(astronaut[:400]).transpose(Image.Transpose.ROTATE_90)
    exif[0x0112], exif[0x013B], exif.get_ifd(0x8825)[1] = 6, "SECRET", "N"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes() + b"SECRET"
    extras = {"exif": exif.tobytes(), "xmp": b"SECRET", "comment": b"SECRET", "icc_profile": profile}
    if suffix in (".mpo", ".tif", ".heic"):
        extras |= {"save_all": True, "append_images": [Image.fromarray(astronaut)]}
    image.save(source := tmp_path / f"a{suffix}", **extras)
    original = source.read_bytes()
    assert cli("anonymize", source, "-o", tmp_path / "out") == (0, "", "")

    contents = (tmp_path / "out" / source.name).read_bytes()
    copy = Image.open(io.BytesIO(contents))
    assert b"SECRET" in original and b"SECRET" not in contents and source.read_bytes() == original
    assert getattr(copy, "n_frames", 1) == 1 and not {0x8825, 0x013B} & set(copy.getexif())
    assert copy.size == (512, 400) and read_image(contents)[FACE[1] : FACE[3], FACE[0] : FACE[2]].std() < 1


def test_transparency_is_kept_but_holds_no_face(cli, astronaut, tmp_path):
    Image.fromarray(np.dstack([astronaut, astronaut[..., 0]])).save(tmp_path / "a.png")
    cli("anonymize", tmp_path / "a.png", "-o", tmp_path / "b.png")
    alpha = np.asarray(Image.open(tmp_path / "b.png"))[..., 3]
    assert (alpha[HEAD] == 255).all() and (alpha[:100, :100] == astronaut[:100, :100, 0]).all()


def test_a_colour_profile_is_applied_and_dropped(cli, tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    renamed = swapped.replace("sRGB".encode("utf-16-be"), "Mine".encode("utf-16-be"))
    Image.new("RGB", (64, 64), (200, 0, 0)).save(tmp_path / "a.png", icc_profile=renamed)
    cli("anonymize", tmp_path / "a.png", "-o", tmp_path / "b.png")
    copy = Image.open(tmp_path / "b.png")
    assert copy.getpixel((0, 0)) == pytest.approx((0, 0, 200), abs=2) and "icc_profile" not in copy.info
