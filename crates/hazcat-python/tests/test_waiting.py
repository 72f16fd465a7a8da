"""Blocking, threads, signals, asyncio, the selector, the synchronizer and the clock."""

import asyncio
import math
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import hazcat
import pytest

from helpers import PATIENCE, is_asleep, python, take, until

WAITS = [
    "node.subscriber('/t').recv()",
    "next(iter(node.subscriber('/t')))",
    "node.subscriber('/t', spin=float('inf')).recv()",
    "node.server('/s', bytes, bytes).recv()",
    "node.client('/s', bytes, bytes).wait_for_server()",
    "server = node.server('/s', bytes, bytes); node.client('/s', bytes, bytes).call(b'')",
    "hazcat.Synchronizer([node.subscriber('/a'), node.subscriber('/b')]).recv()",
    "hazcat.Selector([hazcat.Guard()]).wait()",
    "node.clock.timer(1e6).tick()",
    "import asyncio; asyncio.run(node.subscriber('/t').recv_async())",
    (
        "source = node.subscriber('/t', bytes, depth=1, lossless=True); "
        "output = node.publisher('/t', bytes, lossless=1e6); output.send(b''); output.send(b'')"
    ),
    (
        "import threading; source = node.subscriber('/t'); "
        "threading.Thread(target=source.recv, daemon=True).start(); source.recv()"
    ),
]


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait(start, wait):
    script = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        node = hazcat.Node("waiter")
        try:
            print("waiting")
            {wait}
        except KeyboardInterrupt:
            print("interrupted")
    """
    process = start(python(script))
    assert process.stdout.readline() == "waiting\n"
    until(lambda: "spin" in wait or is_asleep(process.pid))
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=PATIENCE)[0], process.returncode) == (
        "interrupted\n",
        0,
    )


def test_a_signal_handler_may_use_the_endpoint_and_the_wait_goes_on(pair):
    output, source = pair(int)
    previous = signal.signal(
        signal.SIGUSR1, lambda *_: output.send(source.publisher_count)
    )
    main = threading.get_native_id()
    sender = threading.Thread(
        target=lambda: (
            until(lambda: is_asleep(main)) and os.kill(os.getpid(), signal.SIGUSR1)
        )
    )
    sender.start()
    assert take(source).read() == 1
    sender.join()
    signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("spin", [0, math.inf])
def test_a_thread_that_waits_lets_others_use_and_close_the_subscriber(pair, spin):
    output, source = pair(int, spin=spin)
    got = []
    with ThreadPoolExecutor() as threads:
        loop = threads.submit(
            lambda: [got.append(message.read()) for message in source]
        )
        for count in range(200):
            assert (source.publisher_count, source.missed) == (1, 0)
            output.send(count)
            until(lambda: len(got) > count)  # noqa: B023
        source.close()
        loop.result(PATIENCE)
    assert got == list(range(200))
    with pytest.raises(hazcat.ClosedError, match="subscriber is closed"):
        source.recv()


def test_threads_share_both_ends_and_each_message_goes_to_one(node):
    source = node.subscriber("/t", int, depth=4, lossless=True)
    output, got = node.publisher("/t", int, lossless=PATIENCE), []
    with ThreadPoolExecutor(8) as threads:
        read = lambda: [got.append(message.read()) for message in source]
        readers = [threads.submit(read) for _ in range(4)]
        list(threads.map(output.send, range(2000)))
        until(lambda: len(got) == 2000)
        node.close()
        assert sum(len(reader.result(PATIENCE)) for reader in readers) == 2000
    assert sorted(got) == list(range(2000))


def test_a_lossless_publisher_gives_its_loan_back(node):
    source = node.subscriber("/t", bytes, depth=1, lossless=True)
    output = node.publisher("/t", bytes, lossless=0.15)
    output.send(b"a")
    with pytest.raises(TimeoutError, match="150ms"), output.loan(1) as loan:
        loan.data[:] = b"b"
    assert take(source).read() == b"a"
    output.publish(loan)
    assert take(source).read() == b"b"


def test_time_outs_give_none(pair):
    _, source = pair(bytes)
    assert [source.try_recv(), source.recv(-1), source.recv(0.01)] == [None] * 3
    assert asyncio.run(source.recv_async(0.01)) is None


@pytest.mark.parametrize(
    "device", ["host", "sim", pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_tasks_share_a_subscriber_and_cancelling_loses_nothing(pair, device):
    output, source = pair(int, "host", device, depth=1000)
    got = []

    async def read():
        async for message in source:
            got.append(message.read())

    async def main():
        readers = [asyncio.create_task(read()) for _ in range(3)]
        for count in range(300):
            output.send(count)
            if count % 7 == 0:
                readers.pop(0).cancel()
                readers.append(asyncio.create_task(read()))
            await asyncio.sleep(0)
        while len(got) < 300:
            await asyncio.sleep(0.001)
        await asyncio.to_thread(source.close)
        await asyncio.gather(*readers)

    asyncio.run(asyncio.wait_for(main(), PATIENCE))
    assert got == list(range(300))


def test_a_task_that_waits_does_not_spin(pair, monkeypatch):
    output, source = pair(int)
    output.send(1)
    looks, look = [], source._next
    monkeypatch.setattr(
        source, "_next", lambda timeout: looks.append(0) or look(timeout)
    )

    async def main():
        return [await source.recv_async(0.2) is None for _ in range(2)]

    assert asyncio.run(main()) == [False, True]
    assert len(looks) < 10


@pytest.mark.parametrize("is_async", [False, True])
def test_a_selector_names_the_members_that_are_ready(node, pair, is_async):
    (output, source), guard = pair(int), hazcat.Guard()
    server, client = node.server("/s", int, int), node.client("/s", int, int)
    read_end, write_end = os.pipe()
    with (
        open(read_end, "rb", 0) as pipe,
        hazcat.Selector([source, guard, server, pipe]) as selector,
    ):

        def served(member, serve):
            """Waits for the member. A peer's coming makes one ready too."""
            while True:
                waited = selector.wait_async if is_async else selector.wait
                ready = asyncio.run(waited(PATIENCE)) if is_async else waited(PATIENCE)
                assert ready
                if member in ready and (item := serve()):
                    return item
                assert not any(it.try_recv() for it in ready if it is not member)

        output.send(4)
        assert served(source, source.try_recv).read() == 4
        threading.Thread(target=guard.trigger).start()
        assert served(guard, guard.take)
        os.write(write_end, b"x")
        assert served(pipe, lambda: pipe.read(1)) == b"x"
        selector.add(call := client.send(5))
        served(server, server.try_recv)[1].send(6)
        assert served(call, call.try_recv).read() == 6
        selector.add(timer := node.clock.timer(0.001))
        assert served(timer, timer.try_tick) > 0
        selector.remove(timer)
        assert selector.wait(0.01) == []
    os.close(write_end)


