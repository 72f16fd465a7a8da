"""Half a round trip between two Python processes, beside iceoryx2's typed API, and the import.

Each side loans a message, writes one byte of it and publishes it, and the other reads that byte. A
figure is the median of the medians of interleaved rounds.
"""

import argparse
import contextlib
import ctypes
import importlib.util
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

# Sends a byte, and receives one.
Ends = tuple[Callable[[int], None], Callable[[], int]]


def with_hazcat(
    directory: str, topics: list[str], size: int, polls: bool, as_array: bool = False
) -> Ends:
    import hazcat

    node = hazcat.Node("latency", directory=directory)
    output = node.publisher(topics[0], bytes, reserve=4 * size)
    source = node.subscriber(topics[1], bytes, spin=math.inf if polls else 0)
    view: Callable[[Any], Any] = (lambda it: it.numpy()) if as_array else memoryview

    def send(byte: int) -> None:
        loan = output.loan(size)
        view(loan)[0] = byte
        output.publish(loan)

    return send, lambda: view(source.recv())[0]


def with_iceoryx2(directory: str, topics: list[str], size: int, polls: bool) -> Ends:
    import iceoryx2 as iox

    iox.set_log_level(iox.LogLevel.Error)
    config = iox.config.default()
    config.global_cfg.root_path = iox.Path.new(directory)
    node = iox.NodeBuilder.new().config(config).create(iox.ServiceType.Ipc)

    def service(topic: str) -> Any:
        return node.service_builder(iox.ServiceName.new(topic))

    sent, received = (
        service(topic).publish_subscribe(iox.Slice[ctypes.c_uint8]).open_or_create()
        for topic in topics
    )
    output = sent.publisher_builder().initial_max_slice_len(size).create()
    source = received.subscriber_builder().create()
    notifier = service(topics[0]).event().open_or_create().notifier_builder().create()
    listener = service(topics[1]).event().open_or_create().listener_builder().create()

    def send(byte: int) -> None:
        loan = output.loan_slice_uninit(size)
        loan.payload()[0] = byte
        loan.assume_init().send()
        if not polls:
            notifier.notify()

    def receive() -> int:
        while (sample := source.receive()) is None:
            if not polls:
                listener.blocking_wait()
        return int(sample.payload()[0])

    return send, receive


def with_hazcat_arrays(
    directory: str, topics: list[str], size: int, polls: bool
) -> Ends:
    return with_hazcat(directory, topics, size, polls, as_array=True)


WAYS = {
    "iceoryx2": with_iceoryx2,
    "memoryview": with_hazcat,
    "NumPy": with_hazcat_arrays,
}


def side(
    way: str, index: int, case: tuple[str, int, bool, int], both: Any, times: Any
) -> None:
    """Side 0 asks and times, and side 1 answers. Each has a core of its own."""
    directory, size, polls, trips = case
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[index]])
    topics = ["ping", "pong"][:: -1 if index else 1]
    send, receive = WAYS[way](directory, topics, size, polls)
    both.wait()
    samples = []
    for trip in range(trips):
        if index:
            send(receive())
            continue
        start = time.perf_counter_ns()
        send(trip % 256)
        byte = receive()
        samples.append((time.perf_counter_ns() - start) / 2e3)
        if byte != trip % 256:
            raise AssertionError(f"{way} gave back another byte")
    both.wait()
    if samples:
        times.put(statistics.median(samples[trips // 10 :]))


def one_way(way: str, size: int, polls: bool, trips: int) -> float:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as directory, contextlib.ExitStack() as stack:
        shared = (directory, size, polls, trips), context.Barrier(2), context.Queue()
        for index in range(2):
            process = context.Process(
                target=side, args=(way, index, *shared), daemon=True
            )
            process.start()
            stack.callback(process.join, 10)
        return float(shared[2].get(timeout=120))


def import_ms() -> float:
    """What `import hazcat` takes after `import numpy`, in a new process."""
    code = "import numpy, time; t = time.monotonic(); import hazcat; print(time.monotonic() - t)"
    return 1e3 * float(subprocess.check_output([sys.executable, "-c", code]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--trips", type=int, default=10_000)
    args = parser.parse_args()
    if not importlib.util.find_spec("iceoryx2"):
        parser.error("its peer is missing; run `pip install iceoryx2==0.10.*`")
    for size, label in ((64, "64 B"), (24 << 20, "24 MiB")):
        for polls in (True, False):
            rounds = [
                [one_way(way, size, polls, args.trips) for way in WAYS]
                for _ in range(args.rounds)
            ]
            medians = [statistics.median(column) for column in zip(*rounds)]
            cells = (
                f"{way} {us:5.1f} µs ({us / medians[0]:.2f})"
                for way, us in zip(WAYS, medians)
            )
            print(f"{label:6} {'polling ' if polls else 'sleeping'}", *cells, sep="   ")
    print(
        f"import: {statistics.median(import_ms() for _ in range(21)):.1f} ms after NumPy's"
    )


if __name__ == "__main__":
    main()
