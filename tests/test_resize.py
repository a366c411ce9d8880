import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milliface.resize import resize
from tests.pictures import noise


def weights(size_in, size_out):
    """The specification: (size out, size in) 256ths."""
    half = max(size_in, size_out)
    starts = (2 * np.arange(size_out)[:, None] + 1) * size_in - half
    before = (256 * (2 * size_out * np.arange(size_in + 1) - starts).clip(0, 2 * half) + half) // (2 * half)
    before[:, 0], before[:, -1] = 0, 256
    return np.diff(before)


sides = st.integers(1, 90) | st.just(700)


@settings(max_examples=150)
@given(sides, sides, st.integers(1, 90), st.integers(1, 90), st.sampled_from(["uniform", "white"]))
def test_equals_the_specification(height_in, width_in, height, width, kind):
    image = noise(2 * height_in, width_in, kind)[::-2]
    exact = weights(height_in, height) @ image.transpose(2, 0, 1).astype(float) @ weights(width_in, width).T
    np.testing.assert_array_equal(resize(image, height, width), (exact.transpose(1, 2, 0) + 2**15) // 2**16)


@pytest.mark.parametrize(
    ("size", "method"),
    [
        ((256, 256), cv2.INTER_AREA),
        ((64, 77), cv2.INTER_AREA),
        ((400, 333), cv2.INTER_AREA),
        ((900, 1111), cv2.INTER_LINEAR),
    ],
)
def test_agrees_with_opencv(astronaut, size, method):
    expected = cv2.resize(astronaut, size[::-1], interpolation=method)
    assert np.abs(resize(astronaut, *size).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("step", [2, 4, 8])
def test_dropping_pixels_keeps_every_nth(step):
    image = noise(48, 80)
    np.testing.assert_array_equal(resize(image, 48 // step, 80 // step, "drop"), image[::step, ::step])
