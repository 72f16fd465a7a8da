"""An ordinary rclpy node, which knows nothing of Hazcat."""

import array

import rclpy
from sensor_msgs.msg import Image

import scene


def main() -> None:
    rclpy.init()
    node = rclpy.create_node("camera")
    images = node.create_publisher(Image, "/camera/image", 2)

    def capture() -> None:
        now = node.get_clock().now()
        image = Image(
            width=scene.WIDTH,
            height=scene.HEIGHT,
            step=3 * scene.WIDTH,
            encoding="rgb8",
        )
        image.header.stamp, image.header.frame_id = now.to_msg(), "camera"
        image.data = array.array("B", scene.picture(now.nanoseconds).tobytes())
        images.publish(image)

    node.create_timer(1 / 30, capture)
    rclpy.spin(node)


if __name__ == "__main__":
    main()
