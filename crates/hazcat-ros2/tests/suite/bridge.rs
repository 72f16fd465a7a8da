//! The `hazcat-ros2` program.

use std::{fs, time::Instant};

use hazcat::{Image, Untyped};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    harness::{eventually, next},
    ros::{Bridge, IMAGE, INT32, Peer, isolated, send},
};

#[test]
fn two_identical_messages_from_each_side_make_four_and_no_echo() {
    isolated(|world| {
        let (_bridge, node) = (Bridge::start(&["--both", "/n"]), world.node("native"));
        let mut input = node.subscriber::<i32>("/n").build().unwrap();
        let mut out = node.publisher::<i32>("/n").build().unwrap();
        let mut peer = Peer::start();
        peer.subscribe("/n", INT32, "");
        peer.advertise("/n", INT32, "");
        peer.await_matches("/n", 2);
        eventually("the bridge listens", || out.subscriber_count() == 2);

        for _ in 0..2 {
            send(&mut out, 7);
            peer.publish_number("/n", 7);
        }
        assert_eq!([(); 4].map(|()| *next(&mut input)), [7; 4]);
        assert_eq!([(); 4].map(|()| peer.next_number("/n")), [7; 4]);
        // An echo would be ahead of these on its way.
        for number in 8..12 {
            if number % 2 == 0 {
                send(&mut out, number)
            } else {
                peer.publish_number("/n", number)
            }
            assert_eq!((*next(&mut input), peer.next_number("/n")), (number, number));
        }
    });
}

/// How often the process's own threads, and not those of DDS, have gone to sleep.
fn wake_ups(bridge: &Bridge) -> u64 {
    let id = bridge.process.0.id();
    let tasks = fs::read_dir(format!("/proc/{id}/task")).unwrap().map(|task| task.unwrap().path());
    let statuses = tasks.filter_map(|task| fs::read_to_string(task.join("status")).ok());
    let ours = statuses.filter(|status| {
        status.starts_with("Name:\thazcat-") && !status.starts_with("Name:\thazcat-ros2")
            || status.contains(&format!("\nPid:\t{id}\n"))
    });
    let switches = |status: String| -> u64 {
        let counts = status.lines().filter_map(|line| line.split_once("ctxt_switches:\t"));
        counts.map(|(_, count)| count.parse::<u64>().unwrap()).sum::<u64>()
            + u64::from(status.contains("State:\tR")) * u64::from(u32::MAX)
    };
    ours.map(switches).sum()
}

#[test]
fn it_follows_topics_as_they_come_and_go_and_sleeps_in_between() {
    isolated(|world| {
        let native = world.role(|line| {
            let node = world.node("native");
            let _fits = node.publisher::<Image>("/camera/left").build().unwrap();
            let _other = node.publisher::<Image>("/private").build().unwrap();
            let _input = node.subscriber::<i32>("/camera/gain").build().unwrap();
            line.expect("never");
        });
        let mut bridge = Bridge::start(&["--both", "/camera/*"]);
        let mut peer = Peer::start();
        peer.advertise("/camera/gain", INT32, "");
        for _ in 0..2 {
            let native = native.spawn();
            assert_eq!(peer.await_publishers("/camera/left", 1)[0][0], IMAGE);
            peer.await_matches("/camera/gain", 1);
            peer.await_publishers("/private", 0);

            // Longer than any period after which something in it looks again.
            let mut quiet = (wake_ups(&bridge), Instant::now());
            eventually("it has slept for a while", || {
                let now = wake_ups(&bridge);
                if now != quiet.0 || now > u32::MAX.into() {
                    quiet = (now, Instant::now());
                }
                quiet.1.elapsed().as_millis() > 1200
            });

            native.kill();
            peer.await_publishers("/camera/left", 0);
            peer.await_matches("/camera/gain", 0);
        }
        bridge.process.signal(Signal::INT);
        assert!(bridge.process.wait().success());
        assert_eq!(fs::read_dir(world.directory()).unwrap().count(), 0);
    });
}

#[test]
fn a_second_bridge_stands_by_and_takes_over() {
    isolated(|world| {
        let mut out = world.node("native").publisher::<i32>("/n").history(1).build().unwrap();
        let mut peer = Peer::start();
        let mut first = Bridge::start(&["--out", "/n"]);
        peer.await_publishers("/n", 1);
        let second = Bridge::start(&["--out", "/n"]);
        second.log.await_line("/n: another bridge on this machine carries it");
        first.process.signal(Signal::TERM);
        assert!(first.process.wait().success());
        peer.subscribe("/n", INT32, "latched");
        send(&mut out, 7);
        assert_eq!(peer.next_number("/n"), 7);
    });
}

