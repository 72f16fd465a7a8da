"""An unmodified rclpy node, which starts a C++ program and talks to it."""

import subprocess
import sys
import time

import rclpy
from geometry_msgs.msg import TwistStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image
from std_msgs.msg import Empty, Float32, Float64
from std_srvs.srv import SetBool
from test_msgs import msg

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
IMAGE = Image(width=2, height=1, step=2, encoding="mono8", data=[1, 2])


def spin_until(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end and program.poll() in (None, 0)
        rclpy.spin_once(node, timeout_sec=0.01)


def exchange(message, to, answer_type, answer_topic):
    answers = []
    node.create_subscription(answer_type, answer_topic, answers.append, LATCHED)
    node.create_publisher(type(message), to, LATCHED).publish(message)
    spin_until(lambda: answers)
    return answers[0]


def messages():
    twist = TwistStamped()
    twist.header.frame_id, twist.twist.angular.z = "base", 0.5
    lists = {
        "bool_values": [True, False],
        "float64_values": [0.25],
        "string_values": ["", "two"],
        "basic_types_values": [msg.BasicTypes(int16_value=-3), msg.BasicTypes()],
        "alignment_check": 7,
    }
    for message in (
        twist,
        IMAGE,
        Float32(data=1.5),
        Empty(),
        msg.Arrays(bool_values=[False, True, True], alignment_check=7),
        msg.BoundedSequences(**lists),
        msg.UnboundedSequences(**lists),
        msg.Strings(bounded_string_value="größe"),
        msg.WStrings(unbounded_sequence_of_wstrings=["größe", "🐈"]),
    ):
        name = type(message).__name__
        back = exchange(message, f"/in/{name}", type(message), f"/out/{name}")
        assert back == message, back
    client = node.create_client(SetBool, "/flip")
    spin_until(client.service_is_ready)
    call = client.call_async(SetBool.Request(data=False))
    spin_until(call.done)
    assert call.result().success


def example():
    assert exchange(IMAGE, "/camera/image", Float64, "/brightness").data == 1.5
    assert "brightness" in node.get_node_names()
    program.terminate()


rclpy.init()
assert rclpy.get_rmw_implementation_identifier() == "rmw_hazcat"
node = rclpy.create_node("camera")
with subprocess.Popen(sys.argv[2:]) as program:
    try:
        globals()[sys.argv[1]]()
        assert program.wait(60) == 0
    finally:
        program.kill()
