"""A message that is being written, and the revoking of its views when it is published."""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any, TypeAlias

from ._arrays import NDArray, shape_of, unshared
from ._header import Header, checked
from ._loan import Loan, torch_support

if TYPE_CHECKING:
    from typing_extensions import Self

    from ._sending import Sender

# Arrays cannot be hashed, so no `WeakSet` takes them.
References: TypeAlias = "list[weakref.ref[Any]]"


class LoanMut(Loan):
    """A message to fill in place. Like `numpy.empty`, it starts with whatever was there before.

    As a context manager it is published at the end of the block, unless that raises.

    Publishing makes its array read-only, and its tensors unusable. It raises `BufferError` while a
    writable view lives that it cannot revoke: a slice of that array, `data`, a memoryview, or what
    DLPack gave. It cannot see what wraps the whole array, as `torch.from_numpy` does. That can still
    change this message, though no other.
    """

    __slots__ = ("_handed_out", "_sender")

    # Its sender sets these.
    _handed_out: HandedOut | None
    _sender: Sender

    @property
    def header(self) -> Header:
        """Its stamp and frame id, to set."""
        handed_out = self._account()
        if handed_out.header is None:
            handed_out.header = Header()
        return handed_out.header

    @header.setter
    def header(self, header: Header) -> None:
        header = checked(header)
        self._account().header = Header(header.stamp, header.frame_id)

    def numpy(self) -> NDArray:
        """Its array, to write. It must be on the host."""
        self._check_host()
        arrays = self._account().arrays
        if not arrays or arrays[-1].extent != self._extent:
            arrays.append(LentArray(self))
        return arrays[-1].hand_out()

    def truncate(self, count: int) -> None:
        """Shortens it to so many bytes, elements of a list, or points in one row."""
        self._shorten(*self._kind.truncated(*self._extent, *shape_of(count)))

    def copy(self, device: str | None = None) -> Loan:
        """A private message with the same contents, on the same device or on the "host"."""
        self._set_header(self.header.stamp, self.header.frame_id)
        return super().copy(device)

    def __enter__(self) -> Self:
        self._sender._check_block()
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        # It may have been published by hand, within the block.
        if error_type is None and not self._is_published:
            self._sender._publish(self)

    def _account(self) -> HandedOut:
        if self._handed_out is None:
            self._handed_out = HandedOut()
        return self._handed_out

    def _track(self, tensor: Any) -> None:
        handed_out = self._account()
        handed_out.tensors = with_reference(handed_out.tensors, tensor)

    def _finish(self) -> None:
        """Takes its header in, and ends the writing through its arrays and tensors."""
        handed_out = self._account()
        if header := handed_out.header:
            self._set_header(header._stamp, header._frame_id)
        for array in handed_out.arrays:
            array.check_for_slices()
        while handed_out.arrays:
            handed_out.arrays.pop().freeze()
        if handed_out.tensors:
            torch_support().revoke(living(handed_out.tensors))
            handed_out.tensors = None


class HandedOut:
    """All through which a user may change a loan."""

    __slots__ = ("arrays", "header", "tensors")

    def __init__(self) -> None:
        self.header: Header | None = None
        self.arrays: list[LentArray] = []
        self.tensors: References | None = None


class LentArray:
    """NumPy's arrays of a loan, for as long as that has one length.

    NumPy makes the first array of a buffer the base of all that derive from it. So that one is kept
    here, and users get views of it. Any reference to it beyond those is a slice.
    """

    __slots__ = ("base", "buffer", "extent", "handed_out", "references")

    def __init__(self, loan: LoanMut) -> None:
        self.extent = loan._extent
        self.buffer = loan._view()
        self.base = loan._kind.array(*self.extent).for_numpy(self.buffer)
        self.handed_out: References | None = None
        self.references = sys.getrefcount(self.base)

    def hand_out(self) -> NDArray:
        base = self.base
        array: NDArray = (
            base.view(unshared(base.dtype)) if base.dtype.names else base.view()
        )
        self.handed_out = with_reference(self.handed_out, array)
        return array

    def check_for_slices(self) -> None:
        views = sys.getrefcount(self.base) - self.references
        if views and views > len(living(self.handed_out)):
            raise BufferError(
                "a slice of this loan's array is still alive, and could change the message; "
                "`del` it, and publish the loan again"
            )

    def freeze(self) -> None:
        if sys.getrefcount(self.base) > self.references:
            for array in (self.base, *living(self.handed_out)):
                array.setflags(write=False)
        self.buffer.freeze()


def with_reference(references: References | None, item: object) -> References:
    """Adds a weak reference, and now and then forgets those that are dead."""
    if references is None:
        return [weakref.ref(item)]
    references.append(weakref.ref(item))
    if len(references) >= 64 and len(references).bit_count() == 1:
        return [it for it in references if it() is not None]
    return references


def living(references: References | None) -> list[Any]:
    return [item for it in references or () if (item := it()) is not None]
