import json
import socket
import threading
import time

import av
import numpy as np
import pytest
from PIL import Image

from milliface import ImageError, track
from milliface.media.newest import newest
from milliface.media.sources import open_source, without_password
from tests.clips import panning, read_clip, write_clip
from tests.pictures import iou

UNEVEN = [0, 33, 40, 300, 310, 700, 733, 1500]


def lines(output):
    return [json.loads(line) for line in output.splitlines()]


def test_detect_gives_each_frames_number_time_and_track(cli, astronaut, tmp_path):
    frames, boxes = panning(astronaut, 8)
    status, output, _ = cli("detect", write_clip(tmp_path / "a.mp4", frames, milliseconds=UNEVEN), "--format", "jsonl")
    assert status == 0
    assert [(line["frame"], line["time"]) for line in lines(output)] == [(n, t / 1000) for n, t in enumerate(UNEVEN)]
    for line, box in zip(lines(output), boxes, strict=True):
        (face,) = line["faces"]
        assert face["track"] == 1 and iou(face["box"], box) > 0.8


@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_are_read_and_hidden_the_way_up_that_they_are_displayed(cli, astronaut, tmp_path, turns, hflip):
    frames, boxes = panning(astronaut, 2)
    stored = [np.rot90(frame[:, ::-1] if hflip else frame, -turns) for frame in frames]
    path = write_clip(tmp_path / "a.mov", stored, rotation=90 * turns, hflip=hflip)
    assert np.abs(next(iter(open_source(str(path)))).pixels.astype(int) - frames[0]).mean() < 4
    assert cli("anonymize", path, "-o", tmp_path / "b.mov")[0] == 0
    shown, (left, top, right, bottom) = next(iter(open_source(str(tmp_path / "b.mov")))).pixels, boxes[0]
    assert shown[top:bottom, left:right].std() < 2
    assert np.abs(shown[:, 220:].astype(int) - frames[0][:, 220:]).mean() < 6


