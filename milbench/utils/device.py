"""Importing the optional PyTorch dependency, and selecting its device."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, Literal

from milbench.errors import MilbenchError

#: The annotation of a plugin's `device` parameter.
Device = Literal["auto", "cpu", "cuda"]

_CONTEXT_BYTES = 10**9  # the CUDA context of one process
_gpu_seconds = 0.0


def require_torch(required_by: str) -> Any:
    """Import PyTorch, or raise a MilbenchError with installation instructions.

    Parameters
    ----------
    required_by : str
        What needs PyTorch, for the error message.

    Returns
    -------
    module
    """
    try:
        import torch
    except ImportError as error:
        raise MilbenchError(
            f"{required_by} needs PyTorch: run `pip install torch`, or install milbench with "
            "its `deep` extra."
        ) from error
    return torch


def resolve_device(device: Device) -> Literal["cpu", "cuda"]:
    """Resolve "auto" to an available device, and check that "cuda" is available.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda"}

    Returns
    -------
    {"cpu", "cuda"}
    """
    if device == "cpu":
        return "cpu"
    if require_torch(f"device={device}").cuda.is_available():
        return "cuda"
    if device == "cuda":
        raise MilbenchError("device=cuda, but PyTorch finds no GPU. Use device=cpu.")
    return "cpu"


def uses_gpu(plugin: Any) -> bool:
    """Return True if a plugin's `device` parameter resolves to a GPU.

    Parameters
    ----------
    plugin : object
        A method or feature, with or without a `device` attribute.

    Returns
    -------
    bool
    """
    device = getattr(plugin, "device", None)
    if device not in ("auto", "cuda") or find_spec("torch") is None:
        return False
    return resolve_device(device) == "cuda"


@contextmanager
def track_gpu_time(device: str) -> Iterator[None]:
    """Add the duration of a `with` block to `get_gpu_time`, if `device` is "cuda".

    Parameters
    ----------
    device : {"cpu", "cuda"}
    """
    global _gpu_seconds
    start = time.perf_counter()
    yield
    if device == "cuda":
        require_torch("A GPU").cuda.synchronize()
        _gpu_seconds += time.perf_counter() - start


def get_gpu_time() -> float:
    """Return the seconds for which this process has occupied a GPU."""
    return _gpu_seconds


def reset_gpu_peak() -> None:
    """Release cached GPU memory and reset the peak, so that earlier jobs do not count in it."""
    cuda = require_torch("A GPU").cuda
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()


def count_gpu_workers() -> int:
    """Count the workers that fit in free GPU memory, from the peak since `reset_gpu_peak`.

    Each worker is allowed twice that peak, because another fold may train on a larger bag.

    Returns
    -------
    int
        At least 1.
    """
    cuda = require_torch("A GPU").cuda
    worker_bytes = 2 * cuda.max_memory_reserved() + _CONTEXT_BYTES
    cuda.empty_cache()
    free_bytes, _ = cuda.mem_get_info()
    return max(1, free_bytes // worker_bytes)
