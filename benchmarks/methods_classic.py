"""NSK, MILES and pooling against the misvm and mil packages: one fold, at equal settings."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import Options, Row, SkipBenchmark, measure_cpu_time
from benchmarks.inputs import load_dataset
from milbench.bags import Bags
from milbench.methods.transform import InstanceTransformer
from milbench.numerics.distances import compute_min_distances
from milbench.plugins.methods import MILES, NSK, Pooling

PEER_ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
#: Maps a fitted method, its bags and their labels to the peer's equivalent gamma and C.
type _ParameterConverter = Callable[[Any, Bags, np.ndarray], tuple[float, float]]


def bench_nsk(options: Options) -> Iterator[Row]:
    """Time `nsk` against the misvm package."""

    def convert_parameters(method: Any, bags: Bags, y: np.ndarray) -> tuple[float, float]:
        return method.gamma_, method.C

    return _compare_with_peer(options, NSK(), "misvm", options.misvm_python, convert_parameters)


def bench_miles(options: Options) -> Iterator[Row]:
    """Time `miles` against the mil package."""

    def convert_parameters(method: Any, bags: Bags, y: np.ndarray) -> tuple[float, float]:
        embedding = np.exp(-method.gamma_ * compute_min_distances(bags, bags.stacked()))
        max_gradient = (
            np.abs(embedding[y == 1].mean(axis=0) - embedding[y == 0].mean(axis=0)).max() / 2
        )
        return method.gamma_, 1 / (2 * len(y) * method.penalty * max_gradient)

    return _compare_with_peer(options, MILES(), "mil", options.mil_python, convert_parameters)


def bench_pooling(options: Options) -> Iterator[Row]:
    """Time mean pooling against the mil package."""

    def convert_parameters(method: Any, bags: Bags, y: np.ndarray) -> tuple[float, float]:
        return method.gamma / method.scale_.item() ** 2, method.C

    return _compare_with_peer(
        options, Pooling("mean"), "mil", options.mil_python, convert_parameters
    )


def _compare_with_peer(
    options: Options,
    method: Any,
    package: str,
    python: Path | None,
    convert_parameters: _ParameterConverter,
) -> Iterator[Row]:
    if python is None:
        raise SkipBenchmark(f"pass a Python with the {package} package as --{package}-python")
    option = type(method).__name__.lower()
    for name in ["musk1"] if options.quick else ["musk1", "elephant", "musk2"]:
        train, y, test, y_test = load_fold(name)
        seconds, predicted = time_fit_predict(method, train, y, test)
        gamma, C = convert_parameters(method, train, y)
        path = options.work_dir / "classic_fold.npz"
        save_fold(path, train, y, test, np.float32, gamma=gamma, C=C)
        output = subprocess.check_output(
            [python, Path(__file__).with_name("peer_classic.py"), option, path],
            env=PEER_ENVIRONMENT,
        )
        peer = json.loads(output)
        detail = (
            f"{train.n_instances:,} training instances; of {len(test)} test bags "
            f"{(predicted == peer['predicted']).sum()} get the same label, "
            f"{(predicted == y_test).sum()} correct against {(peer['predicted'] == y_test).sum()}"
        )
        baseline = f"the `{package}` package"
        yield Row(f"`{option}`, {name}", baseline, seconds, peer["seconds"], detail=detail)


def time_fit_predict(
    method: Any, train: Bags, y: np.ndarray, test: Bags
) -> tuple[float, np.ndarray]:
    """Return the minimum CPU seconds of five fits on lists of arrays, and the predictions."""
    train_arrays = list(train)
    test_arrays = list(test)
    return measure_cpu_time(lambda: method.fit(train_arrays, y).predict(test_arrays), repeats=5)


def save_fold(
    path: Path, train: Bags, y: np.ndarray, test: Bags, dtype: type, **parameters: Any
) -> None:
    """Write a fold and any `parameters` to an .npz file for a peer script."""
    arrays = {"y": y}
    for name, bags in (("train", train), ("test", test)):
        arrays[name] = bags.stacked().astype(dtype)
        arrays[f"{name}_offsets"] = bags.offsets[1:-1]
    np.savez(path, **arrays, **parameters)


def load_fold(name: str) -> tuple[Bags, np.ndarray, Bags, np.ndarray]:
    """Return the standardised training bags, their labels, the test bags and their labels."""
    bags, y, _ = load_dataset(name)
    train, test = train_test_split(np.arange(len(y)), test_size=0.2, stratify=y, random_state=0)
    scaler = InstanceTransformer(StandardScaler()).fit(bags[train])
    return scaler.transform(bags[train]), y[train], scaler.transform(bags[test]), y[test]
