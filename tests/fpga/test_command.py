"""milliface fpga, and the serial link behind `load` and `read`."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

from milliface.fpga import isa, link, protocol
from milliface.fpga.compiler import compile_model
from milliface.fpga.framing import framed
from milliface.models import open_model
from tests.pictures import ASTRONAUT, FACE, iou


def test_simulate_prints_what_detect_does_and_the_cycles(cli, verilator, tmp_path, astronaut):
    frame = tmp_path / "frame.png"
    Image.fromarray(framed(astronaut, (96, 128))[0]).save(frame)
    status, out, err = cli(
        "fpga", "simulate", frame, tmp_path / "no.png", ASTRONAUT, "--size", "128x96", "--format", "jsonl"
    )
    exact, scaled = map(json.loads, out.splitlines())
    assert status == 1 and "no.png" in err
    assert 40_000 < exact.pop("cycles") < 100_000 and (exact.pop("overflow"), exact.pop("short")) == (False, False)
    assert exact == json.loads(cli("detect", frame, "--backend", "reference", "--format", "jsonl")[1])
    assert scaled["width"] == astronaut.shape[1] and iou(scaled["faces"][0]["box"], FACE) > 0.6


def test_compile_lists_the_layers_and_writes_the_image(cli, tmp_path):
    status, out, _ = cli("fpga", "compile", "--size", "160x120", "--threshold", "0.6", "-o", tmp_path / "model.bin")
    program = compile_model(open_model("milli"), (120, 160), threshold=0.6)
    assert status == 0 and (tmp_path / "model.bin").read_bytes() == program.flash
    assert out.splitlines()[1].split()[:3] == ["stem", "40x32x32", str(program.layers[0].cycles)]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["compile", "--size", "640x480"], 1, "does not fit the gateware at 640x480"),
        (["compile", "--size", "big"], 2, "such as 320x240"),
        (["build", "--board", "evdk", "--size", "64x64"], 2, "320x240 or 160x120 only"),
        (["build", "--board", "evdk", "--size", "160x120", "--mhz", "0"], 2, "from 25 to 200 MHz"),
    ],
)
def test_a_wrong_request_writes_nothing_and_says_why(cli, tmp_path, arguments, status, message):
    result = cli("fpga", *arguments, "-o", tmp_path / "out")
    assert result[0] == status and message in result[2] and not list(tmp_path.iterdir())


def test_a_missing_extra_says_what_to_install(cli, monkeypatch):
    monkeypatch.delitem(sys.modules, link.__name__)
    monkeypatch.setitem(sys.modules, "serial", None)
    remedy = 'pip install ".[fpga]" in a clone, or else "milliface[fpga]"'
    assert cli("fpga", "read", "port") == (1, "", f"the gateware needs serial: {remedy}\n")


def test_verilog_is_one_file_that_names_its_ports(cli, tmp_path):
    path = tmp_path / "core.v"
    assert cli("fpga", "verilog", "-o", path)[0] == 0
    header, _, body = path.read_text().partition("\n\n")
    ports = [line.split()[-1] for line in header.splitlines() if line.split()[1:2] in (["input"], ["output"])]
    declared = body.partition("module milliface_core(")[2].partition(")")[0].replace(",", " ").split()
    assert "pixels__payload" in ports and sorted([*ports, "clk", "rst"]) == sorted(declared)
    assert "DP16KD" not in body


class _Port:
    """Stands in for pySerial, and for a board that is waiting for a frame and has one answer."""

    def __init__(self, incoming=b"", answer=b""):
        self.incoming, self.answer, self.written, self.in_frame = bytearray(incoming), answer, [], False

    def write(self, line):
        words = list(protocol.from_line(line, isa.HOST))
        self.written += words
        if isa.HOST.from_bits(words[0]).pixel:
            self.incoming += _line((15, 2)) if self.in_frame else self.answer * (len(words) > 1)
            self.in_frame = not self.in_frame and len(words) == 1

    def read_all(self):
        everything, self.incoming = self.incoming, bytearray()
        return bytes(everything)

    def read(self, count):
        return bytes([self.incoming.pop(0)]) if self.incoming else b""

    def reset_input_buffer(self):
        self.incoming.clear()

    def flush(self):
        pass

    close = flush


def _line(*fields):
    return protocol.to_line(np.array([field << 16 | value % 65536 for field, value in fields], np.uint64), isa.RESULT)


ONE_FACE = _line(*enumerate([256, 16, 32, 160, 168, *range(-8, 72, 8)]))


def test_read_prints_whole_faces_and_the_flags_until_the_board_falls_silent(cli, monkeypatch):
    port = _Port(ONE_FACE[7:] + ONE_FACE + _line((15, 3 << 2 | 1)) + ONE_FACE[:9] + ONE_FACE[10:] + _line((15, 2)))
    monkeypatch.setattr(link, "serial_for_url", lambda *_, **__: port)
    status, out, err = cli("fpga", "read", "board", "--format", "jsonl")
    first, second = map(json.loads, out.splitlines())
    assert [face["box"] for face in first["faces"]] == [[1, 2, 10, 10.5]]
    assert (first["faces"][0]["landmarks"][0], first["overflow"], first["dropped"]) == ([-0.5, 0], True, 3)
    assert (second["faces"], second["short"], second["frame"]) == ([], True, 1)
    assert status == 1 and "board: the board says nothing" in err


def test_load_and_read_send_a_model_and_a_photo(cli, monkeypatch, astronaut):
    port, program = _Port(answer=ONE_FACE + _line((15, 0))), compile_model(open_model("milli"), (32, 32))
    monkeypatch.setattr(link, "serial_for_url", lambda *_, **__: port)
    assert cli("fpga", "load", "board", "--size", "32x32")[0] == 0
    status, out, _ = cli("fpga", "read", "board", ASTRONAUT, "--size", "32x32")
    assert status == 0 and out.splitlines()[1].split()[:5] == ["0.73", "16", "32", "160", "168"]
    pixels = protocol.pixel_words(framed(astronaut, (32, 32))[0]).tolist()
    assert port.written == [*protocol.load_words(program).tolist(), pixels[0], pixels[0], *pixels]


def test_a_port_that_is_not_there_is_named(cli, tmp_path):
    status, _, err = cli("fpga", "read", tmp_path / "tty")
    assert status == 1 and "tty: cannot open this serial port" in err
