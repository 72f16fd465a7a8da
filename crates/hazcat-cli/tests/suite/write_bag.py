"""Writes a ROS 2 bag with an image and a cloud, as bag/bag.mcap."""

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

ros = get_typestore(Stores.ROS2_HUMBLE)
types = ros.types
header = types["std_msgs/msg/Header"](
    types["builtin_interfaces/msg/Time"](3, 4), "lens"
)
pixels = np.array([7, 8], np.uint8)
image = types["sensor_msgs/msg/Image"](header, 1, 2, "mono8", 0, 2, pixels)
fields = [types["sensor_msgs/msg/PointField"]("x", 0, 7, 1)]
points = np.array([1.5], "<f4").view(np.uint8)
cloud = types["sensor_msgs/msg/PointCloud2"](
    header, 1, 1, fields, False, 4, 4, points, True
)

with Writer("bag", version=9, storage_plugin=StoragePlugin.MCAP) as writer:
    for topic, message in [("/image", image), ("/cloud", cloud)]:
        link = writer.add_connection(topic, message.__msgtype__, typestore=ros)
        writer.write(link, 1, ros.serialize_cdr(message, message.__msgtype__))
