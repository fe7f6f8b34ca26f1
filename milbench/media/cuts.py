"""Shot boundary detection."""

from array import array

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_SAMPLE_SIZE = 72  # pixels along a frame's shorter side that are compared
_MIN_PIXEL_DELTA = 10  # grey levels
# At a cut, the fraction of changed pixels exceeds both this minimum and this multiple of every
# other fraction in the window.
_MIN_CHANGED_FRACTION = 0.02
_MIN_PEAK_RATIO = 1.5
_WINDOW_RADIUS = 24  # frames; about a second, because low-rate cameras repeat each frame


class CutDetector:
    """Detector of cuts: isolated peaks in the fraction of pixels that change between frames."""

    def __init__(self) -> None:
        self._previous_sample: np.ndarray | None = None
        self._changed_fractions = array("f")

    def add_frame(self, frame: np.ndarray) -> None:
        """Record the fraction of pixels that changed since the previous frame.

        Parameters
        ----------
        frame : uint8 array
        """
        stride = max(min(frame.shape[:2]) // _SAMPLE_SIZE, 1)
        sample = frame[::stride, ::stride].astype(np.int16)
        previous = sample if self._previous_sample is None else self._previous_sample
        self._previous_sample = sample
        self._changed_fractions.append(
            np.count_nonzero(np.abs(sample - previous) > _MIN_PIXEL_DELTA) / sample.size
        )

    def find_cuts(self) -> np.ndarray:
        """Find the frames that start a new shot.

        Returns
        -------
        int array
            Indices in the order of the `add_frame` calls.
        """
        if not self._changed_fractions:
            return np.empty(0, int)
        fractions = np.array(self._changed_fractions)
        windows = sliding_window_view(np.pad(fractions, _WINDOW_RADIUS), 2 * _WINDOW_RADIUS + 1)
        neighbour_maxima = np.delete(windows, _WINDOW_RADIUS, axis=1).max(axis=1)
        return np.flatnonzero(
            (fractions > _MIN_CHANGED_FRACTION) & (fractions > _MIN_PEAK_RATIO * neighbour_maxima)
        )
