"""The ways to wait: blocking, in asyncio, and for many things at once."""

from __future__ import annotations

import itertools
import time
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from . import _native
from ._errors import ClosedError, InvalidError

if TYPE_CHECKING:
    from typing_extensions import Self

Item = TypeVar("Item")


class Closable:
    """It is closed when it is collected, or at once by `close` or at the end of a `with` block."""

    _native: Any
    _is_closed = False
    # For each node that closes it with itself, all that this node closes.
    _groups: tuple[weakref.WeakSet[Closable], ...] = ()

    def close(self) -> None:
        """Closes it, from any thread. Its loops end, its other calls raise, and messages stay valid."""
        self._is_closed = True
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self.close()

    def _join(self, group: weakref.WeakSet[Closable]) -> None:
        if self not in group:
            group.add(self)
            self._groups += (group,)

    def _close_with(self, other: Closable) -> None:
        """Has the nodes that close `other` close this too."""
        for group in other._groups:
            self._join(group)


class Waitable(Closable, Generic[Item]):
    """Something whose next item can be waited for."""

    def __init__(self, native: Any) -> None:
        self._native = native
        # Each task that waits has a selector, which is kept for the next.
        self._idle_selectors: list[_native.Selector] = []
        self._guards: list[_native.Guard] = []

    def close(self) -> None:
        """Closes it, from any thread. Its loops end, its other calls raise, and messages stay valid."""
        super().close()
        self._wake_tasks()

    def _wake_tasks(self) -> None:
        """For when no task will ever have to wait again."""
        for guard in self._guards:
            # A child of `fork` must leave its parent's tasks alone.
            if not guard.is_inherited:
                guard.trigger()

    def _next(self, timeout: float | None) -> Item | None:
        item: Item | None = self._native.recv(timeout)
        return item

    async def _next_async(self, timeout: float | None) -> Item | None:
        """An item is taken only after the last `await`, so a cancelled task loses none."""
        import asyncio

        end = None if timeout is None else time.monotonic() + timeout
        # Other tasks run even if there is always an item.
        await asyncio.sleep(0)
        while (item := self._next(0)) is None:
            left = None if end is None else end - time.monotonic()
            if left is not None and left <= 0:
                break
            await self._sleep(left)
        return item

    async def _sleep(self, timeout: float | None) -> None:
        """Waits until there may be an item."""
        import asyncio

        selector = self._selector()
        try:
            if selector.recv(0):
                return await asyncio.sleep(0)
            loop, descriptor = asyncio.get_running_loop(), selector.fileno()
            woken = loop.create_future()

            def wake() -> None:
                if not woken.done():
                    woken.set_result(None)

            loop.add_reader(descriptor, wake)
            timer = None if timeout is None else loop.call_later(timeout, wake)
            try:
                await woken
            finally:
                loop.remove_reader(descriptor)
                if timer:
                    timer.cancel()
        finally:
            self._idle_selectors.append(selector)

    def _selector(self) -> _native.Selector:
        try:
            return self._idle_selectors.pop()
        except IndexError:
            selector, guard = _native.Selector(), _native.Guard()
            self._guards.append(guard)
            selector.add(0, self._native)
            selector.add(1, guard)
            return selector


class Stream(Waitable[Item]):
    """It gives one item after another to `for` and `async for`, until it is closed."""

    def __iter__(self) -> Iterator[Item]:
        return self

    def __next__(self) -> Item:
        try:
            return self._next(None)  # type: ignore[return-value]
        except ClosedError:
            if self._is_closed:
                raise StopIteration from None
            raise

    def __aiter__(self) -> AsyncIterator[Item]:
        return self

    async def __anext__(self) -> Item:
        try:
            return await self._next_async(None)  # type: ignore[return-value]
        except ClosedError:
            if self._is_closed:
                raise StopAsyncIteration from None
            raise


class Receiver(Stream[Item]):
    """It receives by blocking, by polling, in asyncio, or in a loop."""

    @overload
    def recv(self, timeout: None = None) -> Item: ...
    @overload
    def recv(self, timeout: float) -> Item | None: ...
    def recv(self, timeout: float | None = None) -> Item | None:
        """Waits for the next, or returns None after `timeout` seconds. Ctrl-C ends the wait."""
        return self._next(timeout)

    def try_recv(self) -> Item | None:
        """The next, if it is there now."""
        return self._next(0)

    @overload
    async def recv_async(self, timeout: None = None) -> Item: ...
    @overload
    async def recv_async(self, timeout: float) -> Item | None: ...
    async def recv_async(self, timeout: float | None = None) -> Item | None:
        """Like `recv`, without blocking the event loop. Cancelling it loses nothing."""
        return await self._next_async(timeout)


