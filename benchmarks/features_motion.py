"""The cost of `trajectories` compared with its optical flow."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.features_stip import measure_extraction, select_clips
from benchmarks.harness import Options, Row, measure_cpu_time
from milbench.media.video import Video
from milbench.plugins.features import Trajectories
from milbench.plugins.features._tracks import compute_optical_flow


def _compute_flow(frames: list[np.ndarray]) -> None:
    for _ in compute_optical_flow(frames):
        pass


def bench_trajectories(options: Options) -> Iterator[Row]:
    """Time `trajectories` on decoded frames against its optical flow alone."""
    feature = Trajectories()
    clips = select_clips(options)
    total_seconds, n_frames, n_tracks = measure_extraction(feature, clips)
    seconds = flow_seconds = 0.0
    for clip in clips:  # interleaved, so that background load affects both equally
        frames = list(Video(clip))
        seconds += measure_cpu_time(partial(feature._extract, frames))[0]
        flow_seconds += measure_cpu_time(partial(_compute_flow, frames))[0]
    yield Row(
        f"`trajectories`, {len(clips)} decoded KTH clips",
        "its optical flow alone",
        seconds,
        flow_seconds,
        detail=f"{n_tracks:,} tracks; with decoding {total_seconds:.3g} s, or "
        f"{n_frames / total_seconds:,.0f} frames per CPU second",
    )
