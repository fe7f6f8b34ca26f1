"""Mean space-time gradients in a grid of blocks around a point."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def compute_block_gradients(
    ring: np.ndarray,
    slots: np.ndarray,
    xy: np.ndarray,
    n_spatial: int,
    side: float,
    n_temporal: int,
    duration: float,
) -> np.ndarray:
    """Compute mean gradients in a grid of blocks around each point, with edge padding.

    Parameters
    ----------
    ring : array of shape (ring_size, height, width)
    slots : array of shape (n, frames)
        Ring indices. The grid is centred on the middle frame.
    xy : array of shape (n, 2)
    n_spatial, n_temporal : int
        The number of blocks along x and y, and along t.
    side, duration : float
        The block size in samples and in frames.

    Returns
    -------
    array of shape (n, n_temporal, n_spatial, n_spatial, 3)
        Ix, Iy and It: mean differences between opposite block corners.
    """
    _, height, width = ring.shape
    out = np.empty((len(xy), n_temporal, n_spatial, n_spatial, 3), np.float32)
    corners = np.empty(
        (n_temporal + 1, n_spatial + 1, n_spatial + 1), np.float32
    )  # the blocks' corners
    times = _compute_block_edges((slots.shape[1] - 1) / 2, n_temporal, duration, slots.shape[1])
    for n in range(len(xy)):
        columns = _compute_block_edges(xy[n, 0], n_spatial, side, width)
        rows = _compute_block_edges(xy[n, 1], n_spatial, side, height)
        for k, (t0, t1, r) in enumerate(times):
            a = ring[slots[n, t0]]
            b = ring[slots[n, t1]]
            for i, (y0, y1, q) in enumerate(rows):
                for j, (x0, x1, p) in enumerate(columns):
                    previous_value = _lerp(
                        _lerp(a[y0, x0], a[y0, x1], p), _lerp(a[y1, x0], a[y1, x1], p), q
                    )
                    next_value = _lerp(
                        _lerp(b[y0, x0], b[y0, x1], p), _lerp(b[y1, x0], b[y1, x1], p), q
                    )
                    corners[k, i, j] = _lerp(previous_value, next_value, r)
        for k in range(n_temporal):
            for i in range(n_spatial):
                for j in range(n_spatial):
                    dx = np.float32(0)
                    dy = np.float32(0)
                    dt = np.float32(0)
                    for u in range(2):
                        for v in range(2):
                            dx += corners[k + u, i + v, j + 1] - corners[k + u, i + v, j]
                            dy += corners[k + u, i + 1, j + v] - corners[k + u, i, j + v]
                            dt += corners[k + 1, i + u, j + v] - corners[k, i + u, j + v]
                    out[n, k, i, j, 0] = dx * (0.25 / side)
                    out[n, k, i, j, 1] = dy * (0.25 / side)
                    out[n, k, i, j, 2] = dt * (0.25 / duration)
    return out


@njit(cache=True, nogil=True)
def _compute_block_edges(
    centre: float, n: int, step: float, length: int
) -> list[tuple[int, int, np.float32]]:
    """Return the two neighbouring samples and the interpolation weight of each block edge."""
    edges = []
    for i in range(n + 1):
        position = min(max(centre + (i - n / 2) * step, 0.0), length - 1.0)
        edges.append(
            (
                int(position),
                min(int(position) + 1, length - 1),
                np.float32(position - int(position)),
            )
        )
    return edges


@njit(cache=True, nogil=True)
def _lerp(a: np.float32, b: np.float32, fraction: np.float32) -> np.float32:
    return a + fraction * (b - a)


def normalize_rows(values: np.ndarray) -> np.ndarray:
    """Scale each non-zero row to unit L2 norm.

    Parameters
    ----------
    values : array of shape (n, d)

    Returns
    -------
    array of shape (n, d)
    """
    return values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-12)
