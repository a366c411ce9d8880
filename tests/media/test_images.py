import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from milliface import ImageError
from milliface.media.images import read_image, read_photo, register_heif
from tests.pictures import ASTRONAUT


def encoded(image, kind, **options):
    file = io.BytesIO()
    register_heif()
    image.save(file, kind, **options)
    return file.getvalue()


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


@pytest.fixture(scope="module")
def photo(astronaut):
    return astronaut[30:190, 130:330]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_read_as_displayed(photo, kind, orientation):
    exif, stored = Image.Exif(), Image.fromarray(photo)
    exif[0x0112] = stored.getexif()[0x0112] = orientation
    expected = np.asarray(ImageOps.exif_transpose(stored))
    file = (
        encoded(stored, kind, exif=exif.tobytes(), quality=90) if kind == "HEIF" else encoded(stored, kind, exif=exif)
    )
    assert read_photo(file).size == expected.shape[:2]
    assert difference(read_image(file), expected) < 5
    assert difference(read_image(Image.open(io.BytesIO(file))), expected) < 5


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
        ("RGB", "BMP"),
        ("RGB", "PPM"),
    ],
)
def test_colour_modes(photo, mode, kind):
    image = Image.fromarray(photo).quantize() if mode == "P" else Image.fromarray(photo).convert(mode)
    assert difference(read_image(encoded(image, kind)), photo) < 5


@pytest.mark.parametrize(
    ("mode", "kind"), [("L", "JPEG"), ("LA", "PNG"), ("I;16", "PNG"), ("I;16", "TIFF"), ("I;16", "PPM")]
)
def test_grey_modes(photo, mode, kind):
    grey = photo[..., 1]
    image = Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    assert difference(read_image(encoded(image, kind)), np.dstack([grey] * 3)) < 4


def test_a_jpeg_is_decoded_no_larger_than_it_need_be():
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = read_photo(encoded(Image.new("RGB", (1600, 800)), "JPEG", exif=exif), scale=0.25)
    assert (photo.size, photo.pixels.shape) == ((1600, 800), (400, 200, 3))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.filterwarnings("ignore")
def test_damaged_exif_is_ignored(photo, kind):
    assert difference(read_image(encoded(Image.fromarray(photo), kind, exif=b"Exif\0\0no TIFF header")), photo) < 5


def test_stray_bytes_in_a_jpeg_are_harmless(astronaut):
    stray = ASTRONAUT.read_bytes().replace(b"\xff\xda", b"\0\0\0\xff\xda", 1)
    np.testing.assert_array_equal(read_image(stray), astronaut)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.filterwarnings("ignore")
def test_a_truncated_file_is_an_error(photo, kind, tmp_path):
    whole = encoded(Image.fromarray(photo), kind)
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ImageError, match=r"cut: .*damaged"):
        read_image(tmp_path / "cut")


def test_a_huge_picture_is_refused_before_it_is_decoded():
    small, limit = encoded(Image.new("L", (1, 1)), "PNG"), Image.MAX_IMAGE_PIXELS
    header = b"IHDR" + struct.pack(">II", 20000, 20000) + small[24:29]
    with pytest.raises(ImageError, match="20000x20000 is over the limit of 256 megapixels"):
        read_image(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])
    assert limit == Image.MAX_IMAGE_PIXELS
