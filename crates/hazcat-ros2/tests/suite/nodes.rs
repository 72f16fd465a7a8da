//! r2r nodes with loans, among themselves and with plain ROS nodes.

use std::time::Duration;

use futures::{StreamExt, executor::LocalPool, task::LocalSpawnExt};
use hazcat::{Encoding, Image, ImageInfo, conformance::Subject, sim::Sim};
use hazcat_ros2::NodeExt;
use r2r::QosProfile;
use rustix::process::Signal;
use serde_json::json;

use crate::{
    harness::{eventually, next, pattern},
    ros::{Bridge, IMAGE, INT32, Peer, isolated, r2r_node, send},
};

fn send_frame(sim: &Sim, frames: &mut hazcat::Publisher<Image, Sim>, seed: usize, side: u32) {
    let mut frame = frames.loan_with(ImageInfo::new(side, side, Encoding::MONO8)).unwrap();
    let pixels = pattern(seed, frame.len());
    sim.write(&mut frame, &pixels);
    frames.publish(frame).unwrap();
}

#[test]
fn a_frame_is_downloaded_once_and_only_while_plain_nodes_subscribe() {
    isolated(|world| {
        let sim = Sim::new(0).unwrap();
        let filter = world.role(|line| {
            let input = r2r_node("filter").loan_subscriber::<Image>("image", QosProfile::default());
            let mut input = input.domain(&sim).build().unwrap();
            line.say("ready");
            for seed in 0..3 {
                assert_eq!(sim.read(&next(&mut input)), pattern(seed, 64));
            }
            line.expect("done");
            assert!(input.try_recv().unwrap().is_none());
            assert_eq!(input.status().copies.total(), 0);
        });
        let mut filter = filter.spawn();
        filter.line.expect("ready");
        let frames = r2r_node("camera").loan_publisher::<Image>("image", QosProfile::default());
        let mut frames = frames.domain(&sim).build().unwrap();
        let downloads_after = |frames: &mut hazcat::Publisher<Image, Sim>, seed| {
            send_frame(&sim, frames, seed, 8);
            frames.flush().unwrap();
            frames.status().copies.total()
        };
        let mut viewers = [Peer::start(), Peer::start()];
        assert_eq!(viewers[0].await_publishers("/image", 1)[0][0], IMAGE);
        assert_eq!((frames.subscriber_count(), downloads_after(&mut frames, 0)), (1, 0));

        viewers.iter_mut().for_each(|viewer| viewer.subscribe("/image", IMAGE, ""));
        eventually("both are served", || frames.ros_subscriber_count() == 2);
        assert_eq!(downloads_after(&mut frames, 1), 1);
        for mut viewer in viewers {
            assert_eq!(viewer.next("/image")["data"], json!(pattern(1, 64)));
            viewer.leave();
        }

        eventually("only the filter is left", || frames.subscriber_count() == 1);
        assert_eq!(downloads_after(&mut frames, 2), 1);
        filter.line.say("done");
        filter.finish();
    });
}

#[test]
fn a_stopped_viewer_holds_up_no_frame() {
    isolated(|_| {
        let (node, sim) = (r2r_node("node"), Sim::new(0).unwrap());
        // DDS blocks a writer that must keep all for a reader that takes nothing.
        let qos = QosProfile::default().keep_all();
        let mut input =
            node.loan_subscriber::<Image>("image", qos.clone()).domain(&sim).build().unwrap();
        let mut frames = node.loan_publisher::<Image>("image", qos).domain(&sim).build().unwrap();
        let mut viewer = Peer::start();
        viewer.subscribe("/image", IMAGE, "");
        eventually("the viewer is served", || frames.ros_subscriber_count() == 1);
        viewer.process.signal(Signal::STOP);
        for seed in 0..6000 {
            send_frame(&sim, &mut frames, seed, 16);
            assert_eq!(next(&mut input).header().sequence(), seed as u64);
        }
    });
}

