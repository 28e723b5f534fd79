"""Read a video file or a stream's URL frame by frame, through PyAV."""

import math
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from runtime.errors import InputError, brief, needs_extra
from runtime.inputs.decoding import Deferred, Unreadable
from runtime.inputs.pixels import MAX_PIXELS, too_large
from runtime.inputs.samples import Dataset, Moment, Sample

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg"}
    | {".flv", ".wmv", ".asf", ".3gp", ".ogv", ".mxf", ".y4m", ".mjpeg", ".mjpg"}
    | {".h264", ".264", ".h265", ".265", ".hevc"}
)
# A stream that sends nothing for this many seconds has stalled.
STALL_SECONDS = 10
_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "udp", "tcp", "http", "https")
_URL = re.compile(r"([a-z][a-z0-9+]+)://(?:[^/?#]*@)?([^/?#]*)", re.IGNORECASE)
# A stream's length is unknown, so its sample takes a frame after each of these seconds.
_SAMPLING_SECONDS = 0.2
# A file that ends this many seconds before it says it does is cut off.
_SHORT_BY = 0.5
_CONVERTERS = threading.local()


def is_url(data: object) -> bool:
    """Return whether DATA is the address of a stream."""
    return isinstance(data, str) and _URL.match(data) is not None


def open_video(source: str, most_frames: int | None = None) -> Dataset:
    """Return every frame, or up to `most_frames` that are spread over the video.

    Whatever cannot be read becomes an unreadable sample, so that the frames before it still count.
    """
    url = _URL.match(source)
    # A password or a token must not reach rows, reports and logs. Paths hold them too.
    name = f"{url[1]}://{url[2]}" if url else source
    if url and url[1].lower() not in _SCHEMES:
        raise InputError(f"{name} is no stream. Give a path, or a URL of {', '.join(_SCHEMES)}.")
    video = _Video(source, name, is_stream=bool(url))
    if url:
        samples = video.samples(video.open())
        return Dataset(
            name, _timed(samples, most_frames) if most_frames else samples, None, live=True
        )
    count = video.count_frames() if most_frames else 0
    step = math.ceil(count / most_frames) if most_frames and count else 1
    samples = video.samples(video.open())
    chosen = (sample for sample in samples if not sample.moment or sample.moment.frame % step == 0)
    return Dataset(name, chosen, math.ceil(count / step) or None)


def _timed(samples: Iterator[Sample], most: int) -> Iterator[Sample]:
    due, count = -math.inf, 0
    for sample in samples:
        if sample.moment and due - 2 * _SAMPLING_SECONDS < sample.moment.time < due:
            continue
        due = sample.moment.time + _SAMPLING_SECONDS if sample.moment else due
        yield sample
        if (count := count + 1) == most:
            return


@dataclass(frozen=True)
class _Frame(Deferred):
    """A decoded frame. Its conversion to RGB is left to whichever thread prepares it."""

    frame: Any

    def picture(self) -> Image.Image:
        # Setting a converter up takes time, so each thread keeps its own. Letting it shrink the
        # frame too doubles the speed, but moves scores by 0.06 of their spread against `detect`'s.
        if not hasattr(_CONVERTERS, "own"):
            from av.video.reformatter import VideoReformatter

            _CONVERTERS.own = VideoReformatter()
        plane = _CONVERTERS.own.reformat(self.frame, format="rgb24").planes[0]
        size = (plane.width, plane.height)
        picture = Image.frombuffer("RGB", size, plane, "raw", "RGB", plane.line_size, 1)
        # A phone stores its frames as the sensor lies, and says how to turn them.
        return picture.rotate(self.frame.rotation, expand=True) if self.frame.rotation else picture


@dataclass
class _Progress:
    """What reading has met so far. A file's length is its longest stream's, such as its sound's."""

    damaged: int = 0
    failure: str | None = None
    other_streams_end: float = 0.0


