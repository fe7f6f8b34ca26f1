"""Histograms of gradients, flow and motion boundaries in the tube around a track.

A tube has 3 x 2 x 2 cells in t, y and x. Its 396 values are HOG, HOF, MBHx and MBHy, each as cells
by bins. With y pointing down, bin b is centred on 45 b degrees and weighted by magnitude; HOF's
ninth bin counts pixels without motion.
"""

from math import ceil

import cv2
import numpy as np
from numba import njit, uint64

from ._tracks import TRACK_LENGTH

N_VALUES = 396

_CHANNELS = slice(0, 8), slice(8, 17), slice(17, 25), slice(25, 33)
_ZERO_FLOW_BIN = 16
_N_BINS = 33
_MIN_FLOW = 0.4  # pixels per frame
_BLOCK_SIZE = 4  # pixels; votes are summed in blocks, a quarter as wide as the smallest cell
_EPSILON = 1e-3  # added to each bin's mean vote, so that noise is not normalised into structure


def fill_integral_histogram(frame: np.ndarray, flow: np.ndarray, sums: np.ndarray) -> None:
    """Write the integral histogram of one frame's votes into `sums`.

    Parameters
    ----------
    frame : array of shape (height, width)
    flow : array of shape (height, width, 2)
    sums : array of shape `get_integral_shape(frame)`
    """
    sums[:] = 0
    derivatives = (cv2.Sobel(frame, cv2.CV_32F, *order, ksize=1) for order in ((1, 0), (0, 1)))
    _add_votes(*cv2.cartToPolar(*derivatives), 1, _CHANNELS[0].start, sums)
    for channel, vectors in zip(_CHANNELS[1:], _compute_flow_vectors(flow), strict=True):
        _add_votes(*cv2.cartToPolar(vectors[0], vectors[1]), 2, channel.start, sums)
    _integrate_votes(sums)


def get_integral_shape(frame: np.ndarray) -> tuple[int, int, int]:
    """Return the shape of the integral histogram of `frame`.

    Parameters
    ----------
    frame : array of shape (height, width)

    Returns
    -------
    tuple of int
    """
    return 1 + ceil(frame.shape[0] / _BLOCK_SIZE), 1 + ceil(frame.shape[1] / _BLOCK_SIZE), _N_BINS


