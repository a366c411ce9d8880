"""The camera's front end and the overlay, on a tiny raster."""

import numpy as np
import pytest
from amaranth import Module

from milliface.fpga import isa
from milliface.fpga.gateware.camera import DOMAIN, Camera, Raster
from milliface.fpga.gateware.overlay import Overlay
from tests.fpga.benches import peek, poke, simulate
from tests.fpga.cameras import binned, colours, demosaiced, drawn, raw_words


def _watch(raster, samples, halved=False, results=()):
    m, pixels, video = Module(), [], []
    m.submodules.camera, m.submodules.overlay = camera, overlay = Camera(raster), Overlay(raster)
    m.d.comb += overlay.picture.eq(camera.picture)

    async def bench(ctx):
        ctx.set(camera.halved, halved)
        for word in results:
            poke(ctx, overlay.result, word)
            ctx.set(overlay.valid, 1)
            await ctx.tick(DOMAIN)
        ctx.set(overlay.valid, 0)
        for word in np.concatenate([raw_words(each, raster) for each in samples]):
            poke(ctx, camera.raw, word)
            await ctx.tick(DOMAIN)
            pixels.extend([peek(ctx, camera.pixel)] * ctx.get(camera.valid))
            video.append(peek(ctx, overlay.video))

    simulate(m, bench, domain=DOMAIN)
    return np.array(pixels), np.array(video)


@pytest.mark.parametrize(("binning", "halved", "red"), [(2, 0, (0, 0)), (2, 1, (1, 0)), (4, 0, (0, 1)), (4, 1, (1, 1))])
def test_the_detector_gets_the_binned_middle_of_each_frame(random, binning, halved, red):
    raster = Raster((28, 2, 3, 3), (20, 1, 1, 1), 25, True, binning, (6, 4), red)
    frames = [random.integers(0, 1024, (20, 28)), random.integers(1000, 1024, (20, 28))]
    pixels, _ = _watch(raster, frames, halved)
    expected = np.stack([binned(frame, raster, halved) for frame in frames])
    assert np.array_equal(colours(pixels), expected.reshape(-1, 3))
    assert np.flatnonzero(pixels >> 24).tolist() == [0, len(pixels) // 2]


@pytest.mark.parametrize("faces", [0, 3, 10])
def test_the_best_boxes_are_drawn_over_video_with_the_right_sync(random, faces):
    raster = Raster((40, 2, 3, 4), (28, 1, 2, 3), 25, faces > 0, 2, (18, 12))
    corners = random.integers(0, [250, 150], (faces, 2))
    boxes = np.hstack([corners, (corners + random.integers(1, 150, (faces, 2))).clip(max=[18 * 16, 12 * 16])])
    results = [isa.pack(isa.RESULT, field=n, value=[9, *box, *[0] * 10][n]) for box in boxes for n in range(15)]
    samples = random.integers(0, 1024, (28, 40))
    _, video = _watch(raster, [samples] * 2, results=[*results, isa.pack(isa.RESULT, field=isa.STATUS_FIELD)])
    frame = video[np.argmax(video >> 24 & 1) :][: 49 * 34].reshape(34, 49)
    expected = drawn(demosaiced(samples, raster), boxes / 16, raster)
    assert np.array_equal(colours(frame)[1:28, 1:40], expected[1:, 1:])
    y, x = np.indices(frame.shape)
    assert np.array_equal(frame >> 24 & 1, (x < 40) & (y < 28))
    assert np.array_equal(frame >> 25 & 1 == raster.positive_sync, (x >= 42) & (x < 45))
    assert np.array_equal(frame >> 26 & 1 == raster.positive_sync, (y >= 29) & (y < 31))
