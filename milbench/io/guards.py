"""The memory limit and the error handling that all readers share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from milbench.errors import MilbenchError
from milbench.utils.memory import require_memory


def check_read_size(n_bytes: float) -> None:
    """Raise a MilbenchError if the contents of a file would not fit in memory.

    Parameters
    ----------
    n_bytes
        The estimated size of the contents.
    """
    require_memory(n_bytes, "Reading it", "Use fewer instances or features, or a larger machine.")


@contextmanager
def locate_errors(path: Path) -> Iterator[None]:
    """Prefix input errors with a path. In nested contexts the innermost path is used.

    Parameters
    ----------
    path
        The file that is being read.
    """
    try:
        yield
    except MilbenchError as error:
        raise _add_path(error, path) from None
    except UnicodeError:
        message = 'This is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8").'
        raise _add_path(MilbenchError(message), path) from None
    except OSError as error:
        raise _add_path(MilbenchError(f"{error.strerror or error}."), path) from None


@contextmanager
def convert_parser_errors(description: str) -> Iterator[None]:
    """Convert any exception from a library's parser into a MilbenchError.

    Parameters
    ----------
    description
        The expected content, such as "a Parquet file".
    """
    try:
        yield
    except MilbenchError, FileNotFoundError, PermissionError:
        raise
    except Exception as error:
        raise MilbenchError(f"This is damaged or not {description} ({error}).") from None


def _add_path(error: MilbenchError, path: Path) -> MilbenchError:
    """Edit the error in place, which preserves its class and attributes."""
    if "path" not in vars(error):
        vars(error)["path"] = path
        error.args = (f"{path}: {error.args[0]}", *error.args[1:])
    return error
