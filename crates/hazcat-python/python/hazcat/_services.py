"""Servers and clients."""

from __future__ import annotations

import threading
import time
from typing import Any

from . import _native
from ._errors import InvalidError, ServiceError, TimeoutError
from ._header import Header
from ._kind import Kind
from ._loan import Loan
from ._native import Client as NativeClient
from ._native import Server as NativeServer
from ._sending import Sender
from ._waiting import Closable, Receiver, Waitable


class Reply(Sender, Closable):
    """The way to answer one request, from any thread and in any order.

    A loan of it is sent at the end of its `with` block. If it is closed or collected without a
    response, the client's call raises `ServiceError`.
    """

    def send(self, value: Any, *, header: Header | None = None, **options: Any) -> None:
        """Sends the response: a loan of this reply, or what `Publisher.send` takes."""
        self._send(value, header, options)


class Server(Receiver[tuple[Loan, Reply]]):
    """The answering end of a service, from `Node.server`. It receives each request with its reply.

    for request, reply in server:
        reply.send({"success": request.read().data})
    """

    _native: NativeServer

    def __init__(self, native: NativeServer, responses: Kind) -> None:
        super().__init__(native)
        self._responses = responses

    @property
    def service(self) -> str:
        """The service's full name."""
        return self._native.service

    def _next(self, timeout: float | None) -> tuple[Loan, Reply] | None:
        found = self._native.recv(timeout)
        return found and (found[0], Reply(found[1], self._responses))

    def __repr__(self) -> str:
        return f"<hazcat.Server {self.service!r}>"


class Call(Waitable[Loan]):
    """A request that is in flight, from `Client.send`. Closing it gives the call up.

    Each way to wait raises `ServiceError` if there is no server, or as soon as that is gone.
    """

    def __init__(self, native: _native.Call, service: str) -> None:
        super().__init__(native)
        self._service = service
        self._response: Loan | None = None
        self._turn = threading.Lock()

    def try_recv(self) -> Loan | None:
        """The response, if it has come."""
        return self._next(0)

    def wait(self, timeout: float | None = None) -> Loan:
        """Waits for the response. After `timeout` seconds it raises `TimeoutError`, and goes on."""
        return self._answered(self._next(timeout), timeout)

    async def wait_async(self, timeout: float | None = None) -> Loan:
        """Like `wait`, without blocking the event loop."""
        return self._answered(await self._next_async(timeout), timeout)

    def _next(self, timeout: float | None) -> Loan | None:
        """One thread at a time waits, since the response comes only once."""
        end = None if timeout is None else time.monotonic() + timeout
        while self._response is None:
            left = None if end is None else max(end - time.monotonic(), 0)
            if self._turn.acquire(timeout=0.1 if left is None else min(0.1, left)):
                try:
                    if self._response is None:
                        self._response = super()._next(left)
                finally:
                    self._turn.release()
                if self._response is not None:
                    self._wake_tasks()
                break
            # In a child of `fork`, the thread whose turn it is does not exist.
            self._native.check_process()
            if left == 0:
                break
        return self._response

    def _answered(self, response: Loan | None, timeout: float | None) -> Loan:
        if response is None:
            raise TimeoutError(
                f"{self._service} did not answer within {timeout} s; "
                "see that it runs, or give it more time"
            )
        return response


class Client(Sender, Closable):
    """The calling end of a service, from `Node.client`. It outlasts its server, and threads may share it.

    A request is a loan of this client, or what `Publisher.send` takes.
    """

    _native: NativeClient

    @property
    def service(self) -> str:
        """The service's full name."""
        return self._native.service

    @property
    def has_server(self) -> bool:
        """Whether a server is there now."""
        return self._native.wait_for_server(0)

    def wait_for_server(self, timeout: float | None = None) -> None:
        """Waits until a server is there. After `timeout` seconds it raises `ServiceError`."""
        if not self._native.wait_for_server(timeout):
            raise ServiceError(
                f"{self.service} has no server; start it, or wait longer"
            )

    async def wait_for_server_async(self, timeout: float | None = None) -> None:
        """Like `wait_for_server`, without blocking the event loop. It looks every 20 ms."""
        import asyncio

        start = time.monotonic()
        while not self.has_server and (
            timeout is None or time.monotonic() - start < timeout
        ):
            await asyncio.sleep(0.02)
        self.wait_for_server(0)

    def send(
        self, request: Any, *, header: Header | None = None, **options: Any
    ) -> Call:
        """Sends a request without waiting."""
        return Call(self._send(request, header, options), self._native.service)

    def call(
        self,
        request: Any,
        timeout: float | None = None,
        *,
        header: Header | None = None,
        **options: Any,
    ) -> Loan:
        """Sends a request, and waits for its response as `Call.wait` does."""
        with self.send(request, header=header, **options) as call:
            return call.wait(timeout)

    async def call_async(
        self,
        request: Any,
        timeout: float | None = None,
        *,
        header: Header | None = None,
        **options: Any,
    ) -> Loan:
        """Like `call`, without blocking the event loop."""
        with self.send(request, header=header, **options) as call:
            return await call.wait_async(timeout)

    def _check_block(self) -> None:
        raise InvalidError(
            "a request has a response to wait for; fill the loan, and `call` with it"
        )

    def __repr__(self) -> str:
        return f"<hazcat.Client {self.service!r}>"
