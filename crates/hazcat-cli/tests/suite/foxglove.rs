//! `hazcat foxglove`, with Foxglove's own client.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use hazcat::{
    Encoding, Image, ImageInfo, PointCloud2,
    ros::geometry_msgs::{PoseStamped, Twist},
};
use serde_json::{Value, json};

use crate::harness::{
    POSE, Pose, Run, World, assert_has, eventually, next, send, send_cloud, send_image,
};

/// A server, with its address.
fn serve(world: &World, options: &str) -> (Run, String) {
    let server = world.start(format!("foxglove --listen 127.0.0.1:0 {options}").trim_end());
    eventually("it listens", || server.so_far().err.ends_with('\n'));
    let address = server.so_far().err.trim_end().rsplit('/').next().unwrap().into();
    (server, address)
}

fn viewer(world: &World, address: &str, arguments: &[&str]) -> Run {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/viewer.js");
    Run::start(world.program("node").args([script, address]).args(arguments))
}

#[test]
fn its_client_decodes_each_form_of_message_and_the_graph() {
    let world = World::new();
    let (mut images, mut clouds) =
        (world.latched::<Image>("/image"), world.latched::<PointCloud2>("/cloud"));
    let (mut records, mut structs) =
        (world.latched::<PoseStamped>("/record"), world.latched::<Pose>("/struct"));
    send_image(&mut images);
    send_cloud(&mut clouds);
    send(&mut structs, POSE);
    let mut record = PoseStamped::default();
    (record.header.frame_id, record.pose.position.y) = ("map".into(), 2.5);
    records.send(&record).unwrap();
    let (unshown, _service) =
        (world.publisher::<u8>("/unshown"), world.node.server::<u8, u8>("/add").build());
    let (_server, address) = serve(&world, "");

    // The second viewer gets the latched messages too.
    for _ in 0..2 {
        let shown = ["show", "/image", "/cloud", "/record", "/struct"];
        let seen: Value = viewer(&world, &address, &shown).finish(0).json();
        let stamp = json!({"sec": 1_700_000_000, "nanosec": 7});
        assert_eq!(seen["/image"]["header"], json!({"stamp": stamp, "frame_id": "base"}));
        assert_eq!(seen["/image"]["data"], json!(Vec::from_iter(0..32)));
        assert_eq!(
            (&seen["/image"]["step"], &seen["/image"]["encoding"]),
            (&json!(16), &json!("rgb8"))
        );
        assert_eq!(
            seen["/cloud"]["fields"][1],
            json!({"name": "ring", "offset": 4, "datatype": 2, "count": 1})
        );
        assert_eq!(seen["/cloud"]["data"], json!([0, 0, 192, 63, 7, 0, 0, 0, 192, 8]));
        assert_eq!(seen["/record"]["pose"]["position"], json!({"x": 0, "y": 2.5, "z": 0}));
        assert_has(&seen["/struct"].to_string(), r#""yaw":0.25"#);
        assert_has(&seen["graph"].to_string(), r#"{"name":"/unshown","publisherIds":["/test"]}"#);
        assert_has(&seen["graph"].to_string(), r#"{"name":"/add","providerIds":["/test"]}"#);
        assert_eq!(unshown.subscriber_count(), 0);
        eventually("it has unsubscribed", || images.subscriber_count() == 0);
    }
}

#[test]
fn a_stalled_viewer_takes_little_memory_and_then_gets_the_newest_frame() {
    let world = World::new();
    let mut frames = world.publisher::<Image>("/video");
    let (server, address) = serve(&world, "");
    let stalled = viewer(&world, &address, &["until", "/video", "399"]);
    eventually("it subscribes", || frames.subscriber_count() == 1);
    stalled.stop();
    let taken = || {
        let survey = world.node.survey().unwrap();
        survey.endpoints("/video").map(|(_, it)| it.messages).min().unwrap()
    };
    for number in 0..400 {
        let mut frame = frames.loan_with(ImageInfo::new(1920, 1080, Encoding::RGB8)).unwrap();
        frame.header_mut().set_stamp(number);
        frames.publish(frame).unwrap();
        eventually("the server takes it", || taken() > number as u64);
    }
    // They are 2,400 MiB.
    assert!(server.peak_memory() < 150 << 10, "{} KiB", server.peak_memory());
    stalled.signal(rustix::process::Signal::CONT);
    assert_has(&stalled.finish(0).out, "messages were not shown");
}

#[test]
fn only_allowed_pages_connect() {
    let world = World::new();
    let (server, address) = serve(&world, "--allow-origin HTTPS://App.Example.org:443/");
    let status = |origin: &str| {
        let mut stream = TcpStream::connect(&address).unwrap();
        let request = format!(
            "GET / HTTP/1.1\r\nHost: {address}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
             Sec-WebSocket-Protocol: foxglove.sdk.v1\r\n{origin}\r\n"
        );
        let mut start = [0; 12];
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_exact(&mut start)).unwrap();
        String::from_utf8_lossy(&start[9..]).into_owned()
    };
    for allowed in ["", "Origin: https://app.example.org\r\n", "Origin: file://\r\n"] {
        assert_eq!(status(allowed), "101", "{allowed}");
    }
    for foreign in
        ["https://example.org", "https://app.example.org.test", "null", "http://localhost"]
    {
        assert_eq!(status(&format!("oRiGiN: {foreign}\r\n")), "403", "{foreign}");
    }
    eventually("it says so", || {
        server.so_far().err.contains("pass --allow-origin https://example.org")
    });
}

#[test]
fn a_viewer_publishes_only_where_that_is_allowed() {
    let world = World::new();
    let (mut commands, brakes) =
        (world.subscriber::<Twist>("/cmd_vel"), world.subscriber::<Twist>("/brakes"));
    let (_read_only, address) = serve(&world, "");
    assert_has(
        &viewer(&world, &address, &["publish", "/cmd_vel", "cdr"]).finish(0).out,
        "clientPublish",
    );
    let (_server, address) = serve(&world, "--allow-publish /cmd_*");
    assert_has(
        &viewer(&world, &address, &["publish", "/brakes", "cdr"]).finish(0).out,
        "--allow-publish",
    );
    assert_eq!((commands.status().messages, brakes.publisher_count()), (0, 0));
    for encoding in ["cdr", "json"] {
        let _viewer = viewer(&world, &address, &["publish", "/cmd_vel", encoding]);
        assert_eq!(next(&mut commands).read().unwrap().linear.x, 0.5);
    }
    assert!(commands.try_recv().unwrap().is_none());
}
