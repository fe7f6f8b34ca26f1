"""The options of each config group: built in, from MILBENCH_PATH and from installed packages."""

import logging
import os
import sys
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from importlib.metadata import entry_points
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from milbench.errors import MilbenchError, format_suggestion

PLUGIN_GROUPS = ("dataset", "feature", "method", "protocol")
GROUPS = (*PLUGIN_GROUPS, "experiment", "row")
BUILTIN_CONFIG_DIRECTORY = Path(str(files("milbench.conf")))

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Option:
    """A named option of a config group.

    Parameters
    ----------
    group, name : str
    paths : tuple of Path
        Its YAML files. More than one is an error.
    """

    group: str
    name: str
    paths: tuple[Path, ...]

    @cached_property
    def config(self) -> dict[str, Any]:
        """The content of the YAML file."""
        if len(self.paths) > 1:
            is_builtin = BUILTIN_CONFIG_DIRECTORY in self.paths[0].parents
            first = "a built-in" if is_builtin else self.paths[0]
            raise MilbenchError(
                f"{self.group}={self.name} in {self.paths[1]} clashes with {first}. Rename it."
            )
        try:
            config = deepcopy(_parse_yaml(self.paths[0].read_text(encoding="utf-8")))
        except Exception as error:
            raise MilbenchError(f"{self.paths[0]} is not valid YAML: {error}") from None
        if self.group in PLUGIN_GROUPS and "_target_" not in config:
            raise MilbenchError(f"{self.paths[0]} needs a line such as `_target_: mine.MyClass`.")
        return config

    @property
    def is_usable(self) -> bool:
        """Whether `config` can be read."""
        try:
            return bool(self.config)
        except MilbenchError:
            return False


@cache
def _parse_yaml(text: str) -> Any:
    return OmegaConf.to_container(OmegaConf.create(text))


def list_config_directories() -> list[Path]:
    """Return the directories that hold groups, and add those of MILBENCH_PATH to `sys.path`."""
    names = filter(None, os.environ.get("MILBENCH_PATH", "").split(os.pathsep))
    user_directories = [Path(name).expanduser().resolve() for name in names]
    for directory in user_directories:
        if not directory.is_dir():
            raise MilbenchError(f"MILBENCH_PATH names {directory}, which is not a directory.")
        if str(directory) not in sys.path:
            sys.path.append(str(directory))
    directories = [BUILTIN_CONFIG_DIRECTORY, *user_directories, *_find_installed_directories()]
    return list(dict.fromkeys(directories))


@cache
def _find_installed_directories() -> list[Path]:
    directories = []
    for entry in entry_points(group="milbench.plugins"):
        package, *subpackages = entry.module.split(".")
        spec = find_spec(package)  # does not import, so a broken package affects no other
        if spec is None or not spec.submodule_search_locations:
            log.warning("Plugin entry point %s does not name a package: %s", entry.name, package)
            continue
        directories += [
            Path(root, *subpackages).resolve() for root in spec.submodule_search_locations
        ]
    return directories


def list_options(group: str) -> dict[str, Option]:
    """Return the options of a group by name.

    Parameters
    ----------
    group : str
    """
    paths: dict[str, list[Path]] = {}
    for directory in list_config_directories():
        for path in (directory / group).glob("[!.]*.yaml"):
            paths.setdefault(path.stem, []).append(path)
    return {name: Option(group, name, tuple(paths[name])) for name in sorted(paths)}


def get_option(group: str, name: str) -> Option:
    """Return an option, or raise a MilbenchError that suggests another.

    Parameters
    ----------
    group, name : str
    """
    options = list_options(group)
    if name not in options:
        raise MilbenchError(
            f"There is no {group} named {name!r}. {format_suggestion(name, list(options))}"
        )
    return options[name]


@cache
def load_main_config() -> dict[str, Any]:
    """Return the content of conf/config.yaml."""
    return _parse_yaml((BUILTIN_CONFIG_DIRECTORY / "config.yaml").read_text(encoding="utf-8"))


def get_default_option(role: str) -> str:
    """Return the default option that conf/config.yaml names.

    Parameters
    ----------
    role : str
        A group, or a key of `usual`.
    """
    defaults = [entry for entry in load_main_config()["defaults"] if isinstance(entry, dict)]
    return next(entry[role] for entry in [load_main_config()["usual"], *defaults] if role in entry)


@cache
def list_builtin_classes(group: str) -> dict[str, str]:
    """Return the module name of each built-in option's class, by class name.

    Parameters
    ----------
    group : str
    """
    paths = sorted((BUILTIN_CONFIG_DIRECTORY / group).glob("*.yaml"))
    targets = [Option(group, path.stem, (path,)).config["_target_"] for path in paths]
    return {name: module for module, _, name in (target.rpartition(".") for target in targets)}


def create_lazy_exports(group: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a module's `__getattr__` and `__dir__` for the built-in classes of a group.

    Parameters
    ----------
    group : str
    """

    def get_class(name: str) -> Any:
        if not name[:1].isupper() or name not in list_builtin_classes(group):
            raise AttributeError(f"There is no built-in {group} class {name!r}.")
        return getattr(import_module(list_builtin_classes(group)[name]), name)

    return get_class, lambda: sorted(list_builtin_classes(group))
