"""The cost of `stip`, and of the other features relative to it."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.baselines import count_harris_points
from benchmarks.harness import Options, Row, measure_cpu_time, require_dataset
from milbench.config import catalog
from milbench.features.feature import Feature
from milbench.media.clip import Clip
from milbench.media.video import Video
from milbench.plugins.features import STIP
from milbench.utils.measure import PeakMemory, measure_time
from milbench.utils.objects import import_target
from milbench.utils.parallel import run_single_threaded


def select_clips(options: Options, dataset: str = "kth") -> list[Clip]:
    """Select about twelve clips of a dataset, evenly spaced in order of path."""
    paths = sorted(require_dataset(dataset).rglob("*.avi"))
    if options.quick:
        return [Clip(path.stem, path, frames=(0, 40)) for path in paths[:2]]
    return [Clip(path.stem, path) for path in paths[:: max(1, len(paths) // 12)]]


def measure_extraction(feature: Feature, clips: list[Clip]) -> tuple[float, int, int]:
    """Return the CPU seconds of extraction with decoding, and the frame and instance counts."""
    cv2.setNumThreads(1)
    feature.extract(clips[0])
    seconds, results = measure_cpu_time(lambda: [feature.extract(clip) for clip in clips])
    return seconds, sum(f.n_frames for f in results), sum(len(f.points) for f in results)


def bench_stip(options: Options) -> Iterator[Row]:
    """Time `stip` against a plain Harris3D detector."""
    for dataset in "KTH", "Weizmann":
        clips = select_clips(options, dataset.lower())
        seconds, n_frames, n_points = measure_extraction(STIP(), clips)
        videos = [np.array(list(Video(clip))) for clip in clips]
        baseline_seconds, n_baseline_points = measure_cpu_time(
            lambda videos=videos: sum(map(count_harris_points, videos))
        )
        detail = (
            f"{n_frames / seconds:,.0f} against {n_frames / baseline_seconds:,.0f} frames per CPU "
            f"second; {n_points:,} against {n_baseline_points:,} points"
        )
        workload = f"`stip` with decoding and descriptors, {len(clips)} {dataset} clips"
        baseline = "plain Harris3D, detection only"
        yield Row(workload, baseline, seconds, baseline_seconds, detail=detail)


def bench_features(options: Options) -> Iterator[Row]:
    """Time each other video feature against `stip`."""
    clips = select_clips(options)
    stip_seconds, _, _ = measure_extraction(STIP(), clips)
    for name, option in catalog.list_options("feature").items():
        feature = import_target(option.config["_target_"])()
        is_derived = feature.get_source_feature()[0] is not feature
        if name != "stip" and feature.reads_video and not is_derived:
            seconds, n_frames, n_instances = measure_extraction(feature, clips)
            detail = f"{n_frames / seconds:,.0f} frames per CPU second; {n_instances:,} instances"
            yield Row(
                f"`{name}`, {len(clips)} KTH clips", "`stip`", seconds, stip_seconds, detail=detail
            )


def bench_stip_long_clip(options: Options) -> Iterator[Row]:
    """Measure the peak memory of `stip` on ten minutes of 1080p video, in a new process."""
    seconds = 1 if options.quick else 600
    path = options.work_dir / f"1080p-{seconds}s.mp4"
    if not path.exists():
        _write_long_clip(path, seconds)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        megabytes, detail = executor.submit(
            run_single_threaded, _measure_extraction_memory, path
        ).result()
    workload = f"`stip`, {seconds} s of 1080p at 30 frames a second"
    yield Row(workload, "the limit", megabytes, 1000, "MB", detail)


def _measure_extraction_memory(path: Path) -> tuple[float, str]:
    with PeakMemory() as memory, measure_time() as cost:
        result = STIP().extract(path)
    return memory.read(), f"{len(result.points):,} points in {cost.cpu:.0f} CPU s"


def _write_long_clip(path: Path, seconds: int) -> None:
    """Encode two seconds of oscillating textured squares, and repeat their packets."""
    rng = np.random.default_rng(0)
    period = min(60, 30 * seconds)
    background, square = (
        cv2.resize(rng.integers(40, 216, (h // 16, w // 16), np.uint8), (w, h))
        for h, w in ((1080, 1920), (160, 160))
    )
    origins = rng.uniform(120, (800, 1640), (4, 2))
    phases = rng.uniform(0, 2 * np.pi, (4, 2))
    loop_path = path.with_suffix(".loop.mp4")
    partial_path = path.with_suffix(".partial.mp4")
    with av.open(loop_path, "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "ultrafast", "crf": "30"})
        stream.codec_context.height, stream.codec_context.width = background.shape
        for t in range(period):
            image = background.copy()
            for y, x in (origins + 60 * np.sin(4 * np.pi * t / period + phases)).astype(int):
                image[y : y + 160, x : x + 160] = square
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "gray")))
        container.mux(stream.encode())
    with av.open(loop_path) as source, av.open(partial_path, "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        frame_duration = round(1 / (30 * source.streams.video[0].time_base))
        packets = [packet for packet in source.demux() if packet.size]
        for t in range(30 * seconds):
            original = packets[t % period]
            packet = av.Packet(bytes(original))
            packet.stream = stream
            packet.time_base = original.time_base
            packet.is_keyframe = original.is_keyframe
            packet.pts = packet.dts = t * frame_duration
            container.mux(packet)
    loop_path.unlink()
    partial_path.replace(path)
