"""On a GPU: kernels on any stream, of any library, finish before a message's memory is reused."""

import contextlib
import gc
import os

import hazcat
import numpy as np
import pytest
import torch

from helpers import PATIENCE, python, run, take, until

pytestmark = pytest.mark.gpu
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

SIZE = 1 << 20
# About 0.2 s: far longer than the messages take that must not overtake it.
CYCLES = 400_000_000


@pytest.fixture(scope="module")
def cupy():
    import cupy

    return cupy


@pytest.fixture(scope="module")
def stall(cupy):
    """Holds CuPy's current stream up."""
    code = 'extern "C" __global__ void stall(long long n) { for (n += clock64(); clock64() < n;); }'
    kernel = cupy.RawKernel(code, "stall")
    return lambda cycles=CYCLES: kernel((1,), (1,), (np.int64(cycles),))


@pytest.fixture
def topic(node):
    source = node.subscriber("/t", hazcat.Tensor, device="cuda", depth=1)
    return node.publisher("/t", hazcat.Tensor, device="cuda", reserve=64 * SIZE), source


def send(output, value):
    with output.loan(SIZE, "float32") as loan:
        loan.torch().fill_(value)


def overtake(output, source):
    """Publishes enough to reuse any block that is free."""
    for _ in range(6):
        send(output, -1)
        take(source)


def torch_reader(how, side):
    def read(message, cycles):
        if how == "named":
            message.use_on(side)
        with (
            torch.cuda.stream(side)
            if how.endswith("there")
            else contextlib.nullcontext()
        ):
            x = (
                message.torch()[1:]
                if how.startswith("guarded")
                else torch.from_dlpack(message)
            )
        with torch.cuda.stream(side):
            torch.cuda._sleep(cycles)
            return x.clone()

    return read


@pytest.mark.parametrize(
    "how", ["guarded", "guarded there", "raw", "raw there", "named"]
)
def test_torch_reads_on_another_stream_after_the_message_is_dropped(topic, how):
    read = torch_reader(how, torch.cuda.Stream())
    # The first round loads the kernels, which would wait for the stream.
    for cycles in (0, CYCLES, CYCLES):
        send(topic[0], 7)
        result = read(take(topic[1]), cycles)
        overtake(*topic)
        torch.cuda.synchronize()
        assert result.unique().tolist() == [7]


def test_this_test_can_see_a_read_that_was_overtaken(topic):
    """A user who names the wrong stream breaks the promise."""
    side = torch.cuda.Stream()
    for cycles in (0, 5 * CYCLES):
        send(topic[0], 7)
        message = take(topic[1])
        message.use_on(torch.cuda.default_stream())
        result = torch_reader("raw", side)(message, cycles)
        del message
        overtake(*topic)
        torch.cuda.synchronize()
    assert result.unique().tolist() == [-1]


@pytest.mark.parametrize("how", ["raw", "named", "wrapped by torch"])
def test_cupy_reads_on_a_stream_that_it_then_drops(topic, cupy, stall, how):
    result = cupy.empty(SIZE, "float32")
    for cycles in (0, CYCLES, CYCLES):
        send(topic[0], 7)
        message, stream = take(topic[1]), cupy.cuda.Stream(non_blocking=True)
        with stream:
            if how == "named":
                message.use_on(stream)
            stall(cycles)
            if how == "wrapped by torch":
                with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
                    torch.from_dlpack(result).copy_(message.torch())
            else:
                result[...] = cupy.from_dlpack(message)
        del stream
        gc.collect()
        del message
        overtake(*topic)
        torch.cuda.synchronize()
        assert cupy.unique(result).tolist() == [7]


@pytest.mark.parametrize("how", ["guarded", "raw", "send", "cupy", "cupy send"])
def test_a_message_appears_only_when_its_writer_is_done(pair, cupy, stall, how):
    output, source = pair(hazcat.Tensor, "cuda", "host")
    side, other = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    for value, cycles in enumerate((0, CYCLES, CYCLES), 1):
        with torch.cuda.stream(side), other:
            torch.cuda._sleep(cycles) if "cupy" not in how else stall(cycles)
            if how.endswith("send"):
                own = (
                    cupy.full((SIZE,), value)
                    if "cupy" in how
                    else torch.full((SIZE,), value, device="cuda")
                )
                output.send(own[::2])
                own *= 0
            else:
                with output.loan(SIZE, "int64") as loan:
                    if how == "cupy":
                        cupy.add(
                            cupy.zeros(SIZE, "int64"), value, out=cupy.from_dlpack(loan)
                        )
                    else:
                        (
                            loan.torch()
                            if how == "guarded"
                            else torch.from_dlpack(loan)
                        ).fill_(value)
        assert np.unique(take(source).numpy()).tolist() == [value]


def test_all_three_libraries_take_another_process_message_at_one_address(
    node, start, cupy
):
    import jax

    source = node.subscriber("/t", device="cuda")
    start(
        python("""
            output = hazcat.Node("writer").publisher("/t", hazcat.Tensor, device="cuda")
            output.send(np.arange(6, dtype="f4").reshape(2, 3))
            input()
        """)
    )
    message = take(source)
    views = message.torch(), cupy.from_dlpack(message), jax.numpy.from_dlpack(message)
    assert views[0].data_ptr() == views[1].data.ptr == views[2].unsafe_buffer_pointer()
    assert [view.tolist() for view in views] == [[[0, 1, 2], [3, 4, 5]]] * 3
    assert source.status().uploads == 0


