"""Opens the directory `run` as a ROS 2 bag."""

from pathlib import Path

from rosbags.highlevel import AnyReader
from rosbags.interfaces import QosDurability
from rosbags.typesys import Stores, get_typestore

ros = get_typestore(Stores.ROS2_JAZZY)
with AnyReader([Path("run")]) as reader:
    links = {link.topic: link for link in reader.connections}
    assert set(links) == {"/robot/map", "/robot/twist"}
    for topic, durability in [
        ("/robot/map", QosDurability.TRANSIENT_LOCAL),
        ("/robot/twist", QosDurability.VOLATILE),
    ]:
        link = links[topic]
        assert [it.durability for it in link.ext.offered_qos_profiles] == [durability]
        assert link.digest == ros.hash_rihs01(link.msgtype)
    speeds = [
        reader.deserialize(data, link.msgtype).linear.x
        for link, _, data in reader.messages([links["/robot/twist"]])
    ]
    assert speeds == list(range(50))
    assert reader.message_count == 51
