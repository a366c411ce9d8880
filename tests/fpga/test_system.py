"""The whole gateware in Verilator, against the reference back end, bit for bit."""

import numpy as np
import pytest

from milliface import Detector
from milliface.backends.reference import ReferenceBackend
from milliface.boxes import as_faces, best_first, suppress
from milliface.compress.calibration import calibration_crops
from milliface.compress.quantize import quantize
from milliface.errors import ImageError
from milliface.fpga import isa, protocol
from milliface.fpga.compiler import compile_model
from milliface.fpga.framing import framed
from milliface.fpga.gateware.camera import VGA
from milliface.fpga.simulator import Bench, Channel, Setting, Simulator
from milliface.fpga.verilating import DIVISOR
from milliface.media.images import read_image
from milliface.models import open_model
from milliface.models.checkpoints import import_model
from milliface.models.family import least_logit
from milliface.models.milli import Milli
from milliface.resize import resize
from tests.fpga import cameras
from tests.fpga.models import every_layer, small_cascade
from tests.pictures import noise

pytestmark = pytest.mark.usefixtures("verilator")

MILLI = open_model("milli")
TINY = 32, 56


def _hosted(program, *, flash=b"", seed=0, hindered=True):
    """A system whose model comes from the host, which is much quicker to simulate than a flash."""
    bench = Bench(flash, seed=seed)
    bench.push(Channel.HOST, protocol.load_words(program))
    assert bench.run(100_000, until_waiting=True)
    bench.set(Setting.GAPS, 30 * hindered)
    bench.set(Setting.STALLS, 70 * hindered)
    return bench


def _detect(bench, frame):
    bench.send(frame)
    report, end = bench.report(20_000_000)
    return report, end - int(bench.pull(Channel.STARTS)[-1])


def _expected(model, frame, **options):
    return Detector(model, backend="reference", **options)(frame)


