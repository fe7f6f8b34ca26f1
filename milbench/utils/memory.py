"""Memory limits of a job, and rejection of operations that would exceed them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from milbench.errors import MilbenchError

_PROCESS_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def get_memory_limit() -> int:
    """Return the minimum of physical memory and the cgroup and Slurm limits, in bytes."""
    return min([psutil.virtual_memory().total, *_read_cgroup_limits(), *_read_slurm_limits()])


def get_free_memory() -> int:
    """Return the bytes that this process and its workers can still allocate."""
    remaining = get_memory_limit() - get_private_memory(psutil.Process())
    return min(psutil.virtual_memory().available, remaining)


def get_private_memory(process: psutil.Process) -> int:
    """Return a process's resident memory without file-backed pages, which the system can evict.

    Parameters
    ----------
    process : psutil.Process

    Returns
    -------
    int
        Bytes.
    """
    usage = process.memory_info()
    return usage.rss - getattr(usage, "shared", 0)  # only Linux reports shared memory


def get_memory_budget() -> float:
    """Return the maximum bytes for a single operation: half of the memory limit."""
    return get_memory_limit() / 2


def require_memory(n_bytes: float, operation: str, hint: str) -> None:
    """Raise a MilbenchError if `n_bytes` exceeds `get_memory_budget()`.

    Parameters
    ----------
    n_bytes : float
        The estimated requirement.
    operation : str
        What needs the memory; the subject of the error message.
    hint : str
        A sentence on how to need less.
    """
    if n_bytes > get_memory_budget():
        raise MilbenchError(
            f"{operation} would need about {n_bytes / 1e9:.1f} GB of memory, more than half of the "
            f"{get_memory_limit() / 1e9:.1f} GB that this job has. {hint}"
        )


@cache
def _read_cgroup_limits() -> list[int]:
    """Read the limits of this process's cgroup and its ancestors, in cgroup v2 or v1."""
    limits = []
    for line in _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for directory in (group, *group.parents):
            with suppress(OSError, ValueError):  # with no limit, the file is missing or "max"
                limits.append(int((_CGROUP_ROOT / controllers / directory / name).read_text()))
    return limits


def _read_slurm_limits() -> Iterator[int]:
    """Yield Slurm's limit in bytes, if there is one. Slurm uses MiB, and 0 for no limit."""
    per_node = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    per_core = int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    if mebibytes := per_node or per_core * int(os.environ.get("SLURM_CPUS_ON_NODE", 1)):
        yield mebibytes * 2**20
