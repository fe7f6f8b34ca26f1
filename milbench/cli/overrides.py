"""Validation, quoting and expansion of one command-line override."""

from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, Quote, QuotedString
from hydra.errors import HydraException

from milbench.cli.arguments import parse_path, split_argument
from milbench.config import catalog
from milbench.config.run_config import Settings
from milbench.errors import MilbenchError, format_suggestion
from milbench.utils.parameters import get_init_parameters

_LITERAL_KEYS = ("output_dir", "cache_dir", "model", "name")
_PATH_PARAMETERS = ("root", "path", "label_table", "splits", "external", "external_label_table")


def expand_override(argument: str, multirun: bool) -> list[str]:
    """Return an override in Hydra's grammar for each value of `argument`.

    Parameters
    ----------
    argument : str
        `key=value`, as the user typed it.
    multirun : bool
        Whether several values are allowed.
    """
    key, value = split_argument(argument)
    _validate_key(key)
    override = _parse_override(key, _quote_paths(key, value, multirun))
    if not override.is_sweep_override():
        values = [override.get_value_element_as_str()]
    elif not multirun:
        raise MilbenchError(f"{argument} lists several values. Add -m to sweep over them.")
    elif isinstance(pattern := override.value(), Glob):
        values = pattern.filter(list(catalog.list_options(key)))
    elif override.is_discrete_sweep():
        values = list(override.sweep_string_iterator())
    else:
        raise MilbenchError(f"{argument}: list the values, or use range().")
    for name in values if key in catalog.GROUPS else ():
        if name != "null" or key in ("dataset", "method"):
            catalog.get_option(key, name.strip("'\""))
    return [f"{key}={text}" for text in values]


def quote_text(text: str) -> str:
    """Quote `text`, so that Hydra neither parses nor interpolates it.

    Parameters
    ----------
    text : str
    """
    return QuotedString(text.replace("${", r"\${"), Quote.single).with_quotes()


def _validate_key(key: str) -> None:
    group, separator, _ = key.partition(".")
    valid_keys = [*catalog.GROUPS, *get_init_parameters(Settings)]
    if key.startswith(("hydra.", "hydra/")):
        if not key.startswith(("hydra/launcher", "hydra.launcher.")):
            raise MilbenchError(
                f"{key} has no effect here: of Hydra's settings, only the launcher's apply. "
                "Runs go to output_dir, and -m sweeps over the values that you list."
            )
    elif key not in valid_keys and not (separator and group in catalog.PLUGIN_GROUPS):
        raise MilbenchError(f"{key} is not a key. {format_suggestion(group, valid_keys)}")


def _quote_paths(key: str, value: str, multirun: bool) -> str:
    """Quote a path or a name. In a sweep, commas separate a plugin's paths."""
    parameter = key.partition(".")[2]
    if value == "null" or not (key in _LITERAL_KEYS or parameter in _PATH_PARAMETERS):
        return value
    if value.startswith("[") and value.endswith("]") and not Path(value).exists():
        return value
    path = parse_path(value)
    if multirun and parameter and path == value and not Path(path).exists():
        return ",".join(map(quote_text, value.split(",")))
    return quote_text(path)


def _parse_override(key: str, value: str) -> Override:
    """Parse `value` by Hydra's grammar or, failing that, as text."""
    for text in (value, quote_text(value)):
        try:
            return OverridesParser.create().parse_override(f"{key}={text}")
        except HydraException:
            continue
    raise MilbenchError(f"Cannot parse {key}={value}. See --help.")
