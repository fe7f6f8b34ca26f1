"""Reading the config of a stored run, in order to repeat it."""

from pathlib import Path
from typing import Any

import yaml

from milbench.config import catalog
from milbench.config.run_config import ENTRY_SETTINGS, Config, Settings
from milbench.errors import MilbenchError
from milbench.persistence.migrations import migrate_import_path
from milbench.persistence.run_directory import CONFIG_FILE, RunDirectory
from milbench.persistence.stored_names import rename_targets
from milbench.persistence.trust import find_untrusted_types, iter_targets

# The other settings are specific to a machine.
_REPEATED_SETTINGS = ("seed", "metric", "level", *ENTRY_SETTINGS, "skip_unreadable", "allow_shift")


def load_stored_config(path: Path) -> Config:
    """Return the config of a stored run, with the `output_dir` that contains it.

    Parameters
    ----------
    path : Path
        The run directory.
    """
    try:
        stored = yaml.safe_load((path / CONFIG_FILE).read_bytes())
        names = dict(stored["options"])
        described = {group: dict(stored[group]) for group in names}
    except OSError as error:
        raise MilbenchError(
            f"{path} is not a run directory: {CONFIG_FILE}: {error.strerror}."
        ) from None
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise MilbenchError(f"{path / CONFIG_FILE} is damaged: {error}") from None
    directory = RunDirectory(path)
    start_record = directory.read_start() if directory.is_started else {}
    labels = start_record.get("params", {})
    if labels.get("imported"):
        raise MilbenchError(
            f"{path} holds imported predictions, so milbench has no model to run again. "
            "Use `milbench import` with new predictions, or `milbench report` to rescore these."
        )
    options = {group: _find_option(group, names[group], described[group]) for group in names}
    overrides = {group: _select_parameters(group, values) for group, values in described.items()}
    if untrusted := find_untrusted_types(iter_targets(overrides)):
        raise MilbenchError(
            f"{path / CONFIG_FILE} names {untrusted}, which is no class of milbench or of an "
            "installed plugin. If a plugin is missing, install it or set MILBENCH_PATH."
        )
    settings = {key: stored[key] for key in _REPEATED_SETTINGS if key in stored}
    parent = path.resolve().parent
    if parent.name == "runs":
        settings["output_dir"] = str(parent.parent)
    experiment = start_record.get("experiment")
    return Config(
        options,
        [{"method": {"grid": None}}, overrides],
        Settings.from_dict(settings),
        None if experiment == "milbench" else experiment,
        labels.get("row"),
        expected_fingerprint=labels.get("data_fingerprint"),
    )


def _find_option(group: str, name: str, values: dict[str, Any]) -> str:
    """Find the option by name or, for a run of a Python object, by class."""
    options = catalog.list_options(group)
    if name not in options:
        for option in options.values():
            if option.is_usable and option.config["_target_"] == values.get("_target_"):
                return option.name
    return catalog.get_option(group, name).name


def _select_parameters(group: str, values: dict[str, Any]) -> dict[str, Any]:
    tuned = values.get("grid", {}) if group == "method" else {}
    kept = {
        key: value for key, value in values.items() if key not in ("_target_", "device", *tuned)
    }
    return rename_targets(kept, migrate_import_path)
