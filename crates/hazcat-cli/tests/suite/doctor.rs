//! Each cause of a silent topic. Other tests' directories are in view, so topics have unique names.

use std::{
    fs::{self, File, Permissions},
    os::{
        fd::AsRawFd,
        unix::{fs::PermissionsExt, process::CommandExt},
    },
    process::Command,
};

use hazcat::Tags;
use rustix::{
    net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketType},
    process::Resource,
};
use serde_json::Value;

use crate::harness::*;

fn unique() -> String {
    format!("/robot{}/image", fastrand::u64(..))
}

/// The message and cure of each finding of this check, once the doctor has exited with `code`.
#[track_caller]
fn findings(mut command: Command, code: i32, check: &str) -> String {
    let report = Run::start(command.arg("--json")).finish(code).json();
    let all = report["findings"].as_array().unwrap();
    assert!(all.iter().all(|it| it["level"] == "ok" || it["cure"].as_str() > Some("")), "{report}");
    let text = |it: &Value| format!("{} {}\n", it["message"].as_str().unwrap(), it["cure"]);
    all.iter().filter(|it| it["check"] == check).map(text).collect()
}

#[track_caller]
fn problem(world: &World, topic: &str, check: &str) -> String {
    findings(world.command(&format!("doctor {topic}")), 1, check)
}

#[test]
fn a_sound_topic_has_no_problem() {
    let (world, topic) = (World::new(), unique());
    let (mut out, mut input) = (world.publisher(&topic), world.subscriber::<u8>(&topic));
    assert_has(&problem(&world, &topic, "idle"), "nothing has been published");
    send(&mut out, 1u8);
    next(&mut input);
    assert_has(&world.run(&format!("doctor {topic}")), "has had 1 message");
    let mut without_gpus = world.command("doctor");
    without_gpus.env("CUDA_VISIBLE_DEVICES", "");
    assert_has(&findings(without_gpus, 0, "gpu"), "GPU 0");
}

#[test]
fn another_type() {
    let (world, topic) = (World::new(), unique());
    let _input = world.subscriber::<Pose>(&topic);
    world.start(&format!("pub {topic} --text a")).finish(1);
    eventually("it is told", || !_input.status().refused.is_empty());
    let text = problem(&world, &topic, "type");
    ["yaw: f64", "[u8]", "declare the same"].iter().for_each(|part| assert_has(&text, part));
}

#[test]
fn another_directory() {
    let (world, other, topic) = (World::new(), World::new(), unique());
    let (_input, _out) = (world.subscriber::<u8>(&topic), other.publisher::<u8>(&topic));
    let text = problem(&world, &topic, "other-directory");
    assert_has(&text, &format!("{topic} is in use in {:?}", other.node.directory()));
    assert_has(&text, "HAZCAT_DIR");
}

#[test]
#[ignore = "needs root"]
fn root_another_user() {
    let (world, topic) = (World::new(), unique());
    let _out = world.publisher::<u8>(&topic);
    fs::set_permissions(world.path(""), Permissions::from_mode(0o1777)).unwrap();
    // The way to the program may be closed to that user.
    let program = File::open(HAZCAT).unwrap();
    let stranger = || {
        let mut command = world.program(format!("/proc/self/fd/{}", program.as_raw_fd()));
        command.args(["doctor", &topic]).uid(61_001).gid(61_001);
        command
    };
    let text = findings(stranger(), 1, "directory");
    ["owner 0", "mode 0700", "user 61001", "2770"].iter().for_each(|part| assert_has(&text, part));
    let mut apart = stranger();
    apart.env("HAZCAT_DIR", world.path("own"));
    let theirs = format!("{:?}, which is user 0's and not user 61001's", world.node.directory());
    assert_has(&findings(apart, 1, "other-user"), &theirs);
}

#[test]
fn a_name_that_is_nearly_right() {
    let (world, topic) = (World::new(), unique());
    let _outs = [&topic, "/unrelated"].map(|name| world.publisher::<u8>(name));
    for wrong in [topic.replace("image", "imgae"), topic.to_uppercase(), format!("/ns{topic}")] {
        let _input = world.subscriber::<u8>(&wrong);
        let text = problem(&world, &wrong, "near-miss");
        assert!(text.contains(&topic) && text.lines().count() == 1, "{text}");
    }
    assert_has(&problem(&world, &format!("{topic}s"), "near-miss"), &topic);
}