class _Video:
    def __init__(self, source: str, name: str, is_stream: bool) -> None:
        with needs_extra("video"):
            import av
        self._av, self._source, self._name, self._is_stream = av, source, name, is_stream

    def open(self) -> Any:
        try:
            if self._is_stream:
                options = {"rtsp_flags": "prefer_tcp"}
                container = self._av.open(self._source, options=options, timeout=STALL_SECONDS)
            else:
                # A file may be a playlist, which must not make us fetch what it names.
                options = {"protocol_whitelist": "file"}
                container = self._av.open(str(Path(self._source).absolute()), options=options)
        except self._av.FFmpegError as error:
            remedy = "" if self._is_stream else " An MP4 whose recording was cut off has no index."
            raise InputError(
                f"{self._name} cannot be opened: {self._why(error)}.{remedy}"
            ) from None
        if not container.streams.video:
            raise InputError(f"{self._name} holds no video.")
        stream: Any = container.streams.best("video")
        if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
            raise InputError(too_large(self._name))
        return container

    def count_frames(self) -> int:
        with self.open() as container:
            stream = container.streams.best("video")
            try:
                return int(stream.frames) or sum(
                    packet.size > 0 for packet in container.demux(stream)
                )
            except self._av.FFmpegError:
                return 0  # reading its frames will say what is wrong

    def samples(self, container: Any) -> Iterator[Sample]:
        with container:
            stream = container.streams.best("video")
            interval = 1 / float(stream.guessed_rate or 25)
            progress, moment, start = _Progress(), Moment(-1, -interval), None
            for frame in self._decoded(container, stream, progress):
                stamp = (moment.frame + 1) * interval if frame.time is None else frame.time
                # Stamps start again where recordings were joined, and time must go on.
                if start is None or stamp - start < moment.time - _SHORT_BY:
                    start = stamp - moment.time - interval
                moment = Moment(moment.frame + 1, round(stamp - start, 6))
                yield Sample(f"{self._name}[{moment.frame}]", _Frame(frame), moment=moment)
            problems = []
            if progress.damaged:
                problems.append(f"is damaged, in {progress.damaged} of its frames or more")
            if progress.failure:
                problems.append(f"ended after {moment.frame + 1} frames: {progress.failure}")
            elif moment.frame < 0:
                problems.append("holds no frame that can be read")
            elif moment.frame + 1 != stream.frames:
                read = max(moment.time + interval, progress.other_streams_end)
                stated = self._stated_seconds(container, stream, interval)
                if read < stated - _SHORT_BY:
                    problems.append(f"is cut off after {read:.1f} of its {stated:.1f} seconds")
        if problems:
            yield Sample(self._name, Unreadable(f"{self._name} {', and '.join(problems)}."))

    def _decoded(self, container: Any, stream: Any, progress: _Progress) -> Iterator[Any]:
        for packet in self._packets(container, stream, progress):
            try:
                frames = stream.decode(packet)
            except self._av.EOFError:  # the decoder has already given its last frames
                return
            except self._av.FFmpegError:
                frames, progress.damaged = [], progress.damaged + 1
            progress.damaged += sum(frame.is_corrupt for frame in frames)
            yield from (frame for frame in frames if not frame.is_corrupt)

    def _packets(self, container: Any, stream: Any, progress: _Progress) -> Iterator[Any]:
        """Yield the video's packets. After a failure, None gets what the decoder still holds."""
        try:
            for packet in container.demux():
                if packet.stream.index == stream.index:
                    progress.damaged += packet.is_corrupt
                    yield packet
                elif packet.pts is not None:
                    end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    end -= (container.start_time or 0) / self._av.time_base
                    progress.other_streams_end = max(progress.other_streams_end, end)
        except self._av.FFmpegError as error:
            progress.failure = self._why(error)
            yield None

    def _stated_seconds(self, container: Any, stream: Any, interval: float) -> float:
        if container.format.name == "avi":  # its duration follows the size that the file has now
            return float(stream.frames * interval)
        return float((container.duration or 0) / self._av.time_base)

    def _why(self, error: Any) -> str:
        if isinstance(error, self._av.ExitError | TimeoutError):
            return f"it sent nothing for {STALL_SECONDS} seconds"
        return str(error.strerror or brief(error)).lower()
