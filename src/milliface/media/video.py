"""Reading video files, cameras and streams through PyAV."""

import re
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import VideoReformatter

from milliface.errors import ImageError
from milliface.media.frames import Clip, Frame
from milliface.media.newest import newest
from milliface.media.pixels import check_size
from milliface.media.saving import with_suffix_among
from milliface.media.sources import CAMERA, is_device, is_stream, without_password
from milliface.media.video_frames import VideoFrame
from milliface.media.video_writer import CONTAINERS, write_video

FILE_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,ogg,asf,mxf,dv,nut,ivf,h264,hevc,m4v,yuv4mpegpipe"
"""Playlists are not among them: a file must not make us open other files or the network."""

STREAM_TIMEOUT = 20

# Before 19, PyAV refuses a file whose title is not UTF-8 unless it is told otherwise.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


class Video(Clip):
    def __init__(self, source: str, threads: int = 1) -> None:
        self.name, self.threads = without_password(source), threads
        with self._explained("cannot be opened" if is_stream(source) else "not an image or a video, or a damaged one"):
            self.container = _open(source)
        cover_art = av.stream.Disposition.attached_pic
        pictures = [s for s in self.container.streams.video if s.codec_context and not s.disposition & cover_art]
        if not pictures:
            self.container.close()
            raise ImageError(f"{self.name}: holds no video that can be decoded")
        self.stream = max(pictures, key=lambda stream: stream.codec_context.width * stream.codec_context.height)
        decoder = self.stream.codec_context
        check_size(self.name, decoder.width, decoder.height)
        self.is_live = is_stream(source) and not self.container.duration
        rate = self.stream.guessed_rate or self.stream.average_rate or Fraction(25)
        self.rate = Fraction(rate.numerator, rate.denominator)
        self.length = self.stream.frames or None
        decoder.thread_count = threads
        decoder.thread_type = "SLICE" if self.is_live else "AUTO"  # Threads by frame would add delay.
        self.sound: deque[av.Packet[Any]] | None = None
        """Where audio packets go as they are met, while a copy is being written."""

    def __iter__(self) -> Iterator[Frame]:
        decoded, converter = enumerate(self._decode()), VideoReformatter()
        for index, raw in newest(decoded) if self.is_live else decoded:
            with self._explained("the video is damaged"):
                frame = VideoFrame(raw, index, converter, self.threads)
            yield frame

    def copy_name(self, path: Path) -> Path:
        return with_suffix_among(path, CONTAINERS, ".mp4")

    @contextmanager
    def writer(self, path: Path) -> Iterator[Callable[[Frame], None]]:
        self.sound = deque()
        with write_video(path, self.stream, self.rate, self.sound, self.threads, is_live=self.is_live) as write:
            yield write

    def _decode(self) -> Iterator[av.VideoFrame]:
        time_base = self.stream.time_base or Fraction(1, 90000)
        step, last, end = max(round(1 / (self.rate * time_base)), 1), None, 0.0
        # A copy may still need the streams after the last frame. The container then closes when it is dropped.
        with self.container if self.sound is None else nullcontext(), self._explained("the video is damaged"):
            for packet in self.container.demux():
                if packet.pts is not None and packet.time_base:
                    end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
                if isinstance(packet.stream, av.AudioStream) and packet.size and self.sound is not None:
                    self.sound.append(packet)
                for frame in self._frames_of(packet, may_fail=self.is_live or last is None):
                    stamp = frame.pts if frame.best_effort_timestamp is None else frame.best_effort_timestamp
                    if stamp is None or (last is not None and stamp <= last):  # Raw streams have none.
                        stamp = 0 if last is None else last + (step if stamp is None else 1)
                    frame.pts, frame.time_base, last = stamp, time_base, stamp
                    yield frame
            stated = (self.container.duration or 0) / av.time_base
            if last is None:
                raise ImageError(f"{self.name}: holds no frame that can be decoded")
            if re.match("mov|matroska", self.container.format.name) and end < 0.9 * stated - 0.25:
                raise ImageError(f"{self.name}: the video ends early, at {end:.1f} of {stated:.1f} s (truncated file)")

    def _frames_of(self, packet: "av.Packet[Any]", may_fail: bool) -> list[av.VideoFrame]:
        try:
            return self.stream.decode(packet) if packet.stream is self.stream else []
        except av.InvalidDataError:
            if not may_fail:  # A stream loses packets, and a recording of one may start between key frames.
                raise
            return []

    @contextmanager
    def _explained(self, problem: str) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise ImageError(f"{self.name}: {problem} ({error.strerror})") from None  # The cause has the password.


def _open(source: str) -> av.container.InputContainer:
    arguments: dict[str, Any] = {"timeout": STREAM_TIMEOUT}
    if not is_stream(source):
        source = f"file:{source}"
        arguments = {"container_options": {"protocol_whitelist": "file", "format_whitelist": FILE_FORMATS}}
    elif is_device(source):
        camera = source.removeprefix(CAMERA)
        arguments["format"], source, arguments["container_options"] = {
            "darwin": ("avfoundation", camera, {"framerate": "30"}),
            "win32": ("dshow", f"video={camera}", {}),
        }.get(sys.platform, ("v4l2", f"/dev/video{camera}" if camera.isdecimal() else camera, {}))
    container: av.container.InputContainer = av.open(source, **arguments, **_LENIENT)
    return container
