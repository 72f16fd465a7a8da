"""Images, clouds, tensors, bytes and structs, on the host and on devices."""

import time

import hazcat
import numpy as np
import pytest

from helpers import address, take

POINT = np.dtype([("xyz", "f4", 3), ("ring", "u1")])
Pose = hazcat.struct("Pose", [("position", "float64", 3), ("yaw", "float64")])

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
DEVICES = ["host", "sim", CUDA]


def noise(shape, dtype):
    return np.random.default_rng(1).integers(0, 100, shape).astype(dtype)


@pytest.mark.parametrize("to", DEVICES)
@pytest.mark.parametrize("device", DEVICES)
def test_every_kind_crosses_between_devices(pair, device, to):
    for type, value, options in [
        (hazcat.Image, noise((4, 6, 3), "u1"), {"encoding": "bgr8"}),
        (hazcat.Tensor, noise((3, 4, 5), "f2").T[::-1], {}),
        (hazcat.Tensor, noise((0, 3), "i8"), {}),
        (hazcat.Tensor, np.array(1.5), {}),
        (hazcat.Tensor, noise(5, "u1") > 50, {}),
        (hazcat.PointCloud2, noise((2, 7), POINT), {}),
        (list[np.float32], noise(9, "f4"), {}),
        (list[Pose], noise(2, Pose), {}),
    ]:
        output, source = pair(type, device, to)
        output.send(value, header=hazcat.Header(7, "lens"), **options)
        message = take(source)
        assert message.device.startswith(to)
        assert (message.shape, message.dtype) == (value.shape, value.dtype)
        assert (message.header.stamp, message.header.frame_id) == (7, "lens")
        assert np.array_equal(message.read(), value)
        assert np.array_equal(message.copy().read(), value)
    for type, value in [(bytes, b"abc"), (bytes, b""), (float, 0.5), (np.int16, -3)]:
        output, source = pair(type, device, to)
        output.send(value)
        assert take(source).read() == value


@pytest.mark.parametrize(
    ("encoding", "shape", "dtype"),
    [
        ("rgb8", (4, 6, 3), "u1"),
        ("mono8", (4, 6), "u1"),
        ("rgba16", (4, 6, 4), "u2"),
        ("32FC1", (4, 6), "f4"),
        ("yuyv", (4, 6, 2), "u1"),
        ("nv12", (6, 6), "u1"),
        ("i420", (6, 6), "u1"),
    ],
)
def test_an_image_has_the_shape_of_its_encoding(pair, encoding, shape, dtype):
    output, source = pair(hazcat.Image)
    pixels = noise(shape, dtype)
    with output.loan(6, 4, encoding) as frame:
        frame.numpy()[...] = pixels
    output.send(pixels, encoding=encoding)
    for image in (take(source), take(source)):
        assert (image.width, image.height, image.encoding) == (6, 4, encoding)
        assert image.numpy().dtype == dtype
        assert np.array_equal(image.numpy(), pixels)


def test_all_views_of_a_padded_image_are_the_same_memory(pair):
    output, source = pair(hazcat.Image)
    with output.loan(width=2, height=2, encoding="rgb8", step=8) as frame:
        frame.data[:] = bytes(range(16))
    image = take(source)
    views = [
        image.numpy(),
        np.asarray(image),
        np.from_dlpack(image),
        np.asarray(memoryview(image)),
    ]
    for view in views:
        assert view[1].tolist() == [[8, 9, 10], [11, 12, 13]]
        assert address(view) == address(np.frombuffer(image.data, "u1"))


def test_a_file_reads_straight_into_a_loan(pair, tmp_path):
    (tmp_path / "file").write_bytes(b"not quite a picture")
    output, source = pair(hazcat.Image)
    with (
        output.loan(640, 480, "jpeg", size=1000) as frame,
        open(tmp_path / "file", "rb") as file,
    ):
        frame.truncate(file.readinto(frame))
    assert bytes(take(source).data) == b"not quite a picture"


def test_a_cloud_is_cut_to_the_points_that_were_found(pair):
    output, source = pair(hazcat.PointCloud2)
    with output.loan(100, POINT, dense=True) as cloud:
        points = cloud.numpy()
        points["ring"][:2] = 7, 8
        cloud.truncate(2)
        with pytest.raises(hazcat.InvalidError, match="only shorten"):
            cloud.truncate(3)
    cloud = take(source)
    assert (cloud.width, cloud.nbytes, cloud.dense) == (2, 26, True)
    assert np.asarray(cloud)["ring"].tolist() == [7, 8]