def test_jax_lets_go_of_a_message_on_its_own_thread(topic):
    import jax

    @jax.jit
    def slow_sum(x):
        square = jax.numpy.eye(4096)
        return jax.lax.fori_loop(0, 200, lambda _, it: it @ square, square)[0, 0] * x

    for _ in range(3):
        send(topic[0], 7)
        result = slow_sum(jax.numpy.from_dlpack(take(topic[1])))
        overtake(*topic)
        assert np.unique(result).tolist() == [7]
    until(lambda: gc.collect() + 1 and topic[1].status().holds == 0)


@pytest.mark.parametrize("device", ["host", "cuda"])
def test_arrays_of_cupy_and_jax_are_sent(pair, cupy, device):
    import jax

    output, source = pair(hazcat.Tensor, device)
    values = np.arange(6, dtype="f4").reshape(2, 3)
    for array in (cupy.asarray(values.T).T, jax.numpy.asarray(values, "bfloat16")):
        output.send(array)
        assert take(source).torch().tolist() == values.tolist()


@pytest.mark.parametrize("how", ["guarded", "named"])
def test_a_capture_goes_on_while_messages_come_and_go(topic, how):
    side, graph, total = (
        torch.cuda.Stream(),
        torch.cuda.CUDAGraph(),
        torch.zeros(1, device="cuda"),
    )
    send(topic[0], 7)
    message = take(topic[1])
    torch_reader(how, side)(message, 0)
    send(topic[0], 8)
    with torch.cuda.graph(graph):
        total += 1
        del message
        message = take(topic[1])
        with pytest.raises(hazcat.DeviceError, match="outside the capture"):
            message.torch()
        total += 1
    graph.replay()
    assert total.item() == 2


def test_a_write_through_raw_dlpack_ends_only_that_context_and_is_explained(node):
    output = node.publisher("/t", hazcat.Tensor, device="cuda", history=1)
    send(output, 7)
    script = """
        import cupy, os
        node = hazcat.Node("careless")
        output = node.publisher("/out", bytes, device="cuda")
        loan, message = output.loan(1), node.subscriber("/t", device="cuda").recv(60)
        cupy.from_dlpack(message, copy=True).fill(0)
        cupy.cuda.Device().synchronize()
        cupy.from_dlpack(message).fill(1)
        try:
            output.publish(loan)
            output.flush()
        except hazcat.DeviceError as error:
            print(error)
        os._exit(0)
    """
    assert "writes to a received message" in run(script)
    assert take(node.subscriber("/t", device="cuda")).torch().unique().tolist() == [7]


def test_a_process_that_exits_delivers_what_its_gpu_is_still_writing(node, start):
    source = node.subscriber("/t", device="cuda")
    script = f"""
        import threading, torch
        def write():
            output = hazcat.Node("writer").publisher("/t", hazcat.Tensor, device="cuda")
            ones = torch.ones(3, device="cuda")
            torch.cuda._sleep({CYCLES})
            output.send(ones)
            done.set()
            threading.Event().wait()
        done = threading.Event()
        threading.Thread(target=write, daemon=True).start()
        done.wait()
    """
    assert start(python(script)).wait(PATIENCE) == 0
    assert take(source).read().tolist() == [1, 1, 1]


def test_a_child_of_fork_is_told_to_spawn():
    script = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        loan = hazcat.Node("parent").publisher("/t", bytes, device="cuda").loan(1)
        if os.fork() == 0:
            for use in (loan.read, lambda: hazcat.Node("child").subscriber("/t", device="cuda")):
                try:
                    use()
                except hazcat.DeviceError as error:
                    print("spawn" in str(error))
        else:
            print(os.wait()[1], len(loan.read()))
    """
    assert run(script) == "True\nTrue\n0 1\n"


def test_a_copy_of_a_loan_waits_for_a_library_that_writes_it_on_any_stream(topic):
    side = torch.cuda.Stream()
    for value, cycles in enumerate((0, CYCLES)):
        loan = topic[0].loan(SIZE, "float32")
        raw = torch.from_dlpack(loan)
        with torch.cuda.stream(side):
            torch.cuda._sleep(cycles)
            raw.fill_(value)
        assert set(loan.read()) == {value}


@pytest.mark.parametrize("how", ["guarded", "plain", "DLPack", "copy", "unordered"])
def test_work_on_any_stream_follows_the_upload(node, how):
    size, side = 64 * SIZE, torch.cuda.Stream()
    output = node.publisher("/t", bytes)
    source = node.subscriber(
        "/t", bytes, device="cuda", stream_ordered=how != "unordered"
    )
    for value in range(1, 6):
        with output.loan(size) as loan:
            loan.numpy()[...] = value
        message = take(source)
        # The upload takes a millisecond, and comes to the last bytes last.
        early = torch.from_dlpack(message) if how == "unordered" else None
        with torch.cuda.stream(side):
            last = {
                "guarded": message.torch,
                "plain": lambda: message.torch(guard=False),  # noqa: B023
                "DLPack": lambda: torch.from_dlpack(message),  # noqa: B023
                "copy": lambda: message.copy().torch(),  # noqa: B023
                "unordered": lambda: early,  # noqa: B023
            }[how]()[-1]
            assert last.item() == value
