//! Records from a shell: `pub --value`, `call`, `type` and `echo`, and through a recording.

use std::thread;

use hazcat::{
    Image, Kind, Record, Untyped,
    ros::{
        geometry_msgs::{PointStamped, Twist},
        std_msgs::{self, Header},
        std_srvs::{SetBoolRequest, SetBoolResponse, TriggerRequest, TriggerResponse},
    },
};
use hazcat_cdr::serialized_type;
use serde_json::json;

use crate::harness::*;

#[derive(Clone, Debug, Default, PartialEq, Record)]
#[record(name = "acme_msgs/msg/Track")]
struct Track {
    header: Header,
    label: String,
    history: Vec<f32>,
}

fn track() -> Track {
    let mut track = Track { label: "person\u{1b}[2J".into(), history: vec![0.5], ..<_>::default() };
    (track.header.stamp.sec, track.header.stamp.nanosec) = (1_700_000_000, 7);
    track.header.frame_id = "base".into();
    track
}

fn with_value(world: &World, words: &str, value: &str) -> Run {
    Run::start(world.command(words).args(["--value", value]))
}

#[test]
fn a_stop_command_is_sent_from_a_shell() {
    let world = World::new();
    let mut input = world.subscriber::<Twist>("/cmd_vel");
    let mut expected = Twist::default();
    for (words, value, x) in [
        ("pub /cmd_vel --type geometry_msgs/msg/Twist --count 1", "{linear: {x: 0.5}}", 0.5),
        ("pub /cmd_vel --type geometry_msgs/Twist --count 1", "linear:\r\n  x: -1\r\n", -1.0),
        ("pub /cmd_vel --count 1", "{}", 0.0),
    ] {
        with_value(&world, words, value).finish(0);
        expected.linear.x = x;
        assert_eq!(next(&mut input).read().unwrap(), expected);
    }
}

#[test]
fn a_value_takes_the_type_that_its_topic_has() {
    let world = World::new();
    let mut tracks = world.subscriber::<Track>("/track");
    with_value(&world, "pub /track -n 1 --frame-id map", "{label: cart, history: [1, 2.5]}")
        .finish(0);
    let message = next(&mut tracks);
    let track = message.read().unwrap();
    assert_eq!((&*track.label, &*track.history), ("cart", &[1.0, 2.5][..]));
    assert_eq!((&*track.header.frame_id, message.header().frame_id()), ("map", "map"));
    assert_eq!(i64::from(track.header.stamp.sec), message.header().stamp() / 1_000_000_000);
    assert!(message.header().stamp() > STAMP);

    let mut poses = world.subscriber::<Pose>("/pose");
    with_value(&world, "pub /pose -n 1", "{yaw: 0.25, grid: [[1, 2], [3, 4]]}").finish(0);
    let pose = *next(&mut poses);
    assert_eq!((pose.yaw, pose.grid, pose.header), (0.25, [[1.0, 2.0], [3.0, 4.0]], 0));

    let mut numbers = world.subscriber::<f64>("/number");
    with_value(&world, "pub /number -n 1", "-2.5").finish(0);
    with_value(&world, "pub /number -n 1 --type std_msgs/msg/Float64", "data: 3").finish(0);
    assert_eq!([*next(&mut numbers), *next(&mut numbers)], [-2.5, 3.0]);

    let mut floats = world.subscriber::<[f32]>("/floats");
    let words = "pub /floats -n 1 --type std_msgs/msg/Float32MultiArray";
    with_value(&world, words, "{data: [1, 2]}").finish(0);
    assert_eq!(next(&mut floats).data(), [1.0, 2.0]);

    let mut flags = world.subscriber::<std_msgs::Bool>("/flag");
    with_value(&world, "pub /flag -n 1", "true").finish(0);
    assert!(next(&mut flags).read().unwrap().data);
    with_value(&world, "pub /track -n 1", "header: auto").finish(0);
    assert!(next(&mut tracks).header().stamp() > STAMP);

    let mut images = world.subscriber::<Image>("/image");
    let value = "{width: 2, height: 1, step: 2, encoding: mono8, data: [7, 8]}";
    with_value(&world, "pub /image -n 1", value).finish(0);
    assert_eq!(next(&mut images).data(), [7, 8]);
}

#[test]
fn a_wrong_value_or_type_is_named_and_nothing_is_sent() {
    let world = World::new();
    let mut input = world.subscriber::<Twist>("/cmd_vel");
    for (words, value, cause) in [
        ("/cmd_vel", "{linear: {w: 1}}", "linear: there is no field \"w\""),
        ("/cmd_vel", "{linear: {x:0.5}}", "put a space after the colon"),
        ("/cmd_vel", "{linear: {x: fast}}", "linear.x: it needs a number"),
        ("/cmd_vel", "{linear: ", "is not YAML"),
        ("/cmd_vel --type geometry_msgs/msg/Twis", "{}", "no definition of geometry_msgs/msg/Twis"),
        ("/cmd_vel --type geometry_msgs/msg/Pose", "{}", "geometry_msgs/msg/Twist"),
        ("/unused", "{}", "give --type"),
    ] {
        assert_has(&with_value(&world, &format!("pub -n 1 {words}"), value).finish(1).err, cause);
    }
    assert!(input.try_recv().unwrap().is_none());
}