#[test]
fn a_plain_publishers_frames_arrive_in_the_subscribers_domain() {
    isolated(|_| {
        let sim = Sim::new(0).unwrap();
        let input = r2r_node("filter").loan_subscriber::<Image>("image", QosProfile::default());
        let mut input = input.domain(&sim).build().unwrap();
        let mut camera = Peer::start();
        camera.advertise("/image", IMAGE, "");
        camera.await_matches("/image", 1);
        let data = pattern(5, 640 * 480);
        let frame =
            json!({"width": 640, "height": 480, "encoding": "mono8", "step": 640, "data": data});
        camera.publish("/image", &frame);
        assert_eq!(sim.read(&next(&mut input)), data);
        assert_eq!((input.status().copies.uploads, input.publisher_count()), (1, 1));
        camera.leave();
        eventually("the publisher is gone", || input.publisher_count() == 0);
    });
}

#[test]
fn the_last_message_of_a_publisher_that_exits_at_once_reaches_ros() {
    isolated(|world| {
        let talker = world.role(|_| {
            let out = r2r_node("talker").loan_publisher::<i32>("n", QosProfile::default()).build();
            let mut out = out.unwrap();
            eventually("the peer is served", || out.ros_subscriber_count() == 1);
            send(&mut out, 7);
        });
        let mut peer = Peer::start();
        peer.subscribe("/n", INT32, "");
        talker.spawn().finish();
        assert_eq!(peer.next_number("/n"), 7);
    });
}

