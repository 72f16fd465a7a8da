"""Each policy of QoS, and each event."""

import time

from common import ALL, eventually, latched
from rclpy.duration import Duration
from rclpy.event_handler import PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.qos import (
    DurabilityPolicy,
    LivelinessPolicy,
    QoSPolicyKind,
    QoSProfile,
    ReliabilityPolicy,
    qos_profile_best_available,
)
from std_msgs.msg import Int32, String
from topics import take

PERIOD = Duration(seconds=0.2)
MANUAL = {"liveliness": LivelinessPolicy.MANUAL_BY_TOPIC}
PROFILES = {
    "plain": QoSProfile(depth=10),
    "all": ALL,
    "latched": latched(10),
    "best_effort": QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT),
    "deadline": QoSProfile(depth=10, deadline=PERIOD),
    "manual": QoSProfile(depth=10, liveliness_lease_duration=PERIOD, **MANUAL),
    "lifespan": QoSProfile(depth=10, lifespan=Duration(seconds=2)),
}


def talk(ros, profile, event="", field=""):
    """A publisher of /t, which does what it is told. It can tell a field of its latest event."""
    events = []
    callbacks = PublisherEventCallbacks(**({event: events.append} if event else {}))
    out = ros.node("talker").create_publisher(
        Int32, "t", PROFILES[profile], event_callbacks=callbacks
    )
    for line in ros.serve():
        if line == "assert":
            out.assert_liveliness()
        elif line != "event":
            eventually(out.get_subscription_count)
            for number in range(int(line)):
                out.publish(Int32(data=number))
        print(int(getattr(events[-1], field)) if events else "none", flush=True)


def listen(ros, profile, event, kind=Int32):
    """Returns the list of a subscription's events."""
    events = []
    callbacks = SubscriptionEventCallbacks(**{event: events.append})
    ros.node().create_subscription(
        kind, "t", lambda _: None, PROFILES[profile], event_callbacks=callbacks
    )
    return events


def matched(ros):
    events = listen(ros, "plain", "matched")
    ros.spin()
    talker = ros.start(talk, "plain", "matched", "current_count")
    assert (eventually(lambda: events)[0].current_count, events[0].total_count) == (
        1,
        1,
    )
    eventually(lambda: talker.ask("event") == "1")
    talker.leave()
    eventually(lambda: len(events) == 2)
    assert (
        events[1].current_count,
        events[1].current_count_change,
        events[1].total_count,
    ) == (0, -1, 1)


def incompatible_qos(ros):
    kinds = {
        "latched": QoSPolicyKind.DURABILITY,
        "deadline": QoSPolicyKind.DEADLINE,
        "manual": QoSPolicyKind.LIVELINESS,
    }
    events = {
        profile: listen(ros, profile, "incompatible_qos")
        for profile in [*kinds, "plain"]
    }
    ros.spin()
    talker = ros.start(talk, "plain", "incompatible_qos", "total_count")
    for profile, kind in kinds.items():
        assert eventually(lambda it=events[profile]: it)[0].last_policy_kind == kind
    eventually(lambda: talker.ask("event") == "3")
    assert not events["plain"]
    ros.start(talk, "best_effort")
    assert (
        eventually(lambda: events["plain"])[0].last_policy_kind
        == QoSPolicyKind.RELIABILITY
    )


def incompatible_type(ros):
    events = listen(ros, "plain", "incompatible_type", String)
    ros.spin()
    talker = ros.start(talk, "plain", "incompatible_type", "total_count_change")
    assert eventually(lambda: events)[0].total_count_change == 1
    eventually(lambda: talker.ask("event") == "1")


def deadlines(ros):
    events = listen(ros, "deadline", "deadline")
    ros.spin()
    talker = ros.start(talk, "deadline", "deadline", "total_count")
    start = time.monotonic()
    assert not events
    talker.ask("1")
    eventually(lambda: events and events[-1].total_count >= 3)
    assert events[-1].total_count <= (time.monotonic() - start) / 0.2
    eventually(lambda: talker.ask("event") not in ("none", "1", "2"))


