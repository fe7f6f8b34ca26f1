"""From a command line to the configs of a sweep, by Hydra's grammar and config groups."""

import logging
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import product
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from milbench.cli.arguments import split_argument
from milbench.cli.overrides import expand_override, quote_text
from milbench.config import catalog
from milbench.config.run_config import NOT_PARAMETERS, Config, Settings, create_sweep_id
from milbench.errors import MilbenchError
from milbench.utils.objects import import_target
from milbench.utils.parameters import get_init_parameters

log = logging.getLogger(__name__)

_METADATA_KEYS = ("defaults", "description", "hydra", "usual")
_MULTIRUN_FLAGS = ("-m", "--multirun")


@dataclass(frozen=True)
class Sweep:
    """The jobs of one command.

    Attributes
    ----------
    configs : list of Config
    multirun : bool
        Whether `-m` was given.
    launcher : str
        The value of `hydra/launcher`.
    launcher_parameters : dict
        The values of `hydra.launcher.*`.
    """

    configs: list[Config]
    multirun: bool
    launcher: str
    launcher_parameters: dict[str, Any]


def compose_sweep(arguments: list[str], base: Config | None = None) -> Sweep:
    """Expand command-line arguments into a config for each job.

    Parameters
    ----------
    arguments : list of str
    base : Config, optional
        What the overrides apply to. The default is conf/config.yaml.

    Returns
    -------
    Sweep
    """
    multirun = any(flag in arguments for flag in _MULTIRUN_FLAGS)
    axes = {
        split_argument(argument)[0]: expand_override(argument, multirun)
        for argument in arguments
        if argument not in _MULTIRUN_FLAGS
    }
    launcher_overrides = []
    for key in [key for key in axes if key.startswith("hydra")]:
        if len(axes[key]) > 1:
            raise MilbenchError(f"{key} takes one value.")
        launcher_overrides += axes.pop(key)
    if base and axes.keys() & {"experiment", "row"}:
        raise MilbenchError("A stored run is repeated as it was, so it takes no experiment or row.")
    base = replace(base or _create_default_config(), sweep=create_sweep_id())
    resolve_defaults = cache(_resolve_defaults)
    configs = []
    for experiment in axes.get("experiment", ["experiment=null"]):
        stored_axes: dict[str, list[str]] = {}
        for file in resolve_defaults(experiment)[1]:
            params = file.get("hydra", {}).get("sweeper", {}).get("params") or {}
            stored_axes |= {key: expand_override(f"{key}={params[key]}", True) for key in params}
        if stored_axes and not multirun:
            raise MilbenchError(f"{experiment} is a sweep. Add -m.")
        all_axes = stored_axes | axes
        swept_keys = [key for key, values in all_axes.items() if len(values) > 1]
        all_axes["experiment"] = [experiment]
        for combination in product(*all_axes.values()):
            overrides = dict(zip(all_axes, combination, strict=True))
            choices, files = resolve_defaults(experiment, overrides.get("row", "row=null"))
            title = " ".join(overrides[key].lstrip("+") for key in swept_keys)
            configs.append(replace(_compose_config(base, choices, files, overrides), title=title))
    launcher = _parse_overrides(launcher_overrides)
    return Sweep(
        _drop_inapplicable_parameters(configs),
        multirun,
        str(launcher.get("hydra/launcher", "basic")),
        launcher.get("hydra", {}).get("launcher", {}),
    )


def _resolve_defaults(*overrides: str) -> tuple[dict[str, str], list[dict[str, Any]]]:
    """Return the options that `experiment=` and `row=` choose, and their files by precedence."""
    given = [override for override in overrides if not override.endswith("=null")]
    if not given:
        return {}, []
    builtin_directory, *plugin_directories = catalog.list_config_directories()
    search_path = ",".join(quote_text(f"file://{path}") for path in plugin_directories)
    given.append(f"hydra.searchpath=[{search_path}]")
    try:
        with hydra.initialize_config_dir(str(builtin_directory), version_base="1.3"):
            loader = GlobalHydra.instance().config_loader()
            defaults_list = loader.compute_defaults_list("config", given, RunMode.RUN)
    except (HydraException, OmegaConfBaseException) as error:
        raise MilbenchError(str(error).splitlines()[0]) from error
    paths = [default.config_path.partition("/") for default in defaults_list.defaults]
    files = [
        catalog.get_option(group, name).config
        for group, _, name in paths
        if group in ("row", "experiment")
    ]
    choices = defaults_list.overrides.known_choices
    return {group: choices[group] for group in catalog.GROUPS if choices.get(group)}, files


def _parse_overrides(overrides: list[str]) -> Any:
    """Return the overrides as a nested dict."""
    values = OmegaConf.create()
    for override in OverridesParser.create().parse_overrides(overrides):
        OmegaConf.update(values, override.key_or_group, override.value(), force_add=True)
    return OmegaConf.to_container(values)


def _create_default_config() -> Config:
    settings = {k: v for k, v in catalog.load_main_config().items() if k not in _METADATA_KEYS}
    options = {group: catalog.get_default_option(group) for group in ("dataset", "method")}
    return Config(options, [], Settings.from_dict(settings))


