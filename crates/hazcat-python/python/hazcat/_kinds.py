"""Finds the kind of a type that a user names, or that a publisher announces."""

from __future__ import annotations

import typing
from typing import Any

import numpy as np

from . import _declared, _native, _records
from ._bulk import CloudKind, Image, ImageKind, PointCloud2, Tensor, TensorKind
from ._errors import InvalidError
from ._kind import BYTE, Kind
from ._plain import PlainKind, plain_type
from ._record_kind import RecordKind

_BUILT_IN: dict[object, Kind] = {
    marker: kind(of)
    for marker, kind, of in zip(
        (Image, PointCloud2, Tensor),
        (ImageKind, CloudKind, TensorKind),
        _native.Type.built_in(),
    )
}


def _built_in(of: _native.Type) -> Kind | None:
    return next(
        (it for it in _BUILT_IN.values() if it.identity[0] == of.identity[0]), None
    )


def declared(what: Any) -> Kind:
    """The kind that a user names as an endpoint's type."""
    if isinstance(what, str):
        of = _records.named_type(what)
        return _built_in(of) or RecordKind(of)
    if _declared.is_record(what):
        name, texts, _ = _declared.plan_of(what)
        of = _native.Type.declared(name, texts)
        return _built_in(of) or RecordKind(of, what)
    if isinstance(what, type) and what in _BUILT_IN:
        return _BUILT_IN[what]
    element, is_single = what, True
    if what is bytes:
        element, is_single = BYTE, False
    elif typing.get_origin(what) is list:
        element, is_single = typing.get_args(what)[0], False
    is_number = isinstance(element, type) and issubclass(
        element, (int, float, np.number)
    )
    if not is_number and not isinstance(element, np.dtype):
        raise InvalidError(
            f"{what!r} is no type of message; give Image, PointCloud2, Tensor, bytes, a type of "
            "number, a `hazcat.struct`, a list of those two, a `hazcat.record`, or a ROS type's name"
        )
    dtype = np.dtype(element)
    return PlainKind(plain_type(dtype, is_single), dtype, is_single)


def announced(of: _native.Type) -> Kind:
    """The kind of a publisher's type, for a subscriber that has named none."""
    kind = _announced.get(of.identity)
    if kind is None:
        # Peers choose these types, so only some are remembered.
        if len(_announced) >= 256:
            _announced.clear()
        kind = _announced[of.identity] = _built_in(of) or _describe(of)
    return kind


_announced: dict[object, Kind] = {}


def _describe(of: _native.Type) -> Kind:
    if of.info_layout == "CDR":
        return RecordKind(of)
    elements, is_single = of.elements()
    try:
        return PlainKind(of, np.dtype(elements), is_single)
    except (TypeError, ValueError):
        # NumPy refuses some layouts, such as one of over 2 GiB.
        return Kind(of)
