"""Bytes, numbers and plain structs, as Rust's `#[derive(Message)]` declares them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._arrays import Array, DType
from ._errors import InvalidError
from ._header import Header
from ._kind import BYTE, Extent, Kind, Lend, filled, no_options, remembered
from ._loan import Loan
from ._sources import is_foreign, source_of

if TYPE_CHECKING:
    from ._loan_mut import LoanMut

_NUMBERS = {"u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"}


def struct(name: str, fields: Sequence[Any], *, align: int | None = None) -> DType:
    """Declares a plain struct, which is never copied and may lie on a GPU.

    It meets the Rust struct of the same name and fields. The result is a NumPy dtype:

        Pose = hazcat.struct("Pose", [("position", "float64", 3), ("yaw", "float64")])

    `fields` is what `numpy.dtype` takes: numbers, arrays and other structs, with no padding between
    them. `align` is for a struct that Rust declares with `repr(align)` or `repr(packed)`.
    """
    if not re.fullmatch(r"[\w/]+", name):
        raise InvalidError(f"use letters, digits, `_` and `/` in a name, not {name!r}")
    dtype = np.dtype(list(fields))
    if not dtype.itemsize:
        raise InvalidError(f"{name} has no bytes; give it a field")
    end, widest = 0, 1
    for label in dtype.names or ():
        if not re.fullmatch(r"\w+", label):
            raise InvalidError(f"use letters, digits and `_` in a field, not {label!r}")
        needed = min(_describe(dtype[label])[2], align or 2**31)
        if end % needed:
            raise _padding(name, f"before `{label}`")
        end, widest = end + dtype[label].itemsize, max(widest, needed)
    if end % (align or widest):
        raise _padding(name, "at its end")
    return np.dtype(list(fields), metadata={"hazcat": (name, align or widest)})


def _padding(name: str, where: str) -> InvalidError:
    return InvalidError(
        f"{name} would have padding {where}; put wider fields first, or fill the gap with a field "
        "such as ('_pad', 'uint8', N)"
    )


def _describe(dtype: DType) -> tuple[str, str, int]:
    """The name, the layout and the alignment, as Rust has them."""
    if dtype.subdtype:
        name, layout, align = _describe(dtype.subdtype[0])
        for size in reversed(dtype.shape):
            name, layout = f"[{name}; {size}]", f"[{layout}; {size}]"
        return name, layout, align
    if dtype.names is not None:
        metadata: Any = dtype.metadata
        if "hazcat" not in (metadata or ()):
            raise InvalidError(f"{dtype} has no name; declare it with `hazcat.struct`")
        name, align = metadata["hazcat"]
        fields = (f"{label}: {_describe(dtype[label])[1]}" for label in dtype.names)
        return name, f"{name} {{ {', '.join(fields)} }}", align
    if not dtype.isnative or f"{dtype.kind}{dtype.itemsize}" not in _NUMBERS:
        raise InvalidError(
            f"{dtype} is not plain data; use sized numbers in this machine's byte order, "
            "or declare a record"
        )
    name = f"{dtype.kind}{8 * dtype.itemsize}"
    return name, name, dtype.itemsize


def plain_type(dtype: DType, is_single: bool) -> _native.Type:
    """The type of a topic whose messages have one such element, or any number."""
    name, layout, align = _describe(dtype)
    return _native.Type.plain(name, layout, dtype.itemsize, align, is_single)


class PlainKind(Kind):
    """One number or struct, or any number of them."""

    def __init__(self, of: _native.Type, dtype: DType, is_single: bool) -> None:
        super().__init__(of)
        self.dtype, self.is_single, self.size = dtype, is_single, dtype.itemsize
        self.one = Array.packed(dtype, ())
        self.is_bytes = dtype == BYTE and not is_single

    def loan(self, count: int | None = None) -> Extent:
        if count is None and self.is_single:
            return b"", self.size
        if count is None or self.is_single or count < 0:
            needs = "no arguments" if self.is_single else "a length, as in `loan(100)`"
            raise InvalidError(f"a loan of {self.type.name} takes {needs}")
        return b"", count * self.size

    def array(self, info: bytes, size: int) -> Array:
        return self.one if self.is_single else _list_of(self.dtype, size // self.size)

    def truncated(self, info: bytes, size: int, count: int) -> Extent:
        if self.is_single:
            return super().truncated(info, size, count)
        return info, count * self.size

    def fill(
        self, lend: Lend, value: Any, header: Header | None, **options: Any
    ) -> LoanMut:
        no_options(**options)
        if (
            self.is_bytes
            and not is_foreign(value)
            and not isinstance(value, (list, tuple))
        ):
            if isinstance(value, str):
                raise InvalidError("this topic takes bytes; send `text.encode()`")
            data = memoryview(value)
            if data.itemsize != 1:
                raise InvalidError(
                    f"this topic takes bytes, not items of {data.itemsize} bytes each; send "
                    '`array.view("uint8")` for their bytes, or `array.astype("uint8")` for their values'
                )
            loan = lend(b"", data.nbytes)
            loan._fill_from_buffer(data if data.c_contiguous else data.tobytes())
            return loan
        if isinstance(value, (bytes, bytearray)) and self.one.dtype != BYTE:
            raise InvalidError(
                f"this topic takes {self.type.name}, not bytes; send `numpy.frombuffer(data, dtype)`"
            )
        if self.dtype.names:
            value = _with_names(value, self.dtype.names, self.is_single)
        if hasattr(value, "__dlpack__") or isinstance(value, np.void):
            source = source_of(value)
            count = 1 if self.is_single else (*source.shape, 0)[0]
            wanted = self.array(b"", count * self.size)
            is_struct = (
                not wanted.number and getattr(value, "dtype", None) == wanted.dtype
            )
            if source.shape == wanted.shape and (
                is_struct or source.number == wanted.number
            ):
                return filled(lend, (b"", count * self.size), source)
        # Each number is checked, and converted.
        return super().fill(lend, value, header)

    def read(self, message: Loan) -> Any:
        if self.is_bytes:
            return bytes(message._on_cpu()._view())
        array = super().read(message)
        if array.dtype.names:
            return array.view(np.recarray)[()]
        return array if array.ndim else array.item()


def _with_names(value: Any, names: tuple[str, ...], is_single: bool) -> Any:
    """As in NumPy, a tuple of a struct's fields stands for that struct."""
    if not is_single and isinstance(value, (list, tuple)):
        return [_with_names(it, names, True) for it in value]
    is_struct = isinstance(value, tuple) and len(value) == len(names)
    return dict(zip(getattr(value, "_fields", names), value)) if is_struct else value


@remembered
def _list_of(dtype: DType, count: int) -> Array:
    return Array.packed(dtype, (count,))
