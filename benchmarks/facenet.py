"""facenet-pytorch's MTCNN as a peer. Install it with `pip install --no-deps facenet-pytorch`.

It pins old versions of PyTorch and torchvision, and detection takes only `batched_nms` from the latter. milliface's own
suppression stands in for that. It compares only nearby boxes, so on a crowd this favours the peer.
"""

import sys
from types import ModuleType

import numpy as np
import torch

from benchmarks.peers import Detect
from milliface.boxes import FACE, SUBPIXEL_BITS, suppress


def _batched_nms(boxes: torch.Tensor, scores: torch.Tensor, _: torch.Tensor, overlap: float) -> torch.Tensor:
    """For a batch of one picture."""
    order, faces = scores.argsort().numpy(), np.zeros(len(boxes), FACE)
    faces["rank"] = np.arange(len(faces))
    faces["points"][:, :2] = np.rint(boxes.numpy()[order].reshape(-1, 2, 2) * (1 << SUBPIXEL_BITS))
    longest_side = int(faces["points"].max(initial=0)) >> SUBPIXEL_BITS
    return torch.from_numpy(order[suppress([faces], round(256 * overlap), longest_side)["rank"]])


def open_facenet(thresholds: tuple[float, float, float] = (0.6, 0.7, 0.7), factor: float = 0.709) -> Detect:
    """On one thread, for RGB frames, with a smallest face of 20 px."""
    for name in ("", ".ops", ".ops.boxes", ".transforms", ".transforms.functional"):
        sys.modules[f"torchvision{name}"] = ModuleType(f"torchvision{name}")
    sys.modules["torchvision.ops.boxes"].batched_nms = _batched_nms
    from facenet_pytorch import MTCNN

    torch.set_num_threads(1)
    peer = MTCNN(min_face_size=20, thresholds=list(thresholds), factor=factor, select_largest=False)

    def detect(frame: np.ndarray) -> np.ndarray:
        boxes, scores, landmarks = peer.detect(frame, landmarks=True)
        if boxes is None:
            return np.zeros((0, 15))
        return np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2], landmarks.reshape(-1, 10), scores]).astype(
            float
        )

    return detect
