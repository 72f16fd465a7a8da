"""Decodes a whole recording of the robot example with rosbags, and checks that it adds up."""

import sys
from collections import defaultdict
from pathlib import Path

from rosbags.highlevel import AnyReader

topics = defaultdict(list)
with AnyReader([Path(sys.argv[1])]) as reader:
    for link, _, data in reader.messages():
        topics[link.topic].append(reader.deserialize(data, link.msgtype))

((camera,),) = [message.transforms for message in topics["/tf_static"]]
assert (camera.child_frame_id, camera.transform.translation.x) == ("camera", 0.25)

steps = list(zip(topics["/odom"], topics["/tracks"], topics["/cmd_vel"]))
assert len(steps) >= int(sys.argv[2])
for odometry, seen, command in steps:
    person, pallet = seen.tracks
    assert (person.label, pallet.label) == ("person", "pallet")
    assert seen.header.stamp == odometry.header.stamp
    assert person.position[0] == 3.0 - odometry.pose.pose.position.x - 0.25
    assert command.linear.x == max(0.0, min(3.0 * (person.position[0] - 1.0), 2.0))
