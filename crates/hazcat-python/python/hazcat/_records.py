"""The classes of records whose definitions are found by name, or come with a message."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from . import _native
from ._arrays import DLPACK
from ._errors import InvalidError

# Makes a field's value of what the native part decodes: a tuple for a record, bytes for numbers.
Build = Callable[[Any], Any]

HEADER = "std_msgs/msg/Header"

# The directories of the packages that were added, by their names.
_packages: dict[str, str] = {}


class Plan(NamedTuple):
    """What is known of a class of records."""

    name: str
    # The `.msg` text of it and of the records within it, by their names.
    texts: dict[str, str]
    build: Build


class Record:
    """The base of the classes that `record_type` makes.

    Fields are attributes, which the constructor takes by name. Those left out get their defaults.
    A list of numbers is a NumPy array, and constants are attributes of the class.
    """

    _plan: ClassVar[Plan]
    _defaults: ClassVar[dict[str, Callable[[], Any]]]

    def __init__(self, /, **fields: Any) -> None:
        if unknown := fields.keys() - self._defaults:
            raise TypeError(
                f"{self._plan.name} has no field {min(unknown)!r}, only {[*self._defaults]}"
            )
        for name, default in self._defaults.items():
            vars(self)[name] = fields[name] if name in fields else default()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Record) or other._plan.name != self._plan.name:
            return NotImplemented
        ours, theirs = vars(self), vars(other)
        return ours.keys() == theirs.keys() and all(
            np.array_equal(value, theirs[name]) for name, value in ours.items()
        )

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._plan.name, self._plan.texts), vars(self)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


def add_package(name: str, directory: str | os.PathLike[str]) -> None:
    """Makes the types in `directory/msg` and `directory/srv` known, as `name/msg/...`.

    The standard types, and those of a sourced ROS 2 workspace, are known without this.
    """
    _native.Type.names_in(name, directory)
    _packages[name] = os.path.abspath(directory)


def record_type(name: str) -> type[Record]:
    """The class of a ROS type, such as `geometry_msgs/msg/Twist` or `std_srvs/srv/SetBool_Request`."""
    return class_of(named_type(name))


def named_type(name: str) -> _native.Type:
    """The type of a topic that carries this ROS type."""
    return _native.Type.named(name, [*_packages.items()])


def class_of(of: _native.Type) -> type[Record]:
    """The class of a type that has a definition."""
    definitions = {it[0]: it for it in of.definitions()}
    if not definitions:
        raise InvalidError(
            f"the publisher does not say what a {of.name} has; name its type in the subscriber"
        )

    @functools.cache
    def make(name: str) -> type[Record]:
        _, text, fields, constants = definitions[name]
        inner = {it[1]: make(it[1]) for it in fields if it[1] in definitions}
        texts = {name: text}
        for cls in inner.values():
            texts |= cls._plan.texts
        key = name, frozenset(texts.items())
        if key not in _classes:
            _classes[key] = _new_class(name, texts, fields, constants, inner)
        return _classes[key]

    return make(next(iter(definitions)))


# One class for each definition, so that `isinstance` works whichever way it was found.
_classes: dict[object, type[Record]] = {}


def _new_class(
    name: str,
    texts: dict[str, str],
    fields: Sequence[tuple[str, str, int | None, list[Any] | None]],
    constants: Sequence[tuple[str, Any]],
    inner: dict[str, type[Record]],
) -> type[Record]:
    defaults: dict[str, Callable[[], Any]] = {}
    builds: dict[str, Build | None] = {}
    for label, element, length, default in fields:
        blank: Callable[[], Any] = inner.get(element) or _blank(element)
        build = inner[element]._plan.build if element in inner else None
        if length is None:
            defaults[label] = functools.partial(_first, default) if default else blank
        elif element in DLPACK and element != "bool":
            defaults[label] = functools.partial(
                np.array, default or [0] * length, element
            )
            build = functools.partial(numbers, element)
        else:
            defaults[label] = functools.partial(_list, default, blank, length)
            build = functools.partial(each, build) if build else None
        builds[label] = build
    # A peer chooses these names, which must not replace the class's own.
    public = {label: value for label, value in constants if not label.startswith("_")}
    cls: type[Record] = type(name.rpartition("/")[2], (Record,), public)
    cls.__module__, cls.__doc__ = "hazcat", f"{name}\n\n{texts[name]}"
    cls._defaults, cls._plan = defaults, Plan(name, texts, builder(cls, builds))
    return cls


def _blank(element: str) -> Callable[[], Any]:
    return {"b": bool, "s": str, "f": float}.get(element[0], int)


def _first(values: list[Any]) -> Any:
    return values[0]


def _list(
    default: list[Any] | None, blank: Callable[[], Any], length: int
) -> list[Any]:
    return [*default] if default else [blank() for _ in range(length)]


def numbers(number: str, data: bytes) -> Any:
    return np.frombuffer(data, number).copy()


def each(build: Build, items: list[Any]) -> list[Any]:
    return [*map(build, items)]


def builder(cls: type, builds: dict[str, Build | None]) -> Build:
    """Makes instances as `pickle` does, without their constructor."""
    fields, new, assign = [*builds.items()], object.__new__, object.__setattr__

    def build(values: tuple[Any, ...]) -> Any:
        instance: Any = new(cls)
        for (name, inner), value in zip(fields, values):
            assign(instance, name, inner(value) if inner else value)
        return instance

    return build


def _unpickle(name: str, texts: dict[str, str]) -> Record:
    return object.__new__(class_of(_native.Type.declared(name, texts)))
