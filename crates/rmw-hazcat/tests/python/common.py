"""Nodes, other processes, and waiting for conditions."""

import os
import select
import subprocess
import sys
import threading
import time
from pathlib import Path

import rclpy
import rclpy.executors
import rclpy.experimental
from rclpy.qos import DurabilityPolicy, HistoryPolicy, QoSProfile

# Longer than anything takes that works. It only keeps a broken test from hanging.
TIMEOUT = 60
EXECUTOR = os.environ.get("EXECUTOR", "SingleThreadedExecutor")

# The executors that spin whenever the main thread waits.
spun_while_waiting = []

ALL = QoSProfile(history=HistoryPolicy.KEEP_ALL)


def latched(depth):
    return QoSProfile(depth=depth, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def eventually(condition):
    """Returns the first true value of a condition, which it polls."""
    end = time.monotonic() + TIMEOUT
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never came to hold"
        for executor in spun_while_waiting:
            executor.spin_once(0.002)
        if not spun_while_waiting:
            time.sleep(0.002)
    return value


class Ros:
    """A context, whose executor spins on a thread of its own."""

    def __enter__(self):
        rclpy.init()
        kind = getattr(rclpy.executors, EXECUTOR, None) or getattr(
            rclpy.experimental, EXECUTOR
        )
        self.executor, self.nodes, self.others, self.thread = kind(), [], [], None
        return self

    def node(self, name="node", make=rclpy.create_node, **options):
        """A node, which is served once `spin` has been called."""
        self.nodes.append(make(name, **options))
        return self.nodes[-1]

    def spin(self):
        for node in self.nodes:
            self.executor.add_node(node)
        # This one keeps Python's lock while it waits, so no other thread would run.
        if EXECUTOR == "EventsExecutor":
            spun_while_waiting.append(self.executor)
            return
        self.thread = threading.Thread(target=self.spin_or_exit, daemon=True)
        self.thread.start()

    def spin_or_exit(self):
        try:
            self.executor.spin()
        except BaseException:  # noqa: BLE001 - whatever ends the thread must fail the test
            sys.excepthook(*sys.exc_info())
            os._exit(1)

    def serve(self):
        """For another process: spins, and yields each line of its parent's until that lets it go."""
        self.spin()
        print("ready", flush=True)
        while True:
            while spun_while_waiting and not select.select([sys.stdin], [], [], 0)[0]:
                self.executor.spin_once(0.01)
            if not (line := sys.stdin.readline()):
                return
            yield line.strip()

    def serve_to_the_end(self):
        assert not list(self.serve())

    def start(self, function, *arguments, wait=True, **environment):
        self.others.append(Other(function, arguments, environment))
        if wait:
            assert self.others[-1].hear() == "ready"
        return self.others[-1]

    def __exit__(self, failure, *_):
        if failure:
            for other in self.others:
                other.kill()
            return
        for other in self.others:
            other.leave()
        spun_while_waiting.clear()
        self.executor.shutdown()
        if self.thread:
            self.thread.join()
        for node in self.nodes:
            node.destroy_node()
        self.nodes = self.executor = None
        rclpy.shutdown()


class Other:
    """Another process, which ends when its standard input does."""

    def __init__(self, function, arguments, environment):
        name = f"{function.__module__}.{function.__name__}"
        if far := os.environ.get("FAR_HAZCAT_DIR"):
            environment = environment | {"HAZCAT_DIR": far}
        self.process = subprocess.Popen(
            [
                sys.executable,
                Path(__file__).with_name("run.py"),
                name,
                *map(str, arguments),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | environment,
        )

    def hear(self):
        return self.process.stdout.readline().strip()

    def ask(self, line):
        print(line, file=self.process.stdin, flush=True)
        return self.hear()

    def leave(self):
        if self.process.returncode is None:
            self.process.stdin.close()
            assert self.process.wait() == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


def result(future):
    eventually(future.done)
    return future.result()
