"""Conversion between objects and configs with a `_target_` key."""

from functools import partial
from inspect import isroutine
from pathlib import PurePath
from pkgutil import resolve_name
from typing import Any

import numpy as np

from milbench.errors import MilbenchError
from milbench.utils.fingerprint import compute_callable_digest
from milbench.utils.parameters import get_init_parameters, validate_parameters


def import_target(target: str) -> type:
    """Import a class, or raise a MilbenchError with the cause.

    Parameters
    ----------
    target : str
        The dotted path of the class.

    Returns
    -------
    type
    """
    try:
        return resolve_name(":".join(target.rsplit(".", 1)))
    except MilbenchError:  # such as an extra that is not installed
        raise
    except Exception as error:
        raise MilbenchError(f"Cannot import {target}: {type(error).__name__}: {error}") from error


def build_object(config: dict[str, Any], prefix: str) -> Any:
    """Instantiate a config's `_target_` with validated parameters, recursively.

    Parameters
    ----------
    config : dict
        `_target_` and the constructor's parameters, which may be such configs themselves.
    prefix : str
        The config's key, such as "method", for error messages.

    Returns
    -------
    object
    """

    def build_value(value: Any, key: str) -> Any:
        if isinstance(value, dict) and "_target_" in value:
            return build_object(value, f"{prefix}.{key}")
        return [build_value(item, key) for item in value] if isinstance(value, list) else value

    cls = import_target(config["_target_"])
    values = {key: build_value(value, key) for key, value in config.items() if key != "_target_"}
    for name, parameter in get_init_parameters(cls).items():
        if parameter.default is parameter.empty and name not in values:
            raise MilbenchError(f"{cls.__name__} needs {prefix}.{name}=...")
    return cls(**validate_parameters(cls, values, prefix))


def describe_object(value: Any) -> Any:
    """Convert a plugin or parameter to plain data; the inverse of `build_object`.

    Parameters
    ----------
    value : object

    Returns
    -------
    object
        JSON-serialisable data, in which a callable is represented by its name and digest.
    """
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [describe_object(item) for item in value]
    if isinstance(value, dict):
        return {str(key): describe_object(item) for key, item in value.items()}
    if isroutine(value) or isinstance(value, type | partial | np.ufunc):
        name = getattr(value, "__name__", type(value).__name__)
        return f"{name}#{compute_callable_digest(value)[:12]}"
    if not hasattr(value, "__dict__") or isinstance(value, PurePath):
        return str(value)
    cls: type = type(value)
    if missing := [name for name in get_init_parameters(cls) if not hasattr(value, name)]:
        raise MilbenchError(
            f"{cls.__name__}.__init__ must store {missing[0]} as self.{missing[0]}."
        )
    parameters = {name: describe_object(getattr(value, name)) for name in get_init_parameters(cls)}
    return {"_target_": f"{cls.__module__}.{cls.__qualname__}"} | parameters
