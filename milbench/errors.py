"""The exceptions that users see, and formatting of their messages."""

from collections.abc import Sequence
from difflib import get_close_matches

MAX_LISTED_NAMES = 10


class MilbenchError(ValueError):
    """An error that the user can fix. The command line prints its message without a traceback."""


class OverrideRequiredError(MilbenchError):
    """The input is ambiguous. The command line prints the command again with `overrides` added.

    Parameters
    ----------
    message : str
        The cause, and any alternative to `overrides`.
    overrides : sequence of str
        `key=value` arguments with which the command runs.
    """

    def __init__(self, message: str, overrides: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.overrides = list(overrides)


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 bag" or "1,200 bags".

    Parameters
    ----------
    count : int
    noun : str
        The singular form.
    """
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_names(names: Sequence[str]) -> str:
    """List the first ten names and count the rest.

    Parameters
    ----------
    names : sequence of str
    """
    listed = ", ".join(names[:MAX_LISTED_NAMES])
    n_omitted = len(names) - MAX_LISTED_NAMES
    return f"{listed} and {n_omitted} more" if n_omitted > 0 else listed


def format_suggestion(name: str, known: Sequence[str]) -> str:
    """Return a sentence that suggests the closest valid name, or else lists all of them.

    Parameters
    ----------
    name : str
        The mistyped name.
    known : sequence of str
        The valid names.
    """
    by_lower_case = {option.lower(): option for option in known}
    if matches := get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[matches[0]]}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none to set."
