"""Decoding a clip's file with PyAV, with a count of corrupt frames."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

import av
from av.container import InputContainer
from av.stream import Disposition

from milbench.errors import MilbenchError
from milbench.media.clip import Clip, list_image_files
from milbench.media.image import read_image
from milbench.media.truncation import count_missing_bytes

MAX_PIXELS = 8192 * 8192
MAX_DAMAGED_FRACTION = 0.25
_MAX_FRAME_SECONDS = 2.0  # so that one corrupt timestamp cannot stretch a clip to hours

# FFmpeg detects formats by content, and its playlist formats would open other files and URLs.
_CONTAINER_OPTIONS = {
    "format_whitelist": "asf,avi,flv,gif,matroska,mov,mpeg,mpegts,ogg",
    "protocol_whitelist": "none",
}
_CODEC_OPTIONS = {"max_pixels": str(MAX_PIXELS)}


class Decoder:
    """Iterable of the frames in a clip's range, each with the seconds since the previous frame.

    Parameters
    ----------
    clip : Clip
        An invalid file raises MilbenchError during iteration, unless `clip.lenient` is set.

    Attributes
    ----------
    n_damaged : int
        The number of corrupt or missing frames.
    pixel_aspect : float
        The pixel width divided by the pixel height.
    """

    def __init__(self, clip: Clip) -> None:
        self.clip = clip
        self.n_damaged = 0
        self.pixel_aspect = 1.0

    def __iter__(self) -> Iterator[tuple[av.VideoFrame, float]]:
        if self.clip.path.is_dir():
            yield from self._read_images()
            return
        with self.clip.open() as file:
            try:
                yield from self._read_file(file)
            except (av.FFmpegError, OSError) as error:
                self._report_error(f"is not a video file, or is damaged ({error.strerror})")

    def _read_images(self) -> Iterator[tuple[av.VideoFrame, float]]:
        """Read a directory of frames, assuming the frame rate `clip.fps`."""
        start, stop = self.clip.frames or (0, None)
        for path in list_image_files(self.clip.path)[start:stop]:
            image = read_image(Clip(path.name, path))
            yield av.VideoFrame.from_ndarray(image, "rgb24"), 1 / (self.clip.fps or 25)

    def _report_error(self, cause: str) -> None:
        if not self.clip.lenient:
            raise MilbenchError(f"{self.clip}: {cause}.") from None
        self.n_damaged = max(self.n_damaged, 1)

    def _read_file(self, file: IO[bytes]) -> Iterator[tuple[av.VideoFrame, float]]:
        if not file.read(1):
            return self._report_error("is empty")
        if n_missing := count_missing_bytes(file):
            self._report_error(f"is truncated: at least {n_missing:,} bytes are missing at its end")
        file.seek(0)
        with av.open(
            file, "r", options=_CODEC_OPTIONS, container_options=_CONTAINER_OPTIONS
        ) as container:
            yield from self._read_frames(container)

    def _read_frames(self, container: InputContainer) -> Iterator[tuple[av.VideoFrame, float]]:
        for stream in container.streams.video:
            if Disposition.attached_pic not in stream.disposition:  # skips cover images
                break
        else:
            return self._report_error("has no video stream")
        codec = stream.codec_context
        if codec is None:
            return self._report_error("uses a video codec that cannot be decoded")
        if not 0 < codec.width * codec.height <= MAX_PIXELS:
            return self._report_error(f"its frame size is missing or above {MAX_PIXELS:,} pixels")
        codec.thread_count = 1
        codec.options = dict(_CODEC_OPTIONS)
        self.pixel_aspect = float(stream.sample_aspect_ratio or 1)

        is_avi = container.format.name == "avi"
        default_interval = 1 / float(stream.guessed_rate or 25)
        start, stop = self.clip.frames or (0, None)
        previous_timestamp = None
        n_intact = 0
        for frame in islice(self._decode_packets(container, stream, is_avi), start, stop):
            timestamp = frame.dts if is_avi else frame.pts  # AVI has no presentation times
            interval = default_interval
            if (
                timestamp is not None
                and previous_timestamp is not None
                and timestamp > previous_timestamp
                and stream.time_base
            ):
                interval = (timestamp - previous_timestamp) * float(stream.time_base)
            previous_timestamp = timestamp
            if frame.is_corrupt:
                self.n_damaged += 1
            else:
                n_intact += 1
            yield frame, min(interval, _MAX_FRAME_SECONDS)

        n_frames = n_intact + self.n_damaged
        if self.n_damaged > MAX_DAMAGED_FRACTION * n_frames:
            self._report_error(f"is damaged in {self.n_damaged} of its {n_frames} frames")
        elif not n_frames:
            self._report_error(
                f"has no frames from {start} on" if start else "has no readable frames"
            )

    def _decode_packets(
        self, container: InputContainer, stream: av.VideoStream, is_avi: bool
    ) -> Iterator[av.VideoFrame]:
        # Some Weizmann files contain stale frames after the declared count. That count is only
        # reliable in AVI: a fragmented MP4 declares the frames of its first fragment.
        n_declared = stream.frames if is_avi else 0
        # A corrupt index ends demuxing early without an error, so its entries are counted.
        n_indexed = min(sum(entry.size > 0 for entry in stream.index_entries), stream.frames)
        packets = islice(
            (packet for packet in container.demux(stream) if packet.size), n_declared or None
        )
        n_packets = 0
        for packet in chain(packets, [None]):  # None drains the decoder
            if packet is not None:
                n_packets += 1
            try:
                yield from stream.decode(packet)
            except av.FFmpegError:
                self.n_damaged += 1
        self.n_damaged += max(n_indexed - n_packets, 0)
