"""On a real local Ray."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.clips import panning, write_clip
from tests.pictures import ASTRONAUT

# Loaded by every Python process of the run. It stops, and notes, any attempt to reach another machine.
GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        target = arguments[1] if event == "socket.connect" else arguments
        if isinstance(target, tuple) and target[0] not in ("127.0.0.1", "::1", "localhost", None):
            with open(os.environ["ATTEMPTS"], "a") as file:
                print(target, file=file)
            raise ConnectionError("blocked by the test")

sys.addaudithook(guard)
"""


@pytest.fixture
def run(tmp_path, astronaut):
    (tmp_path / "album").mkdir()
    for number in range(40):
        Image.fromarray(astronaut[: 200 + number, 100:350]).save(tmp_path / f"album/{number:02}.png")
    write_clip(tmp_path / "album/20.mp4", panning(astronaut, 5)[0])
    (tmp_path / "album/broken.jpg").write_bytes(ASTRONAUT.read_bytes()[:5000])
    (tmp_path / "sitecustomize.py").write_text(GUARD)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "ATTEMPTS": str(tmp_path / "attempts")}

    def run(*arguments):
        command = [sys.executable, "-m", "milliface", *arguments, "--threads", "2"]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)

    yield run
    assert not (tmp_path / "attempts").exists()


def test_results_equal_the_plain_runs_and_a_rerun_skips_them(run, tmp_path):
    plain, spread = (
        run("detect", "album", "-o", "plain.jsonl"),
        run("detect", "album", "-o", "ray.jsonl", "--ray", "local"),
    )
    assert (spread.returncode, spread.stdout) == (1, "") and plain.stderr in spread.stderr
    expected = (tmp_path / "plain.jsonl").read_text()
    assert (tmp_path / "ray.jsonl").read_text() == expected and expected.count('"box"') == 45

    (tmp_path / "album/broken.jpg").unlink()
    again = run("detect", "album", "-o", "ray.jsonl", "--ray", "local")
    assert (again.returncode, again.stderr) == (0, "41 of 41 inputs were done by an earlier run\n")
    assert (tmp_path / "ray.jsonl").read_text() == expected


def test_a_rerun_redoes_only_what_is_missing_or_changed(run, tmp_path):
    run("anonymize", "album", "-o", "plain")
    run("anonymize", "album", "-o", "ray", "--ray", "local")
    stamps = {path.name: path.stat().st_mtime_ns for path in (tmp_path / "ray").iterdir()}
    assert sorted(stamps) == sorted(path.name for path in (tmp_path / "plain").iterdir())
    for path in (tmp_path / "plain").glob("*.png"):
        np.testing.assert_array_equal(Image.open(tmp_path / "ray" / path.name), Image.open(path))

    (tmp_path / "ray/03.png").unlink()
    shutil.copy(tmp_path / "album/00.png", tmp_path / "album/07.png")
    with (tmp_path / ".ray.milliface-journal").open("a") as journal:
        journal.write("a line that a kill cut sh")
    run("anonymize", "album", "-o", "ray", "--ray", "local")
    redone = {path.name for path in (tmp_path / "ray").iterdir() if path.stat().st_mtime_ns != stamps[path.name]}
    assert redone == {"03.png", "07.png"}