def compute_descriptors(
    ring: np.ndarray, slots: np.ndarray, paths: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the HOG, HOF and MBH descriptors of the tubes around tracks.

    Each histogram is L1-normalised, then square-rooted (Wang and Schmid, ICCV 2013).

    Parameters
    ----------
    ring, slots : arrays
        `ring[slots]` are the integral histograms of the tracks' frames.
    paths : array of shape (n, 16, 2)
    widths : array of shape (n,)

    Returns
    -------
    descriptors : array of shape (n, 396)
    strengths : array of shape (n,)
        The mean motion boundary magnitude.
    """
    cells = _compute_cell_histograms(ring, slots, paths, widths) + np.float32(_EPSILON)
    parts = [cells[:, :, bins].reshape(len(cells), -1) for bins in _CHANNELS]
    totals = [part.sum(axis=1, keepdims=True) for part in parts]
    values = np.sqrt(np.hstack([part / total for part, total in zip(parts, totals, strict=True)]))
    return values, (totals[2] + totals[3]).ravel() / cells.shape[1]


@njit(cache=True, nogil=True)
def _compute_flow_vectors(flow: np.ndarray) -> np.ndarray:
    """Return the flow and the gradients of u and v, with shape (3, 2, height / 2, width / 2).

    The flow is computed at half resolution, so subsampling it loses no information.
    """
    height, width, _ = flow.shape
    out = np.empty((3, 2, (height + 1) // 2, (width + 1) // 2), np.float32)
    for i in range(out.shape[2]):
        y = uint64(2 * i)
        up = uint64(max(2 * i - 1, 0))
        down = uint64(min(2 * i + 1, height - 1))
        for j in range(out.shape[3]):
            x = uint64(2 * j)
            left = uint64(max(2 * j - 1, 0))
            right = uint64(min(2 * j + 1, width - 1))
            for axis in range(2):
                out[0, axis, i, j] = flow[y, x, axis]
                out[1 + axis, 0, i, j] = flow[y, right, axis] - flow[y, left, axis]
                out[1 + axis, 1, i, j] = flow[down, x, axis] - flow[up, x, axis]
    return out


@njit(cache=True, nogil=True)
def _add_votes(
    magnitudes: np.ndarray, angles: np.ndarray, step: int, first: int, sums: np.ndarray
) -> None:
    """Add vectors that lie `step` pixels apart to their blocks, in the bins from `first` on."""
    area = np.float32(step * step)
    is_flow = first + 8 == _ZERO_FLOW_BIN
    for y in range(magnitudes.shape[0]):
        row = sums[y * step // _BLOCK_SIZE + 1]
        for x in range(magnitudes.shape[1]):
            block = uint64(x * step // _BLOCK_SIZE + 1)
            magnitude = magnitudes[y, x]
            if is_flow and magnitude <= _MIN_FLOW:
                row[block, _ZERO_FLOW_BIN] += area
                continue
            position = angles[y, x] * np.float32(4 / np.pi)
            lower = int(position)
            upper_vote = area * magnitude * (position - np.float32(lower))
            row[block, uint64(first + (lower & 7))] += area * magnitude - upper_vote
            row[block, uint64(first + ((lower + 1) & 7))] += upper_vote


@njit(cache=True, nogil=True)
def _integrate_votes(sums: np.ndarray) -> None:
    for y in range(1, len(sums)):
        above = sums[y - 1].ravel()
        row = sums[y].ravel()
        for i in range(uint64(len(row) - _N_BINS)):
            row[i + uint64(_N_BINS)] += row[i]
        for i in range(len(row)):
            row[i] += above[i]


@njit(cache=True, nogil=True, fastmath={"contract"})
def _compute_cell_histograms(
    ring: np.ndarray, slots: np.ndarray, paths: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Return the mean votes per pixel and frame, with shape (tubes, 12 cells, 33 bins)."""
    n_rows = ring.shape[1] - 1
    n_columns = ring.shape[2] - 1
    cells = np.empty((len(paths), 12, _N_BINS), np.float32)
    corners = np.empty((3, 3, 3, _N_BINS), np.float32)  # sums up to the cells' corners
    for n in range(len(paths)):
        corners[:] = 0
        for t in range(TRACK_LENGTH):
            sums = ring[slots[t]]
            for i in range(3):
                y = (paths[n, t, 1] + (i - 1) * widths[n] / 2) / _BLOCK_SIZE
                y = min(max(y, 0), n_rows - 1e-6)
                for j in range(3):
                    x = (paths[n, t, 0] + (j - 1) * widths[n] / 2) / _BLOCK_SIZE
                    x = min(max(x, 0), n_columns - 1e-6)
                    _add_interpolated(sums, y, x, corners[3 * t // TRACK_LENGTH, i, j])
        volume = (widths[n] / 2) ** 2 * TRACK_LENGTH / 3
        for cell in range(12):
            integral = corners[cell // 4]
            i = cell // 2 % 2
            j = cell % 2
            for b in range(_N_BINS):
                lower = integral[i + 1, j + 1, b] - integral[i + 1, j, b]
                upper = integral[i, j + 1, b] - integral[i, j, b]
                cells[n, cell, b] = max(lower - upper, 0) / volume
    return cells


@njit(cache=True, nogil=True, fastmath={"contract"}, inline="always")
def _add_interpolated(sums: np.ndarray, y: float, x: float, out: np.ndarray) -> None:
    top = uint64(y)  # unsigned, so that the loop is vectorised
    left = uint64(x)
    bottom = top + uint64(1)
    right = left + uint64(1)
    p = np.float32(y - top)
    q = np.float32(x - left)
    for b in range(_N_BINS):
        above = sums[top, left, b] + q * (sums[top, right, b] - sums[top, left, b])
        below = sums[bottom, left, b] + q * (sums[bottom, right, b] - sums[bottom, left, b])
        out[b] += above + p * (below - above)
