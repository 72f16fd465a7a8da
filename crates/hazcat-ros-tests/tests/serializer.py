"""rclpy's serialiser for a test to drive: a JSON command a line, and a JSON answer to each.

It makes no node, so it opens no socket.
"""

import array
import importlib
import json
import random
import struct
import sys
from pathlib import Path

import numpy
from ament_index_python import get_package_share_directory
from rclpy.serialization import deserialize_message, serialize_message
from rosidl_parser import definition as idl


def load(name):
    package, folder, own = name.split("/")
    module = importlib.import_module(f"{package}.{folder}")
    service, _, half = own.partition("_")
    return getattr(getattr(module, service), half) if half else getattr(module, own)


def number(rng, name):
    if name == "boolean":
        return rng.random() < 0.5
    if name == "octet":
        return bytes([rng.randrange(256)])
    if name in ("float", "double"):
        value = rng.uniform(-1, 1) * 10 ** rng.randrange(-20, 20)
        single = struct.unpack("f", struct.pack("f", value))[0]
        return single if name == "float" else value
    bits = int(name.lstrip("uint"))
    low = 0 if name.startswith("u") else -(1 << bits - 1)
    high = low + (1 << bits) - 1
    return rng.choice([low, high, rng.randint(low, high), rng.randint(low, high)])


def text(rng, kind):
    is_wide = isinstance(kind, idl.AbstractWString)
    most = kind.maximum_size if kind.has_maximum_size() else 30
    value = "".join(rng.choices("abcXYZ 09_/é日🤖", k=rng.randint(0, most)))
    while len(value.encode("utf-16-le" if is_wide else "utf-8")) > most:
        value = value[:-1]
    return value


def fill(rng, kind):
    if isinstance(kind, idl.AbstractNestedType):
        if isinstance(kind, idl.Array):
            count = kind.size
        else:
            most = kind.maximum_size if kind.has_maximum_size() else 3
            count = rng.randint(0, min(most, 3))
        return [fill(rng, kind.value_type) for _ in range(count)]
    if isinstance(kind, idl.NamespacedType):
        return message(rng, load("/".join(kind.namespaced_name())))
    if isinstance(kind, idl.AbstractGenericString):
        return text(rng, kind)
    return number(rng, kind.typename)


def message(rng, cls):
    made = cls()
    for name, kind in zip(made.get_fields_and_field_types(), cls.SLOT_TYPES):
        setattr(made, name, fill(rng, kind))
    # These travel in Hazcat's own forms, which must make sense.
    if cls.__name__ in ("Image", "PointCloud2"):
        made.header.stamp.nanosec %= 10**9
        made.width, made.height = rng.randint(1, 3), rng.randint(1, 3)
        made.data = rng.randbytes(made.width * made.height * 16)
    if cls.__name__ == "Image":
        made.encoding, made.step = "rgba16", made.width * 16
        made.is_bigendian %= 2
    if cls.__name__ == "PointCloud2":
        made.point_step, made.row_step = 16, made.width * 16
        for field in made.fields:
            field.offset, field.count = field.offset % 8, 1
            field.datatype = 1 + field.datatype % 8
    return made


def plain(value):
    if hasattr(value, "get_fields_and_field_types"):
        names = value.get_fields_and_field_types()
        return {name: plain(getattr(value, name)) for name in names}
    if isinstance(value, (array.array, numpy.ndarray)):
        return value.tolist()
    if isinstance(value, bytes):
        return value[0]
    return [plain(item) for item in value] if isinstance(value, list) else value


def describe(name):
    """Its hash and its defaults, or nothing if this ROS lacks its package."""
    package, folder, own = name.split("/")
    try:
        share = Path(get_package_share_directory(package))
    except KeyError:
        return None
    file = share / folder / f"{own.partition('_')[0]}.json"
    hashes = json.loads(file.read_text())["type_hashes"]
    (found,) = [it["hash_string"] for it in hashes if it["type_name"] == name]
    return {"hash": found, "default": plain(load(name)())}


def make(name, seed):
    made = message(random.Random(f"{name} {seed}"), load(name))
    return {"fields": plain(made), "cdr": list(serialize_message(made))}


def read(name, cdr):
    return plain(deserialize_message(bytes(cdr), load(name)))


for line in sys.stdin:
    command, *arguments = json.loads(line)
    print(json.dumps(globals()[command](*arguments)), flush=True)
