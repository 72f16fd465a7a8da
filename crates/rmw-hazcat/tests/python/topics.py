"""Messages of every type, and what order and depth mean for them."""

import os
import time

import test_msgs.msg
from common import eventually, latched
from rclpy.serialization import deserialize_message, serialize_message
from sensor_msgs.msg import Image, PointCloud2, PointField
from std_msgs.msg import Float64, Int32, String
from test_msgs.message_fixtures import get_test_msg

NAMES = [
    "Arrays",
    "BasicTypes",
    "BoundedPlainSequences",
    "BoundedSequences",
    "Builtins",
    "Constants",
    "Defaults",
    "Empty",
    "MultiNested",
    "Nested",
    "Strings",
    "UnboundedSequences",
    "WStrings",
]


def same(ours, theirs):
    """Python's floats have more digits than a float32, so both go through a message first."""
    return deserialize_message(serialize_message(ours), type(ours)) == theirs


def fixtures():
    return {getattr(test_msgs.msg, name): get_test_msg(name) for name in NAMES}


def sensors():
    images = [
        Image(height=2, width=3, encoding="rgb8", step=9, data=range(18)),
        Image(),
    ]
    images[0].header.frame_id, images[0].header.stamp.sec = "lens", -5
    images.append(
        Image(height=900, width=900, encoding="mono8", step=1, data=[1], is_bigendian=7)
    )
    images.append(Image(encoding="e" * 300, data=bytes(1 << 20)))
    images[-1].header.frame_id, images[-1].header.stamp.nanosec = (
        "é" * 400,
        4_000_000_000,
    )
    fields = [
        PointField(name="x", datatype=7, count=1),
        PointField(name="i", offset=4, datatype=2),
    ]
    clouds = [
        PointCloud2(height=1, width=2, fields=fields, point_step=5, row_step=10),
        PointCloud2(),
    ]
    clouds[0].data, clouds[0].is_dense = range(10), True
    clouds.append(
        PointCloud2(width=9, fields=[PointField(name="odd", datatype=99)], data=[1, 2])
    )
    return {Image: images, PointCloud2: clouds, Float64: [Float64(data=-1.5)]}


def echo(ros, raw=""):
    node = ros.node("echo")
    for kind in [*fixtures(), *sensors()]:
        out = node.create_publisher(kind, f"back/{kind.__name__}", latched(100))
        node.create_subscription(
            kind, f"out/{kind.__name__}", out.publish, latched(100), raw=bool(raw)
        )
    ros.serve_to_the_end()


def exchange(ros, messages):
    node, got = ros.node(), {kind: [] for kind in messages}
    for kind, all_of_kind in messages.items():
        node.create_subscription(
            kind, f"back/{kind.__name__}", got[kind].append, latched(100)
        )
        out = node.create_publisher(kind, f"out/{kind.__name__}", latched(100))
        for message in all_of_kind:
            out.publish(message)
    ros.spin()
    eventually(
        lambda: all(len(got[kind]) == len(sent) for kind, sent in messages.items())
    )
    for kind, sent in messages.items():
        assert all(map(same, sent, got[kind])), (sent, got[kind])
    return node


def every_type(ros):
    ros.start(echo)
    exchange(ros, fixtures())


def images_and_clouds_that_make_no_sense(ros):
    ros.start(echo)
    exchange(ros, sensors())


def serialised_messages(ros):
    ros.start(echo, "raw")
    exchange(ros, fixtures() | sensors())


def with_cpp(ros):
    """The program in tests/cpp/types.cpp echoes ours, and has us echo its own."""
    node = ros.node("echo")
    for kind in [*fixtures(), Image]:
        out = node.create_publisher(kind, f"cpp_back/{kind.__name__}", latched(100))
        node.create_subscription(
            kind, f"cpp_out/{kind.__name__}", out.publish, latched(100)
        )
    exchange(ros, fixtures() | {Image: sensors()[Image]})
    eventually(lambda: node.count_publishers("/cpp_done"))
    node.create_publisher(String, "done", latched(1)).publish(String())


