"""A message that is being written, and the revoking of its views when it is published."""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any

from ._arrays import NDArray, shape_of
from ._header import Header, checked
from ._message import Message

if TYPE_CHECKING:
    from typing_extensions import Self

    from ._sending import Sender


class Loan(Message):
    """A message to fill in place. Like `numpy.empty`, it starts with whatever was there before.

    As a context manager it is published at the end of the block, unless that raises.

    Publishing ends all writing. Its array becomes read-only, and its `data` and tensors unusable.
    While any other writable view lives, such as a slice of that array, it raises `BufferError`.
    """

    __slots__ = ("_header", "_sender", "_views")

    _header: Header | None
    _sender: Sender
    _views: Views | None

    @property
    def header(self) -> Header:
        """Its stamp and frame id, to set."""
        if self._header is None:
            self._header = Header()
        return self._header

    @header.setter
    def header(self, header: Header) -> None:
        self._header = Header(checked(header).stamp, header.frame_id)

    @property
    def data(self) -> memoryview:
        """Its body as plain bytes, to write. It must be on the host."""
        data = super().data
        self._track(data)
        return data

    def numpy(self) -> NDArray:
        """Its array, to write. It must be on the host."""
        self._check_host()
        arrays, extent = self._own_views().arrays, self._extent
        if extent not in arrays:
            arrays[extent] = LentArray(self)
        return arrays[extent].hand_out()

    def truncate(self, count: int) -> None:
        """Shortens it to so many bytes, elements of a list, or points in one row."""
        self._shorten(*self._kind.truncated(*self._extent, *shape_of(count)))

    def copy(self, device: str | None = None) -> Message:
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

    def _own_views(self) -> Views:
        if self._views is None:
            self._views = Views()
        return self._views

    def _track(self, view: Any) -> None:
        self._own_views().add(view)


class LentArray:
    """NumPy's arrays of a loan.

    NumPy makes the first array of a buffer the base of all that derive from it. So that one is kept
    here, and users get views of it. Any reference to it beyond those is a slice.
    """

    __slots__ = ("base", "buffer", "handed_out", "references")

    def __init__(self, loan: Loan) -> None:
        self.buffer = loan._view()
        self.base = loan._numpy_array().of(self.buffer)
        self.handed_out = WeakList()
        self.references = sys.getrefcount(self.base)

    def hand_out(self) -> NDArray:
        array: NDArray = self.base.view()
        self.handed_out.add(array)
        return array

    def has_slices(self) -> bool:
        own = len(self.handed_out.living())
        return sys.getrefcount(self.base) > self.references + own

    def freeze(self) -> None:
        for array in (self.base, *self.handed_out.living()):
            array.flags.writeable = False
        self.buffer.freeze()


class WeakList:
    """Objects that may not be hashable, for as long as they live."""

    __slots__ = ("_limit", "_references")

    def __init__(self) -> None:
        self._references: list[weakref.ref[Any]] = []
        self._limit = 64

    def add(self, item: Any) -> None:
        self._references.append(weakref.ref(item))
        if len(self._references) > self._limit:
            self._references = [it for it in self._references if it() is not None]
            self._limit = 64 + 2 * len(self._references)

    def living(self) -> list[Any]:
        return [item for it in self._references if (item := it()) is not None]


class Views(WeakList):
    """The writable views that a loan has handed out: its arrays, memoryviews and tensors."""

    __slots__ = ("arrays",)

    def __init__(self) -> None:
        super().__init__()
        self.arrays: dict[object, LentArray] = {}

    def revoke(self) -> None:
        if any(array.has_slices() for array in self.arrays.values()):
            raise BufferError(
                "a slice of this loan's array is still alive, and could change the message; "
                "`del` it, and publish the loan again"
            )
        for array in self.arrays.values():
            array.freeze()
        self.arrays.clear()
        tensors = []
        for view in self.living():
            if isinstance(view, memoryview):
                view.release()
            else:
                tensors.append(view)
        if tensors:
            from . import _torch

            _torch.revoke(tensors)
