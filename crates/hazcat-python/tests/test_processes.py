"""Peers that come, stop and die; `multiprocessing`; the interpreter's exit; the graph; and logs."""

import multiprocessing
import os
import signal
import subprocess

import hazcat
import pytest

from helpers import PATIENCE, ROOT, in_ros, python, run, take, until

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

COUNTER = """
    node = hazcat.Node("counter")
    output = node.publisher("/count", int)
    for count, _ in enumerate(node.clock.timer(0.001)):
        output.send(count)
"""


def test_a_loop_goes_on_while_its_publisher_is_stopped_killed_and_restarted(
    node, start
):
    source = node.subscriber("/count", depth=1)
    kept = []
    for _ in range(3):
        process = start(python(COUNTER))
        known = [message.header.publisher for message in kept]
        kept.append(next(it for it in source if it.header.publisher not in known))
        process.send_signal(signal.SIGSTOP)
        until(lambda: source.recv(0.05) is None)
        process.kill()
    assert [it.read() for it in kept] == [it.header.sequence for it in kept]


def send_own(number):
    hazcat.Node("child").publisher("/numbers", int).send(number)


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_children_make_nodes_of_their_own(node, directory, method):
    source = node.subscriber("/numbers")
    context = multiprocessing.get_context(method)
    children = [context.Process(target=send_own, args=(number,)) for number in range(3)]
    for child in children:
        child.start()
    assert sorted(take(source).read() for _ in children) == [0, 1, 2]
    for child in children:
        child.join(PATIENCE)
    assert [child.exitcode for child in children] == [0] * 3


def test_a_child_of_fork_cannot_use_or_harm_its_parents_endpoints():
    script = """
        import os, sys, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        node = hazcat.Node("parent")
        source, output = node.subscriber("/t", device="sim"), node.publisher("/t", bytes)
        loan, guard, got = output.loan(1), hazcat.Guard(), []
        waiter = threading.Thread(target=lambda: got.append(source.recv().read()))
        waiter.start()
        for _ in range(20):
            if os.fork() == 0:
                uses = source.recv, lambda: output.publish(loan), node.survey, guard.trigger
                for use in (*uses, lambda: next(source), lambda: output.send(b"")):
                    try:
                        use()
                        sys.exit("no error")
                    except hazcat.ClosedError as error:
                        assert "make a new `Node`" in str(error)
                node.close()
                sys.exit()
            assert os.wait()[1] == 0
        output.send(b"mine")
        waiter.join()
        print(got, guard.take())
    """
    assert run(script) == "[b'mine'] False\n"


@pytest.mark.parametrize("size", [64, 1 << 20])
def test_a_child_of_fork_has_private_copies_of_messages(pair, size):
    output, source = pair(bytes)
    output.send(b"\1" * size)
    received, loan = take(source).numpy(), output.loan(size)
    loan.numpy()[:] = 2
    context = multiprocessing.get_context("fork")
    moved_on = context.Event()

    def child(received, written):
        assert moved_on.wait(PATIENCE)
        assert set(received) == {1} and set(written) == {2}
        written[:] = 3

    process = context.Process(target=child, args=(received, loan.numpy()))
    process.start()
    del received
    assert source.status().holds == 0
    for _ in range(200):
        output.send(b"\4" * size)
        take(source)
    moved_on.set()
    process.join(PATIENCE)
    assert process.exitcode == 0
    output.publish(loan)
    assert set(take(source).data) == {2}


@pytest.mark.parametrize("device", ["host", "sim"])
def test_the_interpreter_exits_in_silence_and_tidies_up(directory, device):
    script = f"""
        import atexit, threading
        node = hazcat.Node("leaver")
        output = node.publisher("/t", bytes, device={device!r})
        def churn(source):
            for message in source:
                with output.loan(9) as loan:
                    kept = np.from_dlpack(message)
        for spin in (0, 1e9):
            threading.Thread(target=churn, args=(node.subscriber("/t", spin=spin),), daemon=True).start()
        idle = threading.Thread(target=node.subscriber("/silent").recv, daemon=True).start()
        last = node.subscriber("/t", device={device!r})
        output.send(b"first")
        cycle = [last.recv(), output.loan(1), node]
        cycle += [cycle, cycle[0].__dlpack__()]
        atexit.register(lambda: output.send(b"goodbye") or print("sent"))
    """
    for _ in range(3):
        assert run(script) == "sent\n"
    assert [name for name in os.listdir(directory) if "." in name] == []


def test_the_graph_follows_a_peer(node, start):
    watcher = node.watch()
    process = start(python(COUNTER))
    changes = (it for it in iter(lambda: take(watcher), None) if it.node == "counter")
    come = next(changes), next(changes)
    endpoint = come[1].endpoint
    assert [(it.added, it.endpoint) for it in come] == [(True, None), (True, endpoint)]
    assert (endpoint.topic, endpoint.role, endpoint.type) == (
        "/count",
        "publisher",
        "i64",
    )
    _server = node.server("/service", int, int)
    assert node.topics() == {"/count": "i64"}
    assert [it.pid for it in node.survey() if it.name == "counter"] == [process.pid]
    process.kill()
    gone = next(changes), next(changes)
    assert [(it.added, it.endpoint) for it in gone] == [
        (False, endpoint),
        (False, None),
    ]


def test_names_follow_the_rules_of_ros(directory):
    node = hazcat.Node(
        "eye", namespace="/left", remap={"info": "/lens"}, directory=directory
    )
    assert (node.name, node.resolve("~/gain")) == ("/left/eye", "/left/eye/gain")
    assert [node.publisher(it, bytes).topic for it in ("image", "info")] == [
        "/left/image",
        "/lens",
    ]
    _apart = hazcat.Node("a", ros_domain=1).publisher("/apart", bytes)
    assert hazcat.Node("b", ros_domain=2).topics() == {}


def test_warnings_go_to_logging(node, caplog):
    _output = node.publisher("/t", bytes)
    with pytest.raises(hazcat.TypeMismatchError):
        hazcat.Node("other").subscriber("/t", int)
    (record, *_) = until(lambda: [it for it in caplog.records if it.name == "hazcat"])
    assert record.levelname == "WARNING" and "/t" in record.getMessage()


def test_an_rclpy_node_takes_its_frames_from_hazcat(node, directory):
    frames = node.publisher("/image", hazcat.Image, history=1)
    frames.send([[1.0, 2.0]])
    packages = os.path.dirname(os.path.dirname(hazcat.__file__))
    script = ROOT / "crates/hazcat-python/tests/ros_detector.py"
    command = in_ros(directory, "python3", "-B", script, packages)
    output = subprocess.check_output(command, timeout=PATIENCE)
    assert output == b"[[10.0, 20.0]]\ninterrupted\n"
