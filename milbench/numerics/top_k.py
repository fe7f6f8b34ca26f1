"""Top-k selection. `np.argpartition` is slow when many scores are equal."""

import numpy as np
from numba import njit

from milbench.bags import Bags


def find_top_k_per_bag(
    bags: Bags, scores: np.ndarray, n: int | np.ndarray = 1, threshold: float = -np.inf
) -> np.ndarray:
    """Find the `n` highest scores of each bag. Ties go to the lower index.

    Parameters
    ----------
    bags : Bags
    scores : ndarray of shape (n_instances,)
    n : int or ndarray of shape (n_bags,)
    threshold : float
        Only scores above it are selected.

    Returns
    -------
    ndarray of int
        Indices into `scores`, in ascending order.
    """
    return _find_top_k_in_segments(bags.offsets, scores, np.minimum(n, bags.sizes), threshold)


def find_top_k(scores: np.ndarray, n: int) -> np.ndarray:
    """Find the `n` highest scores above -inf, or all scores if there are at most `n`.

    Parameters
    ----------
    scores : ndarray
    n : int

    Returns
    -------
    ndarray of int
        Indices into `scores`, in ascending order.
    """
    if len(scores) <= n:
        return np.arange(len(scores))
    return _find_top_k_in_segments(np.array([0, len(scores)]), scores, np.array([n]), -np.inf)


@njit(cache=True, nogil=True)
def _find_top_k_in_segments(
    offsets: np.ndarray, scores: np.ndarray, counts: np.ndarray, threshold: float
) -> np.ndarray:
    indices = np.empty(len(scores), np.int64)
    n_found = 0
    buffer = np.empty(len(scores))
    for bag in range(len(counts)):
        segment = scores[offsets[bag] : offsets[bag + 1]]
        n = 0
        for score in segment:
            buffer[n] = score
            n += score > threshold
        cutoff = threshold
        n_ties = 0
        if n > counts[bag]:
            cutoff = _select_nth_largest(buffer[:n], counts[bag] - 1)
            n_ties = counts[bag]
            for score in segment:
                n_ties -= score > cutoff
        for i in range(len(segment)):
            is_tie = (segment[i] == cutoff) & (n_ties > 0)
            n_ties -= is_tie
            indices[n_found] = offsets[bag] + i
            n_found += (segment[i] > cutoff) | is_tie
    return indices[:n_found]


@njit(cache=True, nogil=True)
def _select_nth_largest(values: np.ndarray, n: int) -> float:
    """Run a branchless quickselect, which overwrites `values`. `n` counts from 0."""
    while True:
        pivot = values[len(values) // 2]
        n_higher = 0
        n_equal = 0
        n_kept = 0
        for value in values:
            n_higher += value > pivot
            n_equal += value == pivot
        if n_higher <= n < n_higher + n_equal:
            return pivot
        sign = 1.0 if n < n_higher else -1.0
        for i in range(len(values)):
            value = values[n_kept] = values[i]
            n_kept += sign * value > sign * pivot
        values = values[:n_kept]
        if n >= n_higher:
            n -= n_higher + n_equal