def test_a_struct_is_filled_in_place_or_from_its_fields(pair):
    output, source = pair(Pose)
    with output.loan() as pose:
        pose.numpy()[...] = ((1, 2, 3), 4)
    output.send({"yaw": 0.5})
    first, second = take(source).read(), take(source).read()
    assert (first.position.tolist(), first.yaw) == ([1, 2, 3], 4)
    assert (second.position.tolist(), second.yaw) == ([0, 0, 0], 0.5)
    output.send(first)
    assert take(source).read() == first


def test_numbers_of_another_type_are_converted_if_they_fit(pair):
    output, source = pair(list[np.int8])
    output.send(np.array([1.0, -2.0]))
    assert take(source).read().tolist() == [1, -2]
    with pytest.raises(hazcat.InvalidError, match=r"\[1\].*300"):
        output.send([1, 300])


def test_a_subscriber_without_a_type_follows_its_publishers(node):
    source = node.subscriber("/any")
    for type, value in [(Pose, {"yaw": 2}), (bytes, b"x"), (hazcat.Tensor, [[1, 2]])]:
        with node.publisher("/any", type) as output:
            output.send(value)
    pose, text, tensor = take(source), take(source), take(source)
    assert (pose.type, pose.read().yaw) == ("Pose", 2)
    assert (text.read(), tensor.numpy().tolist()) == (b"x", [[1, 2]])
    assert not hasattr(tensor, "width")


@pytest.mark.parametrize("device", DEVICES)
def test_sending_a_message_keeps_its_header_and_info(pair, device):
    (output, source), (again, last) = (
        pair(hazcat.Image, device),
        pair(hazcat.Image, "host"),
    )
    tensors, as_tensor = pair(hazcat.Tensor, device)
    output.send(noise((2, 2, 3), "u1"), encoding="bgr8", header=hazcat.Header(5, "eye"))
    first = take(source)
    again.send(first)
    tensors.send(first)
    second, third = take(last), take(as_tensor)
    assert second.encoding == "bgr8"
    for message in (second, third):
        assert message.header == hazcat.Header(5, "eye")
        assert np.array_equal(message.read(), first.read())


@pytest.mark.parametrize("device", ["sim", CUDA])
def test_the_cpu_cannot_reach_a_device_and_is_told_how(pair, device):
    output, source = pair(bytes, device)
    output.send(b"abc")
    message = take(source)
    for reach in (memoryview, np.asarray, lambda it: it.numpy(), lambda it: it.data):
        with pytest.raises(BufferError, match=r'copy\("host"\)'):
            reach(message)
    assert message.copy("host").data == b"abc"


def test_two_subscribers_on_a_device_share_one_upload(node):
    sources = [node.subscriber("/bytes", bytes, device="sim") for _ in range(2)]
    output = node.publisher("/bytes", bytes)
    output.send(b"abc")
    assert [np.from_dlpack(take(it)).tolist() for it in sources] == [[97, 98, 99]] * 2
    assert sum(it.status().uploads for it in sources) == 1


