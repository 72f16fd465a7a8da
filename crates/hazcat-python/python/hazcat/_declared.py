"""Records that are declared as dataclasses."""

from __future__ import annotations

import functools
import re
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numpy as np

from . import _native
from ._arrays import DLPACK, number_of
from ._errors import InvalidError
from ._header import Header
from ._records import HEADER, Build, Plan, Record, builder, each, numbers
from ._values import field_names

Class = TypeVar("Class", bound=type)

_SCALARS = {bool: "bool", int: "int64", float: "float64", str: "string"}
_ALIASES = {"byte": "uint8", "char": "uint8"}


def record(name: str) -> Callable[[Class], Class]:
    """Declares a dataclass as the record with this ROS name.

        @hazcat.record("acme_msgs/msg/Track")
        @dataclasses.dataclass
        class Track:
            label: str
            position: Annotated[list[float], "float64[3]"]
            history: list[numpy.float32]

    A field is a `bool`, `int`, `float`, `str`, `bytes`, NumPy's type of a number, `Header`, another
    record, or a `list` of those. `Annotated` gives any other type as a `.msg` file writes it, or only
    its brackets.
    """
    if not isinstance(name, str):
        raise InvalidError(
            'give the record a name, as in `@record("acme_msgs/msg/Track")`'
        )
    full_name = _native.Type.full_name(name)

    def declare(cls: Class) -> Class:
        if "__dataclass_fields__" not in vars(cls):
            raise InvalidError(f"put `@dataclass` between `@record` and {cls.__name__}")
        cls.__hazcat_record__ = full_name  # type: ignore[attr-defined]
        return cls

    return declare


def _build_header(values: tuple[tuple[int, int], str]) -> Header:
    (sec, nanosec), frame_id = values
    return Header(sec * 10**9 + nanosec, frame_id)


def is_record(cls: object) -> bool:
    """Whether this is a class of records."""
    return isinstance(cls, type) and (
        issubclass(cls, (Record, Header)) or "__hazcat_record__" in vars(cls)
    )


def plan_of(cls: type[Any], within: tuple[type, ...] = ()) -> Plan:
    """For a class of records, which is a field of those that it is `within`."""
    if issubclass(cls, Record):
        return cls._plan
    if issubclass(cls, Header):
        return Plan(HEADER, {}, _build_header)
    if cls in within:
        raise InvalidError(f"{cls.__name__} contains itself, which no record may")
    name, text = vars(cls)["__hazcat_record__"], ""
    texts: dict[str, str] = {}
    hints = typing.get_type_hints(cls, include_extras=True)
    builds: dict[str, Build | None] = {}
    for label in field_names(cls):
        try:
            spelling, builds[label] = _declare(hints[label], texts, (*within, cls))
        except InvalidError as error:
            raise InvalidError(f"{cls.__name__}.{label}: {error}") from None
        text += f"{spelling} {label}\n"
    return Plan(name, texts | {name: text}, builder(cls, builds))


def _declare(
    hint: Any, texts: dict[str, str], within: tuple[type, ...]
) -> tuple[str, Build | None]:
    """A field's type as a `.msg` file writes it. The records that it uses are added to `texts`."""
    given = ""
    if typing.get_origin(hint) is Annotated:
        hint, *notes = typing.get_args(hint)
        given = next((note for note in notes if isinstance(note, str)), "")
    container = typing.get_origin(hint) or hint
    is_list = container in (list, bytes, np.ndarray)
    item = hint
    if container is list:
        item = next(iter(typing.get_args(hint)), None)
    elif is_list:
        item = np.uint8 if container is bytes else None

    build, element = None, _SCALARS.get(item)
    if is_record(item):
        element, inner, build = plan_of(item, within)
        element = element.replace("/msg/", "/")
        texts.update(inner)
    elif item is not None and isinstance(item, type) and issubclass(item, np.number):
        element = number_of(item)
    spelt, brackets = re.split(r"(?=\[)|$", given, maxsplit=1)
    element = spelt or element
    if not element or "/" in element and not build or brackets and not is_list:
        raise InvalidError(
            f"a record cannot have {hint!r}{given and ' as ' + given}; see `help(hazcat.record)`"
        )
    if not is_list:
        return element, build

    number = _ALIASES.get(element, element)
    if number not in DLPACK or number == "bool":
        build = functools.partial(each, build) if build else None
    elif container is list:
        build = lambda data: np.frombuffer(data, number).tolist()
    elif container is np.ndarray:
        build = functools.partial(numbers, number)
    return element + (brackets or "[]"), build
