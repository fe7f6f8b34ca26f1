"""The options, timing functions and result type that all benchmarks share."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits


class SkipBenchmark(Exception):
    """A package or dataset that the benchmark requires is missing."""


@dataclass(frozen=True)
class Options:
    """The command-line options; see `python -m benchmarks --help`."""

    misvm_python: Path | None
    mil_python: Path | None
    work_dir: Path
    quick: bool


@dataclass(frozen=True)
class Row:
    """A row of the result table.

    Parameters
    ----------
    workload, baseline : str
        What was measured, and what it is compared with.
    cost : float
        The measurement of milbench, in `unit`.
    baseline_cost : float or None
        The measurement of the baseline. A ratio above 1 means that milbench costs less.
    unit, detail : str
    """

    workload: str
    baseline: str
    cost: float
    baseline_cost: float | None
    unit: str = "CPU s"
    detail: str = ""

    def __str__(self) -> str:
        comparison = ["", ""]
        if self.baseline_cost is not None:
            ratio = self.baseline_cost / self.cost
            comparison = [f"{self.baseline_cost:.3g} {self.unit}", f"{ratio:.3g}x"]
        cost = f"{self.cost:.3g} {self.unit}"
        return f"| {' | '.join([self.workload, cost, self.baseline, *comparison, self.detail])} |"


def require_dataset(name: str) -> Path:
    """Return the directory `name` under MILBENCH_DATA, or skip the benchmark if it is missing."""
    root = os.environ.get("MILBENCH_DATA")
    if not root or not Path(root, name).exists():
        raise SkipBenchmark(f"needs {name} under MILBENCH_DATA")
    return Path(root, name)


def measure_cpu_time[T](function: Callable[[], T], repeats: int = 1) -> tuple[float, T]:
    """Measure the CPU time of a function on one thread, including its child processes.

    Parameters
    ----------
    function : callable
        Any Numba code that it calls should already be compiled.
    repeats : int

    Returns
    -------
    seconds : float
        The minimum over the repeats.
    result : object
        The last return value.
    """
    times = []
    with threadpool_limits(1):
        for _ in range(repeats):
            start = _get_cpu_time()
            result = function()
            times.append(_get_cpu_time() - start)
    return min(times), result


def _get_cpu_time() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system
