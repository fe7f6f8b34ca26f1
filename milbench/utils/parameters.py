"""Validation of a plugin's parameters against the annotations of its constructor."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError

from milbench.errors import MilbenchError, format_suggestion

# Ranges for constructor annotations. `Literal[...]` lists the choices of a text parameter.
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(gt=0, le=1)]

_PYDANTIC_CONFIG = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)


@cache
def get_init_parameters(cls: type) -> dict[str, inspect.Parameter]:
    """Return the parameters of a constructor, without `*args` and `**kwargs`.

    Parameters
    ----------
    cls : type

    Returns
    -------
    dict of str to inspect.Parameter
    """
    try:
        signature = inspect.signature(cls, eval_str=True)
    except NameError:  # an annotation that only a type checker can resolve
        signature = inspect.signature(cls)
    return {
        name: parameter
        for name, parameter in signature.parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


@cache
def _create_validator(cls: type, name: str) -> TypeAdapter[Any]:
    annotation = get_init_parameters(cls)[name].annotation
    if annotation is inspect.Parameter.empty or isinstance(annotation, str):
        return TypeAdapter(Any)
    try:
        return TypeAdapter(annotation, config=_PYDANTIC_CONFIG)
    except PydanticUserError:  # a dataclass or model has its own config
        return TypeAdapter(annotation)


def validate_parameters(cls: type, values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Convert parameters to their annotated types, or raise a MilbenchError for an invalid one.

    Parameters
    ----------
    cls : type
        The class whose constructor has the annotations.
    values : mapping
        The parameter values by name.
    prefix : str
        The parameters' config key, such as "method", for error messages. It may be empty.

    Returns
    -------
    dict
        The converted values.
    """
    valid_names = list(get_init_parameters(cls))
    converted = {}
    if prefix:
        prefix += "."
    for name, value in values.items():
        if name not in valid_names:
            raise MilbenchError(
                f"{prefix}{name} is not a parameter of {cls.__name__}. "
                f"{format_suggestion(name, valid_names)}"
            )
        try:
            converted[name] = _create_validator(cls, name).validate_python(value)
        except ValidationError as error:
            expected = (e["msg"].removeprefix("Input should be ") for e in error.errors())
            raise MilbenchError(
                f"{prefix}{name}={value!r} is not valid: expected "
                f"{' or '.join(dict.fromkeys(expected))}."
            ) from None
    return converted
