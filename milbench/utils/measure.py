"""Measurement of the time and memory that a run reports."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from milbench.utils.device import get_gpu_time
from milbench.utils.memory import get_private_memory


@dataclass
class Cost:
    """Wall-clock time, CPU time and the time for which a GPU was occupied, in seconds."""

    wall: float = 0.0
    cpu: float = 0.0
    gpu: float = 0.0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.wall + other.wall, self.cpu + other.cpu, self.gpu + other.gpu)


@contextmanager
def measure_time() -> Iterator[Cost]:
    """Time a `with` block, excluding the time in which Numba compiles or loads code.

    Yields
    ------
    Cost
        Valid once the block has exited.
    """
    from numba.core import event  # slow to import

    cost = Cost()

    def add_clock_readings(sign: int) -> None:
        cost.wall += sign * time.perf_counter()
        cost.cpu += sign * time.process_time()
        cost.gpu += sign * get_gpu_time()

    class CompilationListener(event.Listener):
        depth = 0  # the compiler lock is reentrant

        def on_start(self, _: object) -> None:
            if self.depth == 0:
                add_clock_readings(+1)
            self.depth += 1

        def on_end(self, _: object) -> None:
            self.depth -= 1
            if self.depth == 0:
                add_clock_readings(-1)

    with event.install_listener("numba:compiler_lock", CompilationListener()):
        add_clock_readings(-1)
        try:
            yield cost
        finally:
            add_clock_readings(+1)


class PeakMemory:
    """A context manager that samples the total private memory of a process and its children.

    Parameters
    ----------
    pid : int, optional
        The process to sample. The default is the current process.
    interval_s : float
        The seconds between samples.
    """

    def __init__(self, pid: int | None = None, interval_s: float = 0.25) -> None:
        self._interval_s = interval_s
        self._process = psutil.Process(pid)
        self._peak_mb = 0.0
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._sample_periodically, daemon=True)

    def __enter__(self) -> PeakMemory:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _sample_periodically(self) -> None:
        while not self._stopped.wait(self._interval_s):
            self.read()

    def read(self) -> float:
        """Take a sample, and return the peak so far in megabytes."""
        n_bytes = 0
        processes = [self._process]
        with suppress(psutil.Error):
            processes += self._process.children(recursive=True)
        for process in processes:
            with suppress(psutil.Error):
                n_bytes += get_private_memory(process)
        self._peak_mb = max(self._peak_mb, n_bytes / 1e6)
        return self._peak_mb
