"""Means of selected instances, without copying them."""

import numpy as np
from numba import njit

from milbench.bags import Bags


def compute_segment_means(bags: Bags, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Compute the mean of each consecutive segment of `rows`.

    Parameters
    ----------
    bags : Bags
    rows : ndarray of int
        Rows of the instance matrix.
    counts : ndarray of shape (n_segments,)
        The length of each segment.

    Returns
    -------
    ndarray of shape (n_segments, n_features)
    """
    means = np.zeros((len(counts), bags.n_features), np.float32)
    segments = np.repeat(np.arange(len(counts)), counts)
    weights = (1 / counts).astype(np.float32)
    for part, values, value_rows in bags.iter_chunks(rows):
        _accumulate_means(values, value_rows, segments[part], weights, means)
    return means


@njit(cache=True, nogil=True)
def _accumulate_means(
    matrix: np.ndarray,
    rows: np.ndarray,
    segments: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
) -> None:
    for i in range(len(rows)):
        x = matrix[rows[i]]
        weight = weights[segments[i]]
        mean = means[segments[i]]
        for k in range(len(x)):
            mean[k] += weight * x[k]