#[test]
fn echo_shows_text_as_text() {
    let world = World::new();
    let mut out = world.latched::<Track>("/track");
    out.send(&track()).unwrap();
    let text = world.run("echo /track -n 1");
    assert_has(&text, "label: \"person\\u{1b}[2J\"\n");
    assert_has(&text, "history: [0.5]\n");
    let printed = world.json("echo /track -n 1");
    assert_eq!(
        (&printed["data"]["label"], &printed["data"]["history"]),
        (&json!(track().label), &json!([0.5]))
    );
}

#[test]
fn a_service_is_called_from_a_shell() {
    let world = World::new();
    let mut lamp = world.node.server::<SetBoolRequest, SetBoolResponse>("/lamp").build().unwrap();
    let mut reset = world.node.server::<TriggerRequest, TriggerResponse>("/reset").build().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let (request, reply) = lamp.recv_timeout(TIMEOUT).unwrap().unwrap();
            let success = request.read().unwrap().data;
            reply.send_value(&SetBoolResponse { success, message: "lit".into() }).unwrap();
            let (_, reply) = reset.recv_timeout(TIMEOUT).unwrap().unwrap();
            reply.send_value(&TriggerResponse::default()).unwrap();
        });
        let answer = with_value(&world, "call /lamp --json --timeout 30", "{data: true}").finish(0);
        assert_eq!(answer.json(), json!({"success": true, "message": "lit"}));
        assert_eq!(world.run("call /reset --timeout 30"), "success: false\nmessage: \"\"\n");
    });
    assert_has(
        &with_value(&world, "call /lamp --timeout 30", "on: true").finish(1).err,
        "no field \"on\"",
    );
    assert_has(&world.start("call /nobody --timeout 0.05").finish(1).err, "/nobody has no server");
}

#[test]
fn type_prints_standard_definitions_and_those_in_use() {
    let world = World::new();
    assert_eq!(
        world.run("type std_srvs/srv/SetBool"),
        "bool data\n---\nbool success\nstring message\n"
    );
    assert_eq!(world.run("type std_srvs/SetBool"), world.run("type std_srvs/srv/SetBool"));
    let twist = world.json("type geometry_msgs/Twist");
    assert!(twist["hash"].as_str().unwrap().starts_with("RIHS01_9c45bf16"), "{twist}");
    assert_has(&world.start("type acme_msgs/msg/Track").finish(1).err, "no definition");
    let _out = world.publisher::<Track>("/track");
    let text = world.run("type acme_msgs/msg/Track");
    assert!(
        text.starts_with("std_msgs/Header header\nstring label\nfloat32[] history\n"),
        "{text}"
    );
    assert_has(&text, "MSG: builtin_interfaces/Time\nint32 sec\n");
}

#[test]
fn records_are_the_same_live_and_replayed_whoever_is_first() {
    let (world, later) = (World::new(), World::new());
    let mut tracks = world.latched::<Track>("/track");
    tracks.send(&track()).unwrap();
    let mut numbers = world.latched::<std_msgs::Int32>("/number");
    numbers.send(&std_msgs::Int32 { data: 7 }).unwrap();
    // As the released `Cdr<M>` is, with no schema and an empty header.
    let point = PointStamped { header: track().header, ..<_>::default() };
    let mut bytes = world.subscriber::<PointStamped>("/bytes");
    world.publisher::<PointStamped>("/bytes").send(&point).unwrap();
    let bytes = next(&mut bytes).data().to_vec();
    let named = serialized_type(PointStamped::message_type().name());
    let mut points = world.node.publisher("/point").message_type(named).history(1).build().unwrap();
    send_body::<Untyped>(&mut points, Vec::new(), &bytes);
    world.run("record /track /number /point -o all.mcap --count 3");

    let file = world.path("all.mcap");
    let summary = mcap::Summary::read(&std::fs::read(&file).unwrap()).unwrap().unwrap();
    let mut names = Vec::from_iter(summary.schemas.values().map(|it| (&*it.name, &*it.encoding)));
    names.sort();
    let types = ["acme_msgs/msg/Track", "geometry_msgs/msg/PointStamped", "std_msgs/msg/Int32"];
    assert_eq!(names, types.map(|name| (name, "ros2msg")));
    let play = |words: &str| Run::start(later.command(words).arg(&file));
    for is_player_first in [true, false] {
        let early = is_player_first.then(|| play("play --wait-for-subscribers"));
        later.await_endpoints("/track", is_player_first.into());
        let mut tracks = later.subscriber::<Track>("/track");
        let mut numbers = later.subscriber::<std_msgs::Int32>("/number");
        let mut points = later.subscriber::<PointStamped>("/point");
        early.unwrap_or_else(|| play("play")).finish(0);
        let message = next(&mut tracks);
        assert_eq!(message.read().unwrap(), track());
        assert_eq!((message.header().stamp(), message.header().frame_id()), (STAMP, "base"));
        assert_eq!(next(&mut numbers).read().unwrap().data, 7);
        assert_eq!(next(&mut points).read().unwrap(), point);
    }
}