def _mosaic_of(face, size, count):
    tile = resize(face, size[0] // count, size[1] // count)
    return np.tile(tile, (count, count, 1))


@pytest.mark.parametrize(("size", "most_cycles"), [((240, 320), 420_000), ((120, 160), 125_000)])
def test_milli_equals_the_reference_within_its_budget_of_cycles(astronaut, size, most_cycles):
    bench = _hosted(compile_model(MILLI, size), hindered=False)
    for frame in (framed(astronaut, size)[0], _mosaic_of(astronaut[20:230, 90:370], size, 2)):
        report, cycles = _detect(bench, frame)
        assert len(report.faces) and report == protocol.Report(_expected(MILLI, frame), False, False, 0)
        assert cycles < most_cycles


def test_milli_equals_the_reference_on_real_photos_under_back_pressure(data):
    bench, found = _hosted(compile_model(MILLI)), 0
    for path in sorted((data / "wider/sample").rglob("*.jpg"))[:2]:
        frame = framed(read_image(path), (240, 320))[0]
        faces = _detect(bench, frame)[0].faces
        assert faces == _expected(MILLI, frame)
        found += len(faces)
    assert found


@pytest.mark.parametrize(("seed", "size"), [(0, TINY), (1, (37, 50)), (2, (24, 21)), (3, (70, 120))])
def test_every_kind_of_layer_equals_the_reference(seed, size):
    """With no threshold and no suppression, nearly every cell of each head is reported."""
    model, options = every_layer(seed), {"threshold": 0, "settings": {"overlap": 1}}
    bench = _hosted(compile_model(model, size, **options), seed=seed)
    for frame in (noise(*size, seed=seed), noise(*size, "extremes")):
        expected = _expected(model, frame, **options)
        assert len(np.unique(expected.landmarks)) > 20
        assert _detect(bench, frame)[0].faces == expected


def test_too_many_candidates_keep_the_best_and_raise_the_flag(astronaut):
    size, capacity, graph = (64, 96), 12, MILLI.graphs["network"]
    frame, strides = resize(astronaut[:256, 40:424], *size), np.array([graph.strides[name] for name in graph.outputs])
    candidates = Milli.decode(
        ReferenceBackend(graph).candidates(frame, least_logit(0)), strides, 0, size, size, (0, 999)
    )
    best = as_faces(suppress([best_first(candidates)[:capacity]], Milli.overlap, max(size)))
    bench = _hosted(compile_model(MILLI, size, threshold=0, capacity=capacity))
    assert [_detect(bench, frame)[0] for _ in range(2)] == [protocol.Report(best, True, False, 0)] * 2


@pytest.fixture(scope="module")
def tiny():
    """A program that is quick to load and to run, a frame, and the frame's faces."""
    model, frame = every_layer(), noise(*TINY)
    faces = _expected(model, frame, threshold=0)
    assert len(faces) > 1
    return compile_model(model, TINY, threshold=0), frame, faces


def test_an_early_frame_is_dropped_whole_and_counted(tiny):
    program, frame, faces = tiny
    bench = _hosted(program)
    bench.send(frame)
    bench.send(255 - frame, early=True)
    assert [bench.report()[0], _detect(bench, frame)[0]] == [protocol.Report(faces, False, False, 1)] * 2


@pytest.mark.parametrize("rows", [1, 31])
def test_a_short_frame_is_flagged_and_the_next_but_one_is_right(tiny, rows):
    program, frame, faces = tiny
    bench = _hosted(program)
    bench.send(frame[:rows])
    bench.send(frame, early=True)
    assert bench.report()[0] == protocol.Report(faces[:0], False, True, 1)
    assert _detect(bench, np.vstack([frame, frame[:3]]))[0] == protocol.Report(faces, False, False, 1)


@pytest.mark.parametrize("cycles", [700, 3000, 6000])
def test_a_reset_in_mid_frame_boots_again_from_the_flash(tiny, cycles):
    program, frame, faces = tiny
    bench = _hosted(program, flash=program.flash)
    bench.send(255 - frame)
    assert not bench.run(cycles)
    bench.reset()
    bench.pull(Channel.RESULTS)
    assert _detect(bench, frame)[0] == protocol.Report(faces, False, False, 0)


def test_a_new_model_replaces_one_that_is_in_mid_frame(tiny):
    program, frame, faces = tiny
    bench = _hosted(compile_model(every_layer(1), (40, 40), threshold=0))
    bench.send(noise(40, 40))
    bench.push(Channel.HOST, protocol.load_words(program))
    assert _detect(bench, frame)[0].faces == faces


@pytest.mark.parametrize("lag", [1, 4, 7])
def test_it_boots_from_a_flash_that_answers_late(tiny, lag):
    program, frame, faces = tiny
    bench = Bench(program.flash)
    bench.set(Setting.FLASH_LAG, lag)
    assert bench.run(25 * len(program.boot), until_waiting=True)
    assert _detect(bench, frame)[0].faces == faces


def test_a_damaged_flash_starts_nothing(tiny):
    image = bytearray(tiny[0].flash)
    image[len(image) // 2] ^= 4
    assert not Bench(bytes(image)).run(25 * len(tiny[0].boot), until_waiting=True)


def test_the_simulator_refuses_a_frame_of_another_size(tiny):
    with Simulator(tiny[0]) as simulator, pytest.raises(ImageError, match=r"shape \(32, 56, 3\)"):
        simulator(noise(32, 57))


def test_a_frame_goes_in_over_the_serial_port_and_its_faces_come_out(tiny):
    size = 16, 24
    model, frame = every_layer(), noise(*size)
    program = compile_model(model, size, threshold=0)
    bench, boot = Bench(), protocol.load_words(program)
    bench.set(Setting.UNSENT, 0)
    bench.push(Channel.HOST, boot[:-100])
    bench.run(len(boot))
    line = protocol.to_line(np.concatenate([boot[-100:], protocol.pixel_words(frame)]), isa.HOST)
    bench.push(Channel.RX, np.frombuffer(line, np.uint8))
    faces = bench.report(1_000_000)[0].faces
    bench.run((len(faces) + 1) * 500 * DIVISOR)
    (report,) = protocol.reports(protocol.from_line(bench.pull(Channel.TX).tolist(), isa.RESULT))
    assert len(faces) and report.faces == _expected(model, frame, threshold=0)


def test_a_camera_on_its_own_clock_gives_faces_and_video_with_their_boxes(astronaut):
    samples = cameras.mosaic(resize(astronaut[:384], 480, 640))
    bench = _hosted(compile_model(MILLI), hindered=False)
    bench.set(Setting.CAMERA_RATE, 57)
    bench.push(Channel.RAW, cameras.raw_words(samples, VGA))
    faces = _expected(MILLI, cameras.binned(samples, VGA))
    assert len(faces) and bench.report(2_000_000)[0] == protocol.Report(faces, False, False, 0)

    bench.pull(Channel.VIDEO)
    bench.set(Setting.CAMERA_RATE, 5000)
    bench.push(Channel.RAW, np.pad(cameras.raw_words(samples, VGA), (100, 0)))
    bench.run(sum(VGA.across) * sum(VGA.down) // 50)
    video = bench.pull(Channel.VIDEO)
    shown = cameras.colours(video[video >> 24 & 1 == 1]).reshape(480, 640, 3)
    assert np.array_equal(shown[1:, 1:], cameras.drawn(cameras.demosaiced(samples, VGA), faces.boxes, VGA)[1:, 1:])


def test_a_random_cascade_equals_the_reference_frame_after_frame():
    model, size, options = small_cascade(), (26, 31), {"threshold": 0, "settings": {"thresholds": (0, 0)}}
    program = compile_model(model, size, **options)
    bench = _hosted(program, flash=program.flash)
    frame = noise(*size)
    expected = _expected(model, frame, **options)
    assert len(expected) and _detect(bench, frame)[0] == protocol.Report(expected, False, False, 0)
    bench.send(frame[:5])
    bench.send(frame, early=True)
    assert bench.report()[0] == protocol.Report(expected[:0], False, True, 1)


def test_mtcnn_equals_the_reference_at_30_frames_a_second(data, astronaut):
    model, photos = import_model(data / "weights/mtcnn"), sorted((data / "wider/sample").rglob("*.jpg"))[:3]
    model = quantize(model, calibration_crops(model, photos, 8, pytest.fail, 1))
    program, frame = compile_model(model), _mosaic_of(astronaut[20:230, 90:370], (120, 160), 2)
    frame[60:] = 0
    report, cycles = _detect(_hosted(program, flash=program.flash, hindered=False), frame)
    assert len(report.faces) == 2 and report == protocol.Report(_expected(model, frame), False, False, 0)
    assert cycles < 100e6 / 30