#[test]
fn a_rate_limit_from_a_file_lets_the_newest_messages_through() {
    isolated(|world| {
        let file = world.directory().with_file_name("rules.toml");
        fs::write(&file, "[[topic]]\nname = '/*'\ndirection = 'both'\nrate = 5\n").unwrap();
        let start = Instant::now();
        let remap = ["--ros-args", "-r", "/out:=/renamed"];
        let _bridge = Bridge::start(&[&["--config", file.to_str().unwrap()], &remap[..]].concat());
        let node = world.node("native");
        let mut input = node.subscriber::<i32>("/in").depth(200).build().unwrap();
        let mut out = node.publisher::<i32>("/out").build().unwrap();
        let mut peer = Peer::start();
        peer.advertise("/in", INT32, "");
        peer.subscribe("/renamed", INT32, "");
        peer.await_matches("/in", 1);
        eventually("the bridge listens", || out.subscriber_count() == 1);
        for number in 1..=200 {
            send(&mut out, number);
            peer.publish_number("/in", number);
        }
        let before_last = |next: &mut dyn FnMut() -> i32| {
            std::iter::repeat_with(next).take_while(|number| *number != 200).count()
        };
        let counts = [
            before_last(&mut || *next(&mut input)),
            before_last(&mut || peer.next_number("/renamed")),
        ];
        let most = 5.0 * start.elapsed().as_secs_f64();
        assert!(counts.iter().all(|&count| count as f64 <= most), "{counts:?} of at most {most}");
    });
}

#[test]
fn a_renamed_topic_reaches_r2r_nodes_of_the_same_machine() {
    isolated(|world| {
        let _bridge = Bridge::start(&["--out", "/here", "--ros-args", "-r", "/here:=/there"]);
        let mut out = world.node("native").publisher::<i32>("/here").history(1).build().unwrap();
        send(&mut out, 7);
        let qos = r2r::QosProfile::default().transient_local();
        let node = crate::ros::r2r_node("listener");
        let input = hazcat_ros2::NodeExt::loan_subscriber::<i32>(&node, "/there", qos).build();
        assert_eq!(*next(&mut input.unwrap()), 7);
    });
}

#[test]
fn an_untyped_subscriber_gets_any_installed_type_under_its_own_name() {
    // r2r was built without this package.
    const NAME: &str = "lifecycle_msgs/msg/State";
    isolated(|world| {
        let (_bridge, node) = (Bridge::start(&["--both", "/**"]), world.node("native"));
        let mut input = node.subscriber::<Untyped>("/state").build().unwrap();
        let mut peer = Peer::start();
        peer.advertise("/state", NAME, "");
        peer.subscribe("/back", NAME, "");
        peer.await_matches("/state", 1);
        let state = json!({"id": 3, "label": "active"});
        peer.publish("/state", &state);
        let got = next(&mut input);
        assert_eq!(got.message_type().name(), NAME);

        let out = node.publisher::<Untyped>("/back").message_type(got.message_type().clone());
        let mut out = out.build().unwrap();
        eventually("the bridge listens", || out.subscriber_count() == 1);
        let mut copy = out.loan_sized(Vec::new(), got.len()).unwrap();
        copy.data_mut().copy_from_slice(got.data());
        out.publish(copy).unwrap();
        assert_eq!(peer.next("/back"), state);
    });
}

#[test]
fn what_it_cannot_carry_is_reported_once_with_the_topic_and_the_cure() {
    #[derive(hazcat::Message)]
    #[repr(C)]
    struct Pose {
        yaw: f64,
    }

    isolated(|world| {
        let (bridge, node) = (Bridge::start(&["--both", "/**"]), world.node("native"));
        let mut peer = Peer::start();
        peer.advertise("/other_type", IMAGE, "");
        peer.subscribe("/not_latched", INT32, "latched");
        let cures = [
            ("/struct: ", "from an r2r node with `Convert`"),
            ("/not_installed: ", "install or source a package acme_msgs"),
            ("/other_type: ", "give one side the other's type"),
            ("/not_latched: ", "volatile publisher and transient local subscription"),
        ];
        for round in 0..2 {
            let foreign = hazcat_cdr::serialized_type("acme_msgs/msg/Thing");
            let _endpoints = (
                node.publisher::<Pose>("/struct").build().unwrap(),
                node.publisher::<Untyped>("/not_installed").message_type(foreign).build().unwrap(),
                node.subscriber::<i32>("/other_type").build().unwrap(),
                node.publisher::<i32>("/not_latched").build().unwrap(),
                node.publisher::<i32>(&format!("/works{round}")).build().unwrap(),
            );
            peer.await_publishers(&format!("/works{round}"), 1);
            for (topic, cure) in cures {
                let line = bridge.log.await_line(topic);
                assert!(line.contains(cure), "{line}");
                assert_eq!(bridge.log.lines_with(topic).len(), 1);
            }
        }
    });
}

#[test]
fn mistaken_arguments_are_refused_before_ros_starts() {
    let cases: [(&[&str], _); 4] = [
        (&[], "Examples:"),
        (&["--out", "a b"], r#""a b" can fit no topic"#),
        (&["--config", "missing.toml"], r#"cannot read "missing.toml""#),
        (&["--config", "missing.toml", "--rate", "5"], "set them in the file"),
    ];
    isolated(|_| {
        for (arguments, words) in cases {
            let output = Bridge::command(arguments).output().unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(!output.status.success() && said.contains(words), "{said}");
        }
    });
}
