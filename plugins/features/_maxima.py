"""Local maxima in space and time of a stream of responses."""

from collections.abc import Iterable, Iterator

import numpy as np
from numba import njit

from ._streams import slide_windows


def find_local_maxima(
    responses: Iterable[np.ndarray], threshold: float, border: float = 0
) -> Iterator[np.ndarray]:
    """Yield the space-time local maxima of each block.

    A maximum exceeds `threshold` and its 26 neighbours; ties go to the lower index. The image edge
    and the first and last frame are excluded. x and y are refined to subpixel precision, and are
    at least `border` samples from the edge.

    Parameters
    ----------
    responses : iterable of float32 blocks
    threshold, border : float

    Returns
    -------
    iterator of arrays of shape (n, 4)
        x, y, t and response.
    """
    for window in slide_windows(responses, 1):
        yield _find_block_maxima(
            window.ring, window.slots, window.frames.start, np.float32(threshold), float(border)
        )


@njit(cache=True, nogil=True)
def _find_block_maxima(
    ring: np.ndarray, slots: np.ndarray, start: int, threshold: np.float32, border: float
) -> np.ndarray:
    _, height, width = ring.shape
    maxima: list[float] = []
    for t in range(len(slots) - 2):
        if slots[t] == slots[t + 2]:  # mirrored: this is the clip's first or last frame
            continue
        frame = ring[slots[t + 1]]
        for y in range(1, height - 1):
            n_above = 0  # a vectorised count, after which most rows are skipped
            for x in range(width):
                n_above += frame[y, x] > threshold
            if n_above == 0:
                continue
            for x in range(1, width - 1):
                value = frame[y, x]
                left = frame[y, x - 1]
                right = frame[y, x + 1]
                if value <= max(threshold, left) or value < right:  # rejects most samples early
                    continue
                if _is_local_maximum(ring, slots[t : t + 3], y, x):
                    refined_x = x + _compute_subpixel_offset(left, value, right)
                    refined_y = y + _compute_subpixel_offset(
                        frame[y - 1, x], value, frame[y + 1, x]
                    )
                    if (
                        min(refined_x, refined_y, width - 1 - refined_x, height - 1 - refined_y)
                        >= border
                    ):
                        maxima.extend(
                            (refined_x, refined_y, np.float64(start + t), np.float64(value))
                        )
    return np.array(maxima).reshape(-1, 4)


@njit(cache=True, nogil=True)
def _is_local_maximum(ring: np.ndarray, slots: np.ndarray, y: int, x: int) -> bool:
    value = ring[slots[1], y, x]
    for dt, dy, dx in np.ndindex(3, 3, 3):
        neighbour = ring[slots[dt], y + dy - 1, x + dx - 1]
        if neighbour > value or (neighbour == value and (dt, dy, dx) < (1, 1, 1)):
            return False
    return True


@njit(cache=True, nogil=True)
def _compute_subpixel_offset(before: float, peak: float, after: float) -> float:
    """Return the vertex of the parabola through three samples, relative to the middle one."""
    return 0.5 * (after - before) / ((peak - before) + (peak - after))
