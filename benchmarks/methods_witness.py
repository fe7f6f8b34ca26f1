"""MI-SVM, mi-SVM and SIL against the misvm package, and MILBoost against scikit-learn."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.harness import Options, Row, SkipBenchmark, measure_cpu_time
from benchmarks.methods_classic import PEER_ENVIRONMENT, load_fold, save_fold, time_fit_predict
from benchmarks.methods_dictionary import load_video_bags, measure_peak_megabytes, measure_scaling
from milbench.bags import Bags
from milbench.plugins.methods import MISVM, SIL, MILBoost, MISVMInstance

_PACKAGE = "the `misvm` package"
_PEERS = {MISVM: "misvm:MISVM", MISVMInstance: "misvm:miSVM", SIL: "misvm:SIL"}
_KERNELS = [{"kernel": "linear", "C": 1.0}, {"kernel": "rbf", "C": 10.0}]


def bench_misvm(options: Options) -> Iterator[Row]:
    """Time `misvm` against the misvm package."""
    for name in ["musk1"] if options.quick else ["musk1", "elephant"]:
        for kernel in _KERNELS:
            yield from _compare_with_peer(options, "misvm", MISVM(start="paper", **kernel), name)


def bench_misvm_musk2(options: Options) -> Iterator[Row]:
    """Compare time and memory on Musk2, where each fit of the misvm package takes minutes."""
    name = "musk1" if options.quick else "musk2"
    for kernel in _KERNELS:
        method = MISVM(start="paper", **kernel)
        yield from _compare_with_peer(options, "misvm", method, name, with_memory=True)


def bench_sil(options: Options) -> Iterator[Row]:
    """Time `sil` and `misvm_instance` against the misvm package."""
    for name in ["musk1"] if options.quick else ["musk1", "elephant"]:
        for kernel in _KERNELS:
            yield from _compare_with_peer(options, "sil", SIL(**kernel), name)
            yield from _compare_with_peer(options, "misvm_instance", MISVMInstance(**kernel), name)


def bench_milboost(options: Options) -> Iterator[Row]:
    """Time one boosting round as the difference of two fits, which excludes binning."""
    bags, y, _ = load_video_bags(options, "kth")
    positive = y == np.bincount(y).argmax()
    instances = bags.stacked()
    labels = positive[bags.bag_indices]
    depth = MILBoost().max_depth

    def fit_baseline(n_rounds: int) -> None:
        HistGradientBoostingClassifier(
            max_iter=n_rounds, max_depth=depth, early_stopping=False, random_state=0
        ).fit(instances, labels)

    def time_round(fit: Any, n_rounds: int) -> float:
        short, long = (measure_cpu_time(partial(fit, n), repeats=2)[0] for n in (1, 1 + n_rounds))
        return 1000 * (long - short) / n_rounds

    baseline_ms = time_round(fit_baseline, 30)
    for workload, parameters, n_rounds in [
        ("every instance and feature", {"feature_fraction": 1.0, "n_sampled": None}, 30),
        ("defaults", {}, 300),
    ]:
        milliseconds = time_round(
            lambda n, p=parameters: MILBoost(n, **p).fit(bags, positive), n_rounds
        )
        detail = f"{bags.n_instances:,} instances, depth {depth}, 32 bins against 255"
        baseline = "`HistGradientBoostingClassifier`"
        yield Row(
            f"`milboost`, one round, {workload}",
            baseline,
            milliseconds,
            baseline_ms,
            "CPU ms",
            detail,
        )


def bench_witness_growth(options: Options) -> Iterator[Row]:
    """Measure scaling on 600 bags of six classes, resampled with noise from KTH's instances."""
    bags, y, _ = load_video_bags(options, "kth")
    n_bags, size = (36, 40) if options.quick else (600, 840)
    rng = np.random.default_rng(0)
    classes = np.arange(n_bags) % 6
    clips = [bags[int(rng.choice(np.flatnonzero((y == k) & (bags.sizes > 0))))] for k in classes]
    matrix = np.concatenate([rng.choice(clip, size) for clip in clips])
    for block in np.array_split(matrix, 100):
        block += 0.02 * rng.standard_normal(block.shape, np.float32)
    large_bags = Bags(matrix, np.arange(n_bags + 1) * size)
    for method in (MISVM(), MILBoost(10) if options.quick else MILBoost()):
        yield measure_scaling(method, large_bags, classes)


