"""A plain rclpy node that a test drives: a JSON command a line, and a JSON answer to each."""

import array
import importlib
import json
import queue
import sys
import threading

import numpy
import rclpy
from rclpy.duration import Duration
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions


def load(name):
    package, folder, kind = name.split("/")
    return getattr(importlib.import_module(f"{package}.{folder}"), kind)


def profile(qos):
    reliability = ReliabilityPolicy.BEST_EFFORT if "best_effort" in qos else None
    durability = DurabilityPolicy.TRANSIENT_LOCAL if "latched" in qos else None
    return QoSProfile(
        depth=1000 if "deep" in qos else 1 if "latched" in qos else 100,
        lifespan=Duration(seconds=0.1 if "brief" in qos else 0),
        reliability=reliability or ReliabilityPolicy.RELIABLE,
        durability=durability or DurabilityPolicy.VOLATILE,
    )


def fill(message, fields):
    for name, value in fields.items():
        if isinstance(value, dict):
            fill(getattr(message, name), value)
        elif value and isinstance(value, list) and isinstance(value[0], dict):
            declared = message.get_fields_and_field_types()[name]
            kind = load(declared.removeprefix("sequence<")[:-1].replace("/", "/msg/"))
            setattr(message, name, [fill(kind(), item) for item in value])
        else:
            setattr(message, name, value)
    return message


def plain(value):
    if hasattr(value, "get_fields_and_field_types"):
        return {
            name: plain(getattr(value, name))
            for name in value.get_fields_and_field_types()
        }
    if isinstance(value, (array.array, numpy.ndarray)):
        return value.tolist()
    return [plain(item) for item in value] if isinstance(value, list) else value


class Peer:
    def __init__(self):
        self.node = rclpy.create_node(
            "peer", enable_rosout=False, start_parameter_services=False
        )
        self.publishers = {}
        self.queues = {}
        self.clients = {}
        self.calls = []
        self.leaving = False
        self.spinner = threading.Thread(target=self.spin, daemon=True)
        self.spinner.start()

    def spin(self):
        executor = SingleThreadedExecutor()
        executor.add_node(self.node)
        while not self.leaving:
            executor.spin_once(0.05)
        executor.shutdown()

    def advertise(self, topic, kind, qos):
        self.publishers[topic] = self.node.create_publisher(
            load(kind), topic, profile(qos)
        )

    def subscribe(self, topic, kind, qos):
        self.queues[topic] = queue.Queue()
        self.node.create_subscription(
            load(kind), topic, self.queues[topic].put, profile(qos)
        )

    def publish(self, topic, fields):
        self.publishers[topic].publish(fill(self.publishers[topic].msg_type(), fields))

    def withdraw(self, topic):
        if topic in self.publishers:
            self.node.destroy_publisher(self.publishers.pop(topic))

    def burst(self, topic, first, count):
        """Makes a new publisher, and sends at once."""
        self.withdraw(topic)
        self.advertise(topic, "std_msgs/msg/Int32", "")
        for number in range(first, first + count):
            self.publish(topic, {"data": number})

    def latch_each(self, topic, count):
        for number in range(count):
            self.advertise(topic, "std_msgs/msg/Int32", "latched")
            self.publish(topic, {"data": number})

    def publish_file(self, topic, path):
        with open(path, "rb") as file:
            self.publishers[topic].publish(file.read())

    def next(self, topic):
        return plain(self.queues[topic].get())

    def waiting(self, topic):
        return self.queues[topic].qsize()

    def matched(self, topic):
        return self.publishers[topic].get_subscription_count()

    def publishers_of(self, topic):
        return [
            [
                info.topic_type,
                info.qos_profile.reliability.name,
                info.qos_profile.durability.name,
            ]
            for info in self.node.get_publishers_info_by_topic(topic)
        ]

    def subscriptions_of(self, topic):
        return self.node.count_subscribers(topic)

    def serve_negation(self, service):
        def negate(request, response):
            return fill(
                response, {"success": not request.data, "message": "from rclpy"}
            )

        self.node.create_service(load("std_srvs/srv/SetBool"), service, negate)

    def call(self, service, kind, fields):
        if service not in self.clients:
            self.clients[service] = self.node.create_client(load(kind), service)
        self.clients[service].wait_for_service()
        self.calls.append(
            self.clients[service].call_async(fill(load(kind).Request(), fields))
        )
        return len(self.calls) - 1

    def response(self, call):
        return plain(self.calls[call].result())

    def leave(self):
        self.leaving = True
        self.spinner.join()
        self.node.destroy_node()
        rclpy.shutdown()


rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
peer = Peer()
for line in sys.stdin:
    command, *arguments = json.loads(line)
    print(json.dumps(getattr(peer, command)(*arguments)), flush=True)
