"""What publishers, clients and replies have in common: loans, and filling them with a value."""

from __future__ import annotations

from typing import Any

from ._errors import InvalidError
from ._header import Header, checked
from ._kind import Kind
from ._loan import Loan
from ._message import Message


class Sender:
    """Lends out memory, and sends it."""

    _native: Any
    _kind: Kind

    def loan(self, *args: Any, **kwargs: Any) -> Loan:
        """A message to fill in place. The arguments depend on the type:

            Image          loan(width, height, encoding, step=None, size=None)
            PointCloud2    loan(points, dtype, dense=False)
            Tensor         loan(shape, dtype)
            bytes, a list  loan(count)
            One struct     loan()

        Records have no fixed size, and so no loans. It raises `FullError` if the pool is at its limit.
        """
        try:
            return self._lend(*self._kind.loan(*args, **kwargs))
        except OverflowError:
            raise InvalidError(
                f"a loan of {args or kwargs} is negative or too large"
            ) from None

    def _lend(self, info: bytes, size: int) -> Loan:
        loan: Loan = self._native.lend(info, size)
        loan._sender, loan._header, loan._views = self, None, None
        return loan

    def _check_block(self) -> None:
        """Raises unless a loan can be sent by the end of a `with` block."""

    def _publish(self, loan: Loan) -> Any:
        if getattr(loan, "_sender", None) is not self:
            raise InvalidError(
                "this is no loan of this endpoint's; use `send`, which copies"
            )
        if loan._views is not None:
            loan._views.revoke()
            loan._views = None
        if loan._header is not None:
            loan._set_header(loan._header._stamp, loan._header._frame_id)
        return self._native.publish(loan)

    def _send(self, value: Any, header: Header | None, options: dict[str, Any]) -> Any:
        kind, is_message = self._kind, isinstance(value, Message)
        if header is not None:
            checked(header)
        if isinstance(value, Loan) and value._sender is self and not options:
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
