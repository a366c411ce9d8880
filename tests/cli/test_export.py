import json

import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter

from milliface.compress.quantize import quantize
from milliface.graph.model_file import save_model
from tests.export.models import float_model


def described(path):
    return json.loads(onnx.load(path).metadata_props[0].value)


def test_precision_is_the_models_own_and_onnx_takes_any_size(cli, tmp_path):
    save_model(quantize(float_model("retinaface"), {}, "float16"), tmp_path / "half.safetensors")
    for model, precision in (("milli", "int8"), (tmp_path / "half.safetensors", "float16")):
        assert cli("export", model, "--format", "onnx", "-o", tmp_path / "a.onnx") == (0, f"{tmp_path}/a.onnx\n", "")
        description = described(tmp_path / "a.onnx")
        assert (description["precision"], description["input"]["size"]) == (precision, None)


def test_litert_is_vga_by_default_and_the_extension_implies_the_format(cli, tmp_path):
    for options, shape in (([], [1, 480, 640, 3]), (["--size", "100x60"], [1, 60, 100, 3])):
        assert cli("export", "milli", "-o", tmp_path / "a.tflite", *options)[0] == 0
        assert Interpreter(str(tmp_path / "a.tflite")).get_input_details()[0]["shape"].tolist() == shape


@pytest.mark.parametrize(
    ("output", "options", "names"),
    [
        ("out/a.onnx", [], ["a-onet.onnx", "a-pnet.onnx", "a-rnet.onnx"]),
        ("out", ["--format", "litert"], ["three-onet.tflite", "three-pnet.tflite", "three-rnet.tflite"]),
        ("out/a.onnx", ["--decode", "--size", "40x30"], ["a.onnx"]),
    ],
)
def test_mtcnn_is_a_file_for_each_network_unless_it_is_decoded(output, options, names, cli, tmp_path):
    save_model(float_model("mtcnn"), tmp_path / "three.safetensors")
    status, printed, _ = cli("export", tmp_path / "three.safetensors", "-o", tmp_path / output, *options)
    assert status == 0 and sorted(printed.split()) == [str(tmp_path / "out" / name) for name in names]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == names


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("milli-float -o a.onnx --precision int8", "milliface quantize"),
        ("milli-float -o a.o", "milliface quantize"),
        ("milli -o a.o --precision float32", "is int8"),
        ("milli -o a.bin", "add --format"),
        ("milli -o a.onnx --format litert", ".tflite file"),
        ("milli -o a.c --format c", ".o or .h file"),
        ("milli -o a.tflite --decode", "only with --format onnx"),
        ("milli -o a.onnx --threshold 0.3", "only with --decode"),
        ("milli -o a.onnx --decode --threshold 2", "from 0 to 1"),
        ("milli -o a.onnx --size 640", "such as 640x480"),
        ("milli -o a.onnx --size 0x480", "such as 640x480"),
        ("milli -o a.o --target riscv64", "x86-64, aarch64"),
        ("milli -o a.o --target x86_64-pc-windows-msvc", "x86-64, aarch64"),
        ("milli -o a.o --target aarch64 --isa avx2", "is for x86_64"),
        ("milli -o a.o --name 2fast", "C identifier"),
    ],
)
def test_a_wrong_call_says_why_and_writes_nothing(call, complaint, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, printed, errors = cli("export", *call.split())
    assert (status, printed, list(tmp_path.iterdir())) == (2, "", []) and complaint in errors


def test_the_model_is_not_overwritten(cli, tmp_path):
    save_model(float_model("retinaface"), model := tmp_path / "model.safetensors")
    before = model.read_bytes()
    assert cli("export", model, "--format", "onnx", "-o", model)[0] == 2 and model.read_bytes() == before
