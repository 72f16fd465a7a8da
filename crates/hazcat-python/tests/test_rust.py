"""Every form of message, to a Rust node and back. `examples/tests/languages/peer.rs` is that node."""

from dataclasses import dataclass
from typing import Annotated

import hazcat
import numpy as np
import pytest

from helpers import PATIENCE, example, take, until

Pose = hazcat.struct("acme/Pose", [("position", "f8", 3), ("yaw", "f8")])
Path = hazcat.struct(
    "Path", [("poses", Pose, 2), ("grid", "u4", (2, 3)), ("id", "i8")], align=32
)


@hazcat.record("acme_msgs/msg/Track")
@dataclass
class Track:
    label: str
    lost: bool
    position: Annotated[list[float], "[3]"]
    history: list[np.float32]


@hazcat.record("acme_msgs/msg/Tracks")
@dataclass
class Tracks:
    header: hazcat.Header
    tracks: list[Track]


@pytest.fixture(params=["named", "taken from the publisher"])
def exchange(node, request):
    def exchange(name, type, value, **options):
        source = node.subscriber(
            f"/out/{name}", type if request.param == "named" else None
        )
        output = node.publisher(f"/in/{name}", type, history=1)
        output.send(value, header=hazcat.Header(9, "map"), **options)
        return take(source)

    return exchange


def test_images_clouds_and_tensors(start, exchange):
    peer = start([example("peer"), "bulk"])
    image = exchange(
        "image", hazcat.Image, np.uint8([[[1, 2, 3], [4, 5, 6]]]), encoding="rgb8"
    )
    assert (image.numpy().tolist(), image.step) == ([[1, 2], [300, 4]], 6)
    assert image.header == hazcat.Header(9, "map")
    points = np.array([(7, 1.5), (8, 2.5)], [("ring", "u1"), ("x", "f4")])
    cloud = exchange("cloud", hazcat.PointCloud2, points)
    assert cloud.numpy()["z"].tolist() == [[-1], [4]]
    with pytest.raises(BufferError, match="byte order"):
        cloud.torch("z")
    tensor = exchange("tensor", hazcat.Tensor, [True, False])
    assert tensor.numpy().tolist() == tensor.torch().tolist() == [[0, 2, 4], [1, 3, 5]]
    assert peer.wait(PATIENCE) == 0


def test_plain_values_and_records(start, exchange):
    peer = start([example("peer"), "values"])
    assert exchange("bytes", bytes, b"abc").read() == b"ABC"
    assert exchange("number", float, 1.25).read() == 2.5
    assert exchange(
        "poses", list[Pose], [{"yaw": 1}, {"yaw": 2}]
    ).read().yaw.tolist() == [2, 1]
    path = {
        "poses": [{}, {"position": [1, 2, 3]}],
        "grid": np.arange(1, 7).reshape(2, 3),
        "id": 5,
    }
    path = exchange("path", Path, path).read()
    assert (path.id, path.grid.tolist()) == (-5, [[1, 2, 3], [4, 5, 6]])
    twist = exchange("twist", "geometry_msgs/msg/Twist", {"linear": {"x": 0.5}}).read()
    assert (twist.linear.x, twist.angular.x) == (0, 0.5)
    ours = Track("person", False, [0, 0, 0], [])
    message = exchange("tracks", Tracks, Tracks(hazcat.Header(), [ours]))
    first, second = message.read().tracks
    assert (first.label, second.label, second.lost) == ("person", "pallet", True)
    assert (list(second.position), list(second.history)) == ([1, 2, 3], [0.25])
    assert message.header == hazcat.Header(9, "map")
    assert peer.wait(PATIENCE) == 0


def test_calls_both_ways(start, node):
    peer = start([example("peer"), "services"])
    server, client = (
        node.server("/caller", "std_srvs/srv/SetBool"),
        node.client("/peer", "std_srvs/SetBool"),
    )
    until(lambda: client.has_server)
    call = client.send({"data": True})
    request, reply = take(server)
    reply.send({"success": True, "message": str(request.read().data)})
    assert call.wait(PATIENCE).read().message == "False"
    assert peer.wait(PATIENCE) == 0