def translate(ros):
    """Checks each message in hex that it is given, and answers with its own bytes of that."""
    messages = (it for all_of_kind in fixtures().values() for it in all_of_kind)
    for line, message in zip(ros.serve(), messages):
        assert same(message, deserialize_message(bytes.fromhex(line), type(message)))
        print(serialize_message(message).hex(), flush=True)


def bytes_of_fast_dds(ros):
    libraries = os.environ["FAST_DDS_LIBRARY_PATH"]
    other = ros.start(
        translate, LD_LIBRARY_PATH=libraries, RMW_IMPLEMENTATION="rmw_fastrtps_cpp"
    )
    for kind, all_of_kind in fixtures().items():
        for message in all_of_kind:
            theirs = bytes.fromhex(other.ask(serialize_message(message).hex()))
            assert same(message, deserialize_message(theirs, kind))
    big_endian = bytes([0, 0, 0, 0, 0, 0, 0, 3]) + b"hi\0"
    assert deserialize_message(big_endian, String).data == "hi"


def announce(ros, first):
    node = ros.node(f"announcer_{first}")
    for number in range(int(first), int(first) + 10):
        out = node.create_publisher(Int32, "static", latched(1))
        out.publish(Int32(data=-1))
        out.publish(Int32(data=number))
    ros.serve_to_the_end()


def latched_by_many(ros):
    for first in (0, 10, 20):
        ros.start(announce, first)
    node, got, volatile = ros.node(), [], []
    node.create_subscription(
        Int32, "static", lambda it: got.append(it.data), latched(100)
    )
    late = node.create_subscription(
        Int32, "static", lambda it: volatile.append(it.data), 100
    )
    last = node.create_publisher(Int32, "static", latched(1))
    ros.spin()
    eventually(lambda: len(got) == 30 and late.get_publisher_count() == 31)
    assert sorted(got) == list(range(30))
    eventually(lambda: last.get_subscription_count() == 2)
    last.publish(Int32(data=99))
    assert eventually(lambda: volatile) == [99]


def take(subscription):
    """The next message with its info, without an executor."""
    with subscription.handle:
        return subscription.handle.take_message(subscription.msg_type, False)


def one_depth_for_all_publishers(ros):
    node = ros.node()
    shallow, deep = (
        node.create_subscription(Int32, "t", print, depth) for depth in (2, 10)
    )
    outs = [node.create_publisher(Int32, "t", 10) for _ in range(2)]
    eventually(lambda: all(out.get_subscription_count() == 2 for out in outs))
    for number in range(6):
        outs[number % 2].publish(Int32(data=number))
        assert outs[number % 2].wait_for_all_acked()
    assert [take(deep)[0].data for _ in range(6)] == list(range(6))
    assert [take(shallow)[0].data for _ in range(2)] == [4, 5]
    assert take(shallow) is None


def message_info(ros):
    node = ros.node()
    subscription, out = (
        node.create_subscription(String, "t", print, 10),
        node.create_publisher(String, "t", 10),
    )
    eventually(out.get_subscription_count)
    for number in (1, 2):
        before = time.time_ns()
        out.publish(String())
        _, info = eventually(lambda: take(subscription))
        slack = 1_000_000
        assert (
            before - slack
            <= info["source_timestamp"]
            <= info["received_timestamp"]
            <= time.time_ns()
        )
        assert info["publication_sequence_number"] == number


def unreadable_message_is_dropped(ros):
    node, got = ros.node(), []
    node.create_subscription(String, "t", got.append, 10)
    out = node.create_publisher(String, "t", 10)
    eventually(out.get_subscription_count)
    out.publish(b"\0\1\0\0\xff\0\0\0ab")
    out.publish(String(data="whole"))
    ros.spin()
    assert eventually(lambda: got) == [String(data="whole")]