class Timer(Stream[int]):
    """Ticks at a fixed period of its clock, and never drifts.

    Each way to wait gives the ticks since the last. More than one means that periods were missed.
    """

    def tick(self, timeout: float | None = None) -> int:
        """Waits for a tick, or returns 0 after `timeout` seconds."""
        return self._next(timeout) or 0

    def try_tick(self) -> int:
        """The ticks that there are now."""
        return self._next(0) or 0

    async def tick_async(self, timeout: float | None = None) -> int:
        """Like `tick`, without blocking the event loop."""
        return await self._next_async(timeout) or 0


class Clock:
    """A node's time: the system's, or that of `/clock` with `use_sim_time`."""

    def __init__(self, node: _native.Node, members: weakref.WeakSet[Closable]) -> None:
        self._node, self._members = node, members

    def now(self) -> int:
        """The time in nanoseconds, as a stamp has it. Simulated time is 0 until `/clock` tells it."""
        return self._node.now()

    def timer(self, period: float) -> Timer:
        """A timer that ticks every `period` seconds of this clock."""
        timer = Timer(self._node.timer(period))
        timer._join(self._members)
        return timer


class Guard:
    """A flag that a `Selector` can wait for, and that any thread or signal handler may trigger."""

    def __init__(self) -> None:
        self._native = _native.Guard()

    def trigger(self) -> None:
        """Sets it, until it is taken."""
        self._native.trigger()

    def take(self) -> bool:
        """Whether it was triggered. Afterwards it is not."""
        return self._native.take()


class Selector(Closable):
    """One wait for any number of members.

    A member is a `Subscriber`, `Synchronizer`, `Server`, `Call`, `Timer`, `Watcher` or `Guard`, or
    anything with a `fileno`. It is ready while its `try_recv`, `try_tick` or `take` has something to
    do, which may only be to notice a peer, and then gives nothing. It is closed with the node of
    any member.
    """

    def __init__(self, members: Iterable[Any] = ()) -> None:
        self._ready: Waitable[list[int]] = Waitable(_native.Selector())
        self._native = self._ready._native
        self._members: dict[int, Any] = {}
        self._keys = itertools.count()
        for member in members:
            self.add(member)

    def add(self, member: Any) -> None:
        """Adds a member, which stays until it is removed."""
        if any(known is member for known in self._members.values()):
            raise InvalidError(f"{member!r} is a member already")
        if isinstance(member, (Waitable, Guard)):
            native = member._native
        elif hasattr(member, "fileno"):
            native = member.fileno()
        else:
            raise InvalidError(
                f"{member!r} cannot be waited for; see `help(hazcat.Selector)`"
            )
        key = next(self._keys)
        self._members[key] = member
        try:
            self._native.add(key, native)
        except BaseException:
            del self._members[key]
            raise
        if isinstance(member, Closable):
            self._close_with(member)

    def remove(self, member: Any) -> None:
        """Removes a member, if it is one."""
        for key, known in [*self._members.items()]:
            if known is member:
                self._native.remove(key)
                del self._members[key]
        left = [it for it in self._members.values() if isinstance(it, Closable)]
        for group in self._groups:
            if not any(it in group for it in left):
                group.discard(self)
        self._groups = tuple(group for group in self._groups if self in group)

    def wait(self, timeout: float | None = None) -> list[Any]:
        """Waits until some members are ready, and returns those, or none after `timeout` seconds."""
        return self._named(self._ready._next(timeout))

    async def wait_async(self, timeout: float | None = None) -> list[Any]:
        """Like `wait`, without blocking the event loop."""
        return self._named(await self._ready._next_async(timeout))

    def close(self) -> None:
        """Closes it, from any thread, but not its members."""
        self._ready.close()
        self._members.clear()

    def _named(self, keys: list[int] | None) -> list[Any]:
        return [it for it in map(self._members.get, keys or ()) if it is not None]
