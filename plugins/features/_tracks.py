"""Tracking of densely sampled points with optical flow.

The origin is the frame's corner, so the centre of the first pixel is (0.5, 0.5).
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import cv2
import numpy as np
from numba import njit

TRACK_LENGTH = 15  # steps of a track

_MIN_CORNER_QUALITY = 1e-3  # a point needs this fraction of the frame's strongest corner response
_MIN_STD = 3**0.5  # of a track's positions, in pixels
_MAX_STD = 50.0
_MAX_STEP_FRACTION = 0.7  # the longest step, as a fraction of the track's length
_FARNEBACK_OPTIONS = {
    "pyr_scale": 0.5,
    "levels": 3,
    "winsize": 5,
    "iterations": 4,
    "poly_n": 5,
    "poly_sigma": 1.1,
    "flags": 0,
}


def compute_optical_flow(frames: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each frame except the last with its median-filtered flow to the next frame.

    Farneback, "Two-frame motion estimation based on polynomial expansion", SCIA 2003, on halved
    frames: that keeps the usual window of 10 pixels at a quarter of the cost. Dense inverse search
    is as fast, but misses thin objects in front of a textured background.

    Parameters
    ----------
    frames : iterable of uint8 arrays

    Returns
    -------
    iterator of (frame, flow)
        `flow` has shape (height, width, 2).
    """
    for (frame, half), (_, next_half) in pairwise((image, cv2.pyrDown(image)) for image in frames):
        flow = cv2.calcOpticalFlowFarneback(half, next_half, None, **_FARNEBACK_OPTIONS)
        yield frame, cv2.pyrUp(2 * cv2.medianBlur(flow, 3), dstsize=frame.shape[::-1])


class Tracker:
    """Tracker that maintains a track in every textured cell of several grids.

    Tracks that start in the same frame form a cohort, which occupies one ring buffer slot.

    Parameters
    ----------
    shape : (int, int)
        The frame height and width.
    spacings : array of shape (n_grids,)
        The cell size of each grid in pixels, in ascending order.
    """

    def __init__(self, shape: tuple[int, ...], spacings: np.ndarray) -> None:
        self.spacings = spacings
        self.t = 0
        max_tracks = int(((shape[0] / spacings) * (shape[1] / spacings)).sum()) + 1
        # Axes: cohort, age, track, coordinate.
        self.paths = np.empty((TRACK_LENGTH, TRACK_LENGTH + 1, max_tracks, 2), np.float32)
        self.grids = np.empty((TRACK_LENGTH, max_tracks), np.int8)
        self.counts = np.zeros(TRACK_LENGTH, np.int64)

    def process_frame(self, frame: np.ndarray, flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Advance by one frame and return the completed tracks that pass the motion filter.

        Parameters
        ----------
        frame : array of shape (height, width)
        flow : array of shape (height, width, 2)

        Returns
        -------
        paths : array of shape (n, 16, 2)
        grids : array of shape (n,)
            Indices into `spacings`.
        """
        corners = cv2.cornerMinEigenVal(frame, 3)
        textured = corners > _MIN_CORNER_QUALITY * corners.max()
        _start_tracks(self.paths, self.grids, self.counts, self.t, textured, self.spacings)
        _advance_tracks(self.paths, self.grids, self.counts, self.t, flow)
        self.t += 1
        oldest = self.t % TRACK_LENGTH
        paths = self.paths[oldest, :, : self.counts[oldest]].swapaxes(0, 1).copy()
        moving = np.flatnonzero(_compute_motion_mask(paths))
        return paths[moving], self.grids[oldest, moving]


@njit(cache=True, nogil=True)
def _start_tracks(
    paths: np.ndarray,
    grids: np.ndarray,
    counts: np.ndarray,
    t: int,
    textured: np.ndarray,
    spacings: np.ndarray,
) -> None:
    """Fill frame t's cohort with a track in the middle of each textured cell that has none."""
    height, width = textured.shape
    shape = len(spacings), int(height / spacings[0]) + 1, int(width / spacings[0]) + 1
    occupied = np.zeros(shape, np.bool_)
    new_cohort = t % TRACK_LENGTH
    for age in range(1, TRACK_LENGTH):
        cohort = (t - age) % TRACK_LENGTH
        for i in range(counts[cohort]):
            x = paths[cohort, age, i, 0]
            y = paths[cohort, age, i, 1]
            grid = grids[cohort, i]
            occupied[grid, int(y / spacings[grid]), int(x / spacings[grid])] = True
    n = 0
    for grid, spacing in enumerate(spacings):
        for row in range(int(height / spacing)):
            for column in range(int(width / spacing)):
                x = (column + 0.5) * spacing
                y = (row + 0.5) * spacing
                if not occupied[grid, row, column] and textured[int(y), int(x)]:
                    paths[new_cohort, 0, n, 0] = x
                    paths[new_cohort, 0, n, 1] = y
                    grids[new_cohort, n] = grid
                    n += 1
    counts[new_cohort] = n


@njit(cache=True, nogil=True)
def _advance_tracks(
    paths: np.ndarray, grids: np.ndarray, counts: np.ndarray, t: int, flow: np.ndarray
) -> None:
    """Add a step to each track. One that leaves the frame is replaced by its cohort's last."""
    height, width, _ = flow.shape
    for age in range(TRACK_LENGTH):
        cohort = (t - age) % TRACK_LENGTH
        for i in range(counts[cohort] - 1, -1, -1):
            old_x = paths[cohort, age, i, 0]
            old_y = paths[cohort, age, i, 1]
            x = old_x + flow[int(old_y), int(old_x), 0]
            y = old_y + flow[int(old_y), int(old_x), 1]
            paths[cohort, age + 1, i, 0] = x
            paths[cohort, age + 1, i, 1] = y
            if not (0 <= x < width and 0 <= y < height):
                last = counts[cohort] - 1
                counts[cohort] = last
                grids[cohort, i] = grids[cohort, last]
                for k, axis in np.ndindex(age + 2, 2):
                    paths[cohort, k, i, axis] = paths[cohort, k, last, axis]


@njit(cache=True, nogil=True)
def _compute_motion_mask(paths: np.ndarray) -> np.ndarray:
    """Return a mask that is False for static, erratic and discontinuous tracks."""
    is_moving = np.zeros(len(paths), np.bool_)
    for i, path in enumerate(paths):
        if _MIN_STD <= max(path[:, 0].std(), path[:, 1].std()) <= _MAX_STD:
            length = 0.0
            max_step = 0.0
            for t in range(TRACK_LENGTH):
                step = np.hypot(path[t + 1, 0] - path[t, 0], path[t + 1, 1] - path[t, 1])
                length += step
                max_step = max(max_step, step)
            is_moving[i] = max_step <= _MAX_STEP_FRACTION * length
    return is_moving
