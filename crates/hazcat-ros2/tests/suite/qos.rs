//! Depth, reliability and durability, through r2r nodes and through the bridge.

use hazcat_ros2::NodeExt;
use r2r::QosProfile;
use serde_json::json;

use crate::{
    harness::{eventually, next},
    ros::{Bridge, INT32, Log, Peer, isolated, r2r_node, send},
};

fn latched() -> QosProfile {
    QosProfile::default().transient_local().keep_last(1)
}

#[test]
fn a_slow_reader_of_depth_one_gets_the_newest_message() {
    isolated(|world| {
        let node = r2r_node("slow");
        let mut input =
            node.loan_subscriber::<i32>("n", QosProfile::default().keep_last(1)).build();
        let input = input.as_mut().unwrap();
        let mut peer = Peer::start();
        peer.advertise("/n", INT32, "");
        peer.await_matches("/n", 1);
        let observer = world.node("observer");
        let imported = || {
            let survey = observer.survey().unwrap();
            let publisher =
                survey.endpoints("/n").find(|(_, it)| it.role == hazcat::Role::Publisher);
            publisher.unwrap().1.messages
        };
        for second in 0..2 {
            for number in 100 * second + 1..=100 * second + 100 {
                peer.publish_number("/n", number);
                eventually("it has come in", || imported() == number as u64);
            }
            assert_eq!(*next(input), 100 * second + 100);
            assert!(input.try_recv().unwrap().is_none());
        }
        assert_eq!(input.missed(), 198);
    });
}

#[test]
fn best_effort_and_reliable_peers_are_all_served_in_either_order() {
    isolated(|world| {
        let _bridge = Bridge::start(&["--in", "/in/*", "--out", "/out/*"]);
        let (node, mut peers) = (world.node("native"), [Peer::start(), Peer::start()]);
        for (name, order) in [("a", ["best_effort", ""]), ("b", ["", "best_effort"])] {
            let (inward, outward) = (format!("/in/{name}"), format!("/out/{name}"));
            let mut input = node.subscriber::<i32>(&inward).build().unwrap();
            let mut out = node.publisher::<i32>(&outward).build().unwrap();
            let mut number = 0;
            for (joined, qos) in order.into_iter().enumerate() {
                peers[joined].advertise(&inward, INT32, qos);
                peers[joined].subscribe(&outward, INT32, qos);
                for peer in &mut peers[..=joined] {
                    // Nothing tells when a best-effort link stands, so send until one arrives.
                    let first = number + 1;
                    eventually("the peer's messages come", || {
                        number += 1;
                        peer.publish_number(&inward, number);
                        input.try_recv().unwrap().is_some_and(|got| *got >= first)
                    });
                    eventually("messages reach the peer", || {
                        send(&mut out, number);
                        peer.ask(json!(["waiting", outward])) != 0
                    });
                }
            }
            // The reliable peer is read by both of the bridge's subscriptions, and arrives once.
            let reliable = &mut peers[usize::from(name == "a")];
            reliable.await_matches(&inward, 2);
            (-5..0).for_each(|number| reliable.publish_number(&inward, number));
            let got = std::iter::repeat_with(|| *next(&mut input)).filter(|number| *number < 0);
            assert_eq!(got.take(5).collect::<Vec<_>>(), [-5, -4, -3, -2, -1]);
        }
    });
}

#[test]
fn an_r2r_nodes_qos_is_what_ros_sees_and_a_conflict_is_logged_once() {
    isolated(|world| {
        let node = world.role(|line| {
            let node = r2r_node("node");
            let _out =
                node.loan_publisher::<i32>("out", QosProfile::sensor_data()).build().unwrap();
            let mut input = node.loan_subscriber::<i32>("in", latched()).build().unwrap();
            line.say(*next(&mut input));
        });
        let log = Log::new();
        let mut node = node.spawn_with(|command| log.attach(command));
        let mut peers = [Peer::start(), Peer::start()];
        for peer in &mut peers {
            peer.subscribe("/out", INT32, "");
            peer.advertise("/in", INT32, "");
            assert_eq!(
                peer.await_publishers("/out", 1),
                json!([[INT32, "BEST_EFFORT", "VOLATILE"]])
            );
        }
        assert!(
            log.await_line("/out: ").contains("best effort publisher and reliable subscription")
        );
        assert!(
            log.await_line("/in: ").contains("volatile publisher and transient local subscription")
        );

        peers[1].advertise("/in", INT32, "latched");
        peers[1].publish_number("/in", 7);
        node.line.expect("7");
        node.finish();
        assert_eq!(log.lines_with("QoS conflicts").len(), 2);
    });
}

/// Sees that a latched message reaches two late ROS subscribers once each. When they have left, a
/// third gets what was published meanwhile, and nothing stale.
fn latch_out(out: &mut hazcat::Publisher<i32>) {
    send(out, 1);
    let mut peers = [Peer::start(), Peer::start()];
    for peer in &mut peers {
        assert_eq!(peer.await_publishers("/n", 1), json!([[INT32, "RELIABLE", "TRANSIENT_LOCAL"]]));
        peer.subscribe("/n", INT32, "latched");
        assert_eq!(peer.next_number("/n"), 1);
    }
    send(out, 2);
    for mut peer in peers {
        assert_eq!(peer.next_number("/n"), 2);
        peer.leave();
    }
    eventually("nobody listens", || out.subscriber_count() == 0);
    send(out, 3);
    let mut late = Peer::start();
    late.subscribe("/n", INT32, "latched");
    assert_eq!(late.next_number("/n"), 3);
}

/// Sees that a latched ROS message reaches two late subscribers once each.
fn latch_in<S>(subscribe: impl Fn() -> S, next: impl Fn(&mut S) -> i32) {
    let mut peer = Peer::start();
    peer.advertise("/n", INT32, "latched");
    peer.publish_number("/n", 1);
    let mut inputs = [(); 2].map(|()| {
        let mut input = subscribe();
        assert_eq!(next(&mut input), 1);
        input
    });
    peer.publish_number("/n", 2);
    assert_eq!(inputs.each_mut().map(next), [2, 2]);
}

#[test]
fn an_r2r_nodes_latched_message_reaches_late_ros_subscribers_once() {
    isolated(|_| latch_out(&mut r2r_node("node").loan_publisher("n", latched()).build().unwrap()));
}

#[test]
fn a_bridged_latched_message_reaches_late_ros_subscribers_once() {
    isolated(|world| {
        let _bridge = Bridge::start(&["--out", "n"]);
        latch_out(&mut world.node("native").publisher("n").history(1).build().unwrap());
    });
}

#[test]
fn a_latched_ros_message_reaches_late_r2r_subscribers_once() {
    isolated(|_| {
        let node = r2r_node("node");
        latch_in(
            || node.loan_subscriber::<i32>("n", latched()).build().unwrap(),
            |input| *next(input),
        );
    });
}

#[test]
fn a_latched_ros_message_reaches_late_bridged_subscribers_once() {
    isolated(|world| {
        let (_bridge, node) = (Bridge::start(&["--in", "n"]), world.node("native"));
        latch_in(|| node.subscriber::<i32>("n").build().unwrap(), |input| *next(input));
    });
}
