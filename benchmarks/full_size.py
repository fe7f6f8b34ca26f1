"""Timings at KTH's full size, on a surrogate generated from the clips in MILBENCH_DATA."""

import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import av
import numpy as np

from benchmarks.commands import run_milbench
from benchmarks.harness import Options, Row, require_dataset
from milbench.media.clip import Clip, is_video, list_visible_files
from milbench.media.video import Video
from milbench.utils.directories import create_directory_once
from milbench.utils.parallel import run_tasks

_ACTIONS = ("boxing", "handclapping", "handwaving", "jogging", "running", "walking")


def bench_full_size(options: Options) -> Iterator[Row]:
    """Time a whole run of four methods on 599 clips."""
    source = require_dataset("kth")
    n_subjects = 3 if options.quick else 25
    directory = options.work_dir.resolve() / f"kth-stand-in-{n_subjects}"
    create_directory_once(directory, lambda staging: _write_surrogate(source, staging, n_subjects))
    with tempfile.TemporaryDirectory(dir=options.work_dir) as cache:
        overrides = ("dataset=kth", f"dataset.root={directory}", f"cache_dir={cache}")
        for method in ("dlmil", "bow", "misvm", "milboost"):
            seconds, (result,) = run_milbench(f"method={method}", *overrides)
            state = "features cached" if result["features_cached"] else "from raw video"
            detail = (
                f"{result['n_bags']} clips, {result['n_frames']:,} frames, "
                f"{result['n_instances']:,} instances; peak {result['peak_memory_mb']:,.0f} MB; "
                f"CPU s: features {result['cpu_features_s']:.0f}, fit {result['cpu_fit_s']:.0f}"
            )
            yield Row(f"`{method}`, stand-in, {state}", "", seconds, None, "s", detail)


def _write_surrogate(source: Path, directory: Path, n_subjects: int) -> None:
    videos = list(filter(is_video, list_visible_files(source)))
    copies = []
    for action in _ACTIONS:
        originals = [path for path in videos if f"_{action}_" in path.name]
        for index, (person, take) in enumerate(product(range(1, n_subjects + 1), range(1, 5))):
            name = f"person{person:02}_{action}_d{take}"
            if name != "person13_handclapping_d3":  # missing from the official dataset
                target = directory / f"{name}_uncomp.avi"
                copies.append((originals[index % len(originals)], target, len(copies)))
    list(run_tasks(_write_perturbed_copy, copies, None, "clip"))


def _write_perturbed_copy(original: Path, target: Path, seed: int) -> None:
    """Shift by up to 4 pixels, add noise of 2 gray levels, and encode in the official codec."""
    rng = np.random.default_rng(seed)
    frames = np.stack(list(Video(Clip("", original))))
    height, width = frames.shape[1:]
    dy, dx = rng.integers(0, 9, 2)
    padded = np.pad(frames, ((0, 0), (4, 4), (4, 4)), "edge")
    noise = rng.normal(0, 2, (31, height, width)).round().astype(np.int16)
    with av.open(str(target), "w") as container:
        stream = container.add_stream("mpeg4", 25, options={"qmin": "2", "qmax": "3"})
        stream.codec_context.width = width
        stream.codec_context.height = height
        stream.codec_context.thread_count = 1
        for t, frame in enumerate(padded[:, dy : dy + height, dx : dx + width]):
            noisy = (frame + noise[t % len(noise)]).clip(0, 255).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(noisy, "gray")))
        container.mux(stream.encode())
