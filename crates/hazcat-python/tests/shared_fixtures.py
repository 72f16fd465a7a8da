"""The fixtures of the tests of the Python package and of the C library."""

import subprocess
import tempfile

import hazcat
import pytest


@pytest.fixture(autouse=True)
def directory(monkeypatch):
    """Each test's nodes, and its children's, meet in a directory of their own."""
    with tempfile.TemporaryDirectory(prefix="hz") as path:
        monkeypatch.setenv("HAZCAT_DIR", path)
        for name in (
            "ROS_DOMAIN_ID",
            "HAZCAT_NAMESPACE",
            "HAZCAT_REMAP",
            "AMENT_PREFIX_PATH",
        ):
            monkeypatch.delenv(name, raising=False)
        yield path


@pytest.fixture
def node():
    with hazcat.Node("test") as node:
        yield node


@pytest.fixture
def pair(node):
    """Makes a publisher and a subscriber of one topic."""
    topics = (f"/topic{number}" for number in range(1000))

    def make(type, device="host", to=None, **settings):
        topic = next(topics)
        source = node.subscriber(topic, type, device=to or device, **settings)
        return node.publisher(topic, type, device=device), source

    return make


@pytest.fixture
def start():
    """Starts a process, which is killed at the end of the test."""
    started = []

    def start(command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
