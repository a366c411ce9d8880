"""Exported ONNX and LiteRT files, opened by their own runtimes and decoded as their metadata says."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from milliface import Detector
from milliface.backends import open_backend
from milliface.backends.litert import partitions
from milliface.backends.portable import PARTS, PRECISIONS
from milliface.backends.reference import ReferenceBackend
from milliface.export.networks import litert_files, onnx_files
from milliface.export.onnx_detector import onnx_detector
from milliface.media.images import read_image
from milliface.models import FAMILIES
from milliface.models.checkpoints import import_model
from milliface.resize import resize
from tests.export.models import FAMILY_NAMES, float_model, int8_model, matches
from tests.pictures import FACE, iou, noise

SIZE = (75, 90)
TOLERANCES = {"float32": 1e-4, "float16": 0.02, "int8": 0.15}


def model_for(family, precision):
    return int8_model(family) if precision == "int8" else float_model(family)


def run_onnx(content, image):
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    stored = {tensor.name for tensor in model.graph.initializer if any(tensor.raw_data)}
    scaled = {tuple(node.input[:2]) for node in model.graph.node if node.op_type == "DequantizeLinear"}
    weights = [name for name, _ in scaled if name in stored]
    assert len(weights) == len(set(weights)), "QNN takes a stored tensor to have one set of scales"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    outputs = dict(zip((o.name for o in session.get_outputs()), session.run(None, {"image": image[None]}), strict=True))
    return outputs, json.loads(session.get_modelmeta().custom_metadata_map["milliface"])


def run_litert(content, image):
    model = schema.ModelT.InitFromPackedBuf(content)
    (entry,) = model.metadata
    description = json.loads(bytes(model.buffers[entry.buffer].data))
    outputs = Interpreter(model_content=content).get_signature_runner()(
        image=image[None].astype(description["input"]["type"])
    )
    for each in description["outputs"]:
        outputs[each["name"]] = (outputs[each["name"]].astype("f4") - each.get("zero_point", 0)) * each.get("scale", 1)
    return outputs, description


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("family", FAMILY_NAMES)
@pytest.mark.parametrize(
    ("export", "size", "run"),
    [(onnx_files, None, run_onnx), (onnx_files, SIZE, run_onnx), (litert_files, SIZE, run_litert)],
    ids=["onnx", "fixed-onnx", "litert"],
)
def test_each_output_is_close_to_its_part_of_the_references(export, size, run, family, precision, astronaut):
    model = model_for(family, precision)
    for name, content in export(model, precision, size).items():
        graph, own = model.graphs[name], {"rnet": (24, 24), "onet": (48, 48)}.get(name, SIZE)
        image = resize(astronaut[:256, 100:400], *own) if family == "milli" else noise(*own)
        outputs, description = run(content, image)
        assert (description["family"], description["graph"], description["precision"]) == (family, name, precision)
        assert len(outputs) == len(description["outputs"]) == len(graph.outputs) * (3 - (name in ("pnet", "rnet")))
        heads = dict(zip((graph.strides[o] for o in graph.outputs), ReferenceBackend(graph).run(image), strict=True))
        for each in description["outputs"]:
            head = heads[each["stride"]] / (256 if precision == "int8" else 1)
            wanted = head.reshape(-1, 16)[:, PARTS[each["holds"]]].reshape(1, *head.shape[:2], -1)
            error = outputs[each["name"]] - wanted.clip(*each.get("range", (None, None)))
            assert np.sqrt(np.mean(error**2)) < TOLERANCES[precision] * max(np.sqrt(np.mean(wanted**2)), 0.2), each


@pytest.mark.parametrize(
    ("backend", "export", "run"), [("onnx", onnx_files, run_onnx), ("litert", litert_files, run_litert)]
)
def test_the_int8_back_end_computes_just_what_the_exported_file_does(backend, export, run, astronaut):
    model, image = int8_model("milli"), astronaut[100:175, 180:270]
    outputs, _ = run(export(model, "int8", SIZE if backend == "litert" else None)["network"], image)
    heads = open_backend(model.graphs["network"], backend, heads=FAMILIES["milli"].head_ranges).run(image)
    for stride, head in zip((8, 16, 32), heads, strict=True):
        exported = np.concatenate([outputs[f"{part}_{stride}"][0] for part in PARTS], -1)
        listed = head[..., :15] > -32768
        np.testing.assert_allclose(256 * exported[listed], head[..., :15][listed], atol=0.51)


@pytest.mark.parametrize("family", FAMILY_NAMES)
def test_vela_puts_every_operator_on_the_npu(family, tmp_path):
    if not (vela := shutil.which("vela", path=Path(sys.executable).parent) or shutil.which("vela")):
        pytest.skip("needs Arm's ethos-u-vela")
    (tmp_path / "a.tflite").write_bytes(next(iter(litert_files(int8_model(family), "int8", SIZE).values())))
    command = [vela, "a.tflite", "--accelerator-config", "ethos-u55-128"]
    report = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "CPU operators = 0 " in report and 0 < int(report.split("NPU operators = ")[1].split()[0]) < 200


def test_a_litert_file_decoded_as_the_manual_says_finds_the_face(astronaut):
    (content,) = litert_files(int8_model("milli"), "int8", (256, 320)).values()
    outputs, _ = run_litert(content, astronaut[:256, :320])
    stride = max((8, 16, 32), key=lambda stride: outputs[f"scores_{stride}"].max())
    scores = outputs[f"scores_{stride}"][0, ..., 0]
    row, column = np.unravel_index(scores.argmax(), scores.shape)
    box = (np.array([column, row] * 2) + 0.5 + outputs[f"boxes_{stride}"][0, row, column] * [-1, -1, 1, 1]) * stride
    assert scores.max() > 0 and iou(box, FACE) > 0.8


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("family", FAMILY_NAMES)
def test_float_litert_is_one_xnnpack_partition(family, precision):
    for content in litert_files(float_model(family), precision, SIZE).values():
        loaded = Interpreter(model_content=content)
        loaded.allocate_tensors()
        assert partitions(loaded) == (1, [])


@pytest.mark.parametrize("family", FAMILY_NAMES)
def test_int8_litert_is_all_integer_with_aligned_weights(family):
    for content in litert_files(int8_model(family), "int8", SIZE).values():
        assert {t["dtype"] for t in Interpreter(model_content=content).get_tensor_details()} == {
            np.uint8,
            np.int8,
            np.int32,
        }
        model, start = schema.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
        buffers = (model.Buffers(index).DataAsNumpy() for index in range(1, model.BuffersLength()))
        assert {(buffer.ctypes.data - start) % 16 for buffer in buffers} == {0}


def test_a_models_notes_come_back_from_the_metadata():
    notes = {'"quoted"': "Zoë\n\\ \0 }"}
    model = replace(float_model("retinaface"), provenance=notes)
    for export, run in ((onnx_files, run_onnx), (litert_files, run_litert)):
        assert run(export(model, "float32", SIZE)["network"], noise(*SIZE))[1]["provenance"] == notes


def assert_mostly_the_same(outputs, wanted, least_iou, share):
    got, found = matches(outputs["boxes"], wanted.boxes, least_iou)
    assert len(found) >= share * max(len(wanted), len(outputs["boxes"])) > 0
    assert (np.diff(outputs["scores"]) <= 0).all()
    assert np.median(np.abs(outputs["scores"][got] - wanted.scores[found])) < 0.03
    sides = np.ptp(wanted.boxes[found].reshape(-1, 2, 2), axis=1).max(1)[:, None, None]
    assert np.median(np.abs(outputs["landmarks"][got] - wanted.landmarks[found]) / sides) < (1 - least_iou) / 5


@pytest.mark.parametrize("size", [None, (250, 333)])
@pytest.mark.parametrize(("family", "threshold"), [("milli", 0.5), ("retinaface", 0.7)])
def test_onnx_with_decoding_gives_pythons_faces(family, threshold, size, astronaut):
    image = astronaut[:250, :333] if family == "milli" else noise(250, 333)
    outputs, _ = run_onnx(onnx_detector(float_model(family), "float32", size, threshold), image)
    assert_mostly_the_same(outputs, Detector(float_model(family), threshold=threshold)(image), 0.97, 0.95)


@pytest.mark.parametrize("precision", ["float16", "int8"])
def test_onnx_with_decoding_in_other_precisions(precision, astronaut):
    outputs, _ = run_onnx(onnx_detector(model_for("milli", precision), precision, None, 0.5), astronaut[:250])
    assert_mostly_the_same(outputs, Detector()(astronaut[:250]), 0.85, 1)


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize("family", FAMILY_NAMES)
def test_onnx_with_decoding_may_find_nothing(family, precision):
    outputs, _ = run_onnx(onnx_detector(model_for(family, precision), precision, (40, 50), 1), noise(40, 50, "black"))
    assert {name: each.shape for name, each in outputs.items()} == {
        "boxes": (0, 4),
        "scores": (0,),
        "landmarks": (0, 5, 2),
    }


def test_the_whole_of_mtcnn_as_onnx_gives_pythons_faces(data):
    model, image = import_model(str(data / "weights/mtcnn")), read_image(data / "media/selfie.jpg")[600:840, 700:1020]
    outputs, _ = run_onnx(onnx_detector(model, "float32", (240, 320), 0.7), image)
    assert_mostly_the_same(outputs, Detector(model)(image), 0.7, 0.85)