def _compose_config(
    base: Config, choices: dict[str, str], files: list[dict[str, Any]], overrides: dict[str, str]
) -> Config:
    """Merge `base`, the choices and files of a row and an experiment, and `overrides`."""
    chosen = _parse_overrides([overrides[key] for key in overrides if key in catalog.GROUPS])
    choices = choices | {group: "" if name is None else str(name) for group, name in chosen.items()}
    values = _parse_overrides([overrides[key] for key in overrides if key not in catalog.GROUPS])
    options = base.options | choices
    options = {group: options[group] for group in catalog.PLUGIN_GROUPS if options.get(group)}
    layers = [{k: v for k, v in file.items() if k not in _METADATA_KEYS} for file in files]
    layers = _resolve_interpolations([*layers, values], options, base.settings)
    changes_row = any(key.startswith(("method", "feature")) for key in overrides)
    settings = asdict(base.settings)
    if changes_row:  # the name of a stored run does not describe another model
        settings["name"] = None
    for layer in layers:
        settings |= {key: layer.pop(key) for key in layer.keys() - set(catalog.PLUGIN_GROUPS)}
    # The parameters of a stored run do not apply to another option.
    unchanged_groups = [
        group for group in base.options if options.get(group) == base.options[group]
    ]
    inherited = [{g: layer[g] for g in unchanged_groups if g in layer} for layer in base.overrides]
    config = Config(
        options,
        [*inherited, *layers],
        Settings.from_dict(settings),
        choices.get("experiment") or base.experiment,
        choices.get("row") or (None if changes_row else base.row),
        sweep=base.sweep,
        expected_fingerprint=base.expected_fingerprint,
    )
    if choices.get("row"):
        _validate_row(choices["row"], options, layers[-1], overrides)
    return config


def _resolve_interpolations(
    layers: list[Any], options: dict[str, str], settings: Settings
) -> list[Any]:
    """Resolve each `${...}`, including those in the options' YAML files."""
    chosen = {group: catalog.get_option(group, name) for group, name in options.items()}
    option_values = {group: option.config for group, option in chosen.items() if option.is_usable}
    if "${" not in str([option_values, layers]):
        return layers
    unresolved = {
        g: {k: v for k, v in values.items() if "${" in str(v)}
        for g, values in option_values.items()
    }
    try:
        merged = OmegaConf.merge(
            asdict(settings), option_values, *layers, {"layers": [unresolved, *layers]}
        )
        resolved: Any = OmegaConf.to_container(merged["layers"], resolve=True)  # type: ignore[index]
    except OmegaConfBaseException as error:
        raise MilbenchError(str(error).splitlines()[0]) from error
    return resolved


def _validate_row(
    name: str, options: dict[str, str], values: dict[str, Any], overrides: dict[str, str]
) -> None:
    """Reject overrides that contradict the row whose name the run would have."""
    row = catalog.get_option("row", name).config
    pinned = {
        key.removeprefix("override /"): value
        for default in row.get("defaults", [])
        if isinstance(default, dict)
        for key, value in default.items()
    }
    actual = dict(options)
    for group in catalog.PLUGIN_GROUPS:
        for key, value in row.get(group, {}).items():
            pinned[f"{group}.{key}"] = value
            actual[f"{group}.{key}"] = values.get(group, {}).get(key, value)
    for key in pinned.keys() & overrides.keys():
        if actual.get(key) != pinned[key]:
            raise MilbenchError(
                f"{overrides[key].lstrip('+')} contradicts row={name}, which sets {key}="
                f"{pinned[key]}. Choose rows with row=..., or sweep without the experiment."
            )


def _drop_inapplicable_parameters(configs: list[Config]) -> list[Config]:
    """In `-m method=a,b method.k=5`, give `k` only to the methods that have it."""
    notes: dict[str, None] = {}
    for group in catalog.PLUGIN_GROUPS:
        has_overrides = any(layer.get(group) for config in configs for layer in config.overrides)
        if not has_overrides or len({config.get_option(group) for config in configs}) < 2:
            continue  # avoids the slow imports of plugins
        names_by_config = [_get_parameter_names(config, group) for config in configs]
        all_names = set().union(*names_by_config)
        for index, names in enumerate(names_by_config):
            config = configs[index]
            given = {key for layer in config.overrides for key in layer.get(group, {})}
            for key in sorted(given & (all_names - names)) if names else ():
                notes[f"{group}={config.get_option(group)} has no {key}"] = None
                configs[index] = _drop_parameter(configs[index], group, key)
    for note in notes:
        log.info("%s and runs without it.", note)
    return [config for index, config in enumerate(configs) if config not in configs[:index]]


def _drop_parameter(config: Config, group: str, key: str) -> Config:
    layers = [
        layer | {group: {k: v for k, v in layer.get(group, {}).items() if k != key}}
        for layer in config.overrides
    ]
    items = [item for item in config.title.split(" ") if not item.startswith(f"{group}.{key}=")]
    return replace(config, overrides=layers, title=" ".join(items))


def _get_parameter_names(config: Config, group: str) -> set[str]:
    """Return an empty set for a broken option, whose job reports the error."""
    try:
        target = catalog.get_option(group, config.get_option(group) or "").config["_target_"]
        return {*get_init_parameters(import_target(target)), *NOT_PARAMETERS, "_target_", "grid"}
    except MilbenchError:
        return set()
