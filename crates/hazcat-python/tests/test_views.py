"""No ordinary mistake with NumPy or a buffer corrupts a message, or crashes."""

import copy
import gc
import pickle
import random

import hazcat
import numpy as np
import pytest
import torch

from helpers import address, run, take

SIZE = 1 << 16


def flood(output, source, rounds=200):
    """Sends enough to reuse every block that is free, and checks each message."""
    for count in range(rounds):
        output.send(bytes([count % 256]) * SIZE)
        yield
        assert take(source).read() == bytes([count % 256]) * SIZE


@pytest.mark.parametrize("view", [hazcat.Loan.numpy, np.asarray, np.from_dlpack])
def test_a_received_array_cannot_be_written_or_made_writable(pair, view):
    output, source = pair(hazcat.Image)
    output.send(np.zeros((2, 2), "u1"))
    pixels = view(take(source))
    for write in (
        lambda: pixels.fill(1),
        lambda: pixels[0].fill(1),
        lambda: pixels.setflags(True),
    ):
        with pytest.raises(ValueError, match="read-only|WRITEABLE"):
            write()


def test_a_received_buffer_and_header_cannot_be_written(pair):
    output, source = pair(bytes)
    output.send(b"abc")
    message = take(source)
    assert memoryview(message).readonly and message.data.readonly
    with open("/dev/zero", "rb") as zeros, pytest.raises(TypeError, match="read-write"):
        zeros.readinto(message)
    with pytest.raises(hazcat.InvalidError, match="received header"):
        message.header.stamp = 1
    with pytest.raises(hazcat.InvalidError, match="use `send`"):
        output.publish(message)


@pytest.mark.parametrize(
    "view",
    [
        lambda it: it.numpy()[1:],
        lambda it: it.data[1:],
        lambda it: it.torch()[1:],
        lambda it: np.ndarray(SIZE, "u1", it),
        memoryview,
        np.from_dlpack,
    ],
)
def test_a_view_keeps_its_message_after_all_else_is_gone(node, pair, view):
    output, source = pair(bytes)
    output.send(b"\xee" * SIZE)
    kept = view(take(source))
    list(flood(output, source))
    assert source.status().holds == 1
    node.close()
    gc.collect()
    assert set(kept.tolist()) == {0xEE}


def test_a_message_goes_back_with_its_last_view(pair):
    output, source = pair(bytes)
    output.send(b"abc")
    message = take(source)
    views = [
        message.numpy(),
        message.torch(),
        message.__dlpack__(),
        memoryview(message),
    ]
    del message
    while views:
        assert source.status().holds == 1
        views.pop()
    assert source.status().holds == 0


def test_an_array_that_outlives_publishing_is_frozen_and_keeps_its_block(node, pair):
    output, source = pair(bytes)
    with output.loan(SIZE) as loan:
        pixels = loan.numpy()
        pixels[:] = 0xEE
    for write in (lambda: pixels.fill(1), lambda: pixels.setflags(True)):
        with pytest.raises(ValueError, match="read-only|WRITEABLE"):
            write()
    del loan
    assert set(take(source).data) == {0xEE}
    list(flood(output, source))
    node.close()
    assert set(pixels) == {0xEE}


def test_frozen_arrays_give_their_blocks_back(node):
    output = node.publisher("/bytes", bytes, pool_limit=8 * SIZE)
    kept = []
    with pytest.raises(hazcat.FullError, match=r"\.copy\(\)"):
        for _ in range(9):
            with output.loan(SIZE) as loan:
                kept.append(loan.numpy())
    assert len({address(it) for it in kept}) == len(kept) > 4
    kept.clear()
    for _ in range(100):
        with output.loan(SIZE) as loan:
            _pixels = loan.numpy()


@pytest.mark.parametrize("type", [bytes, hazcat.Tensor])
@pytest.mark.parametrize(
    "view",
    [
        lambda it: it.numpy()[1:],
        lambda it: it.numpy().view("i1"),
        lambda it: it.data,
        lambda it: torch.frombuffer(it.data, dtype=torch.uint8),
        lambda it: it.torch().numpy(),
        lambda it: it.__dlpack__(),
        lambda it: np.frombuffer(it, "u1"),
        memoryview,
        np.asarray,
        np.from_dlpack,
    ],
)
def test_publishing_is_refused_while_a_view_lives_that_it_cannot_revoke(
    pair, type, view
):
    output, source = pair(type)
    loan = output.loan(4) if type is bytes else output.loan((2, 2), "u1")
    kept = view(loan)
    with pytest.raises(BufferError, match="`del`"):
        output.publish(loan)
    assert source.try_recv() is None
    del kept
    loan.data[:] = b"late"
    output.publish(loan)
    assert take(source).data == b"late"


