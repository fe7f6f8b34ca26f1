"""Estimators as members of a zip archive, without pickle.

`estimator.json` holds the object tree. Lists and JSON scalars stand for themselves, and any other
value is a JSON object with one of these keys:

- `tuple`: its items. `dict`: its pairs of key and value.
- `array`, `scalar`: the .npy member that holds a NumPy array or scalar.
- `class`: the stored name of a trusted class, beside the instance's `attributes`.
- `skops`: the member that holds any other value, in skops' format.

skops is imported only for the last kind, because importing it also imports PyTorch.
"""

import io
import json
from collections.abc import Collection
from functools import cache
from pkgutil import resolve_name
from typing import Any
from zipfile import ZipFile

import numpy as np

from milbench.errors import MilbenchError
from milbench.persistence.stored_names import (
    STORED_ATTRIBUTES,
    collect_inherited_entries,
    get_import_path,
    get_stored_name,
)
from milbench.persistence.trust import (
    find_untrusted_types,
    is_sklearn_estimator,
    require_trusted_types,
)

ESTIMATOR_MEMBER = "estimator.json"
SERIALIZATION_ADVICE = (
    "Keep what fit learns in arrays, numbers, lists, dicts and classes of its own file. To hold an "
    "nn.Module, inherit from milbench.TorchMethod, which saves it."
)


class EstimatorArchive:
    """Writes an estimator to a zip archive, or reads one from it.

    Parameters
    ----------
    archive : ZipFile
    extra_trusted : collection of str
        Modules whose classes are trusted besides those of milbench and of installed plugins.
    """

    def __init__(self, archive: ZipFile, extra_trusted: Collection[str] = ()) -> None:
        self._archive = archive
        self._extra_trusted = extra_trusted
        # Holding each array keeps its id from being reused.
        self._written_arrays: dict[int, tuple[str, Any]] = {}
        self._read_array = cache(lambda member: np.load(io.BytesIO(archive.read(member))))
        self._is_trusted = cache(
            lambda path: (
                is_sklearn_estimator(path) or not find_untrusted_types([path], extra_trusted)
            )
        )

    def write(self, estimator: Any) -> None:
        """Write `estimator`, or raise MilbenchError if `read` could not restore it safely.

        Parameters
        ----------
        estimator : object
        """
        try:
            tree = self._encode(estimator)
        except OSError:
            raise
        except Exception as error:  # skops raises many types, for example for a tensor
            raise MilbenchError(
                f"The fitted method cannot be stored safely: {error}. {SERIALIZATION_ADVICE}"
            ) from error
        self._archive.writestr(ESTIMATOR_MEMBER, json.dumps(tree))

    def read(self) -> Any:
        """Return the estimator, or raise UntrustedTypeError if it names an untrusted type."""
        return self._decode(json.loads(self._archive.read(ESTIMATOR_MEMBER)))

    def _encode(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls in (bool, int, float, str):
            return value
        if cls is list:
            return [self._encode(item) for item in value]
        if cls is tuple:
            return {"tuple": self._encode(list(value))}
        if cls is dict:
            return {"dict": [self._encode(list(pair)) for pair in value.items()]}
        if cls in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            return {"array": self._write_array(value)}
        if isinstance(value, np.generic):
            return {"scalar": self._write_array(value)}
        state = _get_plain_state(value)
        stored_name = get_stored_name(cls)
        if state is None or not self._is_trusted(get_import_path(stored_name)):
            return {"skops": self._write_skops(value)}
        python_names = collect_inherited_entries(cls, STORED_ATTRIBUTES)
        stored_names = {python: stored for stored, python in python_names.items()}
        attributes = {stored_names.get(key, key): self._encode(state[key]) for key in state}
        return {"class": stored_name, "attributes": attributes}

    def _decode(self, node: Any) -> Any:
        match node:
            case list():
                return [self._decode(item) for item in node]
            case {"tuple": items}:
                return tuple(self._decode(items))
            case {"dict": pairs}:
                return dict(self._decode(pairs))
            case {"array": member}:
                return self._read_array(member)
            case {"scalar": member}:
                return self._read_array(member)[()]
            case {"skops": member}:
                return load_skops(self._archive.read(member), self._extra_trusted)
            case {"class": stored_name, "attributes": attributes}:
                return self._create_instance(get_import_path(stored_name), attributes)
            case dict():
                raise ValueError(f"{ESTIMATOR_MEMBER} has a node with the keys {list(node)}")
        return node

    def _create_instance(self, import_path: str, attributes: dict[str, Any]) -> Any:
        if not self._is_trusted(import_path):
            require_trusted_types([import_path])
        cls = resolve_name(":".join(import_path.rsplit(".", 1)))
        python_names = collect_inherited_entries(cls, STORED_ATTRIBUTES)
        state = {python_names.get(key, key): self._decode(attributes[key]) for key in attributes}
        instance = object.__new__(cls)
        if hasattr(instance, "__setstate__"):
            instance.__setstate__(state)
        else:
            vars(instance).update(state)
        return instance

    def _write_array(self, array: np.ndarray | np.generic) -> str:
        if id(array) not in self._written_arrays:
            member = f"arrays/{len(self._written_arrays)}.npy"
            with self._archive.open(member, "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
            self._written_arrays[id(array)] = (member, array)
        return self._written_arrays[id(array)][0]

    def _write_skops(self, value: Any) -> str:
        import skops.io

        data = skops.io.dumps(value)
        require_trusted_types(skops.io.get_untrusted_types(data=data), self._extra_trusted)
        member = f"objects/{len(self._archive.infolist())}.skops"
        self._archive.writestr(member, data)
        return member


def load_skops(data: bytes, extra_trusted: Collection[str] = ()) -> Any:
    """Load a skops archive, or raise UntrustedTypeError if it names an untrusted type.

    Parameters
    ----------
    data : bytes
    extra_trusted : collection of str
        Further modules whose classes are trusted.

    Returns
    -------
    object
    """
    import skops.io

    types = skops.io.get_untrusted_types(data=data)
    require_trusted_types(types, extra_trusted)
    return skops.io.loads(data, trusted=types)


def serialize_estimator(estimator: Any, extra_trusted: Collection[str] = ()) -> bytes:
    """Encode an estimator as a model file does.

    Parameters
    ----------
    estimator : object
    extra_trusted : collection of str
        Further modules whose classes are trusted.

    Returns
    -------
    bytes
    """
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        EstimatorArchive(archive, extra_trusted).write(estimator)
    return buffer.getvalue()


def deserialize_estimator(data: bytes, extra_trusted: Collection[str] = ()) -> Any:
    """Decode the result of `serialize_estimator`.

    Parameters
    ----------
    data : bytes
    extra_trusted : collection of str
        Further modules whose classes are trusted.

    Returns
    -------
    object
    """
    with ZipFile(io.BytesIO(data)) as archive:
        return EstimatorArchive(archive, extra_trusted).read()


def _get_plain_state(value: Any) -> dict[str, Any] | None:
    """Return the attributes of `value`, or None if they are not enough to restore it."""
    hooks = ("__new__", "__reduce__", "__reduce_ex__")
    if any(getattr(type(value), hook) is not getattr(object, hook) for hook in hooks):
        return None
    state = value.__getstate__() or {}
    return state if isinstance(state, dict) and all(type(key) is str for key in state) else None
