"""The base class of features, which convert a clip to a bag of descriptors."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from os import PathLike
from typing import IO, Any, Self

import numpy as np

from milbench.media.clip import Clip, as_clip


@dataclass(frozen=True)
class Extraction:
    """The instances of one clip.

    Attributes
    ----------
    descriptors : array of shape (instances, features)
    points : array of shape (instances, k), or None
        The position of each instance in the file's coordinates. `explain` draws rows of x, y, t,
        sigma2, tau2 on a video, and rows of x, y, width, height on an image.
    n_frames, n_damaged : int
        The numbers of video frames read, and of frames that were corrupt or missing.
    times : array or None
        The start time of each video frame in seconds, followed by the end time of the last.
    cuts : array or None
        The indices of the frames that start a new shot.
    """

    descriptors: np.ndarray
    points: np.ndarray | None = None
    n_frames: int = 0
    n_damaged: int = 0
    times: np.ndarray | None = None
    cuts: np.ndarray | None = None


class Feature:
    """Base class of feature extractors.

    A subclass stores its parameters in `__init__` (or is a dataclass) and implements `extract`.
    A video feature implements `_extract` instead, which receives the decoded frames.

    Attributes
    ----------
    clips_per_batch : int
        The maximum number of clips per call of `extract_many`.
    """

    clips_per_batch = 1

    @property
    def uses_gpu(self) -> bool:
        """Whether extraction runs on a GPU, which limits the number of worker processes."""
        return False

    @property
    def reads_video(self) -> bool:
        """Whether the subclass implements `_extract`."""
        return type(self)._extract is not Feature._extract

    def extract(self, clip: Clip | str | PathLike[str]) -> Extraction:
        """Extract the instances of one clip.

        Parameters
        ----------
        clip : Clip or path-like

        Returns
        -------
        Extraction
        """
        from milbench.media.video import Video  # lazy import: cache hits do not need PyAV

        video = Video(as_clip(clip))
        descriptors, points = self._extract(video)
        descriptors = np.asarray(descriptors, np.float32)
        if descriptors.shape == (0,):
            descriptors = descriptors.reshape(0, 0)
        if points is not None:
            if len(descriptors) and np.shape(points) != (len(descriptors), 5):
                # Not a MilbenchError, which would be reported against the clip.
                raise TypeError(
                    f"{type(self).__name__}._extract returned descriptors of shape "
                    f"{descriptors.shape} and points of shape {np.shape(points)}, "
                    "not (n, d) and (n, 5)."
                )
            points = video.convert_to_source_coordinates(points).astype(np.float32)
        return Extraction(
            descriptors, points, video.n_frames, video.n_damaged, video.times, video.cuts
        )

    def _extract(self, frames: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return descriptors (n, d) and points (n, 5) from a single pass over uint8 grey frames."""
        raise NotImplementedError(
            f"{type(self).__name__} must implement `extract`, or `_extract` for video."
        )

    def extract_many(self, clips: Sequence[Clip]) -> Iterator[Extraction]:
        """Extract several clips. Override it to batch work across them.

        Parameters
        ----------
        clips : sequence of Clip

        Returns
        -------
        iterator of Extraction
            In the order of `clips`. Only the iteration is timed.
        """
        return map(self.extract, clips)

    def pin_revision(self) -> Self:
        """Resolve external dependencies, such as a model's revision, into parameters.

        Returns
        -------
        Feature
        """
        return self

    def get_source_feature(self) -> tuple[Feature, slice]:
        """Return the feature that is extracted and cached for this one.

        Returns
        -------
        feature : Feature
        columns : slice
            The descriptor columns to keep.
        """
        return self, slice(None)

    def open_input(self, clip: Clip) -> AbstractContextManager[IO[bytes]]:
        """Open the bytes that determine the result, for the cache key.

        Parameters
        ----------
        clip : Clip

        Returns
        -------
        context manager of a binary file
        """
        return clip.open()

    def transformer(self) -> Any:
        """Create the instance transformer that is fitted inside each training fold.

        Returns
        -------
        scikit-learn transformer or None
        """
        return None