#[test]
fn names_follow_the_nodes_namespace_and_remappings() {
    isolated(|world| {
        let node = world.role(|line| {
            let node = r2r_node("original");
            for name in ["relative", "~/private", "/absolute", "moved", "ours", "theirs", "a b"] {
                match node.loan_subscriber::<i32>(name, QosProfile::default()).build() {
                    Ok(input) => line.say(input.topic()),
                    Err(error) => line.say(error),
                }
            }
        });
        let rules = ["__ns:=/robot", "__node:=eye", "moved:=/to", "eye:ours:=a", "ear:theirs:=b"];
        let mut node = node.spawn_with(|command| {
            command.args(["--", "--ros-args"]).args(rules.iter().flat_map(|rule| ["-r", rule]));
        });
        let full = [
            "/robot/relative",
            "/robot/eye/private",
            "/absolute",
            "/to",
            "/robot/a",
            "/robot/theirs",
        ];
        full.iter().for_each(|name| node.line.expect(name));
        let refusal = node.line.hear();
        assert!(refusal.starts_with(r#"cannot resolve the name "a b""#), "{refusal}");
        node.finish();
    });
}

#[test]
fn a_subscriber_is_a_stream_beside_a_timer_on_any_executor() {
    isolated(|_| {
        let mut node = r2r_node("node");
        let input = node.loan_subscriber::<i32>("n", QosProfile::default()).build().unwrap();
        let mut out = node.loan_publisher::<i32>("n", QosProfile::default()).build().unwrap();
        let mut timer = node.create_wall_timer(Duration::from_millis(5)).unwrap();
        let mut pool = LocalPool::new();
        let ticks = async move {
            for number in 0..5 {
                timer.tick().await.unwrap();
                send(&mut out, number);
            }
        };
        pool.spawner().spawn_local(ticks).unwrap();
        std::thread::spawn(move || {
            loop {
                node.spin_once(Duration::from_millis(100));
            }
        });
        let got: Vec<_> = pool.run_until(input.take(5).map(|loan| *loan.unwrap()).collect());
        assert_eq!(got, [0, 1, 2, 3, 4]);
    });
}

/// Publishers and subscribers of three sorts on one topic: r2r with loans, plain ROS, and Hazcat
/// alone. Two bridges are there for the last.
#[test]
fn in_any_mix_each_subscriber_gets_each_message_once() {
    const ROUNDS: i32 = 5;
    /// The messages of a round are sent only when all subscribers have the round before, so an
    /// echo or a duplicate would come among them.
    fn check(round: i32, mut next: impl FnMut() -> i32) {
        let mut got = [(); 4].map(|()| next());
        got.sort_unstable();
        assert_eq!(got, [1, 2, 3, 4].map(|sender| 10 * round + sender));
    }

    isolated(|world| {
        let endpoints = |name| {
            let node = r2r_node(name);
            let input = node.loan_subscriber::<i32>("n", QosProfile::default()).build().unwrap();
            (node.loan_publisher::<i32>("n", QosProfile::default()).build().unwrap(), input)
        };
        let other = world.role(|line| {
            let (mut out, mut input) = endpoints("other");
            eventually("the peer is served", || out.ros_subscriber_count() == 1);
            line.say("ready");
            for round in 0..ROUNDS {
                line.expect("go");
                send(&mut out, 10 * round + 1);
                check(round, || *next(&mut input));
                line.say("done");
            }
            line.expect("end");
            assert_eq!(input.try_recv().unwrap().as_deref(), None);
        });
        let mut other = other.spawn();
        let (mut out, mut input) = endpoints("node");
        let bridges = [(); 2].map(|()| Bridge::start(&["--both", "/**"]));
        let native = world.node("native");
        let mut native_input = native.subscriber::<i32>("/n").build().unwrap();
        let mut native_out = native.publisher::<i32>("/n").build().unwrap();
        let mut peer = Peer::start();
        peer.subscribe("/n", INT32, "");
        peer.advertise("/n", INT32, "");

        // Its own subscription, and one each of the two r2r nodes and one bridge.
        peer.await_matches("/n", 4);
        other.line.expect("ready");
        eventually("the peer is served", || {
            out.ros_subscriber_count() == 1 && native_out.subscriber_count() == 4
        });
        for round in 0..ROUNDS {
            other.line.say("go");
            send(&mut out, 10 * round + 2);
            send(&mut native_out, 10 * round + 3);
            peer.publish_number("/n", 10 * round + 4);
            check(round, || *next(&mut input));
            check(round, || *next(&mut native_input));
            check(round, || peer.next_number("/n"));
            other.line.expect("done");
        }
        other.line.say("end");
        other.finish();
        assert_eq!(peer.ask(json!(["waiting", "/n"])), 0);
        assert!(input.try_recv().unwrap().is_none() && native_input.try_recv().unwrap().is_none());
        drop(bridges);
    });
}

#[test]
fn nodes_keep_to_their_ros_domain_which_is_zero_by_default() {
    isolated(|world| {
        let subscriber_in = |domain: &'static str| {
            world.role(move |line| {
                // SAFETY: this process has started no other thread that could read it.
                unsafe { std::env::set_var("ROS_DOMAIN_ID", domain) };
                let input =
                    r2r_node("robot").loan_subscriber::<Image>("image", QosProfile::default());
                let mut input = input.build().unwrap();
                line.say("ready");
                line.expect("sent");
                assert_eq!(input.try_recv().unwrap().is_some(), domain == "0");
            })
        };
        let mut robots = ["0", "1"].map(subscriber_in).map(|role| role.spawn());
        robots.iter_mut().for_each(|robot| robot.line.expect("ready"));
        let native = hazcat::Node::builder("native").ros_domain(None).build().unwrap();
        let mut native = native.subscriber::<Image>("image").build().unwrap();

        // SAFETY: as above.
        unsafe { std::env::remove_var("ROS_DOMAIN_ID") };
        let frames = r2r_node("simulator").loan_publisher::<Image>("image", QosProfile::default());
        let mut frames = frames.build().unwrap();
        assert_eq!(frames.subscriber_count(), 2);
        let frame = frames.loan_with(ImageInfo::new(1, 1, Encoding::MONO8)).unwrap();
        frames.publish(frame).unwrap();
        next(&mut native);
        for mut robot in robots {
            robot.line.say("sent");
            robot.finish();
        }
    });
}
