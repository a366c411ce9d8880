"""Writing an edited copy of a video, with its sound, rotation, size, colours and timestamps, and nothing else."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from milliface.errors import ImageError
from milliface.files import written_whole
from milliface.media.frames import Frame
from milliface.media.video_frames import VideoFrame

CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm", ".avi": "avi"}
CONTAINERS |= {".ts": "mpegts", ".mts": "mpegts", ".m2ts": "mpegts"}

# x264's fastest search, with the cheap tools that save most bytes put back. It makes no B-frames, so packets
# keep the order and the times of their frames in every container.
H264 = "libx264", {"preset": "ultrafast", "crf": "21", "x264-params": "cabac=1:deblock=0,0:8x8dct=1", "a53cc": "0"}
VP9 = "libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "24", "b": "0"}


@contextmanager
def write_video(
    path: Path,
    source: av.VideoStream,
    rate: Fraction,
    sound: "deque[av.Packet[Any]]",
    threads: int,
    *,
    is_live: bool,
) -> Iterator[Callable[[Frame], None]]:
    """`sound` fills with the source's audio packets as its frames are read."""
    interruption = None
    try:
        with written_whole(path) as draft, av.open(f"file:{draft}", "w", CONTAINERS[path.suffix.lower()]) as output:
            copy = _Copy(output, source, rate, sound, threads)
            try:
                yield copy.write
            except (KeyboardInterrupt, GeneratorExit, ImageError) as error:
                if not (is_live and copy.started):  # A camera's recording has no other end.
                    raise
                interruption = error
            copy.finish()
    except av.FFmpegError as error:
        raise ImageError(f"{path}: the video cannot be written ({error.strerror})") from error
    if interruption:
        raise interruption


class _Copy:
    def __init__(
        self,
        output: av.container.OutputContainer,
        source: av.VideoStream,
        rate: Fraction,
        sound: "deque[av.Packet[Any]]",
        threads: int,
    ) -> None:
        self.output, self.sound, self.started = output, sound, False
        codec, options = VP9 if output.format.name == "webm" else H264
        self.video: av.VideoStream = output.add_stream(codec, rate, options)  # type: ignore[assignment]
        assert source.time_base
        self.video.time_base = self.video.codec_context.time_base = source.time_base
        self.video.codec_context.thread_count, self.video.codec_context.thread_type = threads, "FRAME"
        if source.sample_aspect_ratio:
            self.video.codec_context.sample_aspect_ratio = source.sample_aspect_ratio
        self.durations: dict[int | None, int] = {}
        self.audio = {
            track.index: self._add_audio(track) for track in source.container.streams.audio if track.codec_context
        }

    def _add_audio(self, track: av.AudioStream) -> tuple[av.AudioStream, bool]:
        """The new stream, and whether packets are copied to it as they are."""
        sound = track.codec_context
        if sound.codec.canonical_name in self.output.supported_codecs:
            return self.output.add_stream_from_template(track, opaque=True), True
        layout = "mono" if sound.channels == 1 else "stereo" if sound.channels == 2 else sound.layout
        if self.output.format.name == "webm":
            return self.output.add_stream("libopus", 48000, layout=layout), False
        return self.output.add_stream("aac", sound.rate, layout=layout), False

    def write(self, frame: Frame) -> None:
        assert isinstance(frame, VideoFrame)
        raw = frame.encodable()
        if not self.started:
            self._describe(frame, raw)
        raw.pict_type = av.video.frame.PictureType.NONE
        self.durations[raw.pts] = raw.duration
        self._mux(self.video.encode(raw))

    def finish(self) -> None:
        self._mux(self.video.encode())
        for stream, copied in self.audio.values():
            if not copied:
                self.output.mux(stream.encode())

    def _describe(self, frame: VideoFrame, raw: av.VideoFrame) -> None:
        video, self.started = self.video.codec_context, True
        video.width, video.height, video.pix_fmt = raw.width, raw.height, raw.format.name
        if self.output.format.name == "webm":
            video.pix_fmt = raw.format.name.replace("yuvj", "yuv")
        for name in ("color_range", "color_primaries", "color_trc", "colorspace"):
            setattr(video, name, getattr(raw, name))
        if frame.matrix is not None:
            self.video.set_display_matrix(frame.matrix.tolist())

    def _mux(self, packets: "list[av.Packet[Any]]") -> None:
        for packet in packets:
            packet.duration = self.durations.pop(packet.pts, 0) or packet.duration
            self.output.mux(packet)
        while self.sound:
            packet = self.sound.popleft()
            if packet.stream_index not in self.audio:
                continue
            stream, copied = self.audio[packet.stream_index]
            if copied:
                packet.stream = stream
                self.output.mux(packet)
            else:
                for samples in packet.decode():
                    self.output.mux(stream.encode(samples))
