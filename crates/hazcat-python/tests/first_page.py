"""The first page of the manual, with each of its nodes in a process, and a stand-in for the model.

It needs only NumPy, unless it is given a device: `python first_page.py cuda`.
"""

import multiprocessing
import sys
import time
from dataclasses import dataclass

import hazcat


class Camera:
    def read_into(self, pixels):
        assert pixels.shape == (2160, 3840, 3)
        pixels[...] = (1, 2, 3)


def camera_node():
    camera = Camera()
    node = hazcat.Node("camera")
    frames = node.publisher("/image", hazcat.Image)
    for _ in node.clock.timer(0.05):
        with frames.loan(3840, 2160, "rgb8") as frame:
            frame.header.frame_id = "camera"
            camera.read_into(frame.numpy())


def model(pixels):
    return pixels[0, 0] * 2


def detector_node(device):
    node = hazcat.Node("detector")
    images = node.subscriber("/image", hazcat.Image, device=device or "host", depth=1)
    scores = node.publisher("/scores", hazcat.Tensor, device=device or "host")
    for image in images:
        scores.send(
            model(image.torch() if device else image.numpy()), header=image.header
        )


def tracker_node():
    @hazcat.record("acme_msgs/msg/Track")
    @dataclass
    class Track:
        label: str

    @hazcat.record("acme_msgs/msg/Tracks")
    @dataclass
    class Tracks:
        header: hazcat.Header
        tracks: list[Track]

    node = hazcat.Node("tracker")
    tracks = node.publisher("/tracks", Tracks)
    for scores in node.subscriber("/scores"):
        tracks.send(Tracks(scores.header, [Track(str(scores.numpy().tolist()))]))


def planner_node():
    node = hazcat.Node("planner")
    wheels = node.subscriber("/cmd_vel")
    node.publisher("/cmd_vel", "geometry_msgs/msg/Twist").send({"linear": {"x": 0.5}})
    assert wheels.recv(timeout=60).read().linear.x == 0.5
    end = time.monotonic() + 60
    while time.monotonic() < end:
        message = node.subscriber("/tracks").recv(timeout=1.0)
        if message is not None:
            print(
                message.read().tracks[0].label,
                message.header.stamp,
                message.header.frame_id,
            )
            return
    sys.exit("no tracks came")


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    device = (*sys.argv, None)[1]
    for target, *args in ((camera_node,), (detector_node, device), (tracker_node,)):
        context.Process(target=target, args=args, daemon=True).start()
    planner_node()