@pytest.mark.parametrize(
    "view",
    [
        lambda it: np.ndarray(SIZE, "u1", it),
        lambda it: torch.frombuffer(it, dtype=torch.uint8),
        lambda it: torch.from_numpy(it.numpy()),
        lambda it: it.numpy().view(np.recarray),
    ],
)
def test_a_view_that_publishing_cannot_see_reaches_no_other_message(pair, view):
    output, source = pair(bytes)
    with output.loan(SIZE) as loan:
        unseen = view(loan)
    del loan
    take(source)
    for _ in flood(output, source):
        unseen[:] = 0xEE


def test_renaming_the_fields_of_one_array_renames_no_others(pair):
    output, source = pair(hazcat.PointCloud2)
    for _ in range(2):
        with output.loan(1, [("x", "f4")]) as loan:
            assert loan.numpy().dtype.names == ("x",)
            loan.numpy().dtype.names = ("a",)
        cloud = take(source)
        assert cloud.numpy().dtype.names == cloud.dtype.names == ("x",)
        cloud.numpy().dtype.names = cloud.dtype.names = ("b",)


def test_a_block_that_raises_publishes_nothing(pair):
    output, source = pair(bytes)
    with pytest.raises(KeyError), output.loan(1):
        raise KeyError
    assert source.try_recv() is None


def test_a_loan_is_published_once_and_only_by_its_publisher(pair):
    (output, source), (other, _) = pair(bytes), pair(bytes)
    with output.loan(1) as loan:
        with pytest.raises(hazcat.InvalidError, match="no `LoanMut` from this"):
            other.publish(loan)
        output.publish(loan)
    for use in (
        output.publish,
        memoryview,
        np.from_dlpack,
        copy.copy,
        lambda it: it.numpy(),
    ):
        with pytest.raises(hazcat.ClosedError, match="has been published"):
            use(loan)
    assert take(source) and source.try_recv() is None


@pytest.mark.parametrize(
    "device", ["host", "sim", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_keeping_too_many_suggests_a_copy_which_works(pair, device):
    output, source = pair(bytes, device, hold_limit=3)
    kept = []
    with pytest.raises(hazcat.FullError, match=r"\.copy\(\)"):
        for count in range(4):
            output.send([count])
            kept.append(take(source))
    kept = [message.copy() for message in kept]
    for count in range(4, 100):
        kept.append(take(source).copy())
        output.send([count])
    assert [message.read()[0] for message in kept] == list(range(99))
    kept[0].torch().add_(7)
    assert kept[0].read() == b"\7"


def test_messages_in_garbage_do_not_count_as_kept(pair):
    output, source = pair(bytes, hold_limit=2)
    gc.disable()
    try:
        for _ in range(10):
            output.send(b"x")
            cycle = [take(source)]
            cycle.append(cycle)
    finally:
        gc.enable()
    assert source.status().messages == 10


def test_dlpack_gives_a_writable_copy_if_asked(pair):
    output, source = pair(hazcat.Tensor)
    output.send([1, 2])
    message = take(source)
    own = np.from_dlpack(message, copy=True)
    own += 1
    assert (own.tolist(), message.numpy().tolist()) == ([2, 3], [1, 2])


def test_a_message_is_not_pickled_in_silence(pair):
    output, source = pair(bytes)
    output.send(b"x", header=hazcat.Header(1, "a"))
    message = take(source)
    with pytest.raises(TypeError, match=r"read\(\)"):
        pickle.dumps(message)
    assert pickle.loads(pickle.dumps(message.header)) == message.header


@pytest.mark.parametrize("seed", range(5))
def test_everything_may_be_dropped_or_closed_in_any_order(seed):
    order = [
        f"del things[{key!r}]"
        for key in ("node", "output", "source", "message", "loan")
    ]
    order += [
        "output().close()",
        "source().close()",
        "node().close()",
        "del things['tensor']",
    ]
    random.Random(seed).shuffle(order)
    script = f"""
        import gc, weakref
        node = hazcat.Node("test")
        things = dict(node=node, source=node.subscriber("/t", device="sim"))
        things["output"] = node.publisher("/t", bytes)
        things["output"].send(b"abc")
        things.update(message=things["source"].recv(60), loan=things["output"].loan(3))
        things["tensor"] = things["message"].__dlpack__()
        read, written = np.from_dlpack(things["message"]), things["loan"].numpy()
        node, output, source = (weakref.ref(things[it]) for it in ("node", "output", "source"))
        for step in {order}:
            if step.startswith("del") or eval(step.removesuffix(".close()")):
                exec(step)
            gc.collect()
            written[:] = read
        print(bytes(written))
    """
    assert run(script) == "b'abc'\n"
