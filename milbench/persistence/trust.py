"""The classes that a stored file may name."""

from collections.abc import Collection, Iterable, Iterator
from importlib import import_module
from typing import Any

from milbench.config import catalog
from milbench.errors import MilbenchError
from milbench.persistence.stored_names import list_stored_classes

#: Data types that skops does not trust by default.
TRUSTED_DATA_TYPES = ("numpy.dtype",)


class UntrustedTypeError(MilbenchError):
    """A stored file names a type that is not safe to load."""


def find_untrusted_types(import_paths: Iterable[str], extra_trusted: Collection[str] = ()) -> str:
    """Find the types that are classes of neither milbench's models nor an installed plugin.

    Parameters
    ----------
    import_paths : iterable of str
    extra_trusted : collection of str
        Further modules whose classes are trusted.

    Returns
    -------
    str
        The untrusted import paths, separated by commas. Empty if all are trusted.
    """
    foreign_paths = set(import_paths) - {*TRUSTED_DATA_TYPES, *list_stored_classes().values()}
    if not foreign_paths:
        return ""
    modules = _list_plugin_modules()
    packages = {module.rpartition(".")[0] for module in modules if not module.startswith("sklearn")}
    packages.discard("")  # a top-level plugin module must not make all others trusted
    modules.update(extra_trusted)

    def is_trusted(import_path: str) -> bool:
        module, _, class_name = import_path.rpartition(".")
        package, _, submodule = module.rpartition(".")
        in_plugin_package = package in packages and not submodule.startswith("__")
        if module not in modules and not in_plugin_package:
            return False
        try:
            value = getattr(import_module(module), class_name)
        except ImportError, AttributeError:
            return False
        return isinstance(value, type) and value.__module__ == module  # excludes imported names

    return ", ".join(sorted(path for path in foreign_paths if not is_trusted(path)))


def require_trusted_types(import_paths: Iterable[str], extra_trusted: Collection[str] = ()) -> None:
    """Raise UntrustedTypeError if `find_untrusted_types` finds any.

    Parameters
    ----------
    import_paths : iterable of str
    extra_trusted : collection of str
    """
    if untrusted := find_untrusted_types(import_paths, extra_trusted):
        raise UntrustedTypeError(
            f"it holds {untrusted}, which is no class of milbench or of an installed plugin"
        )


def is_sklearn_estimator(import_path: str) -> bool:
    """Return True for an estimator class that a public package of scikit-learn exports.

    skops trusts these too, but is slow to import. Only the public package is imported here.

    Parameters
    ----------
    import_path : str
        Such as "sklearn.linear_model._ridge.Ridge".
    """
    import sklearn
    from sklearn.base import BaseEstimator

    parts = import_path.split(".")
    if len(parts) < 3 or parts[0] != "sklearn" or parts[1] not in sklearn.__all__:
        return False
    package = getattr(sklearn, parts[1])
    if parts[-1] not in getattr(package, "__all__", ()):
        return False
    value = getattr(package, parts[-1])
    is_estimator = isinstance(value, type) and issubclass(value, BaseEstimator)
    return is_estimator and value.__module__ == import_path.rpartition(".")[0]


def iter_targets(config: Any) -> Iterator[str]:
    """Yield every `_target_` of a config, including nested ones.

    Parameters
    ----------
    config : dict, list or scalar
    """
    if isinstance(config, dict):
        if "_target_" in config:
            yield str(config["_target_"])
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from iter_targets(item)


def _list_plugin_modules() -> set[str]:
    options = [*catalog.list_options("feature").values(), *catalog.list_options("method").values()]
    targets = iter_targets([option.config for option in options if option.is_usable])
    return {target.rpartition(".")[0] for target in targets if not target.startswith("milbench.")}