def _compare_with_peer(
    options: Options, option: str, method: Any, name: str, with_memory: bool = False
) -> Iterator[Row]:
    if options.misvm_python is None:
        raise SkipBenchmark("pass a Python with the misvm package as --misvm-python")
    train, y, test, y_test = load_fold(name)
    seconds, predicted = time_fit_predict(method.set_params(balanced=False), train, y, test)
    path = options.work_dir / "witness_fold.npz"
    save_fold(path, train, y, test, np.float64)
    parameters = {"kernel": method.kernel, "C": method.C, "gamma": method.gamma_, "scale_C": False}
    peer = _run_peer_script(
        options.misvm_python, _PEERS[type(method)], parameters | {"verbose": False}, path
    )

    workload = f"`{option}`, {name}, {method.kernel}, C = {method.C:g}"
    objective = _compute_objective(method, train, y)
    n_correct = [(labels == y_test).sum() for labels in (predicted, peer["predicted"])]
    detail = (
        f"{train.n_instances:,} training instances; objective {objective:.4g} "
        f"against {peer['objective']:.4g}; {n_correct[0]} against {n_correct[1]} of {len(test)} "
        f"test bags correct, {(predicted != peer['predicted']).sum()} labelled differently"
    )
    yield Row(workload, _PACKAGE, seconds, peer["seconds"], detail=detail)
    if with_memory:
        target = f"{type(method).__module__}:{type(method).__name__}"
        subprocess_result = _run_peer_script(
            Path(sys.executable), target, method.get_params(), path
        )
        arrays_mb = measure_peak_megabytes(method, train, y)
        detail = (
            f"includes compiled code and {arrays_mb:.0f} MB of arrays; "
            f"whole processes peak at {subprocess_result['peak']:.2f} against {peer['peak']:.2f} GB"
        )
        added = subprocess_result["added"], peer["added"]
        yield Row(f"{workload}, memory that a fit adds", _PACKAGE, *added, "GB", detail)


def _run_peer_script(
    python: Path, target: str, parameters: dict[str, Any], fold: Path
) -> dict[str, Any]:
    """Return the output of peer_misvm.py, with its peak RSS and the fit's part of it in GB."""
    script = Path(__file__).with_name("peer_misvm.py")
    process = psutil.Popen(
        [python, "-W", "ignore", script, target, json.dumps(parameters), fold],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=PEER_ENVIRONMENT,
    )
    if not process.stdout.readline():
        raise SkipBenchmark(f"{python} cannot build {target}")
    initial_rss = peak = process.memory_info().rss
    os.write(process.stdin.fileno(), b"\n")
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    output, _ = process.communicate()
    if process.returncode:
        raise SkipBenchmark(f"{target} failed under {python}")
    return json.loads(output) | {"peak": peak / 1e9, "added": (peak - initial_rss) / 1e9}


def _compute_objective(method: Any, bags: Bags, y: np.ndarray) -> float:
    """Compute the primal objective of a binary fit without class weights."""
    (model,) = method.models_
    signs = 2 * y - 1
    support_scores = model.scores(Bags.from_arrays([model.points])) - model.intercept
    if isinstance(method, MISVM):
        margins = signs * method.decision_function(bags)
    else:
        scores = model.scores(bags)
        margins = signs[bags.bag_indices] * scores
        if isinstance(
            method, MISVMInstance
        ):  # in a positive bag, all labels but the top instance's are free
            free = (y[bags.bag_indices] == 1) & (
                scores < method.decision_function(bags)[bags.bag_indices]
            )
            margins[free] = np.abs(scores[free])
    return model.coef @ support_scores / 2 + method.C * np.maximum(1 - margins, 0).sum()
