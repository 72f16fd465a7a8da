"""The ROS side of the tests in tests/suite/native.rs."""

import os
from pathlib import Path

from common import TIMEOUT, eventually, latched, result
from geometry_msgs.msg import PoseStamped
from rclpy.duration import Duration
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Int32
from std_srvs.srv import SetBool


def camera_and_viewer(ros):
    node, seen = ros.node(), []
    node.create_subscription(Image, "inverted", seen.append, 10)
    pixels = [index % 251 for index in range(64 * 48 * 3)]
    image = Image(width=64, height=48, encoding="rgb8", step=192, data=pixels)
    image.header.frame_id, image.header.stamp.sec, image.header.stamp.nanosec = (
        "lens",
        12,
        34,
    )
    node.create_publisher(Image, "raw", 10).publish(image)
    ros.spin()
    image.data = [255 - it for it in pixels]
    assert eventually(lambda: seen) == [image]


def camera_and_viewer_of_files(ros):
    """Publishes the 320 x 240 pixels of one file, and writes those that come back to another."""
    node, seen, files = ros.node(), [], Path(os.environ["HAZCAT_DIR"]).parent
    node.create_subscription(Image, "twice", seen.append, 10)
    pixels = (files / "raw").read_bytes()
    image = Image(width=320, height=240, encoding="rgb8", step=960, data=pixels)
    node.create_publisher(Image, "raw", 10).publish(image)
    ros.spin()
    (files / "twice").write_bytes(eventually(lambda: seen)[0].data)


def mirror(ros):
    node, seen = ros.node(), {}
    for kind, name in [
        (PointCloud2, "cloud"),
        (PoseStamped, "pose"),
        (Int32, "number"),
        (Image, "image"),
    ]:
        out = node.create_publisher(kind, f"back/{name}", 10)

        def reflect(message, name=name, out=out):
            out.publish(message)
            seen[name] = message

        node.create_subscription(kind, f"out/{name}", reflect, latched(1))
    ros.spin()
    eventually(lambda: len(seen) == 4)
    assert [(it.name, it.datatype) for it in seen["cloud"].fields] == [
        ("x", 7),
        ("ring", 2),
    ]
    assert (seen["pose"].pose.position.y, seen["number"].data) == (1.5, -7)
    assert (seen["image"].encoding, seen["image"].step) == ("nv12", 2)


def switch(ros):
    def answer(request, response):
        response.message = f"ROS has {request.data}"
        return response

    node = ros.node("switch", namespace="/ros")
    node.create_service(SetBool, "set", answer)
    client = node.create_client(SetBool, "/native/set")
    ros.spin()
    assert ("lamp", "/native") in node.get_node_names_and_namespaces()
    assert node.get_service_names_and_types_by_node("lamp", "/native") == [
        ("/native/set", ["std_srvs/srv/SetBool"])
    ]
    topics = dict(node.get_publisher_names_and_types_by_node("lamp", "/native"))
    assert topics["/native/view"] == ["sensor_msgs/msg/Image"]
    assert topics["/native/levels"][0].startswith("hazcat")
    (view,) = node.get_publishers_info_by_topic("/native/view")
    assert str(view.topic_type_hash).startswith("RIHS01_d31d41a9")
    assert view.qos_profile.reliability == ReliabilityPolicy.RELIABLE
    assert view.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
    assert client.wait_for_service(TIMEOUT)
    assert result(client.call_async(SetBool.Request())).message == "Hazcat has false"


def lifespans(ros):
    node, seen = ros.node(), []
    brief = latched(1)
    brief.lifespan = Duration(nanoseconds=1)
    node.create_publisher(Int32, "from_ros", brief).publish(Int32(data=1))
    node.create_subscription(Int32, "from_native", seen.append, 10)
    ros.spin()
    assert eventually(lambda: seen)[0].data == 2
    offered = eventually(lambda: node.get_publishers_info_by_topic("/from_native"))
    assert 1 in [it.qos_profile.lifespan.nanoseconds for it in offered]
