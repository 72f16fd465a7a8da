"""Services, and what ROS builds on them."""

import threading

import rclpy.lifecycle
import test_msgs.srv
from action_msgs.msg import GoalStatus
from common import TIMEOUT, eventually, result
from lifecycle_msgs.msg import State, Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.msg import ParameterEvent
from rclpy.action import ActionClient, ActionServer, CancelResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.parameter import Parameter
from rclpy.parameter_client import AsyncParameterClient
from rclpy.qos import qos_profile_parameter_events
from rclpy.task import Future
from test_msgs.action import Fibonacci
from test_msgs.service_fixtures import get_test_srv
from test_msgs.srv import BasicTypes
from topics import same

NAMES = ["Arrays", "BasicTypes", "Empty"]
LONG_NAME = "/" + "n" * 230


def answer_fixtures(ros):
    node = ros.node("server")
    for name in NAMES:

        def answer(request, _, name=name):
            return next(it for asked, it in get_test_srv(name) if same(asked, request))

        node.create_service(getattr(test_msgs.srv, name), LONG_NAME + name, answer)
    ros.serve_to_the_end()


def every_service(ros):
    node = ros.node()
    clients = [
        node.create_client(getattr(test_msgs.srv, it), LONG_NAME + it) for it in NAMES
    ]
    assert not any(client.service_is_ready() for client in clients)
    ros.spin()
    ros.start(answer_fixtures)
    for name, client in zip(NAMES, clients):
        assert client.wait_for_service(TIMEOUT)
        for request, response in get_test_srv(name):
            assert same(response, result(client.call_async(request)))


def add(ros, more):
    def answer(request, response):
        response.int32_value = request.int32_value + int(more)
        return response

    ros.node(f"adder_{more}").create_service(BasicTypes, "add", answer)
    ros.serve_to_the_end()


def call(client, number):
    return client.call_async(BasicTypes.Request(int32_value=number))


def two_servers_and_a_restart(ros):
    node = ros.node()
    client = node.create_client(BasicTypes, "add")
    ros.spin()
    servers = [ros.start(add, 1), ros.start(add, 2)]
    eventually(lambda: node.count_services("/add") == 2 and client.service_is_ready())
    assert all(result(call(client, it)).int32_value - it in (1, 2) for it in range(20))
    for server in servers:
        server.leave()
    eventually(lambda: not client.service_is_ready())
    ros.start(add, 3)
    assert client.wait_for_service(TIMEOUT)
    assert result(call(client, 0)).int32_value == 3


def burst_of_calls(ros):
    ros.start(add, 1)
    client = ros.node().create_client(BasicTypes, "add")
    assert client.wait_for_service(TIMEOUT)
    futures = [call(client, number) for number in range(900)]
    ros.spin()
    assert [result(it).int32_value for it in futures] == list(range(1, 901))


def count_up(ros):
    node = ros.node("counter")
    ticks = []

    def tick():
        while ticks:
            ticks.pop().set_result(None)

    async def execute(goal):
        sequence = [0, 1]
        while len(sequence) < goal.request.order or goal.request.order < 0:
            ticks.append(tick_future := Future(executor=ros.executor))
            await tick_future
            if goal.is_cancel_requested:
                goal.canceled()
                return Fibonacci.Result(sequence=sequence)
            sequence.append((sequence[-1] + sequence[-2]) % 1000)
            goal.publish_feedback(Fibonacci.Feedback(sequence=sequence))
        goal.succeed()
        return Fibonacci.Result(sequence=sequence)

    node.create_timer(0.02, tick)
    node.server = ActionServer(
        node,
        Fibonacci,
        "count",
        execute,
        cancel_callback=lambda _: CancelResponse.ACCEPT,
        callback_group=ReentrantCallbackGroup(),
    )
    ros.serve_to_the_end()


def action(ros):
    client = ActionClient(ros.node(), Fibonacci, "count")
    ros.spin()
    ros.start(count_up)
    assert client.wait_for_server(TIMEOUT)
    heard = threading.Event()
    endless = result(
        client.send_goal_async(Fibonacci.Goal(order=-1), lambda _: heard.set())
    )
    eventually(heard.is_set)
    assert len(result(endless.cancel_goal_async()).goals_canceling) == 1
    assert result(endless.get_result_async()).status == GoalStatus.STATUS_CANCELED

    outcome = result(
        result(client.send_goal_async(Fibonacci.Goal(order=7))).get_result_async()
    )
    assert outcome.status == GoalStatus.STATUS_SUCCEEDED
    assert list(outcome.result.sequence) == [0, 1, 1, 2, 3, 5, 8]


def tunable(ros):
    ros.node("tunable").declare_parameters("", [("gain", 1.0), ("names", ["a"])])
    ros.serve_to_the_end()


def parameters(ros):
    node, changed = ros.node(), []
    events = node.create_subscription(
        ParameterEvent,
        "/parameter_events",
        lambda it: changed.extend(each.name for each in it.changed_parameters),
        qos_profile_parameter_events,
    )
    client = AsyncParameterClient(node, "tunable")
    ros.spin()
    ros.start(tunable)
    assert client.wait_for_services(TIMEOUT)
    eventually(lambda: events.get_publisher_count() == 2)
    new = [Parameter("gain", value=2.5), Parameter("names", value=["b", "c"])]
    assert all(it.successful for it in result(client.set_parameters(new)).results)
    gain, names = result(client.get_parameters(["gain", "names"])).values
    assert (gain.double_value, names.string_array_value) == (2.5, ["b", "c"])
    assert "gain" in result(client.list_parameters()).result.names
    eventually(lambda: changed == ["gain", "names"])


def managed(ros):
    ros.node("managed", make=rclpy.lifecycle.Node)
    ros.serve_to_the_end()


def lifecycle(ros):
    node = ros.node()
    change = node.create_client(ChangeState, "managed/change_state")
    get = node.create_client(GetState, "managed/get_state")
    ros.spin()
    ros.start(managed)
    assert change.wait_for_service(TIMEOUT) and get.wait_for_service(TIMEOUT)
    for transition, state in [
        (Transition.TRANSITION_CONFIGURE, State.PRIMARY_STATE_INACTIVE),
        (Transition.TRANSITION_ACTIVATE, State.PRIMARY_STATE_ACTIVE),
        (Transition.TRANSITION_ACTIVE_SHUTDOWN, State.PRIMARY_STATE_FINALIZED),
    ]:
        request = ChangeState.Request(transition=Transition(id=transition))
        assert result(change.call_async(request)).success
        assert result(get.call_async(GetState.Request())).current_state.id == state
