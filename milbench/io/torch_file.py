"""Reading tensors and NumPy arrays from a .pt file without running code."""

from pathlib import Path
from typing import Any

import numpy as np

from milbench.errors import MilbenchError
from milbench.io.guards import check_read_size, convert_parser_errors

_MIN_TORCH_VERSION = "2.6"  # before it, weights_only could run code (CVE-2025-32434)


class _PickledObject:
    """Records the arguments and state of a pickled array or dtype, which NumPy never unpickles."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def to_array(self) -> np.ndarray:
        _, shape, pickled_dtype, is_fortran, buffer = self.state
        dtype = np.dtype(pickled_dtype.arguments[0]).newbyteorder(pickled_dtype.state[1])
        if dtype.kind not in "biuf":
            return np.array("")
        return np.frombuffer(buffer, dtype).reshape(shape, order="F" if is_fortran else "C")


_NUMPY_GLOBALS = (
    "dtype",
    "ndarray",
    "core.multiarray._reconstruct",
    "_core.multiarray._reconstruct",
)


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    """Read a tensor, a NumPy array or a dict of them.

    Parameters
    ----------
    path
        The file.

    Returns
    -------
    dict
        The arrays by lower-case name; a single unnamed array has the empty name.
    """
    try:
        import torch
    except ImportError:
        raise MilbenchError("Reading .pt files needs PyTorch: run `pip install torch`.") from None
    if torch.__version__ < _MIN_TORCH_VERSION:  # it compares as a version, not as text
        raise MilbenchError(
            f"PyTorch {torch.__version__} can be made to run code by a .pt file. Upgrade it to "
            f"{_MIN_TORCH_VERSION} or later."
        )
    check_read_size(path.stat().st_size)
    substitutes: list[Any] = [(_PickledObject, f"numpy.{name}") for name in _NUMPY_GLOBALS]
    try:
        with torch.serialization.safe_globals(substitutes):
            content: Any = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError, PermissionError:
        raise
    except Exception:  # PyTorch's own message advises loading the file unsafely
        raise MilbenchError(
            "This is damaged, or holds more than tensors. Other objects can run code and are "
            "never loaded."
        ) from None
    arrays = {}
    with convert_parser_errors("a file of dense tensors"):
        for name, value in (content if isinstance(content, dict) else {"": content}).items():
            if isinstance(value, _PickledObject):
                arrays[str(name).lower()] = value.to_array()
            elif isinstance(value, torch.Tensor):  # NumPy has no bfloat16
                tensor = value.float() if value.dtype == torch.bfloat16 else value
                arrays[str(name).lower()] = tensor.numpy(force=True)
    if not arrays:
        raise MilbenchError("It must hold a tensor, or a dict of tensors.")
    return arrays
