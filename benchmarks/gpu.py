"""VGA frames a second on a GPU, from arrays in host memory to boxes, beside RetinaFace-0.25 in plain PyTorch."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.peers import PEERS, anchors
from benchmarks.timing import print_table, race
from milliface import Detector
from milliface.arrays import Array
from milliface.backends.torch_graph import activate, run_graph, weighted_sum, without_weights
from milliface.graph import Filter, Node
from milliface.media.images import read_image
from milliface.models.checkpoints import import_model
from milliface.models.retinaface import VARIANCES
from milliface.resize import resize

VGA = (480, 640)


def plain_retinaface(checkpoint: Path, device: str) -> Callable[[Sequence[Array], int], list[Array]]:
    """In float16 and channels last, with its batch norms folded in. It decodes on the device, and only what passes."""
    (graph,) = import_model(str(checkpoint)).graphs.values()
    upload = partial(torch.tensor, dtype=torch.float16, device=device)
    filters = (node for node in graph.nodes if isinstance(node, Filter))
    weights = {node.name: {name: upload(array) for name, array in node.parameters.items()} for node in filters}
    mean, priors = upload(graph.mean), upload(anchors(*VGA)).float()

    def layer(node: Node, inputs: list[torch.Tensor]) -> torch.Tensor:
        if not isinstance(node, Filter):
            return without_weights(node, inputs)
        own = weights[node.name]
        return activate(node, weighted_sum(node, inputs[0], own["weight"], own["bias"]), own.get("slope"), inputs)

    @torch.inference_mode()
    def detect(batch: Sequence[Array]) -> list[Array]:
        pixels = torch.from_numpy(np.stack(batch)).to(device).half() - mean
        predictions = torch.cat([head.reshape(len(batch), -1, 16) for head in run_graph(graph, pixels, layer)], 1)
        image, anchor = (predictions[..., 0] >= 0).nonzero(as_tuple=True)
        values, centres, sizes = predictions[image, anchor].float(), priors[anchor, :2], priors[anchor, 2:]
        sides = sizes * (VARIANCES[1] * values[:, 3:5]).exp()
        corners = centres + VARIANCES[0] * sizes * values[:, 1:3] - sides / 2
        rows = torch.cat([corners, sides, values[:, :1].sigmoid()], 1).cpu().numpy()
        each = np.split(rows, np.searchsorted(image.cpu().numpy(), range(1, len(batch))))
        overlap = PEERS["RetinaFace-0.25"].overlap
        return [found[list(cv2.dnn.NMSBoxes(found[:, :4], found[:, 4], 0, overlap))] for found in each]

    def detect_all(frames: Sequence[Array], batch: int) -> list[Array]:
        return [faces for first in range(0, len(frames), batch) for faces in detect(frames[first : first + batch])]

    return detect_all


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="RetinaFace's mobilenet0.25_Final.pth")
    parser.add_argument("photo", type=Path, help="each frame is this, at 640x480")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or mps; cpu only tries the script out")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 16, 32, 64, 128])
    parser.add_argument("--frames", type=int, default=2048, help="in each timed run")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    frame = resize(read_image(options.photo), *VGA)
    frames = [frame.copy() for _ in range(min(options.frames, 256))]  # Too many to stay in any cache.
    frames = [frames[number % len(frames)] for number in range(options.frames)]
    ours = {
        batch: Detector("milli-float", backend="torch", device=f"{options.device},precision=float16,batch={batch}")
        for batch in options.batches
    }
    theirs, torch.backends.cudnn.benchmark = plain_retinaface(options.checkpoint, options.device), True
    print(f"Faces in a frame: {len(ours[options.batches[0]](frame))} and {len(theirs([frame], 1)[0])}\n")
    rows = []
    for batch, detector in ours.items():
        contenders = {
            "milliface": lambda detector=detector: list(detector.map(frames)),
            "RetinaFace": partial(theirs, frames, batch),
        }
        rows.append([batch, *(1000 * len(frames) / each for each in race(contenders, options.rounds).values())])
    best = np.max(rows, axis=0)[1:]
    print_table(["Batch", "milliface", "RetinaFace-0.25"], ([row[0], *(f"{v:,.0f}" for v in row[1:])] for row in rows))
    name = torch.cuda.get_device_name(options.device) if options.device.startswith("cuda") else options.device
    print(f"{best[0] / best[1]:.2f} times as fast on {name}, each at its best batch size")


if __name__ == "__main__":
    main()
