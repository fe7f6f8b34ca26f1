"""The streaming video reader."""

from array import array
from collections.abc import Iterable, Iterator

import av
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter

from milbench.errors import MilbenchError
from milbench.media.clip import Clip
from milbench.media.cuts import CutDetector
from milbench.media.decoder import MAX_PIXELS, Decoder


class Video:
    """Iterable of a clip's frames, with rotation, `clip.size` and `clip.fps` applied.

    Frames are uint8 arrays of equal shape. The attributes are valid after a complete iteration.

    Parameters
    ----------
    clip : Clip
    colour : bool
        Whether frames are RGB (height, width, 3) instead of grey (height, width).

    Attributes
    ----------
    n_damaged, times, cuts
        See `Extraction`.
    """

    def __init__(self, clip: Clip, colour: bool = False) -> None:
        self.clip = clip
        self.colour = colour
        self.n_damaged = 0
        self.times = np.zeros(1)
        self.cuts = np.empty(0, int)
        self._indices = array("q")  # the source index of each frame, relative to the clip's range
        self._pixel_scale = np.ones(2)  # source pixels per output pixel
        self._stride = 1.0  # source frames per output frame

    @property
    def n_frames(self) -> int:
        """The number of frames yielded."""
        return len(self._indices)

    def __iter__(self) -> Iterator[np.ndarray]:
        decoder = Decoder(self.clip)
        detector = CutDetector()
        convert = None
        self._indices = array("q")
        for index, frame in self._resample_frames(self._record_timestamps(decoder)):
            if convert is None:
                convert = _FrameConverter(frame, self.clip, decoder.pixel_aspect, self.colour)
                self._pixel_scale = convert.pixel_scale
            self._indices.append(index)
            image = convert(frame)
            detector.add_frame(image)
            yield image
        self.cuts = np.array(self._indices, int)[detector.find_cuts()]
        self.n_damaged = decoder.n_damaged

    def convert_to_source_coordinates(self, points: np.ndarray) -> np.ndarray:
        """Convert points to the file's upright pixels and frame indices, after iteration.

        Parameters
        ----------
        points : array of shape (n, 5)
            x, y, t, sigma2 and tau2 at the working size and rate.

        Returns
        -------
        array of shape (n, 5)
        """
        points = np.array(points, np.float64).reshape(-1, 5)
        if len(points):
            first = self.clip.frames[0] if self.clip.frames else 0
            points[:, :2] = (points[:, :2] + 0.5) * self._pixel_scale - 0.5
            points[:, 2] = first + np.interp(points[:, 2], np.arange(self.n_frames), self._indices)
            points[:, 3:] *= self._pixel_scale.prod(), self._stride**2
        return points

    def _record_timestamps(self, decoder: Decoder) -> Iterator[tuple[av.VideoFrame, float]]:
        intervals = array("d")
        for frame, interval in decoder:
            intervals.append(interval)
            yield frame, interval
        # The last frame is assumed to have the duration of the previous one.
        self.times = np.cumsum([0, *intervals[1:], *intervals[-1:]])

    def _resample_frames(
        self, frames: Iterable[tuple[av.VideoFrame, float]]
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield the source index and the nearest frame for each sampling time of `clip.fps`."""
        if self.clip.fps is None:
            yield from enumerate(frame for frame, _ in frames)
            return
        pending = None
        n_yielded = 0
        # Times are in output frames. The small offset resolves all ties in the same direction.
        pending_time = -1e-6
        interval = 0.0
        for index, (frame, seconds) in enumerate(frames):
            interval = seconds * self.clip.fps
            if pending is not None:
                while n_yielded < pending_time + interval / 2:
                    yield pending
                    n_yielded += 1
                pending_time += interval
                self._stride = index / (pending_time + 1e-6)
            pending = index, frame
        while pending is not None and n_yielded < max(pending_time + interval - 0.5, 0.5):
            yield pending
            n_yielded += 1


class _FrameConverter:
    """Converter of decoded frames to arrays, with the size and rotation of the first frame."""

    def __init__(self, first: av.VideoFrame, clip: Clip, pixel_aspect: float, colour: bool) -> None:
        self.clip = clip
        self.format = "rgb24" if colour else "gray"
        self.size = first.width, first.height
        if clip.size is not None:
            display_width = first.width * pixel_aspect
            scale = clip.size / min(display_width, first.height)
            self.size = round(display_width * scale), round(first.height * scale)
            if self.size[0] * self.size[1] > MAX_PIXELS:
                raise MilbenchError(
                    f"{clip}: a working size of {self.size[0]} x {self.size[1]} is above the "
                    f"limit of {MAX_PIXELS:,} pixels."
                )
        # The display matrix maps the stored pixel (x, y) to (a x + c y, b x + d y).
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else array("i", bytes(matrix))[:5]
        self.transposed = abs(b) > abs(a)
        row_sign = b if self.transposed else d
        column_sign = c if self.transposed else a
        self.row_step = -1 if row_sign < 0 else 1
        self.column_step = -1 if column_sign < 0 else 1
        scale_factor = np.divide((first.width, first.height), self.size)
        self.pixel_scale = scale_factor[::-1] if self.transposed else scale_factor
        self.reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        image = self._reformat_frame(frame)
        if self.transposed:
            image = image.swapaxes(0, 1)
        return image[:: self.row_step, :: self.column_step].copy()

    def _reformat_frame(self, frame: av.VideoFrame) -> np.ndarray:
        try:
            return self.reformatter.reformat(
                frame,
                *self.size,
                self.format,
                interpolation="BICUBIC",
                src_color_range=frame.color_range,
                dst_color_range=ColorRange.JPEG,
                threads=1,
            ).to_ndarray()
        except av.FFmpegError as error:
            raise MilbenchError(f"{self.clip}: cannot be converted ({error.strerror}).") from None
