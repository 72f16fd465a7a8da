//! Programs that were built apart: from another release, or with their own copy of a struct.

use std::fs;

use hazcat::{Error, Message};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType};

use crate::harness::{World, eventually, next};

mod camera {
    #[derive(hazcat::Message)]
    #[repr(C)]
    pub struct Pose {
        pub x: f64,
        pub yaw: f64,
    }
}

mod planner {
    #[derive(hazcat::Message)]
    #[repr(C)]
    pub struct Pose {
        pub x: f64,
        pub yaw: f64,
    }
}

mod swapped {
    #[derive(hazcat::Message)]
    #[repr(C)]
    pub struct Pose {
        pub yaw: f64,
        pub x: f64,
    }
}

#[test]
fn the_same_struct_declared_twice_matches() {
    let world = World::new();
    let camera = world.role(|_| {
        let mut poses = world.node("camera").publisher::<camera::Pose>("/pose").build().unwrap();
        let mut pose = poses.loan().unwrap();
        *pose = camera::Pose { x: 1.0, yaw: 2.0 };
        poses.publish(pose).unwrap();
    });
    let mut poses = world.node("planner").subscriber::<planner::Pose>("/pose").build().unwrap();
    camera.spawn().finish();
    let pose = next(&mut poses);
    assert_eq!((pose.x, pose.yaw), (1.0, 2.0));
}

#[test]
fn swapped_fields_are_refused_on_both_sides_with_both_layouts() {
    let shows_both = |text: &str| {
        let layouts = [camera::Pose::layout(), swapped::Pose::layout()];
        assert_eq!(layouts, ["Pose { x: f64, yaw: f64 }", "Pose { yaw: f64, x: f64 }"]);
        assert!(layouts.iter().all(|layout| text.contains(layout)), "{text}");
    };
    let world = World::new();
    let latecomer = world.role(|_| {
        let node = world.node("latecomer");
        for topic in ["/published", "/subscribed"] {
            let subscriber = node.subscriber::<swapped::Pose>(topic).build().unwrap_err();
            let publisher = node.publisher::<swapped::Pose>(topic).build().unwrap_err();
            for error in [subscriber, publisher] {
                assert!(matches!(&error, Error::TypeMismatch { node, .. } if node == "first"));
                shows_both(&error.to_string());
            }
        }
    });

    let node = world.node("first");
    let publisher = node.publisher::<camera::Pose>("/published").build().unwrap();
    let mut subscriber = node.subscriber::<camera::Pose>("/subscribed").build().unwrap();
    latecomer.spawn().finish();
    let refusals = || [publisher.status().refused, subscriber.status().refused];
    eventually("both are told", || refusals().iter().all(|list| !list.is_empty()));
    for refusal in refusals().concat() {
        assert_eq!(refusal.node, "latecomer");
        shows_both(&refusal.reason);
    }
    assert_eq!((publisher.subscriber_count(), subscriber.publisher_count()), (0, 0));
    assert!(subscriber.try_recv().unwrap().is_none());
}

/// The other release is played by hand, with only what every version keeps: the names of a socket
/// and a registration, and the greeting.
#[test]
fn another_format_version_is_refused_on_both_sides_with_both_versions() {
    const VERSION: u32 = 4_000_000;
    const NODE: u64 = 0xf00d;
    let world = World::new();
    let future = world.role(|parent| {
        let socket = || net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        let listener = socket();
        let path = world.directory().join(format!("{NODE:016x}.sock"));
        net::bind(&listener, &SocketAddrUnix::new(path).unwrap()).unwrap();
        net::listen(&listener, 8).unwrap();
        let topic = world.directory().join("@topic");
        fs::create_dir(&topic).unwrap();
        fs::write(topic.join(format!("{NODE:016x}.{:016x}.{VERSION}.anything", 1)), "?").unwrap();
        parent.say("ready");

        let connection = net::accept(&listener).unwrap();
        let mut theirs = [0; 512];
        net::recv(&connection, &mut theirs, RecvFlags::empty()).unwrap();
        assert_eq!(&theirs[..8], b"hazcat\r\n");
        let ours = [&theirs[..8], &VERSION.to_le_bytes(), &NODE.to_le_bytes(), b"future"].concat();
        for packet in [&ours[..], b"a frame of the future"] {
            net::send(&connection, packet, SendFlags::empty()).unwrap();
        }
        parent.say(u32::from_le_bytes(theirs[8..12].try_into().unwrap()));
        parent.hear();
    });

    let node = world.node("present");
    let mut future = future.spawn();
    future.line.expect("ready");
    let errors = [
        node.subscriber::<u64>("/topic").build().unwrap_err(),
        node.publisher::<u64>("/topic").build().unwrap_err(),
    ];
    let ours: u32 = future.line.hear().parse().unwrap();
    let shows_both = |text: &str| {
        [ours, VERSION].iter().all(|version| text.contains(&format!("version {version}")))
    };
    for error in errors {
        assert!(matches!(error, Error::Version { theirs: VERSION, .. }));
        assert!(shows_both(&error.to_string()), "{error}");
    }
    node.publisher::<u64>("/another_topic").build().unwrap();

    future.kill();
    eventually("its greeting is on record", || {
        let refused = node.survey().unwrap().nodes.remove(0).refused;
        matches!(&refused[..], [one] if one.node == "future" && shows_both(&one.reason))
    });
    node.publisher::<u64>("/topic").build().unwrap();
}
