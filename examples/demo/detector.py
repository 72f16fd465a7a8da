"""Finds the ball in each frame: with NumPy for `host`, and with PyTorch for `cuda`."""

import sys

import hazcat
import numpy as np


def middle(counts: list[int]) -> float:
    return float(np.average(range(len(counts)), weights=counts))


def main() -> None:
    device = sys.argv[1]
    node = hazcat.Node("detector")
    detections = node.publisher("/detections", "geometry_msgs/msg/PointStamped")
    for image in node.subscriber(
        "/camera/smooth", hazcat.Image, device=device, depth=2
    ):
        bright = (image.numpy() if device == "host" else image.torch()) > 200
        columns, rows = bright.sum(0).tolist(), bright.sum(1).tolist()
        if any(rows):
            detections.send(
                {
                    "header": image.header,
                    "point": {"x": middle(columns), "y": middle(rows)},
                }
            )


if __name__ == "__main__":
    main()
