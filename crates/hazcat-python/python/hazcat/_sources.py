"""The arrays of any library, as sources of the one copy that `send` makes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _native
from ._arrays import DLPACK, NDArray, number_of
from ._loan import CPU, Loan

if TYPE_CHECKING:
    from ._loan_mut import LoanMut

_NUMBERS = {element: name for name, element in DLPACK.items()}


class Source(NamedTuple):
    """An array that is to be copied into a loan."""

    # The name of the type of number.
    number: str
    shape: tuple[int, ...]
    # Copies it into a loan of that type and shape, which has no gaps.
    fill: Callable[[LoanMut], None]


def is_foreign(value: object) -> bool:
    """Whether this is an array, but not NumPy's."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)


def source_of(value: Any) -> Source:
    """For an array on any device, or anything that NumPy can make one of."""
    # A library that has not been imported has no arrays.
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        from . import _torch

        return Source(*_torch.describe(value), lambda loan: _torch.fill(loan, value))
    if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
        return Source(
            number_of(value.dtype), value.shape, lambda loan: _fill_by_cupy(loan, value)
        )
    if isinstance(value, Loan) and value._gpu is None:
        array = value._array()
        source = _of_numpy(array.of(value._view()))
        return source._replace(number=array.number or source.number)
    if is_foreign(value) and value.__dlpack_device__()[0] != CPU:
        return _of_dlpack(value)
    return _of_numpy(np.asarray(value))


def _of_numpy(array: NDArray) -> Source:
    def fill(loan: LoanMut) -> None:
        # A dtype that NumPy does not have itself, such as bfloat16, goes as its bits.
        target = loan._array()
        bits = array.view(target.dtype) if target.number == "bfloat16" else array
        if loan._gpu is None:
            target.of(loan._view())[...] = bits
        else:
            packed = np.ascontiguousarray(bits, target.dtype)
            loan._fill_from_buffer(packed.reshape(-1).view(np.uint8))

    return Source(number_of(array.dtype), array.shape, fill)


def _of_dlpack(value: Any) -> Source:
    capsule = value.__dlpack__(stream=1)
    element, shape = _native.describe_capsule(capsule)
    number = _NUMBERS.get(element, f"DLPack's type {element}")
    return Source(number, tuple(shape), lambda loan: loan._fill_from_capsule(capsule))


def _fill_by_cupy(loan: LoanMut, value: Any) -> None:
    """On CuPy's current stream, so that its later work cannot overtake the copy."""
    cupy = sys.modules["cupy"]
    with value.device:
        if loan._gpu != value.device.id:
            return _of_dlpack(cupy.ascontiguousarray(value)).fill(loan)
        loan.use_on(cupy.cuda.get_current_stream())
        cupy.from_dlpack(loan)[...] = value
