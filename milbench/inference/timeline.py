"""A plot of each output's score over time, with frames of the highest-scoring windows."""

from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from milbench.errors import MilbenchError
from milbench.inference.trained_model import TrainedModel
from milbench.inference.windows import compute_window_edges
from milbench.media.clip import Clip
from milbench.media.video import Video
from milbench.utils.figures import save_png

N_KEY_FRAMES = 6
KEY_FRAME_SIZE = 160  # pixels
MAX_ROWS = 40
MARKER_BOX = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "linewidth": 0.6}


def draw_timeline(
    model: TrainedModel,
    clip: Clip,
    frame_times: np.ndarray,
    windows: pd.DataFrame,
    output_name: str | None,
    path: Path,
) -> None:
    """Draw a row of scores for each output, filled where it is the top output.

    Parameters
    ----------
    model : TrainedModel
    clip : Clip
    frame_times : ndarray
        The start of each frame and the end of the last, in seconds.
    windows : DataFrame
        The result of `predict_windows`.
    output_name : str or None
        The output to highlight.
    path : Path
        The PNG file to write.
    """
    if not windows["n_instances"].any():
        raise MilbenchError(f"{clip}: has points only at its cuts, so no window has a score.")
    scores = model.get_scores(windows)
    top_outputs = model.get_top_outputs(windows)
    candidates = top_outputs if output_name is None else pd.Series(output_name, top_outputs.index)
    key_windows = _select_key_windows(windows, scores, candidates)
    centers = ((windows["start"] + windows["end"]) / 2).to_numpy()
    peaks = scores.max().mask(scores.columns == output_name, np.inf)
    row_names = scores.columns.intersection(peaks.nlargest(MAX_ROWS).index, sort=False)

    heights = [1.5, 0.42 * len(row_names) + 0.6]
    figure = Figure(figsize=(10, sum(heights) + 0.4), layout="constrained")
    upper, lower = figure.subfigures(2, 1, height_ratios=heights, squeeze=False)[:, 0]
    duration = (windows["end"] - windows["start"]).max()
    figure.suptitle(f"{clip.id}: scores in windows of up to {duration:.3g} s", parse_math=False)

    frames = _read_frames(clip, np.searchsorted(frame_times[1:-1], centers[list(key_windows)]))
    frame_axes = upper.subplots(1, N_KEY_FRAMES)
    for axes in frame_axes:
        axes.set_axis_off()
    for index, (window_index, name) in enumerate(key_windows.items()):
        title = f"{index + 1}: {name}, {centers[window_index]:.1f} s"
        frame_axes[index].imshow(frames[index])
        frame_axes[index].set_title(title, size=9, parse_math=False)

    row_axes = lower.subplots(len(row_names), 1, sharex=True, sharey=True, squeeze=False)[:, 0]
    min_score = np.nanmin(scores)
    max_score = np.nanmax(scores)
    edges = compute_window_edges(windows)
    for name, axes in zip(row_names, row_axes, strict=True):
        color = "C1" if name == output_name else "C0"
        top_scores = scores[name].where(top_outputs.reindex(scores.index) == name)
        axes.stairs(top_scores, edges, baseline=min_score, fill=True, color=color, alpha=0.45)
        axes.stairs(scores[name], edges, baseline=None, color=color)
        axes.set_ylabel(name, rotation=0, ha="right", va="center", parse_math=False)
        axes.set(yticks=[], xlim=(0, frame_times[-1]))
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(bottom=axes is row_axes[-1])
        for number, (window_index, key_name) in enumerate(key_windows.items(), start=1):
            if key_name == name:
                position = (centers[window_index], (min_score + max_score) / 2)
                axes.text(*position, str(number), ha="center", va="center", size=8, bbox=MARKER_BOX)
    legend = f"each row spans scores from {min_score:.3g} to {max_score:.3g}"
    if len(row_names) > 1:
        legend += ", and is filled where it is the top output"
    row_axes[-1].set_xlabel(f"seconds ({legend})")
    save_png(figure, path)


def _select_key_windows(
    windows: pd.DataFrame, scores: pd.DataFrame, candidates: pd.Series
) -> dict[int, str]:
    """Select disjoint windows by score, each output's highest first. Return them in time order."""
    values = [scores.at[index, name] for index, name in candidates.items()]
    ranked = candidates.iloc[np.argsort(np.negative(values), kind="stable")]
    selected: dict[int, str] = {}
    for index, name in pd.concat([ranked.drop_duplicates(), ranked]).items():
        others = windows.loc[list(selected)]
        start, end = windows.loc[index, ["start", "end"]]
        if not ((others["start"] < end) & (start < others["end"])).any():
            selected[index] = name
        if len(selected) == N_KEY_FRAMES:
            break
    return dict(sorted(selected.items()))


def _read_frames(clip: Clip, frame_indices: np.ndarray) -> list[np.ndarray]:
    video = Video(Clip(clip.id, clip.path, size=KEY_FRAME_SIZE), colour=True)
    decoded = enumerate(islice(video, frame_indices.max() + 1))
    frames = {index: frame for index, frame in decoded if index in frame_indices}
    return [frames[index] for index in frame_indices]
