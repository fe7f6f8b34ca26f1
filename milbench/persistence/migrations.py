"""The migration of models of formats 1 and 2, which hold the whole estimator in one skops archive.

The tables map those formats to the stored names of format 3, so they do not change when a Python
name does. An entry for a class also applies to its subclasses, including those of users' plugins.
"""

import io
import json
from collections.abc import Callable
from typing import Any
from zipfile import ZipFile

import numpy as np

from milbench.persistence.serialization import load_skops
from milbench.persistence.stored_names import (
    STORED_ATTRIBUTES,
    collect_inherited_entries,
    get_stored_name,
    list_stored_classes,
    rename_targets,
)
from milbench.tasks.classification import Classification

type State = dict[str, Any]

SKOPS_MEMBER = "model.skops"
SKOPS_SCHEMA_MEMBER = "schema.json"
FORMAT_1_LAYERS = ("embed.0", "embed.3", "embed.6", "attend.V", "attend.U", "attend.w", "classify")

#: Old class name: stored name. Any other matches its stored name but for case and underscores.
RENAMED_CLASSES = {"Expansion": "kernel_expansion"}

#: Stored class name: {old attribute name: stored attribute name}.
RENAMED_ATTRIBUTES = {
    "model": {"seen_": "trained_outputs_"},
    "linear_head": {"centre_": "center_"},
    "torch_method": {"centre_": "center_"},
    "kernel_method": {"svm_": "head_"},
    "encoder_method": {"centre_": "center_", "spread_": "total_variance_"},
    "method/bow": {"svm_": "head_"},
    "method/citation_knn": {"reach_": "citation_radii_", "ballots_": "vote_weights_"},
    "method/dlmil": {"svm_": "head_", "planes_": "hyperplanes_"},
    "method/fisher": {"svm_": "head_", "parts_": "encoders_"},
    "method/mind": {"typical_": "fill_distances_"},
    "method/nsk": {"own_": "self_kernels_"},
    "method/vlad": {"svm_": "head_", "parts_": "encoders_"},
}


#: Stored class name: {stored attribute name: the value that it implicitly has in format 1}.
DEFAULT_ATTRIBUTES: dict[str, State] = {
    "model": {"keeps_probabilities_": False},
    "one_vs_rest": {"witness_class": None},
    "method/mind": {"directed": False},
    "method/dlmil": {
        "embedding": "paper",
        "embedding_": "paper",
        "min_alpha": 1e-4,
        "max_alpha": 1e-2,
        "selection_C": 100.0,
        "margin": 1.0,
        "hyperplanes_": None,
    },
}

#: Stored feature name: the parameters with which it extracts what it did for these formats.
FEATURE_PARAMETERS = {"feature/pretrained": {"version": 1}}


def _create_task(state: State) -> Classification:
    return Classification(tuple(np.asarray(state.get("classes_", ())).tolist()))


def _convert_weights(state: State) -> dict[str, np.ndarray]:
    """Convert format 1's list of transposed weights and biases to a state dict."""
    arrays = state["weights_"]
    if isinstance(arrays, dict):
        return arrays
    *embedding, gates, attention, classifier = zip(arrays[::2], arrays[1::2], strict=True)
    split_gates = zip(np.hsplit(gates[0], 2), np.hsplit(gates[1], 2), strict=True)
    layers = [*embedding, *split_gates, attention, classifier]
    weights = {}
    for name, (weight, bias) in zip(FORMAT_1_LAYERS, layers, strict=True):
        weights[f"{name}.weight"] = weight.T.copy()
        weights[f"{name}.bias"] = bias.copy()
    del weights["attend.w.bias"]  # a softmax ignores it
    return weights


#: Stored class name: {stored attribute name: function of the renamed state}, for fitted objects.
COMPUTED_ATTRIBUTES: dict[str, dict[str, Callable[[State], Any]]] = {
    "model": {"task": lambda state: Classification(tuple(range(state.pop("n_classes"))))},
    "method": {"task_": _create_task},
    "torch_method": {
        "weights_": _convert_weights,
        "empty_logits_": lambda state: state.get("empty_logits_", np.zeros(len(state["classes_"]))),
    },
}


def migrate_model(archive: ZipFile, manifest: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Read a model of format 1 or 2 as if it had the current format.

    Parameters
    ----------
    archive : ZipFile
        The model file.
    manifest : dict
        Its manifest, as stored.

    Returns
    -------
    estimator : Model
    manifest : dict
    """
    estimator = load_skops(_rename_skops_classes(archive.read(SKOPS_MEMBER)))
    _migrate_attributes(estimator, {})
    manifest = rename_targets(manifest, migrate_import_path)
    if feature := manifest["config"].get("feature"):
        feature |= FEATURE_PARAMETERS.get(get_stored_name(feature["_target_"]), {})
    columns = manifest.pop("columns", None)
    schema = {"bag_locator": columns} if columns else None
    return estimator, manifest | {"task": Classification.name, "schema": schema}


def migrate_import_path(import_path: str) -> str:
    """Return the current import path of a class that an older model or run names.

    Parameters
    ----------
    import_path : str
        For milbench's own classes only the class name counts. Other paths are returned unchanged.

    Returns
    -------
    str
    """
    current_paths = list_stored_classes()
    if not import_path.startswith("milbench.") or import_path in current_paths.values():
        return import_path
    class_name = import_path.rpartition(".")[2]
    key = RENAMED_CLASSES.get(class_name, class_name).replace("_", "").lower()
    for stored_name, current_path in current_paths.items():
        if stored_name.rpartition("/")[2].replace("_", "") == key:
            return current_path
    return import_path


def _rename_skops_classes(data: bytes) -> bytes:
    def rename_class(node: dict[str, Any]) -> dict[str, Any]:
        if "__loader__" in node:
            import_path = migrate_import_path(f"{node['__module__']}.{node['__class__']}")
            node["__module__"], _, node["__class__"] = import_path.rpartition(".")
        return node

    buffer = io.BytesIO()
    with ZipFile(io.BytesIO(data)) as source, ZipFile(buffer, "w") as destination:
        for member in source.namelist():
            content = source.read(member)
            if member == SKOPS_SCHEMA_MEMBER:
                content = json.dumps(json.loads(content, object_hook=rename_class)).encode()
            destination.writestr(member, content)
    return buffer.getvalue()


def _migrate_attributes(value: Any, visited: dict[int, Any]) -> None:
    """Apply the attribute tables to `value` and to all objects that it holds, in place."""
    if id(value) in visited:
        return
    visited[id(value)] = value
    if isinstance(value, dict | list | tuple | set):
        for item in value.values() if isinstance(value, dict) else value:
            _migrate_attributes(item, visited)
    elif isinstance(getattr(value, "__dict__", None), dict):
        state = vars(value)
        _migrate_attributes(state, visited)
        _rename_keys(state, collect_inherited_entries(type(value), RENAMED_ATTRIBUTES))
        if any(name.endswith("_") for name in state):  # scikit-learn's convention for "fitted"
            computed = collect_inherited_entries(type(value), COMPUTED_ATTRIBUTES)
            state.update({name: compute(state) for name, compute in computed.items()})
        state.update(collect_inherited_entries(type(value), DEFAULT_ATTRIBUTES) | state)
        _rename_keys(state, collect_inherited_entries(type(value), STORED_ATTRIBUTES))


def _rename_keys(state: State, new_names: dict[str, str]) -> None:
    state.update({new_names[name]: state.pop(name) for name in state.keys() & new_names.keys()})
