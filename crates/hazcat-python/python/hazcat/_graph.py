"""Who is there, and what they have counted."""

from __future__ import annotations

from typing import Any

from . import _native
from ._waiting import Receiver


class Snapshot:
    """Attributes that a subclass annotates."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class EndpointStatus(Snapshot):
    """One publisher or subscriber, and its counters."""

    id: int
    """Its identity, which no other endpoint has had."""
    topic: str
    service: str | None
    """The service that its topic is a part of, if it is."""
    role: str
    """One of "publisher", "subscriber", "server" and "client"."""
    type: str | None
    """The name of its type, unless it takes any."""
    domain: str
    """Where its messages are. A GPU is named by its UUID, which is the same in every process."""
    depth: int
    """A subscriber's depth, or a publisher's history."""
    messages: int
    """How many it has published or received."""
    missed: int
    copies: int
    """The copies that it has made between domains."""
    uploads: int
    """Those from the host to a device."""
    downloads: int
    """Those from a device to the host."""
    holds: int
    """How many messages a subscriber is keeping."""
    pool_size: int
    """The bytes of memory in its pools."""
    pool_used: int
    """Those that messages take."""
    refused: list[str]
    """The peers that it did not link with, and why."""


class NodeStatus(Snapshot):
    """One node and its endpoints."""

    id: int
    """Its identity, which no other node has had."""
    name: str
    pid: int | None
    answered: bool
    """False if it is stopped. Its counters are then zero."""
    ros_domain: int | None
    endpoints: list[EndpointStatus]


class Change(Snapshot):
    """A node or an endpoint that has come or gone."""

    added: bool
    """Whether it has come."""
    node: str
    """The name of the node."""
    node_id: int
    endpoint: EndpointStatus | None
    """None if the change is the node's own. Its counters are zero."""


def endpoint_status(fields: dict[str, Any]) -> EndpointStatus:
    return EndpointStatus(**fields)


def node_status(fields: dict[str, Any]) -> NodeStatus:
    endpoints = [*map(endpoint_status, fields.pop("endpoints"))]
    return NodeStatus(**fields, endpoints=endpoints)


class Watcher(Receiver[Change]):
    """Receives the changes of the graph, from `Node.watch`. It starts by adding all that is there."""

    def __init__(self, native: _native.Watcher) -> None:
        super().__init__(native)
        self._names: dict[int, str] = {}
        self._endpoints: dict[int, EndpointStatus] = {}

    def _next(self, timeout: float | None) -> Change | None:
        change = self._native.recv(timeout)
        if change is None:
            return None
        node, endpoint = change["node"], None
        name = self._names.setdefault(node, change.get("name", ""))
        if "added" in change:
            endpoint = endpoint_status(change["added"])
            self._endpoints[endpoint.id] = endpoint
        elif "removed" in change:
            endpoint = self._endpoints.pop(change["removed"])
        elif "name" not in change:
            del self._names[node]
        added = "name" in change or "added" in change
        return Change(added=added, node=name, node_id=node, endpoint=endpoint)
