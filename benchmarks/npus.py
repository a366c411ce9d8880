"""Compile int8 exports with NPU vendors' own tools: Arm's Vela, and Qualcomm's QNN if ONNX Runtime has it."""

import argparse
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from milliface import Detector
from milliface.backends.onnx import providers
from milliface.export.networks import litert_files
from milliface.media.images import read_image
from milliface.models import open_model
from milliface.resize import resize

NPUS = {
    "ethos-u55-256": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "ethos-u65-512": ("Ethos_U65_High_End", "Dedicated_Sram"),
    "ethos-u85-512": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram"),
}
"""Each with one of the systems and memory modes in Vela's own configuration file."""

FIGURES = {
    "CPU operators": r"CPU operators = (\d+)",
    "NPU operators": r"NPU operators = (\d+)",
    "SRAM, KiB": r"Total SRAM used +(\d+)",
    "Cycles, estimated": r"Total cycles +(\d+)",
    "MHz": r"Accelerator clock +(\d+)",
    "ms, estimated": r"Batch Inference time +([\d.]+)",
}


def vela_rows(name: str, size: tuple[int, int], npus: list[str]) -> Iterator[list[str]]:
    model = open_model(name)
    for graph, content in litert_files(model, "int8", size).items():
        for npu in npus:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "model.tflite").write_bytes(content)
                system = ["--config", "Arm/vela.ini", "--system-config", NPUS[npu][0], "--memory-mode", NPUS[npu][1]]
                command = ["vela", "model.tflite", "--accelerator-config", npu, *system, "--verbose-cycle-estimate"]
                report = subprocess.check_output(command, cwd=folder, text=True)
            figures = (re.findall(pattern, report)[0] for pattern in FIGURES.values())
            yield [f"{model.family} {graph}", npu, *figures]


def qnn_row(name: str, photo: Path, size: tuple[int, int]) -> list[object]:
    """The device is given no leave to fall back, so this fails unless QNN takes every operator."""
    frame = resize(read_image(photo), *size)
    there, here = (Detector(name, backend="onnx", device=device, threads=1)(frame) for device in ("qnn", "cpu"))
    apart = np.abs(there.boxes[:, None] - here.boxes).max(2).min(0, initial=np.inf)
    return [open_model(name).family, len(there), len(here), f"{apart.max(initial=0):.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--models", nargs="+", default=["milli"], help="int8 models")
    parser.add_argument("--npus", nargs="+", choices=NPUS, default=list(NPUS))
    parser.add_argument("--size", type=int, nargs=2, default=(320, 240), metavar=("WIDTH", "HEIGHT"))
    options = parser.parse_args()
    size = options.size[1], options.size[0]
    if shutil.which("vela"):
        rows = (row for name in options.models for row in vela_rows(name, size, options.npus))
        print_table(["Network", "NPU", *FIGURES], rows)
    else:
        print("No Vela: pip install ethos-u-vela\n")
    if "qnn" in providers():
        headings = ["Model", "Faces on QNN", "On the CPU", "Furthest edge, px"]
        print_table(headings, (qnn_row(name, options.photo, size) for name in options.models))
    else:
        print("No QNN: pip install onnxruntime-qnn")


if __name__ == "__main__":
    main()
