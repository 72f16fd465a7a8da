"""On the second machine: checks each track against the scene, and shows one in thirty."""

import sys

import hazcat

import scene


def main() -> None:
    tracks = hazcat.Node("viewer").subscriber("/tracks", "nav_msgs/msg/Odometry")
    for count, message in enumerate(tracks):
        track, stamp = message.read(), message.header.stamp
        place, linear = track.pose.pose.position, track.twist.twist.linear
        position, velocity = complex(place.x, place.y), complex(linear.x, linear.y)
        text = f"the ball is at ({place.x:.0f}, {place.y:.0f}), at {abs(velocity):.0f} pixels a second"
        if (
            abs(position - scene.position(stamp)) > 1
            or abs(velocity - scene.velocity(stamp)) > 25
        ):
            sys.exit(f"viewer: it is wrong that {text}")
        if count % 30 == 0:
            print(f"  viewer: {text}", flush=True)


if __name__ == "__main__":
    main()
