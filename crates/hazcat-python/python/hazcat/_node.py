"""A node, and the settings of its endpoints."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping
from typing import Any, TypeVar

from . import _kinds, _logs, _native
from ._errors import InvalidError
from ._graph import NodeStatus, Watcher, node_status
from ._kind import Kind
from ._services import Client, Server
from ._topics import Publisher, Subscriber
from ._waiting import Clock, Closable

Member = TypeVar("Member", bound=Closable)


class Node(Closable):
    """One participant. Nodes meet in a directory, with no daemon.

    Args:
        name: For people to read. It need not be unique.
        namespace: Comes before each name that does not start with "/". The default is
            $HAZCAT_NAMESPACE.
        remap: Has each topic or service mean another, before the rules of $HAZCAT_REMAP.
        use_sim_time: Whether its clock follows `/clock`. The default is $HAZCAT_USE_SIM_TIME.
        ros_domain: Nodes of different ROS domains do not meet. The default is $ROS_DOMAIN_ID.
        directory: Where nodes meet. The default is $HAZCAT_DIR, or else /tmp/hazcat-<uid>.
    """

    _native: _native.Node

    def __init__(
        self,
        name: str,
        *,
        namespace: str | None = None,
        remap: Mapping[str, str] | None = None,
        use_sim_time: bool | None = None,
        ros_domain: int | None = None,
        directory: str | os.PathLike[str] | None = None,
    ) -> None:
        _logs.start()
        rules = [*(remap or {}).items()]
        self._native = _native.Node(
            name, directory, namespace, rules, ros_domain, use_sim_time
        )
        self._members: weakref.WeakSet[Closable] = weakref.WeakSet()

    @property
    def name(self) -> str:
        """Its name, after its namespace if it has one."""
        return self._native.name

    @property
    def namespace(self) -> str:
        """Its namespace, which is "/" if it has none."""
        return self._native.namespace

    @property
    def clock(self) -> Clock:
        """Its time, for stamps and timers."""
        return Clock(self._native, self._members)

    def publisher(
        self,
        topic: str,
        type: Any,
        *,
        device: Any = "host",
        history: int = 0,
        lossless: float | None = None,
        lifespan: float | None = None,
        pool_limit: int | None = None,
        reserve: int | None = None,
    ) -> Publisher:
        """Joins a topic, to publish on it.

        Args:
            type: `Image`, `PointCloud2`, `Tensor` or `bytes`; a type of number such as
                `numpy.float32`, a `struct`, or a `list[...]` of either; a `record` class, or the name
                of a ROS type.
            device: Where its messages are: "host", "cuda", "cuda:N", "sim", or PyTorch's device.
            history: Keeps the last so many messages for subscribers that come later.
            lossless: Agrees to wait so many seconds for subscribers that ask to lose nothing.
            lifespan: Subscribers pass over a message that is older than so many seconds.
            pool_limit: The most bytes that its messages may take. The default is 4 GiB.
            reserve: Takes so many bytes now, so that no loan waits for the pool to grow.
        """
        if isinstance(lossless, bool):
            raise InvalidError(
                "a publisher's `lossless` is the seconds that it may wait"
            )
        kind = _kinds.declared(type)
        settings = _settings(
            device,
            history=history,
            lifespan=lifespan,
            pool_limit=pool_limit,
            reserve=reserve,
        )
        native = self._native.publisher(topic, kind, settings, lossless)
        return self._own(Publisher(native, kind))

    def subscriber(
        self,
        topic: str,
        type: Any = None,
        *,
        device: Any = "host",
        depth: int = 10,
        lossless: bool = False,
        skip_history: bool = False,
        stream_ordered: bool = True,
        hold_limit: int = 64,
        spin: float = 0.0,
        pool_limit: int | None = None,
        reserve: int | None = None,
    ) -> Subscriber:
        """Joins a topic, to receive from it.

        Args:
            type: As for `publisher`. Without one, each message has its publisher's.
            device: Where it wants its messages. Those from elsewhere are copied, once for all
                subscribers there.
            depth: How many unread messages of each publisher are kept. With 1, it gets the newest.
            lossless: Asks publishers to wait rather than overtake it, if they agree to that.
            skip_history: Starts with the next message.
            stream_ordered: On a GPU, gives a message as soon as its upload is queued, like a tensor
                that a kernel is still writing. If false, a message is ready on every stream.
            hold_limit: How many messages it may keep at once.
            spin: Polls for so many seconds before it sleeps, which trades a core for latency.
            pool_limit: The most bytes that its uploads to a device may take.
            reserve: Takes so many bytes for those now.
        """
        kind = None if type is None else _kinds.declared(type)
        settings = _settings(
            device,
            depth=depth,
            hold_limit=hold_limit,
            spin=spin,
            pool_limit=pool_limit,
            reserve=reserve,
        )
        flags = lossless, skip_history, stream_ordered
        return self._own(
            Subscriber(self._native.subscriber(topic, kind, settings, flags))
        )

    def server(
        self,
        service: str,
        request: Any,
        response: Any = None,
        *,
        device: Any = "host",
        depth: int | None = None,
        shared: bool = False,
        hold_limit: int = 64,
        spin: float = 0.0,
        pool_limit: int | None = None,
        reserve: int | None = None,
    ) -> Server:
        """Starts to take the calls of a service.

        `request` and `response` are types as for `publisher`. Or `request` alone is the name of a ROS
        service, such as "std_srvs/srv/SetBool". `depth` is how many unread requests of each client
        are kept. A `shared` server lets the service have others that say the same: each gets every
        request, and the first response counts. The other settings are as for `subscriber`.
        """
        requests, responses = _service_kinds(request, response)
        settings = _settings(
            device,
            depth=depth,
            hold_limit=hold_limit,
            spin=spin,
            pool_limit=pool_limit,
            reserve=reserve,
        )
        native = self._native.server(service, requests, responses, settings, shared)
        return self._own(Server(native, responses))

    def client(
        self,
        service: str,
        request: Any,
        response: Any = None,
        *,
        device: Any = "host",
        calls: int | None = None,
        hold_limit: int = 64,
        spin: float = 0.0,
        pool_limit: int | None = None,
        reserve: int | None = None,
    ) -> Client:
        """Joins a service, whether or not it has a server yet.

        `calls` is how many it may have in flight. The rest is as for `server`.
        """
        requests, responses = _service_kinds(request, response)
        settings = _settings(
            device,
            calls=calls,
            hold_limit=hold_limit,
            spin=spin,
            pool_limit=pool_limit,
            reserve=reserve,
        )
        native = self._native.client(service, requests, responses, settings)
        return self._own(Client(native, requests))

    def resolve(self, topic: str) -> str:
        """The full name that a topic has for this node, by the rules of ROS 2."""
        return self._native.resolve(topic)

    def survey(self) -> list[NodeStatus]:
        """Every node in the directory, of any ROS domain, with its endpoints and their counters.

        It takes a second if some node is stopped.
        """
        return [*map(node_status, self._native.survey())]

    def topics(self) -> dict[str, str | None]:
        """The topics that this node can meet, each with the name of its type if that is known."""
        found: dict[str, str | None] = {}
        with self.watch() as watcher:
            while change := watcher.try_recv():
                endpoint = change.endpoint
                if change.added and endpoint and endpoint.service is None:
                    found[endpoint.topic] = found.get(endpoint.topic) or endpoint.type
        return dict(sorted(found.items()))

    def watch(self) -> Watcher:
        """Follows the nodes and endpoints that this node can meet, as they come and go."""
        return self._own(Watcher(self._native.watch()))

    def close(self) -> None:
        """Closes it with all its endpoints, from any thread. Messages stay valid."""
        for member in [*self._members]:
            member.close()
        super().close()

    def _own(self, member: Member) -> Member:
        member._join(self._members)
        return member

    def __repr__(self) -> str:
        return f"<hazcat.Node {self.name!r}>"


def _settings(device: Any, **numbers: float | None) -> dict[str, Any]:
    for name, value in numbers.items():
        is_time = name in ("lifespan", "spin")
        is_number = is_time or hasattr(value, "__index__")
        if value is not None and not (is_number and value >= 0):
            what = "seconds" if is_time else "a whole number"
            raise InvalidError(f"`{name}` must be {what} from 0 on, not {value!r}")
    return {"device": "host" if str(device) == "cpu" else str(device), **numbers}


def _service_kinds(request: Any, response: Any) -> tuple[Kind, Kind]:
    if response is None:
        if not isinstance(request, str):
            raise InvalidError(
                "give the response's type too, or the name of a ROS service"
            )
        name = request if request.count("/") != 1 else request.replace("/", "/srv/")
        request, response = f"{name}_Request", f"{name}_Response"
    return _kinds.declared(request), _kinds.declared(response)
