"""Log output and error messages of a command and its worker processes."""

import logging
import os
import traceback

from milbench.errors import MilbenchError


def configure_logging(level: int = logging.INFO) -> None:
    """Send milbench's log to stderr, so that stdout holds only results.

    Parameters
    ----------
    level : int
    """
    log = logging.getLogger("milbench")
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    log.setLevel(level)


def format_error(error: BaseException) -> str:
    """Return a short message, or the traceback if MILBENCH_DEBUG is set.

    Parameters
    ----------
    error : BaseException
    """
    if os.environ.get("MILBENCH_DEBUG"):
        return "".join(traceback.format_exception(error))
    if isinstance(error, MilbenchError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return f"Out of memory. {error}"
    return f"{type(error).__name__}: {error}\n(MILBENCH_DEBUG=1 shows the traceback.)"
