"""Parsing and formatting of command-line arguments, without Hydra."""

import re
import shlex
import sys
from collections.abc import Sequence

from milbench.errors import MilbenchError, format_suggestion


def parse_arguments(arguments: list[str], **defaults: str | None) -> dict[str, str | None]:
    """Return `defaults` updated by `arguments`, whose values are taken literally.

    Parameters
    ----------
    arguments : list of str
    **defaults : str or None
        The valid keys.
    """
    values = dict(defaults)
    for argument in arguments:
        key, value = split_argument(argument)
        if key not in defaults:
            raise MilbenchError(
                f"{key} is not a key here. {format_suggestion(key, list(defaults))}"
            )
        values[key] = parse_path(value)
    return values


def split_argument(argument: str) -> tuple[str, str]:
    """Split `key=value`, and remove any leading `+` from the key.

    Parameters
    ----------
    argument : str
    """
    key, separator, value = argument.partition("=")
    if not separator or not key or key.startswith("-"):
        raise MilbenchError(f"Expected key=value, not {argument!r}. See --help.")
    return key.lstrip("+"), value


def parse_path(value: str) -> str:
    """Unquote a literal value. `${x}` may be a file name, but a resolver call is an error.

    Parameters
    ----------
    value : str
    """
    if resolver := re.search(r"\$\{[\w.]+:.*\}", value):
        raise MilbenchError(
            f"{resolver[0]} is not expanded in a path. Let the shell do it, as in $HOME/runs."
        )
    return unquote_value(value)


def unquote_value(value: str) -> str:
    """Remove the inner quotes that Hydra users put around paths.

    Parameters
    ----------
    value : str
    """
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] in "'\"" else value


def format_command(*arguments: str) -> str:
    """Return the shell command that runs milbench with `arguments`.

    Parameters
    ----------
    *arguments : str
    """
    return shlex.join(["python", "-m", "milbench", *arguments])


def append_corrected_command(message: str, overrides: Sequence[str]) -> str:
    """Return `message`, followed by the user's command with `overrides` if there are any.

    Parameters
    ----------
    message : str
    overrides : sequence of str
    """
    return f"{message}\n  {format_command(*sys.argv[1:], *overrides)}" if overrides else message