@pytest.mark.parametrize("command", [("anonymize", "-o"), ("detect", "--draw")])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"sound": "aac", "rotation": 90}),
        ("a.mkv", {"sound": "flac", "pix_fmt": "yuv420p10le"}),
        ("a.mov", {"sound": "pcm_s16le", "pix_fmt": "yuv422p"}),
        ("a.webm", {"sound": "libopus", "codec": "libvpx-vp9"}),
    ],
)
def test_a_copy_keeps_sound_rotation_size_colours_and_timestamps(cli, astronaut, tmp_path, command, name, options):
    frames = [np.rot90(frame, -options.get("rotation", 0) // 90) for frame in panning(astronaut, 8)[0]]
    source = write_clip(tmp_path / name, frames, milliseconds=UNEVEN, **options)
    assert cli(command[0], source, command[1], tmp_path / "out")[::2] == (0, "")
    before, after = read_clip(source), read_clip(tmp_path / "out" / name)
    assert (after.times, after.look, after.sound) == (before.times, before.look, before.sound)
    assert after.duration == pytest.approx(before.duration, abs=1000)
    for a, b in zip(before.pixels, after.pixels, strict=True):
        change = a.astype(int) - b
        assert np.median(np.abs(change)) < (12 if command[0] == "anonymize" else 3) and np.abs(change).max() > 80
        assert np.abs(change[-32:, -32:].mean((0, 1))).max() < 2
    assert b"SECRET" in source.read_bytes()
    assert not any(secret in (tmp_path / "out" / name).read_bytes() for secret in (b"SECRET", b"60.1699", b"loci"))


@pytest.mark.parametrize("suffix", [".mp4", ".webm", ".mkv", ".avi", ".ts"])
def test_another_container_and_an_odd_size(cli, astronaut, tmp_path, suffix):
    frames = [frame[:239, :319] for frame in panning(astronaut, 6)[0]]
    source = write_clip(tmp_path / "a.mkv", frames, sound="libmp3lame", pix_fmt="bgr0", codec="ffv1")
    assert cli("anonymize", source, "-o", tmp_path / f"b{suffix}")[::2] == (0, "")
    after = read_clip(tmp_path / f"b{suffix}")
    assert (len(after.pixels), after.look[:2]) == (6, (319, 239)) and len(after.sound) > 5
    assert np.abs(after.pixels[0][:, 200:].astype(int) - read_clip(source).pixels[0][:, 200:]).mean() < 4


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_truncated_video_is_named_and_leaves_no_copy(cli, astronaut, tmp_path, suffix):
    frames = [np.roll(astronaut[:240, :320], 37 * number**2, (0, 1)) for number in range(50)]
    path = write_clip(tmp_path / f"a{suffix}", frames)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    status, _, errors = cli("anonymize", path, "-o", tmp_path / "out")
    assert status == 1 and errors.startswith(str(path)) and ("truncated" in errors or "damaged" in errors)
    assert not list(tmp_path.glob("out/*"))


def test_a_video_under_a_photos_name(astronaut, tmp_path):
    path = write_clip(tmp_path / "a.mp4", panning(astronaut, 3)[0]).rename(tmp_path / "a.JPG")
    assert [len(faces) for _, faces in track(path)] == [1, 1, 1]


def test_a_title_that_is_not_utf8(astronaut, tmp_path):
    path = write_clip(tmp_path / "a.mkv", panning(astronaut, 2)[0])
    path.write_bytes(path.read_bytes().replace(b"SECRET", "Jyväsk".encode("latin-1")))
    assert len(list(open_source(str(path)))) == 2


def test_a_playlist_is_not_followed(astronaut, tmp_path):
    write_clip(tmp_path / "a.mp4", panning(astronaut, 3)[0])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(ImageError, match="not an image or a video"):
        open_source(str(tmp_path / "list.mp4"))


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp", ".avif"])
def test_animations_keep_their_timing(cli, astronaut, tmp_path, suffix):
    first, *rest = map(Image.fromarray, panning(astronaut, 3)[0])
    source = tmp_path / f"a{suffix}"
    first.save(source, save_all=True, append_images=rest, duration=[50, 200, 70], loop=3)
    assert cli("anonymize", source, "-o", tmp_path / "out")[0] == 0
    for path, count in ((source, 1), (tmp_path / "out" / source.name, 0)):
        found = lines(cli("detect", path, "--format", "jsonl")[1])
        assert [(line["time"], len(line["faces"])) for line in found] == [(0, count), (0.05, count), (0.25, count)]


def test_a_slow_consumer_gets_the_newest():
    taken, finished = threading.Event(), threading.Event()

    def camera():
        yield 0
        taken.wait()
        yield from range(1, 50)
        finished.set()
        raise OSError("unplugged")

    frames = newest(camera())
    assert next(frames) == 0
    taken.set()
    finished.wait()
    assert next(frames) == 49
    with pytest.raises(OSError, match="unplugged"):
        next(frames)


@pytest.fixture
def live(astronaut, tmp_path):
    """The URL of a stream of 40 frames, served on the loopback address."""
    contents = write_clip(tmp_path / "a.ts", panning(astronaut, 40)[0]).read_bytes()

    def serve(server):
        with server.accept()[0] as client:
            client.sendall(contents)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, args=(server,), daemon=True).start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"


def test_a_live_stream_skips_to_its_newest_frame(live, detector):
    seen = []
    for frame, faces in track(live, detector):
        seen.append((frame.index, len(faces)))
        time.sleep(0.3)
    assert len(seen) < 20 and seen[-1] == (39, 1)


@pytest.mark.parametrize("ending", [KeyboardInterrupt, ImageError])
def test_a_live_recording_is_kept_however_it_ends(live, tmp_path, ending):
    stream = open_source(live)
    with pytest.raises(ending), stream.writer(tmp_path / "kept.mp4") as write:
        write(next(iter(stream)))
        raise ending
    assert len(read_clip(tmp_path / "kept.mp4").pixels) == 1


def test_a_camera_is_opened_as_a_device(monkeypatch):
    def no_camera(source, format, **_):
        raise av.error.FileNotFoundError(2, f"no {format} device {source}")

    monkeypatch.setattr(av, "open", no_camera)
    monkeypatch.setattr("sys.platform", "linux")
    with pytest.raises(ImageError, match=r"camera:2: cannot be opened \(no v4l2 device /dev/video2\)"):
        open_source("camera:2")


def test_a_password_is_never_shown():
    assert without_password("rtsp://admin:p@ss@camera.invalid/1") == "rtsp://camera.invalid/1"
