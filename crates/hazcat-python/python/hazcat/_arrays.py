"""How a message's bytes are arranged as an array."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ._errors import InvalidError

DType: TypeAlias = "np.dtype[Any]"
NDArray: TypeAlias = "np.ndarray[Any, Any]"
# DLPack's code and bits of an element, the shape, the strides in elements, and the first byte.
DLPackArray: TypeAlias = tuple[int, int, list[int], list[int], int]

# DLPack's code and bits for each type of number.
DLPACK = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    "bool": (6, 8),
}
# Asking a dtype for its name takes microseconds.
_NAMES = {np.dtype(name): name for name in DLPACK if name != "bfloat16"}


class Array(NamedTuple):
    """An array within a message."""

    # NumPy has no bfloat16, so that is `uint16` here.
    dtype: DType
    # The name of the type of number. It is empty for a struct.
    number: str
    shape: tuple[int, ...]
    # In bytes, as is the offset.
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def packed(cls, dtype: DType, shape: tuple[int, ...]) -> Array:
        """One without gaps. An element that is an array itself adds to the shape."""
        while dtype.subdtype:
            dtype, shape = dtype.subdtype[0], shape + dtype.shape
        strides = [dtype.itemsize]
        for size in reversed(shape):
            strides.insert(0, strides[0] * size)
        number = "" if dtype.names is not None else number_of(dtype)
        return cls(dtype, number, shape, tuple(strides[1:]))

    def field(self, name: str) -> Array:
        """The array of one field of its structs."""
        fields: Any = self.dtype.fields
        if name not in (self.dtype.names or ()):
            raise InvalidError(
                f"this message has no field {name!r}, only {self.dtype.names or ()}"
            )
        dtype, offset = fields[name][:2]
        inner = Array.packed(dtype, ())
        return inner._replace(
            shape=self.shape + inner.shape,
            strides=self.strides + inner.strides,
            offset=self.offset + offset,
        )

    def of(self, buffer: Any) -> NDArray:
        """NumPy's array of it, within a message's buffer."""
        dtype, number, shape, strides, offset = self
        if offset and not all(shape):
            offset = 0
        return np.ndarray(
            shape, dtype if number else unshared(dtype), buffer, offset, strides
        )

    def for_numpy(self, buffer: Any) -> NDArray:
        """Like `of`, for a user, who must not get bits in place of numbers."""
        if self.number == "bfloat16":
            raise BufferError("NumPy has no bfloat16; use `.torch()` or DLPack")
        return self.of(buffer)

    def for_dlpack(self) -> DLPackArray:
        """As DLPack describes it. That has no structs, so each becomes a row of bytes."""
        size, shape, strides = self.dtype.itemsize, [*self.shape], [*self.strides]
        if not self.number:
            return 1, 8, [*shape, size], [*strides, 1], self.offset
        if not self.dtype.isnative or any(it % size for it in (*strides, self.offset)):
            raise BufferError(
                "DLPack and PyTorch need numbers that are aligned and in this machine's byte "
                "order, which these are not; use `.numpy()`"
            )
        return *DLPACK[self.number], shape, [it // size for it in strides], self.offset


def unshared(dtype: DType) -> DType:
    """A copy for a user, who may rename its fields in place."""
    return dtype.newbyteorder("|")


def number_of(dtype: Any) -> str:
    """The name of a type of number, as NumPy, PyTorch or a user gives it."""
    if isinstance(dtype, np.dtype):
        return _NAMES.get(dtype) or dtype.name
    name = str(dtype).removeprefix("torch.")
    if name in DLPACK or type(dtype).__module__ == "torch":
        return name
    try:
        return str(np.dtype(dtype).name)
    except TypeError:
        raise InvalidError(
            f"{dtype!r} is no type of number; give one such as 'float32'"
        ) from None


def dtype_of(number: str) -> DType:
    """The dtype that holds such a number."""
    return np.dtype("uint16" if number == "bfloat16" else number)


def shape_of(shape: int | Iterable[int]) -> tuple[int, ...]:
    """A shape or a count, as a user gives it."""
    sizes = tuple(
        map(operator.index, shape if isinstance(shape, Iterable) else [shape])
    )
    if min(sizes, default=0) < 0:
        raise InvalidError(f"a size cannot be negative, as in {shape!r}")
    return sizes