def liveliness(ros):
    events = listen(ros, "manual", "liveliness")
    ros.spin()
    talker = ros.start(talk, "manual", "liveliness", "total_count")

    def counts():
        return events and (events[-1].alive_count, events[-1].not_alive_count)

    for sign in ("1", "assert"):
        eventually(lambda sign=sign: talker.ask(sign) and counts() == (1, 0))
        eventually(lambda: counts() == (0, 1))
    eventually(lambda: talker.ask("event") not in ("none", "1"))
    talker.leave()
    eventually(lambda: counts() == (0, 0))


def lifespan(ros):
    node = ros.node()
    prompt, late = (
        node.create_subscription(Int32, "t", print, PROFILES["lifespan"])
        for _ in range(2)
    )
    out = node.create_publisher(Int32, "t", PROFILES["lifespan"])
    eventually(lambda: out.get_subscription_count() == 2)
    out.publish(Int32(data=1))
    assert eventually(lambda: take(prompt))[0].data == 1
    time.sleep(PROFILES["lifespan"].lifespan.nanoseconds / 1e9 + 0.5)
    out.publish(Int32(data=2))
    assert eventually(lambda: take(late))[0].data == 2


def matched_pair(ros, offered, wanted):
    node = ros.node()
    subscription = node.create_subscription(Int32, "t", print, wanted)
    out = node.create_publisher(Int32, "t", offered)
    eventually(out.get_subscription_count)
    return out, subscription


def publish(out, numbers):
    for number in numbers:
        out.publish(Int32(data=number))


def all_that_waits_expires(ros):
    """More wait than the middleware takes from Hazcat's queue at once."""
    offered = QoSProfile(depth=1000, lifespan=Duration(seconds=2))
    out, subscription = matched_pair(ros, offered, 1000)
    publish(out, range(500))
    eventually(lambda: take(subscription))
    time.sleep(2.1)
    got = []
    subscription.callback = got.append
    ros.spin()
    eventually(lambda: publish(out, [-1]) or got)
    assert got[0].data == -1


def deep_queue_is_overtaken(ros):
    out, subscription = matched_pair(ros, 500, 500)
    publish(out, range(500))
    assert eventually(lambda: take(subscription))[0].data == 0
    publish(out, range(500, 3000))
    got = [it[0].data for it in iter(lambda: take(subscription), None)]
    assert got == [*range(2500, 3000)]


def history_is_not_late(ros):
    profile = latched(1)
    profile.deadline = PERIOD
    node, events = ros.node(), []
    publish(node.create_publisher(Int32, "t", profile), [1])
    time.sleep(1)
    start = time.monotonic()
    callbacks = SubscriptionEventCallbacks(deadline=events.append)
    node.create_subscription(Int32, "t", print, profile, event_callbacks=callbacks)
    ros.spin()
    assert eventually(lambda: events)[0].total_count <= (time.monotonic() - start) / 0.2


def keep_all(ros):
    got = []
    ros.node().create_subscription(Int32, "t", lambda it: got.append(it.data), ALL)
    talker = ros.start(talk, "all")
    talker.ask("1000")
    ros.spin()
    talker.ask("9000")
    eventually(lambda: len(got) == 10_000)
    assert got == [*range(1000), *range(9000)]


def keep_all_with_no_reader(ros):
    out, subscription = matched_pair(ros, ALL, ALL)
    for number in range(5000):
        try:
            publish(out, [number])
        except RuntimeError as error:
            assert "spin its node" in str(error)
            break
    assert number == 4096
    got = [it[0].data for it in iter(lambda: take(subscription), None)]
    assert got == [*range(4096)]


def messages_lost(ros):
    events = listen(ros, "plain", "message_lost")
    ros.start(talk, "plain").ask("25")
    ros.spin()
    assert eventually(lambda: events)[0].total_count == 15


def best_available(ros):
    node = ros.node()
    talker = ros.start(talk, "latched")
    eventually(lambda: node.count_publishers("/t"))
    node.create_subscription(Int32, "t", print, qos_profile_best_available)
    qos = eventually(lambda: node.get_subscriptions_info_by_topic("/t"))[0].qos_profile
    assert (qos.reliability, qos.durability) == (
        ReliabilityPolicy.RELIABLE,
        DurabilityPolicy.TRANSIENT_LOCAL,
    )
    talker.leave()
