"""The graph, through comings, goings and deaths."""

import os
import random
import time
from pathlib import Path

from common import TIMEOUT, eventually, latched, result
from rclpy.experimental import EventsExecutor
from rclpy.qos import DurabilityPolicy
from services import add, call
from std_msgs.msg import Int32, String
from std_srvs.srv import Trigger
from test_msgs.srv import BasicTypes


def two_nodes(ros):
    left, right = (
        ros.node("eye", namespace="/left"),
        ros.node("eye", namespace="/right"),
    )
    left.create_publisher(String, "/seen", latched(3))
    left.create_service(Trigger, "blink", lambda _, response: response)
    right.create_subscription(String, "/seen", print, 5)
    right.create_client(Trigger, "/left/blink")
    for _ in ros.serve():
        ros.executor.remove_node(right)
        ros.nodes.pop().destroy_node()
        print("done", flush=True)


def whole_graph(ros):
    node = ros.node()
    other = ros.start(two_nodes)
    nodes = [("eye", "/left", "/"), ("eye", "/right", "/"), ("node", "/", "/")]
    eventually(
        lambda: sorted(node.get_node_names_and_namespaces_with_enclaves()) == nodes
    )
    seen, blink = (
        ("/seen", ["std_msgs/msg/String"]),
        ("/left/blink", ["std_srvs/srv/Trigger"]),
    )
    eventually(
        lambda: node.get_client_names_and_types_by_node("eye", "/right") == [blink]
    )
    eventually(
        lambda: node.get_subscriber_names_and_types_by_node("eye", "/right") == [seen]
    )
    eventually(
        lambda: seen in node.get_publisher_names_and_types_by_node("eye", "/left")
    )
    eventually(
        lambda: blink in node.get_service_names_and_types_by_node("eye", "/left")
    )
    assert blink in node.get_service_names_and_types()
    assert sorted(name for name, _ in node.get_topic_names_and_types()) == [
        "/parameter_events",
        "/rosout",
        "/seen",
    ]
    counts = [node.count_publishers("/seen"), node.count_subscribers("/seen")]
    assert (
        counts + [node.count_services("/left/blink"), node.count_clients("/left/blink")]
        == [1] * 4
    )

    (publisher,) = node.get_publishers_info_by_topic("/seen")
    (subscription,) = node.get_subscriptions_info_by_topic("/seen")
    assert (publisher.node_namespace, subscription.node_namespace) == (
        "/left",
        "/right",
    )
    assert publisher.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
    assert str(publisher.topic_type_hash).startswith("RIHS01_df668c74")
    assert publisher.endpoint_gid != subscription.endpoint_gid

    other.ask("drop one")
    eventually(
        lambda: len(node.get_node_names()) == 2 and node.count_subscribers("/seen") == 0
    )
    other.leave()
    eventually(lambda: node.get_node_names() == ["node"])


def domains(ros):
    node = ros.node()
    ros.start(add, 1, ROS_DOMAIN_ID="7")
    ros.start(add, 2, ROS_AUTOMATIC_DISCOVERY_RANGE="OFF")
    ros.start(add, 3)
    client = node.create_client(BasicTypes, "add")
    ros.spin()
    assert client.wait_for_service(TIMEOUT)
    assert {result(call(client, 0)).int32_value for _ in range(20)} == {3}
    eventually(lambda: sorted(node.get_node_names()) == ["adder_3", "node"])


def chatter(ros, name):
    """Publishes, subscribes and calls for as long as it lives, and tells what it has had."""
    node, heard, answers = ros.node(name), [], []
    out = node.create_publisher(Int32, "storm", 10)
    node.create_subscription(Int32, "storm", heard.append, 10)
    client = node.create_client(BasicTypes, "add")

    def act():
        out.publish(Int32())
        call(client, 0).add_done_callback(answers.append)

    node.create_timer(0.01, act)
    for _ in ros.serve():
        heard.clear(), answers.clear()
        eventually(lambda: heard and answers)
        print("working", flush=True)


def kill_storm(ros):
    node, chance = ros.node(), random.Random(17)
    ros.start(add, 1)
    survivor = ros.start(chatter, "survivor")
    living = ["adder_1", "node", "survivor"]
    for turn in range(8):
        victims = [
            ros.start(chatter, f"victim_{turn}_{it}", wait=False) for it in range(3)
        ]
        # The first is killed in full flow, and the others at any point of their start.
        eventually(
            lambda turn=turn: any(
                it.startswith(f"victim_{turn}") for it in node.get_node_names()
            )
        )
        for victim in victims:
            time.sleep(chance.random() / 20)
            victim.kill()
        # A process has been waited for only once the kernel has closed its files.
        assert sorted(node.get_node_names()) == living
        assert node.count_publishers("/storm") == 1
        assert survivor.ask("are you well") == "working"


def idle_process(ros):
    def threads():
        return {
            it.name: (it / "status").read_text()
            for it in Path("/proc/self/task").iterdir()
        }

    def ours():
        return {key: text for key, text in threads().items() if key != str(os.getpid())}

    before = len(threads())
    node = ros.node()
    node.create_subscription(Int32, "t", print, 10)
    # It has the middleware call listeners, which takes the second thread.
    listening = EventsExecutor()
    listening.add_node(node)
    listening.spin_once(0)
    node.create_publisher(Int32, "t", 10)
    node.get_node_names()
    eventually(lambda: len(threads()) <= before + 2)

    def is_asleep():
        """A thread's status has the count of its wake-ups."""
        first = ours()
        time.sleep(1.5)
        return ours() == first

    eventually(is_asleep)
    listening.shutdown()


def many_nodes_in_one_process(ros):
    for index in range(60):
        node = ros.node(f"node{index}")
        for topic in "abc":
            node.create_publisher(String, f"~/{topic}", 1)
            node.create_subscription(String, f"~/{topic}", print, 1)
    eventually(lambda: len(node.get_node_names()) == 60)
