"""Memory-mapped temporary files for matrices that are too large for memory."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from milbench.errors import MilbenchError

#: The size above which a matrix of instances is memory-mapped: 512 MB of float32.
MAX_VALUES_IN_MEMORY = 2**27
_BLOCK_VALUES = 2**22
_DIRECTORY_PREFIX = "milbench-scratch-"


def stack_blocks(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Stack blocks of rows into one matrix, which is memory-mapped if it is large.

    Parameters
    ----------
    blocks : iterable of 2-D ndarray

    Returns
    -------
    ndarray
        Float32 in memory or, above `MAX_VALUES_IN_MEMORY`, a read-only memory map. The map is
        float16 if every block is, and its file is deleted when it is garbage-collected.
    """
    remaining = (block for block in blocks if len(block))
    buffer = bytearray()
    width = 0
    dtype: type[np.floating] = np.float16
    for block in remaining:
        width = block.shape[1]
        if block.dtype != np.float16:
            dtype = np.float32
        if len(buffer) // 4 + block.size > MAX_VALUES_IN_MEMORY:
            buffered = np.frombuffer(buffer, np.float32).reshape(-1, width)
            converted = (rows.astype(dtype) for rows in iter_row_blocks(buffered))
            return _write_memmap(chain(converted, [block], remaining), dtype)
        buffer.extend(_convert_to_bytes(block, np.float32))
    return np.frombuffer(buffer, np.float32).reshape(len(buffer) // (4 * width or 1), width)


def iter_row_blocks(matrix: np.ndarray) -> Iterator[np.ndarray]:
    """Iterate over a matrix in blocks of rows that are small enough to copy.

    Parameters
    ----------
    matrix : 2-D ndarray

    Returns
    -------
    iterator of ndarray
        Consecutive views.
    """
    size = 1 + _BLOCK_VALUES // max(matrix.shape[1], 1)
    return (matrix[start : start + size] for start in range(0, len(matrix), size))


def allocate_bytes(n_rows: int, n_columns: int) -> np.ndarray:
    """Allocate a writable matrix for this process, backed by an anonymous file if it is large.

    Parameters
    ----------
    n_rows, n_columns : int

    Returns
    -------
    ndarray of uint8, shape (n_rows, n_columns)
    """
    if n_rows * n_columns <= 4 * MAX_VALUES_IN_MEMORY:
        return np.empty((n_rows, n_columns), np.uint8)
    with _translate_disk_errors(), tempfile.TemporaryFile() as file:
        # Preallocate: on a full disk, a write through the map would raise SIGBUS.
        for _ in range(n_rows):
            file.write(bytes(n_columns))
        file.flush()
        return np.asarray(np.memmap(file, np.uint8, "r+", shape=(n_rows, n_columns)))


def _write_memmap(blocks: Iterator[np.ndarray], dtype: type[np.floating]) -> np.ndarray:
    _remove_stale_directories()
    with _translate_disk_errors():
        directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX))
    lock = FileLock(directory / "lock", thread_local=False)
    lock.acquire()
    n_rows = 0
    float32_blocks = []
    try:
        with (directory / "matrix").open("wb") as file:
            for block in blocks:
                width = block.shape[1]
                if dtype == np.float16 and block.dtype != np.float16:
                    float32_blocks.append(block)
                    break
                with _translate_disk_errors():
                    file.write(_convert_to_bytes(block, dtype))
                    file.flush()
                n_rows += len(block)
        matrix = np.memmap(directory / "matrix", dtype, "r", shape=(n_rows, width))
    except BaseException:
        _remove_directory(directory, lock)
        raise
    weakref.finalize(matrix, _remove_directory, directory, lock)
    if float32_blocks:  # rewrite the float16 rows as float32
        return _write_memmap(chain(iter_row_blocks(matrix), float32_blocks, blocks), np.float32)
    return matrix


def _convert_to_bytes(block: np.ndarray, dtype: type[np.floating]) -> memoryview:
    with np.errstate(over="ignore"):  # the later finiteness check reports overflows
        return np.ascontiguousarray(block, dtype).ravel().view(np.uint8).data


@contextmanager
def _translate_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MilbenchError(
            f"Cannot write large bags to {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a directory with more free space."
        ) from error


def _remove_directory(directory: Path, lock: FileLock) -> None:
    lock.release()
    shutil.rmtree(directory, ignore_errors=True)


def _remove_stale_directories() -> None:
    """Remove the directories of killed processes, which are no longer locked."""
    for matrix in Path(tempfile.gettempdir()).glob(f"{_DIRECTORY_PREFIX}*/matrix"):
        with suppress(Timeout, OSError), FileLock(matrix.with_name("lock"), timeout=0):
            shutil.rmtree(matrix.parent)
