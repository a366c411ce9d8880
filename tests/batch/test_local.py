import json
import shutil
import signal

import pytest
from PIL import Image

from milliface.batch import jobs
from tests.clips import panning, write_clip
from tests.pictures import ASTRONAUT


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def album(tmp_path):
    for name in ("album/a/x.jpg", "album/b/x.jpg", "album/b/Ünï.JPEG"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ASTRONAUT, tmp_path / name)
    return tmp_path / "album"


def test_copies_mirror_the_inputs_and_never_collide(cli, album, tmp_path):
    assert cli("anonymize", album / "a/x.jpg", album / "b", "-o", tmp_path / "out")[0] == 0
    assert files_in(tmp_path / "out") == files_in(album)


def test_an_output_folder_among_the_inputs_is_not_read(cli, album):
    expected = files_in(album)
    assert [cli("anonymize", album, "-o", album / "out")[0] for _ in range(2)] == [0, 0]
    assert files_in(album / "out") == expected


def test_no_input_is_ever_replaced(cli, album, tmp_path):
    (tmp_path / "link").symlink_to(album)
    photo = album / "a/x.jpg"
    calls = [(album, "-o", album), (album, "-o", tmp_path / "link"), (photo, "-o", photo), (photo, "-o", photo.parent)]
    assert [cli("anonymize", *call)[0] for call in calls] == [2] * 4
    assert cli("detect", album, "--draw", album)[0] == 2
    shutil.copy(ASTRONAUT, album / "a/x_1.jpg")
    assert cli("crop", album / "a", "-o", album / "a")[0] == 1
    assert photo.read_bytes() == (album / "a/x_1.jpg").read_bytes() == ASTRONAUT.read_bytes()


def test_a_failed_write_leaves_nothing(cli, album, tmp_path, monkeypatch):
    def full_disk(self, path, *_, **__):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Image.Image, "save", full_disk)
    status, _, errors = cli("anonymize", album, "-o", tmp_path / "out")
    assert (status, errors.count("No space left"), files_in(tmp_path / "out")) == (1, 3, [])


def interrupt_call(monkeypatch, name, number):
    real, calls = getattr(jobs, name), iter(range(1, 999))

    def interrupting(*arguments):
        if next(calls) == number:
            signal.raise_signal(signal.SIGINT)
        return real(*arguments)

    monkeypatch.setattr(jobs, name, interrupting)


def test_ctrl_c_keeps_the_results_so_far(cli, album, tmp_path, monkeypatch):
    interrupt_call(monkeypatch, "open_source", 3)
    assert cli("detect", album, "--threads", 1, "-o", tmp_path / "faces.json")[0] == 130
    assert len(json.loads((tmp_path / "faces.json").read_text())["annotations"]) == 2


def test_ctrl_c_keeps_whole_files_and_no_part_of_a_video(cli, album, astronaut, tmp_path, monkeypatch):
    write_clip(album / "b/y.mp4", panning(astronaut, 30)[0])
    interrupt_call(monkeypatch, "hide", 20)
    assert cli("anonymize", album, "-o", tmp_path / "out")[0] == 130
    assert files_in(tmp_path / "out") == ["a/x.jpg", "b/x.jpg"]
