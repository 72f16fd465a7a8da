"""Records: standard, from files, and declared as dataclasses."""

import pickle
from dataclasses import dataclass, field
from typing import Annotated

import hazcat
import numpy as np
import pytest

from helpers import run, take

Point = hazcat.record_type("geometry_msgs/msg/Point")


@hazcat.record("acme_msgs/Part")
@dataclass(frozen=True, slots=True)
class Part:
    name: Annotated[str, "string<=5"] = "wheel"
    mass: np.float32 = 1.5


@hazcat.record("acme_msgs/msg/Robot")
@dataclass
class Robot:
    header: hazcat.Header = field(default_factory=hazcat.Header)
    parts: Annotated[list[Part], "[<=2]"] = field(default_factory=list)
    place: Point = field(default_factory=Point)
    flags: list[bool] = field(default_factory=list)
    joints: Annotated[list[float], "float32[2]"] = field(
        default_factory=lambda: [0.0, 0.0]
    )
    key: bytes = b""
    count: int = 0
    motto: Annotated[str, "wstring"] = ""


@pytest.mark.parametrize(
    "device", ["host", "sim", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_a_dataclass_comes_back_equal(pair, device):
    header, parts = hazcat.Header(-1, "base"), [Part(), Part("arm", 2)]
    robot = Robot(
        header, parts, Point(x=1.0), [True], [0.5, 2.0], b"\0\xff", -(2**63), "häz🐈"
    )
    output, source = pair(Robot, device)
    output.send(robot)
    assert take(source).read() == robot


def test_a_dictionary_gets_the_dataclasses_defaults(pair):
    output, source = pair(Robot)
    output.send({"parts": [{"mass": 3}]})
    assert take(source).read() == Robot(parts=[Part("wheel", 3)])


def test_the_two_headers_are_one(pair):
    output, source = pair("geometry_msgs/msg/PointStamped")
    output.send({"header": {"stamp": {"sec": 1, "nanosec": 2}, "frame_id": "map"}})
    first = take(source)
    assert first.header == hazcat.Header(1_000_000_002, "map")
    for value in ({"point": {"x": 1}}, first, first.read()):
        output.send(value, header=hazcat.Header(3_000_000_004, "odom"))
        message = take(source)
        inner = message.read().header
        assert (inner.stamp.sec, inner.stamp.nanosec, inner.frame_id) == (3, 4, "odom")
        assert message.header == hazcat.Header(3_000_000_004, "odom")


def test_standard_types_have_their_defaults_constants_and_arrays(pair):
    Scan = hazcat.record_type("sensor_msgs/msg/LaserScan")
    assert hazcat.record_type("geometry_msgs/Pose")().orientation.w == 1
    assert hazcat.record_type("sensor_msgs/msg/Range").INFRARED == 1
    scan = Scan(ranges=np.arange(1000.0))
    scan.header.frame_id = "laser"
    output, source = pair(Scan)
    output.send(scan)
    got = take(source).read()
    assert isinstance(got, Scan) and got == scan and got.ranges.dtype == np.float32
    assert pickle.loads(pickle.dumps(got)) == scan


def test_ros_types_that_hazcat_has_itself_travel_as_those(node):
    images, numbers = (
        node.subscriber("/image", hazcat.Image),
        node.subscriber("/number", float),
    )
    as_ros = node.subscriber("/number", "std_msgs/msg/Float64")
    fields = {"width": 2, "height": 1, "step": 2, "encoding": "mono8", "data": b"ab"}
    node.publisher("/image", "sensor_msgs/msg/Image").send(fields)
    node.publisher("/number", "std_msgs/msg/Float64").send({"data": 2.5})
    assert take(images).numpy().tolist() == [[97, 98]]
    assert (take(numbers).read(), take(as_ros).read().data) == (2.5, 2.5)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_process_without_the_files_reads_a_type_from_files(node, tmp_path, ending):
    (tmp_path / "msg").mkdir()
    text = "\ufeffuint8 FAST=2\nHeader header\nstring from  # a keyword\nint16[2] gains [1, 2]\n"
    (tmp_path / "msg/Order.msg").write_bytes(text.replace("\n", ending).encode())
    hazcat.add_package("shop", tmp_path)
    output = node.publisher("/order", "shop/msg/Order", history=1)
    output.send({"from": "me"})
    reader = """
        order = hazcat.Node("reader").subscriber("/order").recv(60).read()
        print(getattr(order, "from"), order.gains, order.FAST)
    """
    assert run(reader) == "me [1 2] 2\n"


def test_a_wrong_file_is_named_with_its_line(tmp_path):
    with pytest.raises(hazcat.InvalidError, match="has no msg"):
        hazcat.add_package("broken", tmp_path)
    (tmp_path / "msg").mkdir()
    (tmp_path / "msg/Bad.msg").write_text("int32 fine\nfloat speed\n")
    hazcat.add_package("broken", tmp_path)
    with pytest.raises(hazcat.InvalidError, match=r"Bad\.msg:2"):
        hazcat.record_type("broken/msg/Bad")


def test_another_definition_of_a_name_is_refused(node):
    @hazcat.record("acme_msgs/msg/Part")
    @dataclass
    class Other:
        name: Annotated[str, "string<=5"]
        mass: float

    _output = node.publisher("/part", Part)
    with pytest.raises(hazcat.TypeMismatchError, match="float64 mass"):
        node.subscriber("/part", Other)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"parts": [{"name": "too long"}]}, r"parts\[0\]\.name"),
        ({"parts": [{}] * 3}, "may have 2 items"),
        ({"count": 2**64}, "count"),
        ({"count": 0.5}, "count"),
        ({"count": None}, "cannot have None"),
        ({"cuont": 1}, "no field"),
        ({"joints": np.zeros(3)}, "needs 2 items"),
        ("text", "needs a map"),
    ],
)
def test_a_wrong_value_is_named_by_its_field(pair, value, text):
    output, source = pair(Robot)
    with pytest.raises(hazcat.InvalidError, match=text):
        output.send(value)
    assert source.try_recv() is None


def test_a_value_that_contains_itself_is_refused(pair):
    endless = []
    endless.append(endless)
    with pytest.raises(hazcat.InvalidError, match="contains itself"):
        pair(Robot)[0].send({"flags": endless})


@pytest.mark.parametrize(
    "hint",
    [dict, list, list[list[int]], int | None, np.ndarray, Annotated[int, "[3]"]],
    ids=str,
)
def test_a_field_that_no_record_can_have_is_named(node, hint):
    cls = hazcat.record("acme_msgs/Odd")(
        dataclass(type("Odd", (), {"__annotations__": {"a": hint}}))
    )
    with pytest.raises(hazcat.InvalidError, match=r"Odd\.a"):
        node.publisher("/odd", cls)


@pytest.mark.parametrize(("name", "value"), [("String", "hello"), ("Bool", True)])
def test_a_record_that_only_wraps_a_value_takes_that(pair, name, value):
    output, source = pair(f"std_msgs/msg/{name}")
    output.send(value)
    assert take(source).read().data == value


def test_a_records_header_serves_as_a_header(pair):
    header = hazcat.record_type("std_msgs/msg/Header")(frame_id="map")
    header.stamp.sec, header.stamp.nanosec = 3, 4
    output, source = pair(bytes)
    output.send(b"", header=header)
    assert take(source).header == hazcat.Header(3_000_000_004, "map")
