"""What every kind of message knows: how it is lent, seen as an array, filled and read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _native
from ._arrays import Array
from ._errors import InvalidError
from ._header import Header
from ._loan import Loan
from ._sources import Source

if TYPE_CHECKING:
    from ._loan_mut import LoanMut

# A message's encoded info, and the bytes of its body.
Extent: TypeAlias = tuple[bytes, int]
Lend: TypeAlias = "Callable[[bytes, int], LoanMut]"

BYTE = np.dtype("uint8")
# A topic's messages mostly have one extent, so what is worked out from it is remembered.
remembered = functools.lru_cache(maxsize=256)


class Kind:
    """A topic's type. This base serves one that nothing describes, whose messages are bytes."""

    def __init__(self, of: _native.Type) -> None:
        self.type = of
        self.identity = of.identity

    def loan(self, *args: Any, **kwargs: Any) -> Extent:
        """For the arguments of a user's `loan`."""
        raise InvalidError(f"a {self.type.name} has no fixed size to loan; use `send`")

    def array(self, info: bytes, size: int) -> Array:
        return Array.packed(BYTE, (size,))

    def details(self, info: bytes, size: int) -> Mapping[str, Any]:
        """The attributes that only this kind of message has."""
        return {}

    def truncated(self, info: bytes, size: int, count: int) -> Extent:
        raise InvalidError(
            f"a {self.type.name} cannot be shortened; loan a smaller one"
        )

    def fill(
        self, lend: Lend, value: Any, header: Header | None, **options: Any
    ) -> LoanMut:
        """A loan with the value that a user sends."""
        no_options(**options)
        (stamp, frame_id), info, body = self.type.encode(value)
        loan = lend(info, len(body))
        loan._fill_from_buffer(body)
        if stamp or frame_id:
            loan.header = Header(stamp, frame_id)
        return loan

    def can_forward(self, message: Loan, header: Header | None) -> bool:
        """Whether the bytes of `message` are what sending it with this header would write."""
        return message._kind.identity == self.identity

    def read(self, message: Loan) -> Any:
        return message._on_cpu()._numpy().copy()


def no_options(**options: Any) -> None:
    if options:
        raise TypeError(f"send() takes no argument {min(options)!r} for this type")


def filled(lend: Lend, extent: Extent, source: Source) -> LoanMut:
    loan = lend(*extent)
    source.fill(loan)
    return loan
