"""A detector that keeps ROS for its parameters, and takes its frames from Hazcat."""

import os
import signal
import sys
import threading

import rclpy
from rclpy.executors import ExternalShutdownException

sys.path.append(sys.argv[1])
import hazcat

signal.signal(signal.SIGINT, signal.default_int_handler)
rclpy.init(args=["detector", "--ros-args", "-p", "gain:=10.0"])
ros = rclpy.create_node("detector")
ros.declare_parameter("gain", 1.0)


def spin():
    try:
        rclpy.spin(ros)
    except ExternalShutdownException:
        pass


spinner = threading.Thread(target=spin)
spinner.start()
node = hazcat.Node(ros.get_name(), namespace=ros.get_namespace())
try:
    for image in node.subscriber(ros.resolve_topic_name("image"), hazcat.Image):
        print((image.numpy() * ros.get_parameter("gain").value).tolist())
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
except KeyboardInterrupt:
    print("interrupted")
spinner.join()
