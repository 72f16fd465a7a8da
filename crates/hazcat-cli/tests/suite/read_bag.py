"""Decodes all.mcap, which has one message of each kind, with two independent readers."""

import struct
from pathlib import Path

from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore


def check_pose(pose):
    assert (pose.header, pose.yaw, list(pose.pad)) == (9, 0.25, [0] * 4)
    wheels = [(wheel.field_0, list(wheel.field_1)) for wheel in pose.wheels]
    assert wheels == [(-1, [2, 3]), (4, [5, 6])]
    assert struct.pack("4f", *pose.grid) == struct.pack("4f", 1.5, 2.5, 3.5, 0.1)


def check_sensors(image, cloud):
    assert (image.width, image.height, image.step) == (3, 2, 16)
    assert (image.encoding, list(image.data)) == ("rgb8", list(range(32)))
    fields = [(it.name, it.offset, it.datatype, it.count) for it in cloud.fields]
    assert fields == [("x", 0, 7, 1), ("ring", 4, 2, 1)]
    assert (cloud.width, cloud.height, cloud.point_step, cloud.row_step) == (
        2,
        1,
        5,
        10,
    )
    assert struct.unpack("=fBfB", bytes(cloud.data)) == (1.5, 7, -2.0, 8)


def check(by_topic):
    messages = [by_topic[f"/k{index}"] for index in range(len(by_topic))]
    image, cloud, pose, poses, none, number, raw, audio, halves, tensor, wide = messages
    for message in messages:
        header = pose.header_2 if message is pose else message.header
        assert (header.stamp.sec, header.stamp.nanosec) == (1_700_000_000, 7)
        assert header.frame_id == "base"
    check_sensors(image, cloud)
    assert (len(poses.data), len(none.data)) == (2, 0)
    for each in [pose, *poses.data]:
        check_pose(each)
    assert (number.data, list(raw.data)) == (2.5, [1, 2, 3])
    assert (audio.info.field_0, list(audio.data)) == (48, [1, -1, 2, -2])
    assert list(halves.field_0) == [0x3C00] * 64
    assert (tensor.data_type, list(tensor.strides)) == ("bf16", [2, 1])
    assert (list(tensor.shape), list(wide.data)) == ([2, 1], [9] * 8)


with open("all.mcap", "rb") as file:
    reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
    assert reader.get_header().profile == "ros2"
    check(
        {it.channel.topic: it.decoded_message for it in reader.iter_decoded_messages()}
    )

with AnyReader([Path("all.mcap")]) as reader:
    raw = {link.topic: (data, link.msgtype) for link, _, data in reader.messages()}
    check({topic: reader.deserialize(*message) for topic, message in raw.items()})

# By ROS's own definitions too, and not the file's.
ros = get_typestore(Stores.ROS2_HUMBLE)
check_sensors(ros.deserialize_cdr(*raw["/k0"]), ros.deserialize_cdr(*raw["/k1"]))
