"""Small videos of the astronaut, and what is in a video file."""

from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

from tests.pictures import FACE


def panning(astronaut, count, step=4):
    """Frames of 320x240 across which the face moves, and its box in each."""
    lefts = [170 - step * number for number in range(count)]
    return [astronaut[:240, left : left + 320] for left in lefts], [FACE - [left, 0] * 2 for left in lefts]


def write_clip(
    path, frames, *, milliseconds=None, sound=None, rotation=0, hflip=False, pix_fmt="yuv420p", codec="libx264"
):
    times = milliseconds or [40 * number for number in range(len(frames))]
    with av.open(str(path), "w") as output:
        output.metadata.update(title="SECRET", location="+60.1699+024.9384/")
        video = output.add_stream(codec, 25, {} if codec == "ffv1" else {"crf": "12"})
        encoder = video.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = *frames[0].shape[:2], pix_fmt
        video.time_base = encoder.time_base = Fraction(1, 1000)
        encoder.colorspace = encoder.color_primaries = encoder.color_trc = 1  # BT.709
        encoder.color_range = 1
        video.metadata["title"] = "SECRET"
        if rotation or hflip:
            video.set_display_rotation(rotation, hflip)
        audio = output.add_stream(sound, 48000, layout="mono") if sound else None
        for pixels, time in zip(frames, times, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = frame.reformat(format=pix_fmt, dst_colorspace="ITU709", dst_color_range="MPEG")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            output.mux(video.encode(frame))
        output.mux(video.encode())
        if audio:
            tone = (8000 * np.sin(np.arange(48 * (times[-1] + 40)) / 10)).astype(np.int16)
            samples = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
            samples.sample_rate, samples.pts = 48000, 0
            output.mux(audio.encode(samples) + audio.encode())
    return path


def read_clip(path):
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        duration = container.duration
    with av.open(str(path)) as container:
        sound = [(bytes(p), p.pts * p.time_base) for p in container.demux() if p.stream.type == "audio" and p.size]
    first = frames[0]
    return SimpleNamespace(
        pixels=[frame.to_ndarray(format="rgb24") for frame in frames],
        times=[frame.pts * frame.time_base for frame in frames],
        look=(
            first.width,
            first.height,
            first.rotation,
            first.format.name,
            first.colorspace,
            first.color_range,
            first.color_trc,
        ),
        sound=sound,
        duration=duration,
    )