@pytest.mark.parametrize(
    ("type", "mistake", "text"),
    [
        (hazcat.Image, lambda it: it.loan(2, 2, "RGB8"), "check its spelling"),
        (hazcat.Image, lambda it: it.loan(-2, 2, "rgb8"), "negative"),
        (hazcat.Image, lambda it: it.loan(2**40, 2, "rgb8"), "too large"),
        (hazcat.Image, lambda it: it.loan(2, 2, "rgb8", step=5), "step"),
        (hazcat.Image, lambda it: it.loan(2, 2, "rgb8").truncate(3), "needs 12 bytes"),
        (hazcat.Image, lambda it: it.send(noise((2, 2, 3), "u1")), "encoding="),
        (
            hazcat.Image,
            lambda it: it.send(noise((3, 4, 5), "u1"), encoding="rgb8"),
            "shape",
        ),
        (
            hazcat.Image,
            lambda it: it.send(noise((2, 2, 3), "f4"), encoding="rgb8"),
            "uint8",
        ),
        (hazcat.PointCloud2, lambda it: it.send(noise((5, 3), "f4")), "named fields"),
        (hazcat.Tensor, lambda it: it.send(noise(2, "c8")), "complex64"),
        (hazcat.Tensor, lambda it: it.send(None), "object"),
        (hazcat.Tensor, lambda it: it.loan([1] * 9, "f4"), "dimensions"),
        (hazcat.Tensor, lambda it: it.send([1], header=(1, "a")), "hazcat.Header"),
        (
            hazcat.Tensor,
            lambda it: it.send([1], header=hazcat.Header(1.5)),
            "nanoseconds",
        ),
        (
            hazcat.Tensor,
            lambda it: it.send([1], header=hazcat.Header(0, "a" * 300)),
            "frame id",
        ),
        (bytes, lambda it: it.send("text"), "encode"),
        (bytes, lambda it: it.loan(), "a length"),
        (bytes, lambda it: it.loan(2**70), "too large"),
        (Pose, lambda it: it.send({"pitch": 1}), "no field"),
        ("std_msgs/msg/String", lambda it: it.loan(5), "use `send`"),
    ],
)
def test_a_mistake_is_named_and_sends_nothing(pair, type, mistake, text):
    output, source = pair(type)
    with pytest.raises(hazcat.InvalidError, match=text):
        mistake(output)
    assert source.try_recv() is None


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda node: node.publisher("/a b", bytes), "not a valid name"),
        (lambda node: node.publisher("/a", str), "no type of message"),
        (lambda node: node.publisher("/a", "geometry_msgs/msg/Twister"), "spelling"),
        (lambda node: node.publisher("/a", POINT), "hazcat.struct"),
        (lambda node: node.publisher("/a", bytes, device="gpu"), "give host, cuda"),
        (lambda node: node.publisher("/a", bytes, lossless=True), "seconds"),
        (lambda node: node.subscriber("/a", depth=-1), "depth"),
        (lambda node: node.subscriber("/a", depth=0), "depth"),
        (lambda node: node.subscriber("/a").recv(float("nan")), "NaN"),
        (
            lambda node: hazcat.struct("A", [("a", "u1"), ("b", "f4")]),
            "padding before `b`",
        ),
        (
            lambda node: hazcat.struct("A", [("a", "f4"), ("b", "u1")]),
            "padding at its end",
        ),
        (lambda node: hazcat.struct("A", [("a", bool)]), "not plain data"),
        (lambda node: hazcat.Loan().numpy(), "comes from `recv`"),
    ],
)
def test_a_bad_setting_is_named(node, mistake, text):
    with pytest.raises(hazcat.InvalidError, match=text):
        mistake(node)


def test_a_changed_field_is_refused_with_both_layouts(node):
    _output = node.publisher("/pose", Pose)
    other = hazcat.struct("Pose", [("position", "float64", 3), ("heading", "float64")])
    with pytest.raises(hazcat.TypeMismatchError, match="(?s)heading: f64.*yaw: f64"):
        node.subscriber("/pose", other)


def test_a_gpu_that_is_not_there_is_an_error(node):
    with pytest.raises(hazcat.DeviceError, match="GPU 99"):
        node.publisher("/a", bytes, device="cuda:99")


@pytest.mark.parametrize(
    ("type", "value", "cure"),
    [
        (bytes, np.arange(3), "astype"),
        (list[np.float32], b"\0\0\0\0", "frombuffer"),
        (hazcat.Image, b"\xff\xd8", "size=len"),
    ],
)
def test_bytes_and_numbers_are_not_taken_for_each_other(pair, type, value, cure):
    with pytest.raises(hazcat.InvalidError, match=cure):
        pair(type)[0].send(value)


def test_a_tuple_stands_for_a_struct(pair):
    point = hazcat.struct("Point", [("x", "f4"), ("y", "f4")])
    for type, value in ((point, (1, 2)), (list[point], [(1, 2), (3, 4)])):
        output, source = pair(type)
        output.send(value)
        assert take(source).numpy().tolist() == value


def test_a_header_tells_when_it_was_published(pair):
    publisher, subscriber = pair(bytes)
    before = time.monotonic_ns()
    publisher.send(b"now")
    after = time.monotonic_ns()
    assert before <= take(subscriber).header.published <= after
    assert hazcat.Header().published == 0


def test_a_status_has_the_counters_of_the_other_languages(pair):
    publisher, subscriber = pair(bytes, to="sim")
    publisher.send(bytes(1000))
    assert take(subscriber).nbytes == 1000
    taken, sent = subscriber.status(), publisher.status()
    assert (taken.copies, taken.uploads, sent.copies) == (1, 1, 0)
    _draft = publisher.loan(1000)
    assert 1000 <= publisher.status().pool_used <= sent.pool_size
