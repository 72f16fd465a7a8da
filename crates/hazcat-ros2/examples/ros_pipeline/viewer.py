"""Saves a frame of `twice` as a PPM file. It is a plain rclpy node, and knows nothing of Hazcat."""

import argparse
from pathlib import Path

import rclpy
from rclpy.utilities import remove_ros_args
from sensor_msgs.msg import Image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    file: Path = parser.parse_args(remove_ros_args()[1:]).file

    rclpy.init()
    node = rclpy.create_node("viewer")
    frames: list[Image] = []
    node.create_subscription(Image, "twice", frames.append, 1)
    while not frames:
        rclpy.spin_once(node)
    frame = frames[0]
    file.write_bytes(
        f"P6 {frame.width} {frame.height} 255\n".encode() + frame.data.tobytes()
    )
    node.destroy_node()


if __name__ == "__main__":
    main()