def test_the_synchronizer_pairs_by_stamp_and_uploads_only_what_it_pairs(node, pair):
    (images, on_device), (speeds, on_host) = pair(bytes, "host", "sim"), pair(float)
    with pytest.raises(hazcat.ClosedError):
        hazcat.Synchronizer([on_host, on_host])
    both = hazcat.Synchronizer([on_device, on_host], tolerance=0.005)
    for stamp in (0, 33_000_000):
        images.send(b"%d" % stamp, header=hazcat.Header(stamp))
    speeds.send(1.5, header=hazcat.Header(34_000_000))
    image, speed = asyncio.run(both.recv_async(PATIENCE))
    assert (image.read(), image.device, speed.read()) == (b"33000000", "sim:0", 1.5)
    assert (both.unpaired, both.try_recv()) == (1, None)
    assert sum(it.uploads for it in node.survey()[0].endpoints) == 1
    node.close()
    assert list(both) == []


def test_a_clock_follows_simulated_time(node):
    time = node.publisher("/clock", "rosgraph_msgs/msg/Clock")
    clock = hazcat.Node("robot", use_sim_time=True).clock
    timer = clock.timer(10)
    assert clock.now() == 0 and node.clock.now() > 10**18
    for seconds in (100, 135):
        time.send({"clock": {"sec": seconds}})
        until(lambda: clock.now() == seconds * 10**9)  # noqa: B023
    assert (asyncio.run(timer.tick_async(PATIENCE)), timer.tick(0.01)) == (3, 0)


@pytest.mark.parametrize(
    "member",
    [
        lambda node: node.subscriber("/t"),
        lambda node: node.clock.timer(1000),
        lambda node: hazcat.Synchronizer([node.subscriber("/t")]),
    ],
)
def test_closing_a_node_closes_the_selectors_that_have_its_members(node, member):
    member = member(node)
    holding, former = hazcat.Selector([member]), hazcat.Selector([member])
    former.remove(member)
    node.close()
    with pytest.raises(hazcat.ClosedError):
        holding.wait(PATIENCE)
    assert former.wait(0) == []


def test_a_loop_over_a_subscriber_ends_when_a_synchronizer_takes_that(node):
    source = node.subscriber("/t")
    with hazcat.Synchronizer([source]):
        assert list(source) == []


def test_a_message_past_its_lifespan_is_passed_over(node):
    source = node.subscriber("/brief", bytes)
    node.publisher("/brief", bytes, lifespan=1e-9).send(b"stale")
    node.publisher("/brief", bytes, lifespan=3600).send(b"fresh")
    assert (take(source).read(), source.missed) == (b"fresh", 1)
