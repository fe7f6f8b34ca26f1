"""Sliding-window prediction of a long video, from one feature extraction."""

from itertools import pairwise
from math import ceil

import numpy as np
import pandas as pd

from milbench.bags import Bags
from milbench.errors import MilbenchError
from milbench.features.extraction import FrameTiming
from milbench.inference.trained_model import TrainedModel

DEFAULT_STEPS_PER_WINDOW = 4
MAX_WINDOWS = 10**6
BATCH_INSTANCES = 2**17
#: The temporal support of a point on each side, in multiples of its temporal scale.
SUPPORT_RADIUS = 2


def predict_windows(
    model: TrainedModel, bag: Bags, timing: FrameTiming | None, window: float, step: float | None
) -> pd.DataFrame:
    """Predict each window of one video.

    Training clips have no cuts. So no window spans a cut, and points whose support includes one
    are dropped.

    Parameters
    ----------
    model : TrainedModel
    bag : Bags
        The video's only bag.
    timing : FrameTiming or None
    window : float
        The length of a window in seconds.
    step : float or None
        The seconds between the starts of two windows. By default a quarter of `window`.

    Returns
    -------
    DataFrame
        The columns of `TrainedModel.predict`, with `start` and `end` in seconds.
    """
    step = step or window / DEFAULT_STEPS_PER_WINDOW
    if timing is None or (bag.n_instances and bag.positions is None):
        raise MilbenchError("window= needs a video, and a feature whose instances have a time.")
    frame_times, cuts = timing
    if frame_times[-1] / step > MAX_WINDOWS:
        raise MilbenchError(f"{bag.ids[0]} would have over {MAX_WINDOWS:,} windows. Raise step=.")
    starts, ends = _compute_window_bounds([0, *frame_times[cuts], frame_times[-1]], window, step)

    rows = bag.rows
    positions = np.empty((0, 5)) if bag.positions is None else bag.positions[rows]
    frames = positions[:, 2] + 0.5  # the middle of each point's frame
    radii = SUPPORT_RADIUS * np.sqrt(positions[:, 4])
    within_shot = np.searchsorted(cuts, frames - radii) == np.searchsorted(cuts, frames + radii)
    order = np.flatnonzero(within_shot)[np.argsort(frames[within_shot], kind="stable")]
    seconds = np.interp(frames[order], np.arange(len(frame_times)), frame_times)
    start_indices = np.searchsorted(seconds, starts)
    end_indices = np.searchsorted(seconds, ends)

    # Overlapping windows copy their instances, so batches bound the memory.
    batch_ids = np.cumsum(end_indices - start_indices) // BATCH_INSTANCES
    tables = []
    for batch_id in np.unique(batch_ids):
        window_indices = np.flatnonzero(batch_ids == batch_id)
        members = [order[start_indices[index] : end_indices[index]] for index in window_indices]
        indices = np.concatenate(members)
        offsets = np.cumsum([0, *map(len, members)])
        windows = Bags(bag.take(rows[indices]), offsets, None, positions[indices])
        tables.append(model.predict_bags(windows))
    table = pd.concat(tables, ignore_index=True).assign(bag=bag.ids[0])
    table.insert(1, "start", starts.round(3))
    table.insert(2, "end", ends.round(3))
    return table


def compute_window_edges(windows: pd.DataFrame) -> np.ndarray:
    """Partition the video among its windows, splitting each overlap in the middle.

    Parameters
    ----------
    windows : DataFrame
        The result of `predict_windows`.

    Returns
    -------
    ndarray of shape (n_windows + 1,)
        Seconds.
    """
    starts, ends = windows[["start", "end"]].to_numpy().T
    return np.r_[starts[0], (starts[1:] + ends[:-1]) / 2, ends[-1]]


def _compute_window_bounds(
    shot_edges: list[float], window: float, step: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the windows' starts and ends. The last window of a shot ends with the shot."""
    starts = []
    ends = []
    for shot_start, shot_end in pairwise(shot_edges):
        max_offset = max(shot_end - shot_start - window, 0)
        n_windows = ceil(round(max_offset / step, 3)) + 1
        starts.append(shot_start + np.minimum(np.arange(n_windows) * step, max_offset))
        ends.append(np.minimum(starts[-1] + window, shot_end))
    return np.concatenate(starts), np.concatenate(ends)
