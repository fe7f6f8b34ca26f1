"""The stable names under which model files store classes and their attributes.

Never change or remove a stored name. After renaming or moving a class, edit its import path in
`STORED_CLASSES`. After renaming an attribute, add it to `STORED_ATTRIBUTES`.

A built-in plugin is stored under its config option, as `method/NAME` or `feature/NAME`, and a class
of a user's plugin under its import path.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from milbench.config.catalog import BUILTIN_CONFIG_DIRECTORY, Option

#: Stored name: import path. Base classes are listed so that attribute tables can refer to them.
STORED_CLASSES = {
    "capped_pca": "milbench.numerics.pca.CappedPCA",
    "classification": "milbench.tasks.classification.Classification",
    "encoder_method": "milbench.kernel_method.EncoderMethod",
    "forest": "milbench.numerics.trees.Forest",
    "gram_cox": "milbench.numerics.cox.GramCox",
    "gram_multilabel_svm": "milbench.numerics.gram.GramMultilabelSVM",
    "gram_ridge": "milbench.numerics.gram.GramRidge",
    "gram_svm": "milbench.numerics.gram.GramSVM",
    "instance_transformer": "milbench.methods.transform.InstanceTransformer",
    "kernel_expansion": "milbench.numerics.instance_kernel.KernelExpansion",
    "kernel_method": "milbench.kernel_method.KernelMethod",
    "linear_head": "milbench.numerics.linear_head.LinearHead",
    "method": "milbench.methods.method.Method",
    "model": "milbench.methods.model.Model",
    "multilabel": "milbench.tasks.multilabel.MultilabelClassification",
    "one_vs_rest": "milbench.methods.one_vs_rest.OneVsRest",
    "regression": "milbench.tasks.regression.Regression",
    "scaler": "milbench.numerics.scaler.Scaler",
    "survival": "milbench.tasks.survival.SurvivalAnalysis",
    "torch_method": "milbench.methods.deep.method.TorchMethod",
    "tuned": "milbench.methods.tuning.Tuned",
}

#: Stored class name: {stored attribute name: Python attribute name}. An entry also applies to
#: subclasses. An attribute without an entry is stored under its Python name.
STORED_ATTRIBUTES: dict[str, dict[str, str]] = {}


@cache
def list_stored_classes() -> dict[str, str]:
    """Return the import path of each of milbench's storable classes, by stored name."""
    import_paths = dict(STORED_CLASSES)
    for group in ("feature", "method"):
        for path in sorted((BUILTIN_CONFIG_DIRECTORY / group).glob("*.yaml")):
            option = Option(group, path.stem, (path,))
            import_paths[f"{group}/{path.stem}"] = option.config["_target_"]
    return import_paths


def get_stored_name(target: type | str) -> str:
    """Return the name under which a class is stored.

    Parameters
    ----------
    target : type or str
        The class or its import path.

    Returns
    -------
    str
    """
    path = target if isinstance(target, str) else f"{target.__module__}.{target.__name__}"
    return next((name for name, other in list_stored_classes().items() if other == path), path)


def get_import_path(stored_name: str) -> str:
    """Return the current import path of a stored class.

    Parameters
    ----------
    stored_name : str

    Returns
    -------
    str
    """
    return list_stored_classes().get(stored_name, stored_name)


def collect_inherited_entries[T](cls: type, table: Mapping[str, Mapping[str, T]]) -> dict[str, T]:
    """Merge a table's entries for a class and its base classes.

    Parameters
    ----------
    cls : type
    table : dict
        Entries by attribute name, by stored class name.

    Returns
    -------
    dict
    """
    entries: dict[str, T] = {}
    for base in reversed(cls.__mro__):
        entries |= table.get(get_stored_name(base), {})
    return entries


def rename_targets(config: Any, rename: Callable[[str], str]) -> Any:
    """Return a copy of `config` with every `_target_` renamed, including nested ones.

    Parameters
    ----------
    config : dict, list or scalar
    rename : callable
        Maps one name of a class to another.

    Returns
    -------
    dict, list or scalar
    """
    if isinstance(config, list):
        return [rename_targets(item, rename) for item in config]
    if not isinstance(config, dict):
        return config
    return {
        key: rename(value) if key == "_target_" else rename_targets(value, rename)
        for key, value in config.items()
    }
