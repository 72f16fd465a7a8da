"""What publishers, clients and replies have in common: loans, and filling them with a value."""

from __future__ import annotations

import sys
from typing import Any

from . import _native
from ._errors import InvalidError
from ._header import Header, checked
from ._kind import Extent, Kind
from ._loan import Loan
from ._loan_mut import LoanMut


class Sender(_native.Sender):
    """Lends out memory, and sends it."""

    def __init__(self, native: Any, kind: Kind) -> None:
        self._native, self._kind = native, kind

    def _extent_of(self, *args: Any, **kwargs: Any) -> Extent:
        """For the arguments of a user's `loan`."""
        try:
            info, size = self._kind.loan(*args, **kwargs)
            if size <= sys.maxsize:
                return info, size
        except OverflowError:
            pass
        raise InvalidError(f"a loan of {args or kwargs} is negative or too large")

    def _check_block(self) -> None:
        """Raises unless a loan can be sent by the end of a `with` block."""

    def _send(self, value: Any, header: Header | None, options: dict[str, Any]) -> Any:
        kind, is_message = self._kind, isinstance(value, Loan)
        if header is not None:
            header = checked(header)
        if isinstance(value, LoanMut) and value._sender is self and not options:
            loan = value
        elif is_message and not options and kind.can_forward(value, header):
            loan = self._lend(*value._extent)
            loan._fill_from_message(value)
        else:
            loan = kind.fill(self._lend, value, header, **options)
        if header is not None:
            loan.header = header
        elif is_message and loan is not value:
            loan.header = value.header
        return self._publish(loan)
