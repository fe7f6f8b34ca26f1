"""The overhead of `pretrained`, and the accuracy of windows on concatenated clips."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Options, Row, SkipBenchmark, measure_cpu_time, require_dataset
from milbench import Clip, MilbenchError, load_model
from milbench.config.run_config import Config, Settings
from milbench.inference.training import train_and_save
from milbench.inference.windows import compute_window_edges, predict_windows
from milbench.media.video import Video
from milbench.plugins.datasets import Weizmann
from milbench.plugins.features import Pretrained, pretrained
from tests.video_files import write_video


def bench_pretrained(options: Options) -> Iterator[Row]:
    """Time `pretrained` against the forward pass of its network alone."""
    paths = sorted(require_dataset("ucsb_images").rglob("*.jpg"))[:8]
    if options.quick:
        tile_path = options.work_dir / "tile.png"
        Image.open(paths[0]).crop((0, 0, 224, 224)).save(tile_path)
        paths = [tile_path]
    try:
        feature = Pretrained(device="cpu").pin_revision()
    except MilbenchError as error:
        raise SkipBenchmark(str(error)) from None
    import torch

    torch.set_num_threads(1)
    clips = [Clip(path.name, path) for path in paths]
    feature.extract(clips[0])
    seconds, extractions = measure_cpu_time(lambda: list(feature.extract_many(clips)))
    n_tiles = sum(len(extraction.descriptors) for extraction in extractions)
    network = pretrained._load_network(
        feature.model, feature.revision, "cpu", feature.version
    ).model
    pixels = torch.randn(n_tiles, 3, 224, 224)
    with torch.inference_mode():
        baseline_seconds = min(
            measure_cpu_time(lambda size=size: [network(batch) for batch in pixels.split(size)])[0]
            for size in (8, 32)
        )
    yield Row(
        f"`pretrained`, {n_tiles} tiles from files",
        "its network on preloaded tensors",
        seconds,
        baseline_seconds,
    )


def bench_windows(options: Options) -> Iterator[Row]:
    """Score 2-second windows on each held-out subject's clips, concatenated in random order."""
    require_dataset("weizmann")
    data = Weizmann().load()
    rng = np.random.default_rng(0)
    accuracies = []
    for subject in np.unique(data.subjects)[: 1 if options.quick else None]:
        test_indices = rng.permutation(np.flatnonzero(data.subjects == subject))
        parts = [list(Video(data.items[index], colour=True)) for index in test_indices]
        y_test = np.repeat(data.labels[test_indices], list(map(len, parts)))
        with tempfile.TemporaryDirectory(dir=options.work_dir) as directory:
            train_directory = Path(directory, "train")
            train_directory.mkdir()
            for index in np.flatnonzero(data.subjects != subject)[:: 7 if options.quick else 1]:
                path = data.items[index].path
                (train_directory / path.name).symlink_to(path.resolve())
            settings = Settings(
                n_jobs=1, model=f"{directory}/model", output_dir=str(options.work_dir)
            )
            choices = {"dataset": "weizmann", "method": "dlmil"}
            config = Config(choices, [{"dataset": {"root": str(train_directory)}}], settings)
            model = load_model(train_and_save(config)[0])
            frames = [frame for part in parts for frame in part]
            video_path = write_video(options.work_dir / f"joined-{subject}.avi", frames)
            bag, stats = model.extract_bags(model.list_clips(video_path), settings)
        windows = predict_windows(model, bag, stats.timings[0], window=2, step=None)
        nearest = (
            compute_window_edges(windows).searchsorted((np.arange(len(y_test)) + 0.5) / 25) - 1
        )
        accuracies.append(100 * np.mean(windows["predicted"].to_numpy()[nearest] == y_test))
    detail = f"{len(accuracies)} subjects, from {min(accuracies):.1f} to {max(accuracies):.1f}"
    yield Row(
        "Frames of concatenated Weizmann clips labelled correctly",
        "",
        np.mean(accuracies),
        None,
        "%",
        detail,
    )
