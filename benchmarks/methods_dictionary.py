"""DLMIL, bag of words, Fisher vectors, VLAD, and their distance computations."""

import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.baselines import BaselineBoW, BaselineDLMIL
from benchmarks.harness import Options, Row, measure_cpu_time
from benchmarks.inputs import load_dataset
from milbench.bags import Bags
from milbench.numerics.distances import compute_min_distances, find_nearest_words
from milbench.plugins.datasets import Planted
from milbench.plugins.methods import DLMIL, VLAD, BoW, Fisher


def bench_distances(options: Options) -> Iterator[Row]:
    """Time the distance kernels against a matrix product of the same size."""
    n = 20_000 if options.quick else 178_000
    rng = np.random.default_rng(0)
    bags = Bags(rng.random((n, 162), np.float32), np.linspace(0, n, 219).astype(int))
    words = rng.random((2400, 162), np.float32)
    product = np.ones((n, len(words)), np.float32)  # initialised, to avoid page faults
    baseline_seconds, _ = measure_cpu_time(
        lambda: np.matmul(bags.matrix, words.T, out=product), repeats=3
    )
    for workload, function in (
        ("Embedding", compute_min_distances),
        ("Codeword assignment", find_nearest_words),
    ):
        seconds, _ = measure_cpu_time(partial(function, bags, words), repeats=3)
        yield Row(
            workload,
            "a bare float32 product",
            seconds,
            baseline_seconds,
            detail=f"{n:,} x 162 x 2,400",
        )


def bench_dlmil_kth(options: Options) -> Iterator[Row]:
    """Time one KTH fold of `dlmil` against a scikit-learn implementation."""
    bags, y, subjects = load_video_bags(options, "kth")
    n_words, n_rounds = (40, 50) if options.quick else (400, 500)
    test = subjects == subjects[0]
    _warm_up(DLMIL())
    method = DLMIL(n_words, n_rounds, embedding="paper")
    seconds, _ = measure_cpu_time(lambda: _count_correct(method, bags, y, test, subjects))
    baseline_seconds, _ = measure_cpu_time(
        lambda: _count_correct(BaselineDLMIL(n_words, n_rounds), bags, y, test)
    )
    detail = f"{bags.n_instances:,} instances, {n_rounds} rounds, {n_words} words per class"
    yield Row(
        "`dlmil`, one KTH fold", "plain scikit-learn", seconds, baseline_seconds, detail=detail
    )


def bench_dlmil_weizmann(options: Options) -> Iterator[Row]:
    """Time all Weizmann folds of `dlmil` against a scikit-learn implementation."""
    bags, y, subjects = load_video_bags(options, "weizmann")
    n_seeds = 1 if options.quick else 5
    test_masks = [subjects == subject for subject in np.unique(subjects)]
    runs = [
        (seed, test)
        for seed in range(n_seeds)
        for test in test_masks[: 1 if options.quick else None]
    ]
    _warm_up(DLMIL())
    seconds, n_correct = measure_cpu_time(
        lambda: sum(
            _count_correct(DLMIL(random_state=s, embedding="paper"), bags, y, test, subjects)
            for s, test in runs
        )
    )
    baseline_seconds, n_baseline_correct = measure_cpu_time(
        lambda: sum(
            _count_correct(BaselineDLMIL(200, 300, seed=s), bags, y, test) for s, test in runs
        )
    )
    n = sum(test.sum() for _, test in runs)
    detail = (
        f"{bags.n_instances:,} instances; mean of {n_seeds} seeds; "
        f"accuracy {n_correct / n:.1%} against {n_baseline_correct / n:.1%}"
    )
    workload = f"`dlmil`, Weizmann, {len(runs) // n_seeds} folds"
    yield Row(
        workload, "plain scikit-learn", seconds / n_seeds, baseline_seconds / n_seeds, detail=detail
    )


def bench_bow_kth(options: Options) -> Iterator[Row]:
    """Time one KTH fold of `bow` against a scikit-learn implementation."""
    bags, y, subjects = load_video_bags(options, "kth")
    test = subjects == subjects[0]
    n_words = round(4 * bags[~test].n_instances ** 0.5)  # the largest that BoW tries
    _warm_up(BoW())
    seconds, _ = measure_cpu_time(lambda: _count_correct(BoW(), bags, y, test, subjects))
    baseline_seconds, _ = measure_cpu_time(
        lambda: _count_correct(BaselineBoW(n_words), bags, y, test)
    )
    detail = (
        f"{bags.n_instances:,} instances, {n_words:,} words; `bow` also tries two smaller sizes"
    )
    yield Row(
        "`bow`, one KTH fold",
        "`KMeans`, `predict` and `SVC`",
        seconds,
        baseline_seconds,
        detail=detail,
    )


def bench_dictionary_growth(options: Options) -> Iterator[Row]:
    """Measure how the codebook methods scale with the instance count, at fixed codebook sizes."""
    n_bags, size, divisor = (36, 20, 32) if options.quick else (600, 800, 1)
    data = Planted(n_bags=n_bags, bag_size=size, n_classes=6, n_features=162).load()
    for method in (
        DLMIL(400 // divisor, 500 // divisor, embedding="paper"),
        BoW(2400 // divisor),
        Fisher(256 // divisor),
        VLAD(256 // divisor),
    ):
        yield measure_scaling(method, data.items, data.labels)


def measure_scaling(method: Any, bags: Bags, y: Any) -> Row:
    """Time one fit on all instances against ten fits, each on a tenth of them."""
    _warm_up(method)
    tenths = [Bags.from_arrays(bag[start::10] for bag in bags) for start in range(10)]
    seconds, _ = measure_cpu_time(lambda: method.fit(bags, y))
    baseline_seconds, _ = measure_cpu_time(lambda: [method.fit(tenth, y) for tenth in tenths])
    workload = f"`{type(method).__name__.lower()}`, a fit on {bags.n_instances:,} instances"
    peak = measure_peak_megabytes(method, bags, y)
    tenth_peak = measure_peak_megabytes(method, tenths[0], y)
    detail = f"peak {peak:.0f} MB excluding the bags; {tenth_peak:.0f} MB at a tenth"
    return Row(workload, "a fit on each tenth of them", seconds, baseline_seconds, detail=detail)


def measure_peak_megabytes(method: Any, bags: Bags, y: Any) -> float:
    """Return the peak traced memory of a separate fit, since tracing would distort a timing."""
    tracemalloc.start()
    method.fit(bags, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def load_video_bags(options: Options, name: str) -> tuple[Bags, np.ndarray, np.ndarray]:
    """Return bags, labels and subjects; generated with `--quick`, as extraction takes minutes."""
    if not options.quick:
        return load_dataset(name)
    data = Planted(n_bags=36, bag_size=40, n_classes=6, n_features=162, witness_rate=0.5).load()
    return data.items, np.unique(data.labels, return_inverse=True)[1], np.arange(36) // 12


def _count_correct(
    method: Any, bags: Bags, y: np.ndarray, test: np.ndarray, subjects: np.ndarray | None = None
) -> int:
    """Fit on one fold and count its correct predictions. The baselines take no subjects."""
    if subjects is None:
        method.fit(list(bags[~test]), y[~test])
        return (method.predict(list(bags[test])) == y[test]).sum()
    method.fit(bags[~test], y[~test], subjects[~test])
    return (method.predict(bags[test]) == y[test]).sum()


def _warm_up(method: Any) -> None:
    data = Planted(n_bags=12, n_classes=3).load()
    method.fit(data.items, data.labels)