#[test]
fn a_stopped_peer() {
    let (world, topic) = (World::new(), unique());
    let talker = world.start(&format!("pub {topic} --text a"));
    world.await_endpoints(&topic, 1);
    talker.stop();
    let text = problem(&world, &topic, "stopped");
    ["\"hazcat_pub\"", "kill -CONT"].iter().for_each(|part| assert_has(&text, part));
}

#[test]
fn exhausted_holds_and_tags_that_do_not_match() {
    let (world, topic) = (World::new(), unique());
    let mut out = world.publisher(&topic);
    let mut input = world.node.subscriber::<u8>(&topic).hold_limit(2).build().unwrap();
    let _picky =
        world.node.subscriber::<u8>(&topic).tags(Tags::new().require("x")).build().unwrap();
    (0..3u8).for_each(|value| send(&mut out, value));
    let held = [next(&mut input), next(&mut input)];
    assert_has(&problem(&world, &topic, "holds"), "node \"test\" holds all 2 loans");
    drop(held);
    assert_has(&findings(world.command(&format!("doctor {topic}")), 0, "tags"), "no publisher");
}

#[test]
fn another_version() {
    let world = World::new();
    let listener = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    let path = world.node.directory().join("000000000000f00d.sock");
    net::bind(&listener, &SocketAddrUnix::new(path).unwrap()).unwrap();
    net::listen(&listener, 8).unwrap();
    let future = std::thread::spawn(move || {
        let connection = net::accept(&listener).unwrap();
        let greeting =
            [&b"hazcat\r\n"[..], &77u32.to_le_bytes(), &0xf00du64.to_le_bytes(), b"future"];
        net::send(&connection, &greeting.concat(), SendFlags::empty()).unwrap();
        connection
    });
    assert_has(&problem(&world, &unique(), "version"), "\"future\" has format version 77");
    future.join().unwrap();
}

#[test]
fn a_low_limit_and_a_bad_directory() {
    let world = World::new();
    let doctor = || world.command(&format!("doctor {}", unique()));
    assert_has(&findings(limited(doctor(), Resource::Nofile, 64), 1, "limits"), "ulimit -n");
    assert_has(&findings(softly_limited(doctor(), 64), 1, "limits"), "only 64 files");
    fs::write(world.path("file"), "").unwrap();
    let mut misled = doctor();
    misled.env("HAZCAT_DIR", world.path("file"));
    assert_has(&findings(misled, 1, "directory"), "not a directory");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_features_are_listed() {
    let text = findings(World::new().command("doctor"), 0, "gpu");
    ["GPU 0 is ", "Pinned domain", "Mapped domain"].iter().for_each(|part| assert_has(&text, part));
}

#[test]
fn another_ros_domain() {
    let (world, topic) = (World::new(), unique());
    let node = |name, id: u32| {
        hazcat::Node::builder(name)
            .directory(world.node.directory())
            .ros_domain(id)
            .build()
            .unwrap()
    };
    let mut out = node("simulator", 1).publisher::<u8>(&topic).build().unwrap();
    let _input = node("robot", 2).subscriber::<u8>(&topic).build().unwrap();
    send(&mut out, 1u8);
    let text = problem(&world, &topic, "ros-domain");
    assert_has(&text, "node \"robot\" is in ROS domain 2");
    assert_has(&text, "published only in ROS domain 1");
    assert_eq!(problem(&world, &topic, "unread"), "");

    let in_domain = |arguments: &str, id| {
        let mut command = world.command(arguments);
        command.env("ROS_DOMAIN_ID", id);
        command
    };
    let doctor = format!("doctor {topic}");
    assert_has(
        &findings(in_domain(&doctor, "3"), 1, "ros-domain"),
        "this shell is in ROS domain 3",
    );
    assert_has(&findings(in_domain(&doctor, "three"), 1, "ros-domain"), "ROS_DOMAIN_ID is");
    let lists = |id| Run::start(&mut in_domain("list --json", id)).finish(0).json().to_string();
    assert!(lists("1").contains(&topic) && !lists("3").contains(&topic));
}

#[test]
fn a_node_with_a_private_copy_of_the_directory() {
    let (world, topic) = (World::new(), unique());
    let script = format!(
        r#"mount -t tmpfs -o mode=700 tmpfs "$HAZCAT_DIR" && exec "$0" pub {topic} --text hello"#
    );
    let mut private = world.program("unshare");
    private.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    private.args(["--mount", "sh", "-c", &script, HAZCAT]);
    let _publisher = Run::start(&mut private);
    let doctor = || findings(world.command(&format!("doctor {topic}")), 1, "private-directory");
    eventually("the cause is named", || doctor().contains("PrivateTmp"));
}
