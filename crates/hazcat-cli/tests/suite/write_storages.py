"""Writes a ROS 2 bag in each storage and compression, with numbers and a latched text."""

from rosbags.interfaces import (
    Qos,
    QosDurability,
    QosHistory,
    QosLiveliness,
    QosReliability,
    QosTime,
)
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

ros = get_typestore(Stores.ROS2_HUMBLE)
never = QosTime(0, 0)
latched = Qos(
    QosHistory.KEEP_LAST,
    1,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    never,
    never,
    QosLiveliness.AUTOMATIC,
    never,
    False,
)
topics = [
    ("/n", "std_msgs/msg/Int32", [], range(300)),
    ("/text", "std_msgs/msg/String", [latched], ["one", "two"]),
]

for storage in StoragePlugin:
    for mode in CompressionMode:
        if (storage, mode) == (StoragePlugin.SQLITE3, CompressionMode.STORAGE):
            continue
        writer = Writer(
            f"{storage.name}_{mode.name}", version=9, storage_plugin=storage
        )
        writer.set_compression(mode, CompressionFormat.ZSTD)
        with writer:
            for topic, kind, qos, values in topics:
                link = writer.add_connection(
                    topic, kind, typestore=ros, offered_qos_profiles=qos
                )
                for time, value in enumerate(values):
                    data = ros.serialize_cdr(ros.types[kind](value), kind)
                    writer.write(link, 1000 + time, data)
