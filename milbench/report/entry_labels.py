"""Labelling the entries of a result table with what differs between them."""

from collections.abc import Callable, Hashable
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from milbench.report.parameters import (
    Parameters,
    find_differences,
    format_overrides,
    get_configuration,
    get_settings,
    group_by,
)

if TYPE_CHECKING:
    from milbench.report.result_table import Entry

#: A label has these only if it would otherwise be ambiguous.
HIDDEN_PARAMETERS = ("dataset.covariates", "dataset.categorical", "dataset.label_table")


def label_entries(entries: list[Entry], outdated: set[Entry]) -> None:
    """Set the `features`, `variant`, `name` and `suffix` of each entry.

    Parameters
    ----------
    entries : list of Entry
        Oldest first.
    outdated : set of Entry
        Those whose configuration has also run with newer code.
    """
    trained = [entry for entry in entries if not entry.is_imported]
    _label_features(trained)
    _label_parameters(trained)
    by_name = group_by(entries, lambda entry: entry.result.get("name"))
    for entry in entries:
        name = entry.result.get("name")
        if entry.is_imported:
            entry.name = entry.base_name
            entry.suffix = "(imported)"
        elif name:
            entry.suffix = f"({entry.label})" if len(by_name[name]) > 1 else ""
            entry.name = name
    for group in group_by(entries, lambda entry: entry.label).values():
        configurations = [get_configuration(entry.result, "dataset") for entry in group]
        varying = find_differences(configurations)
        if len({format_overrides(each) for each in varying}) < len(group):
            digests = find_differences([{"data": e.result["data_fingerprint"][:6]} for e in group])
            varying = [first | second for first, second in zip(varying, digests, strict=True)]
        for entry, parameters in zip(group, varying, strict=True):
            entry.suffix = f"{entry.suffix} {format_overrides(parameters)}".strip()
    for group in group_by(entries, lambda entry: entry.label).values():
        for entry in [entry for entry in group if entry in outdated] or group[:-1]:
            code = entry.result["code_fingerprint"][:6]
            entry.suffix = f"{entry.suffix} (older code {code})".strip()


def get_covariates(result: dict[str, Any]) -> list[str]:
    """Return the names in a run's `dataset.covariates`.

    Parameters
    ----------
    result : dict
    """
    value = result["params"].get("dataset.covariates")
    if value is None:
        return []
    return [str(name) for name in (value if isinstance(value, list) else [value])]


def _label_features(entries: list[Entry]) -> None:
    """Set `features` to the extractor and the last differing part of the path, where these vary."""
    paths = {}  # moved data have one fingerprint, and so one path
    for result in (entry.result for entry in entries):
        parts = PurePath(str(result["params"].get("dataset.path") or result["dataset"])).parts
        paths[result["data_fingerprint"]] = parts or (".",)
    distinct = set(paths.values())
    depth = 1
    while len({path[-depth:] for path in distinct}) < len(distinct):
        depth += 1
    has_several_extractors = len({entry.result["feature"] for entry in entries}) > 1
    for entry in entries:
        labels = [entry.result["feature"]] if has_several_extractors else []
        if len(distinct) > 1:
            labels.append(PurePath(*paths[entry.result["data_fingerprint"]][-depth:]).as_posix())
        entry.features = " of ".join(labels)


def _label_parameters(entries: list[Entry]) -> None:
    shown: dict[Entry, Parameters] = {entry: {} for entry in entries}
    # A config group's parameters are compared among the entries with the same key.
    keys: dict[str, Callable[[Entry], Hashable]] = {
        "method": lambda entry: entry.result["row"] or (entry.result["method"],),
        "feature": lambda entry: entry.result["row"] or (entry.result["feature"],),
        "dataset": lambda entry: entry.result["dataset"],
    }
    for config_group, key in keys.items():
        for group in group_by(entries, key).values():
            varying = find_differences([get_configuration(e.result, config_group) for e in group])
            for entry, parameters in zip(group, varying, strict=True):
                shown[entry] |= parameters
    # If the code differs too, its fingerprint is a shorter label than the grid.
    by_code = group_by(entries, lambda e: (keys["method"](e), e.result["code_fingerprint"]))
    for group in by_code.values():
        if len(group) == 1:
            shown[group[0]].pop("method.grid", None)
    settings = find_differences([get_settings(entry.result) for entry in entries])
    covariates_vary = len({tuple(get_covariates(entry.result)) for entry in entries}) > 1
    for entry, varying_settings in zip(entries, settings, strict=True):
        parameters = shown[entry] | {key: value for key, value in varying_settings.items() if value}
        parameters = {k: value for k, value in parameters.items() if k not in HIDDEN_PARAMETERS}
        words = [f"+{name}" for name in get_covariates(entry.result) if covariates_vary]
        entry.suffix = " ".join([*words, format_overrides(parameters)]).strip()
        entry.name = entry.result["row"] or entry.result["method"]
        entry.variant = entry.label
        if entry.features and not (entry.result["row"] and entry.result["feature"] != "none"):
            entry.name += f" on {entry.features}"
