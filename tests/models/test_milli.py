import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from milliface.backends.base import CANDIDATE
from milliface.boxes import LOGIT_SHIFT
from milliface.models.milli import Milli

STRIDES = np.array([8, 16, 32])


@given(st.integers(0, 999), st.sampled_from([(480, 640), (3001, 4007)]))
def test_decoding_is_the_float_formula_to_a_sixteenth_of_a_pixel(seed, size):
    random, cells = np.random.default_rng(seed), np.zeros(50, CANDIDATE)
    cells["output"], cells["row"], cells["column"] = random.integers(0, (3, 15, 20), (50, 3)).T
    cells["values"] = random.integers(-2000, 2000, (50, 16))
    cells["values"][:, 1:5] = random.integers(20, 2000, (50, 4))
    offsets = cells["values"][:, 1:15].reshape(-1, 7, 2) / 256 * np.array([-1, 1, 1, 1, 1, 1, 1])[:, None]
    centres = np.c_[cells["column"], cells["row"]][:, None] + 0.5
    expected = (centres + offsets) * STRIDES[cells["output"], None, None] * (size[1] / 640, size[0] / 480)
    expected[:, :2] = expected[:, :2].clip(0, size[::-1])

    faces = Milli.decode(cells, STRIDES, 0, (480, 640), size, (0, 10**6))
    np.testing.assert_allclose(faces["points"] / 16, expected, atol=1 / 16)
    np.testing.assert_array_equal(faces["rank"] >> LOGIT_SHIFT, cells["values"][:, 0])


def test_boxes_in_the_padding_or_of_the_wrong_size_are_dropped():
    cells = np.zeros(4, CANDIDATE)
    cells["column"] = [2, 9, 2, 2]
    cells["values"][:, 1:5] = np.array([256, 256, 64, 2560])[:, None]
    assert Milli.decode(cells, STRIDES, 0, (40, 40), (40, 40), (12, 100))["points"][:, :2].tolist() == [
        [[192, 0], [448, 192]]
    ]
