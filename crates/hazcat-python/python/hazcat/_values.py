"""Users' values, as the dictionaries, lists and numbers that the native part encodes."""

from __future__ import annotations

import array
import functools
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _native
from ._arrays import number_of
from ._errors import InvalidError
from ._header import Header
from ._records import Record


def _field_names(cls: Any) -> tuple[str, ...]:
    import dataclasses

    return tuple(field.name for field in dataclasses.fields(cls))


field_names: Callable[[Any], tuple[str, ...]] = functools.cache(_field_names)


def with_defaults(cls: type, value: Any) -> Any:
    """A dictionary for a dataclass, with that class's defaults for the fields that it leaves out."""
    import dataclasses

    if not isinstance(value, Mapping) or not dataclasses.is_dataclass(cls):
        return value
    filled, hints = dict(value), _hints(cls)
    for field in dataclasses.fields(cls):
        hint, given = hints[field.name], value.get(field.name, {})
        if field.name not in value and field.default is not dataclasses.MISSING:
            filled[field.name] = field.default
        elif field.name not in value and callable(field.default_factory):
            filled[field.name] = field.default_factory()
        elif dataclasses.is_dataclass(hint):
            filled[field.name] = with_defaults(hint, given)  # type: ignore[arg-type]
        elif typing.get_origin(hint) is list and isinstance(given, (list, tuple)):
            filled[field.name] = [with_defaults(hint.__args__[0], it) for it in given]
    return filled


_hints = functools.cache(typing.get_type_hints)


def simplify(value: Any) -> Any:
    """Any value that the native part cannot encode, as one that it can."""
    if isinstance(value, Record):
        return vars(value)
    if hasattr(cls := type(value), "__dataclass_fields__"):
        return {name: getattr(value, name) for name in field_names(cls)}
    if isinstance(value, Header):
        return value._as_record()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (bytes, bytearray)):
        return _native.Numbers("uint8", bytes(value))
    if isinstance(value, (array.array, memoryview)):
        value = np.asarray(value)
    if isinstance(value, (np.ndarray, np.void)) and value.dtype.names:
        names = value.dtype.names
        return (
            [*np.asarray(value)]
            if value.ndim
            else {name: value[name] for name in names}
        )
    is_list = isinstance(value, np.ndarray) and value.ndim == 1
    if is_list and value.dtype.isnative and value.dtype.kind in "uif":
        return _native.Numbers(number_of(value.dtype), value.tobytes())
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Sequence):
        return [*value]
    raise InvalidError(
        f"a message cannot have {value!r}; give numbers, text, lists, dictionaries or records"
    )
