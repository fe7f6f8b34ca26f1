"""Atomic file writes, and a checksummed format for cached arrays."""

import json
import os
import secrets
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np


@contextmanager
def open_atomic(path: Path, durable: bool = True) -> Iterator[IO[bytes]]:
    """Open a temporary file that replaces `path` when the `with` block succeeds.

    Parameters
    ----------
    path : Path
        Missing parent directories are created.
    durable : bool
        Whether to fsync the file, so that it survives a power failure.

    Yields
    ------
    binary file
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with partial_path.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text to a file atomically.

    Parameters
    ----------
    path : Path
    text : str
    """
    with open_atomic(path) as file:
        file.write(text.encode())


def save_arrays(path: Path, metadata: dict[str, Any], **arrays: Any) -> None:
    """Write arrays and their metadata to an .npz file atomically.

    Parameters
    ----------
    path : Path
    metadata : dict
        JSON-serialisable values.
    **arrays : array-like
    """
    with open_atomic(path, durable=False) as file:  # the zip CRCs detect a partial write
        np.savez(file, facts=json.dumps(metadata | {"arrays": list(arrays)}), **arrays)


def load_arrays(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]] | None:
    """Read a file that `save_arrays` wrote.

    Parameters
    ----------
    path : Path

    Returns
    -------
    tuple of (dict, dict of str to ndarray), or None
        The metadata and the arrays, or None if the file is missing or corrupt.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {}
            for name in archive.namelist():
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                    if member.read():  # also makes zipfile verify the checksum
                        return None
        metadata = json.loads(arrays.pop("facts").item())
        return (metadata, arrays) if metadata.pop("arrays") == list(arrays) else None
    except MemoryError:
        raise
    except Exception:  # a corrupt file can raise almost any zipfile or NumPy error
        return None
