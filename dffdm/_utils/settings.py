"""Reads a model's JSON settings into a typed dataclass, rejecting what is missing, mistyped or out of range."""

import dataclasses
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any, NamedTuple, TypeAliasType, Union, get_args, get_origin, get_type_hints

from dffdm.errors import ModelError, require


class Range(NamedTuple):
    """The inclusive range of a number, or of a tuple's length: `Annotated[int, Range(1, 8)]`."""

    minimum: float
    maximum: float


type Fraction = Annotated[float, Range(0, 1)]
_get_type_hints = cache(partial(get_type_hints, include_extras=True))


def parse_settings[T](
    annotation: type[T], value: Any, name: str = "settings", error: type[Exception] = ModelError
) -> T:
    """The inverse of `dataclasses.asdict`, for fields of numbers, strings, tuples, optionals and other dataclasses."""
    return _parse(annotation, value, name, partial(require, error=error))


def _parse(annotation: Any, value: Any, name: str, require: Callable[[object, str], None]) -> Any:
    if isinstance(annotation, TypeAliasType):
        return _parse(annotation.__value__, value, name, require)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        parsed, (minimum, maximum) = _parse(arguments[0], value, name, require), arguments[1]
        magnitude = len(parsed) if isinstance(parsed, tuple) else parsed
        require(minimum <= magnitude <= maximum, f"{name} must be from {minimum} to {maximum}, not {magnitude}")
        return parsed
    if origin is Union:
        return None if value is None else _parse(arguments[0], value, name, require)
    if origin is tuple:
        require(isinstance(value, list | tuple), f"{name} must be a list")
        item_types = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        require(len(item_types) == len(value), f"{name} must have {len(item_types)} items")
        return tuple(_parse(k, v, name, require) for k, v in zip(item_types, value, strict=True))
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        hints = _get_type_hints(annotation)
        required = {f.name for f in dataclasses.fields(annotation) if f.default is dataclasses.MISSING}
        require(isinstance(value, dict) and required <= value.keys() <= hints.keys(), f"{name} must have {list(hints)}")
        return annotation(
            **{key: _parse(hints[key], item, f"{name}.{key}".lstrip("."), require) for key, item in value.items()}
        )
    require(
        type(value) is annotation or (annotation is float and type(value) is int),
        f"{name} must be of type {annotation.__name__}",
    )
    return value
