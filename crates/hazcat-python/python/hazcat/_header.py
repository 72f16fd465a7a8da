"""What every message carries."""

from __future__ import annotations

import operator
import time
from typing import Any

from ._errors import InvalidError


class Header:
    """A message's stamp and frame id, and what publishing adds to them.

    A `LoanMut`'s header can be changed, and a received message's cannot.
    """

    __slots__ = ("_frame_id", "_origin", "_stamp")

    def __init__(self, stamp: int = 0, frame_id: str = "") -> None:
        # The publisher, the sequence number and the time of publishing, once it is received.
        self._origin: tuple[int, int, int] | None = None
        self.stamp = stamp
        self.frame_id = frame_id

    @classmethod
    def _received(cls, fields: tuple[int, str, int, int, int]) -> Header:
        header = cls.__new__(cls)
        header._stamp, header._frame_id, header._origin = *fields[:2], fields[2:]
        return header

    def _check_writable(self) -> None:
        if self._origin is not None:
            raise InvalidError(
                "a received header cannot be changed; make one with `hazcat.Header(stamp, frame_id)`"
            )

    @property
    def stamp(self) -> int:
        """When the data was measured, in nanoseconds, as `Clock.now` gives them."""
        return self._stamp

    @stamp.setter
    def stamp(self, nanoseconds: int) -> None:
        self._check_writable()
        if not hasattr(nanoseconds, "__index__") or abs(nanoseconds) >= 2**63:
            raise InvalidError(
                f"a stamp is a whole number of nanoseconds, not {nanoseconds!r}; "
                "use `node.clock.now()` or `time.time_ns()`"
            )
        self._stamp = operator.index(nanoseconds)

    @property
    def frame_id(self) -> str:
        """The frame of reference that the data is in."""
        return self._frame_id

    @frame_id.setter
    def frame_id(self, frame_id: str) -> None:
        self._check_writable()
        if not isinstance(frame_id, str):
            raise InvalidError(f"a frame id is a str, not {frame_id!r}")
        self._frame_id = frame_id

    @property
    def publisher(self) -> int:
        """The identity of its publisher, which a restart changes. It is 0 until it is received."""
        return self._origin[0] if self._origin else 0

    @property
    def sequence(self) -> int:
        """How many messages that publisher published before this one."""
        return self._origin[1] if self._origin else 0

    @property
    def published(self) -> int:
        """When it was published, in the nanoseconds of `time.monotonic_ns`."""
        return self._origin[2] if self._origin else 0

    @property
    def age(self) -> float:
        """The seconds since it was published."""
        return (time.monotonic_ns() - self._origin[2]) / 1e9 if self._origin else 0.0

    def _as_record(self) -> dict[str, Any]:
        sec, nanosec = divmod(self._stamp, 10**9)
        return {"stamp": {"sec": sec, "nanosec": nanosec}, "frame_id": self._frame_id}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Header):
            return NotImplemented
        return (self._stamp, self._frame_id) == (other._stamp, other._frame_id)

    def __repr__(self) -> str:
        return f"Header(stamp={self._stamp}, frame_id={self._frame_id!r})"


def checked(header: Any) -> Header:
    """A header that a user gives, which may be a record's or rclpy's."""
    if isinstance(header, Header):
        return header
    try:
        return Header(header.stamp.sec * 10**9 + header.stamp.nanosec, header.frame_id)
    except AttributeError:
        raise InvalidError(
            f"a header is a `hazcat.Header(stamp, frame_id)` or ROS's, not {header!r}"
        ) from None
