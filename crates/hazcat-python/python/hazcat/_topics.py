"""The two ends of a topic, and the synchronizer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, overload

from . import _native
from ._errors import InvalidError
from ._graph import EndpointStatus, endpoint_status
from ._header import Header
from ._loan import Loan
from ._native import Publisher as NativePublisher
from ._sending import Sender
from ._waiting import Closable, Receiver


class Publisher(Sender, Closable):
    """The sending end of a topic, from `Node.publisher`. Threads may share it."""

    _native: NativePublisher

    @property
    def topic(self) -> str:
        """The topic's full name."""
        return self._native.topic

    @property
    def subscriber_count(self) -> int:
        """How many subscribers are linked now."""
        return self._native.subscriber_count()

    publish = Sender._publish

    def send(self, value: Any, *, header: Header | None = None, **options: Any) -> None:
        """Copies a value into a loan, once, and publishes that.

        The value is an array of any library on any device, `bytes`, a number, a record, a dictionary
        of some of a record's fields, or another message, whose header is then the default. It may be
        changed as soon as this returns. `Image` and `PointCloud2` say which options they take.
        """
        self._send(value, header, options)

    def flush(self) -> None:
        """Waits until all that was published is there to be received. On the host it is already."""
        self._native.flush()

    def status(self) -> EndpointStatus:
        """Its counters."""
        return endpoint_status(self._native.status())

    def __repr__(self) -> str:
        return f"<hazcat.Publisher {self.topic!r}>"


class Subscriber(Receiver[Loan]):
    """The receiving end of a topic, from `Node.subscriber`. Threads may share it.

    A loop over it goes on while publishers come and go, and ends when it is closed.
    """

    _native: _native.Subscriber

    @overload
    def recv(self, timeout: None = None) -> Loan: ...
    @overload
    def recv(self, timeout: float) -> Loan | None: ...
    def recv(self, timeout: float | None = None) -> Loan | None:
        """Waits for a message, or returns None after `timeout` seconds. Ctrl-C ends the wait."""
        return self._native.recv(timeout)

    @property
    def topic(self) -> str:
        """The topic's full name."""
        return self._native.topic

    @property
    def publisher_count(self) -> int:
        """How many publishers are linked now."""
        return self._native.publisher_count()

    @property
    def missed(self) -> int:
        """How many messages it has lost, as far as it has read."""
        return self._native.missed()

    def status(self) -> EndpointStatus:
        """Its counters."""
        return endpoint_status(self._native.status())

    def __repr__(self) -> str:
        return f"<hazcat.Subscriber {self.topic!r}>"


class Synchronizer(Receiver[tuple[Loan, ...]]):
    """Receives one message from each of several subscribers, with matching stamps.

    The stamps of a set are at most `tolerance` seconds apart. A message is uploaded to a GPU only
    once it is in a set. It takes the subscribers over, which closes them.
    """

    _native: _native.Synchronizer

    def __init__(
        self, subscribers: Iterable[Subscriber], tolerance: float = 0.0
    ) -> None:
        inputs = [*subscribers]
        if not all(isinstance(it, Subscriber) for it in inputs):
            raise InvalidError(f"a synchronizer takes subscribers, not {inputs!r}")
        super().__init__(_native.Synchronizer([it._native for it in inputs], tolerance))
        for subscriber in inputs:
            self._close_with(subscriber)
            subscriber.close()

    @property
    def unpaired(self) -> int:
        """How many messages were received and put in no set."""
        return self._native.unpaired()

    def _next(self, timeout: float | None) -> tuple[Loan, ...] | None:
        messages = self._native.recv(timeout)
        return None if messages is None else tuple(messages)
