import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from milliface.boxes import FACE, LEVEL_SHIFT, LOGIT_SHIFT, suppress


def as_faces(boxes, logits, levels=0):
    faces = np.zeros(len(boxes), FACE)
    faces["rank"] = np.array(logits, np.int64) << LOGIT_SHIFT | np.array(levels) << LEVEL_SHIFT | np.arange(len(boxes))
    faces["points"][:, :2] = np.reshape(boxes, (-1, 2, 2))
    return faces


@given(st.integers(0, 1500), st.sampled_from([40, 640, 30000]), st.integers(20, 250), st.integers(0, 99))
def test_equals_opencvs_suppression(count, side, overlap, seed):
    random, limit = np.random.default_rng(seed), 16 * side
    sizes = (limit ** random.uniform(0.4, 1, (count, 1)) * random.uniform(0.5, 1, (count, 2))).astype(int)
    corners = random.integers(0, limit - sizes + 1)
    logits = random.permutation(count) - count // 2
    expected = cv2.dnn.NMSBoxes(
        np.c_[corners, sizes].astype(float), (logits + count).astype(np.float32), 0, overlap / 256
    )
    faces = as_faces(np.c_[corners, corners + sizes], logits)
    assert (
        suppress([faces[: count // 3], faces[count // 3 :]], overlap, side).tobytes() == faces[list(expected)].tobytes()
    )


def overlap_of(a, b, measure):
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    areas = [(box[2:] - box[:2]).prod() for box in (a, b)]
    union, hull = sum(areas) - shared, (np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])).prod()
    return {"iou": shared / union, "giou": shared / union - (hull - union) / hull, "smaller": shared / min(areas)}[
        measure
    ]


@given(st.sampled_from(["iou", "giou", "smaller"]), st.integers(20, 230), st.integers(0, 99))
def test_every_measure_is_the_greedy_algorithm_even_past_the_edges(measure, overlap, seed):
    random = np.random.default_rng(seed)
    corners, sizes = random.integers(-3000, 9000, (40, 2)), 6000 ** random.uniform(0.8, 1, (40, 1))
    boxes, kept = np.c_[corners, corners + (sizes * random.uniform(0.7, 1, (40, 2))).astype(int)], []
    for index, box in enumerate(boxes):
        if all(overlap_of(box, boxes[other], measure) <= overlap / 256 for other in kept):
            kept.append(index)
    faces = as_faces(boxes, -np.arange(40))
    assert suppress([random.permutation(faces)], overlap, 500, measure).tobytes() == faces[kept].tobytes()


def test_a_large_face_hides_its_features_but_not_a_small_face():
    large, feature, small = [0, 0, 16000, 16000], [4000, 4000, 9000, 9000], [100, 100, 900, 900]
    faces = as_faces([large, feature, small], [9, 5, 1], levels=[1, 0, 0])
    assert suppress([faces], 102, 1000).tobytes() == faces[[0, 2]].tobytes()
    same_level = as_faces([large, feature, small], [9, 5, 1])
    assert len(suppress([same_level], 102, 1000)) == 3
