"""Selection of the strongest candidates, which bounds the size of a bag."""

from collections.abc import Iterable
from itertools import islice
from math import ceil

import numpy as np

_SEGMENT_LENGTH = 100  # frames

#: The descriptors, points and strengths of one frame, or None if it has no candidates.
type Candidates = tuple[np.ndarray, np.ndarray, np.ndarray] | None


def select_strongest(
    stream: Iterable[Candidates], per_frame: float, n_values: int
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the strongest candidates of each segment of 100 frames, in temporal order.

    Parameters
    ----------
    stream : iterable of Candidates
        One item per frame.
    per_frame : float
        The maximum mean number of candidates per frame.
    n_values : int
        The descriptor length.

    Returns
    -------
    descriptors : array of shape (n, n_values)
    points : array of shape (n, 5)
    """
    selected = [(np.empty((0, n_values), np.float32), np.empty((0, 5)))]
    frames = iter(stream)
    while segment := list(islice(frames, _SEGMENT_LENGTH)):
        candidates = list(filter(None, segment))
        if not candidates:
            continue
        strengths = np.concatenate([strengths for _, _, strengths in candidates])
        mask = np.zeros(len(strengths), bool)
        mask[np.argsort(-strengths, kind="stable")[: ceil(per_frame * len(segment))]] = True
        for descriptors, points, _ in candidates:
            frame_mask = mask[: len(points)]
            mask = mask[len(points) :]
            if frame_mask.any():
                selected.append((descriptors[frame_mask], points[frame_mask]))
    descriptors, points = map(np.concatenate, zip(*selected, strict=True))
    return descriptors, points
