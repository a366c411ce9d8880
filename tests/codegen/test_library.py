import os
import subprocess
import sys

import pytest

from milliface.codegen import library
from milliface.codegen.emitter import Code
from milliface.codegen.instruction_sets import host
from milliface.errors import UsageError
from tests.pictures import ASTRONAUT


@pytest.fixture
def triple(tmp_path, monkeypatch):
    """Builds a function that multiplies, and counts how often it is really generated."""
    monkeypatch.setenv("MILLIFACE_CACHE_DIR", str(tmp_path / "cache"))

    def build(factor=3):
        def generate(module):
            build.generated += 1
            code = Code(module, "times", 1, exported=True)
            code.finish(code.arguments[0] * factor)

        return library.Library(host(), generate, f"times {factor}").function("times", 1)

    build.generated = 0
    return build


def test_code_is_compiled_once_for_each_identity(triple):
    assert [triple()(5), triple()(7), triple(4)(5)] == [15, 21, 20]
    assert triple.generated == 2


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-40], lambda b: b[:100] + b"\xcc" * 9 + b[109:]])
def test_a_damaged_entry_is_replaced(triple, tmp_path, damage):
    triple()
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [triple()(2), triple()(2), triple.generated] == [6, 6, 2]


def test_an_entry_under_another_name_is_not_run(triple, tmp_path):
    triple(3), triple(4)
    first, second = (tmp_path / "cache").iterdir()
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0]), first.write_bytes(contents[1])
    assert [triple(3)(1), triple(4)(1)] == [3, 4]


def test_it_runs_with_nowhere_to_write(triple, tmp_path):
    (tmp_path / "cache").write_text("a file, where not even root can make a folder")
    assert triple()(2) == 6


def test_concurrent_first_runs_agree(tmp_path):
    command = [sys.executable, "-m", "milliface", "detect", ASTRONAUT]
    environment = os.environ | {"MILLIFACE_CACHE_DIR": str(tmp_path)}
    runs = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(4)]
    outputs = {run.communicate()[0] for run in runs}
    assert [run.returncode for run in runs] == [0] * 4
    assert outputs == {subprocess.check_output(command, env=environment)}
    assert not list(tmp_path.glob(".*"))


def test_code_survives_being_collected_in_a_cycle():
    script = "import gc, milliface; gc.disable(); d = milliface.Detector(); d.cycle = d; del d; gc.collect()"
    poisoned = os.environ | {"MALLOC_PERTURB_": "165"}  # Makes glibc overwrite what is freed.
    assert subprocess.run([sys.executable, "-c", script], env=poisoned).returncode == 0


def test_an_instruction_set_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("MILLIFACE_ISA", "mmx")
    with pytest.raises(UsageError, match=r"runs only .*portable"):
        host()
