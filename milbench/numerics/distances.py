"""Squared Euclidean distances from instances to codebook words, in float32 blocks."""

from collections.abc import Iterator

import numpy as np
from numba import njit

from milbench.bags import Bags

BLOCK_VALUES = 2**20  # 4 MB, so that a block is still in the cache when it is pooled
MIN_BLOCK_ROWS = 256  # fewer would slow the matrix product down
OUTLIER_SQUARED_NORM = 1e9
MIN_EXPONENT = -40.0  # smaller results, or their products, are subnormal numbers, which are slow


def iter_instance_blocks(
    instances: Bags | np.ndarray, size: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Iterate over the instances in blocks. A bag may span several blocks.

    Parameters
    ----------
    instances : Bags or ndarray
    size : int
        The maximum number of rows in a block.

    Yields
    ------
    part : slice
        The indices of the block's instances.
    block : ndarray
        It may be a view, so do not modify it.
    """
    rows = instances.rows if isinstance(instances, Bags) else np.empty(0, int)
    n_rows = count_instances(instances)
    for start in range(0, n_rows, size):
        part = slice(start, min(start + size, n_rows))
        yield part, instances.take(rows[part]) if isinstance(instances, Bags) else instances[part]


def iter_distance_blocks(
    instances: Bags | np.ndarray, words: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Iterate over the squared distances from the instances to `words`, in blocks of rows.

    A block is one product, [x, |x|^2, 1] . [-2w, 1, |w|^2]. The origin is moved to the mean of
    `words` to avoid cancellation in float32.

    Parameters
    ----------
    instances : Bags or ndarray
    words : ndarray of shape (n_words, n_features)

    Yields
    ------
    part : slice
        The indices of the block's instances.
    block : ndarray of shape (n_rows, n_words)
        The next block overwrites it. Rounding can make a value slightly negative.
    """
    n_rows = count_instances(instances)
    n_words, n_features = words.shape
    origin = (words.sum(axis=0, dtype=np.float64) / n_words).astype(np.float32)
    right = np.empty((n_words, n_features + 2), np.float32)
    norms = _center_points(words, origin, out=right)
    if norms.max(initial=0) > OUTLIER_SQUARED_NORM:  # an outlier distorts the mean
        origin = np.median(words, axis=0).astype(np.float32)
        norms = _center_points(words, origin, out=right)
    right[:, :n_features] *= -2
    right[:, -2] = 1
    right[:, -1] = norms
    block_rows = max(BLOCK_VALUES // (n_words + 4 * n_features), MIN_BLOCK_ROWS)
    left = np.empty((min(block_rows, n_rows), n_features + 2), np.float32)
    block = np.empty((len(left), n_words), np.float32)
    left[:, -1] = 1
    for part, values in iter_instance_blocks(instances, block_rows):
        size = len(values)
        left[:size, -2] = _center_points(values, origin, out=left)
        yield part, np.matmul(left[:size], right.T, out=block[:size])


def compute_squared_distances(instances: Bags | np.ndarray, words: np.ndarray) -> np.ndarray:
    """Compute the full matrix of squared distances. Use it for small inputs only.

    Parameters
    ----------
    instances : Bags or ndarray
    words : ndarray of shape (n_words, n_features)

    Returns
    -------
    ndarray of shape (n_instances, n_words)
    """
    distances = np.empty((count_instances(instances), len(words)), np.float32)
    if distances.size:
        for part, block in iter_distance_blocks(instances, words):
            np.maximum(block, 0, out=distances[part])
    return distances


def compute_min_distances(bags: Bags, words: np.ndarray) -> np.ndarray:
    """Compute the squared distance from each word to the nearest instance of each bag.

    Parameters
    ----------
    bags : Bags
    words : ndarray of shape (n_words, n_features)

    Returns
    -------
    ndarray of shape (n_bags, n_words)
        inf for an empty bag.
    """
    pooled = np.full((len(bags), len(words)), np.inf, np.float32)
    bag_indices = bags.bag_indices
    if pooled.size:
        for part, block in iter_distance_blocks(bags, words):
            _accumulate_minima(block, bag_indices[part], pooled)
    return np.maximum(pooled, 0, out=pooled)


def find_nearest_words(
    instances: Bags | np.ndarray, words: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Assign each instance to its nearest word.

    Parameters
    ----------
    instances : Bags or ndarray
    words : ndarray of shape (n_words, n_features)

    Returns
    -------
    indices, squared_distances : ndarray of shape (n_instances,)
    """
    n_rows = count_instances(instances)
    nearest = np.empty(n_rows, np.intp)
    distances = np.empty(n_rows, np.float32)
    for part, block in iter_distance_blocks(instances, words):
        block.argmin(axis=1, out=nearest[part])
        distances[part] = block[np.arange(len(block)), nearest[part]]
    return nearest, np.maximum(distances, 0, out=distances)


def apply_gaussian(
    distances: np.ndarray, gamma: float, out: np.ndarray | None = None
) -> np.ndarray:
    """Return exp(-gamma * distances), with the exponent clipped to [MIN_EXPONENT, 0].

    Parameters
    ----------
    distances : ndarray
        Squared distances.
    gamma : float
    out : ndarray, optional
    """
    values = np.multiply(distances, -float(gamma), out=out)
    return np.exp(values.clip(MIN_EXPONENT, 0.0, out=values), out=values)


def count_instances(instances: Bags | np.ndarray) -> int:
    """Return the total number of instances.

    Parameters
    ----------
    instances : Bags or ndarray
    """
    return instances.n_instances if isinstance(instances, Bags) else len(instances)


def _center_points(points: np.ndarray, origin: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write `points - origin` to the top left of `out` and return its squared norms."""
    if points.shape[1] != len(origin):  # compiled code would read past the end
        raise ValueError(f"Instances have {points.shape[1]} features, but words {len(origin)}.")
    _subtract_origin(np.ascontiguousarray(points), origin, out)
    centered = out[: len(points), : len(origin)]
    return np.vecdot(centered, centered)


@njit(cache=True, nogil=True)
def _subtract_origin(points: np.ndarray, origin: np.ndarray, out: np.ndarray) -> None:
    """Three times as fast as NumPy's broadcast, which restarts its inner loop for each row."""
    for i in range(len(points)):
        point = points[i]
        target = out[i]
        for j in range(len(point)):
            target[j] = point[j] - origin[j]


@njit(cache=True, nogil=True)
def _accumulate_minima(block: np.ndarray, bag_indices: np.ndarray, pooled: np.ndarray) -> None:
    for i in range(len(block)):
        row = block[i]
        minima = pooled[bag_indices[i]]
        for j in range(len(row)):
            minima[j] = row[j] if row[j] < minima[j] else minima[j]
