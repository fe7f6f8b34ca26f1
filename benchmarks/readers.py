"""The time to load bags, compared with parsing their file alone."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv
from scipy.io import loadmat

from benchmarks.harness import Options, Row, measure_cpu_time, require_dataset
from milbench.plugins.datasets import Elephant, File
from milbench.utils.fingerprint import compute_content_digest

_BAG_SIZE = 50
_REPEATS = 3


def bench_readers(options: Options) -> Iterator[Row]:
    """Time loading CSV and MATLAB files against their parsers."""
    shapes = [(2_000, 20)] if options.quick else [(5_000, 166), (200_000, 100), (10_000, 1_024)]
    for n_rows, n_features in shapes:
        with tempfile.TemporaryDirectory(dir=options.work_dir) as directory:
            path = _write_bags(Path(directory, "bags.csv"), n_rows, n_features)
            workload = f"Loading and screening a CSV of {n_rows:,} x {n_features:,}"
            yield _compare_with_parser(
                workload, File(str(path)).load, "`pyarrow.csv.read_csv`", csv.read_csv, path
            )
    path = require_dataset("elephant") / "elephant_100x100_matlab.mat"
    row = _compare_with_parser(
        "Loading Elephant", Elephant().load, "`scipy.io.loadmat`", loadmat, path
    )
    hash_seconds = measure_cpu_time(lambda: compute_content_digest(path.open("rb")), _REPEATS)[0]
    yield replace(row, detail=f"{row.detail}; checking its SHA-256 takes {hash_seconds:.2g} CPU s")


def _compare_with_parser(
    workload: str, load: Callable[[], Any], baseline: str, parse: Callable[[Path], Any], path: Path
) -> Row:
    seconds, _ = measure_cpu_time(load, _REPEATS)
    baseline_seconds, _ = measure_cpu_time(lambda: parse(path), _REPEATS)
    return Row(
        workload, baseline, seconds, baseline_seconds, detail=f"{path.stat().st_size / 1e6:.1f} MB"
    )


def _write_bags(path: Path, n_rows: int, n_features: int) -> Path:
    bags = np.arange(n_rows) // _BAG_SIZE
    features = np.random.default_rng(0).standard_normal((n_features, n_rows), np.float32)
    columns = {f"f{index}": values for index, values in enumerate(features)}
    csv.write_csv(pa.table({"bag": bags, "label": bags % 2} | columns), path)
    return path
