//! `list`, `info`, `echo`, `pub`, `hz`, `top` and `graph`.

use std::{fs, time::Duration};

use hazcat::{
    DataType, Encoding, Image, ImageInfo, Kind, Node, Tensor, TensorInfo, Untyped, sim::Sim,
};
use hazcat_cdr::serialized_type;
use serde_json::json;

use crate::harness::*;

#[test]
fn list_and_info_show_types_endpoints_and_counters() {
    let world = World::new();
    let mut poses = world.publisher("/pose");
    let mut slow = world.node.subscriber::<Pose>("/pose").depth(1).build().unwrap();
    let _hidden = world.publisher::<u8>("/plan/_request");
    (0..3).for_each(|_| send(&mut poses, POSE));
    let _held = next(&mut slow);

    let list = squeezed(&world.run("list"));
    assert_eq!(list, "TOPIC TYPE PUBS SUBS MESSAGES DOMAINS\n/pose acme/Pose 1 1 3 host\n");
    assert_eq!(world.json("list --all")[0]["topic"], "/plan/_request");
    let info = squeezed(&world.run("info pose"));
    let layout = Pose::message_type().element_layout().to_owned();
    for part in [&*layout, "subscriber test (host, depth 1)", "missed 2 overtaken", "holds 1 of 64"]
    {
        assert_has(&info, part);
    }
    let info = world.json("info /pose");
    assert_eq!(
        (&info["publishers"][0]["messages"], &info["type"]["element_size"]),
        (&json!(3), &json!(40))
    );
    assert_eq!(info["subscribers"][0]["tags"], json!({"own": [], "required": [], "ignored": []}));
    assert_has(&world.start("info /none").finish(1).err, "hazcat doctor /none");
}

#[test]
fn echo_prints_each_kind_by_its_layout() {
    let world = World::new();
    let (mut poses, mut clouds) = (world.latched("/pose"), world.latched("/cloud"));
    let (mut tensors, mut floats) =
        (world.latched::<Tensor>("/tensor"), world.latched::<[f64]>("/floats"));
    send(&mut poses, POSE);
    send_cloud(&mut clouds);
    let info = TensorInfo::new(DataType::F16, &[1]).unwrap();
    send_body(&mut tensors, info, &half::f16::from_f32(0.5).to_ne_bytes());
    send_body(&mut floats, (), &[f64::NAN; 20]);

    let expected = "type: \"acme/Pose\"\nsequence: 0\nstamp: 1700000000000000007\n\
        frame_id: \"base\"\nbytes: 40\ndata:\n  header: 9\n  wheels:\n    - {0: -1, 1: [2, 3]}\n    \
        - {0: 4, 1: [5, 6]}\n  _pad: [0, 0, 0, 0]\n  yaw: 0.25\n  grid: [[1.5, 2.5], [3.5, 0.1]]\n---\n";
    assert_eq!(world.run("echo /pose --count 1"), expected);
    assert_eq!(world.json("echo /pose -n 1")["data"]["grid"], json!([[1.5, 2.5], [3.5, 0.1]]));
    let points = json!([{ "x": 1.5, "ring": 7 }, { "x": -2.0, "ring": 8 }]);
    assert_eq!(world.json("echo /cloud -n 1")["data"], points);
    assert_eq!(world.json("echo /tensor -n 1")["data"], json!([0.5]));
    assert_has(&world.run("echo /floats -n 1"), "NaN, ... 4 more]");
    assert_eq!(world.json("echo /floats -n 1")["data"], json!(vec!["NaN"; 20]));
}

#[test]
fn echo_decodes_ros_messages_by_their_schema() {
    let world = World::new();
    let schema = "uint8 ON = 1 # A constant\r\nbool on true\r\nPart[<=2] parts\r\nfloat64[1] last\r\n\
        ====\r\nMSG: acme/Part\r\nstring<=8 name \"a=b\"\r\n";
    let of = serialized_type("acme/msg/Thing").with_schema("ros2msg", schema).unwrap();
    let mut out =
        world.node.publisher::<Untyped>("/t").message_type(of).history(1).build().unwrap();
    let big_endian =
        [&[0; 4][..], &[1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 3], b"hi\0\0", &2.5f64.to_be_bytes()];
    send_body(&mut out, Vec::new(), &big_endian.concat());
    let expected = json!({ "on": true, "parts": [{ "name": "hi" }], "last": [2.5] });
    assert_eq!(world.json("echo /t -n 1")["data"], expected);
    send_body(&mut out, Vec::new(), &big_endian.concat()[..10]);
    assert_eq!(world.json("echo /t -n 1")["error"], "the message is cut short");

    let schema = "Part[] parts\n====\nMSG: acme/Part\nuint8[0] nothing\n";
    let of = serialized_type("acme/msg/Endless").with_schema("ros2msg", schema).unwrap();
    let mut out =
        world.node.publisher::<Untyped>("/e").message_type(of).history(1).build().unwrap();
    send_body(&mut out, Vec::new(), &[0, 1, 0, 0, 255, 255, 255, 255]);
    assert_has(world.json("echo /e -n 1")["error"].as_str().unwrap(), "line 4: \"uint8[0]\"");
}

#[test]
fn echo_saves_images_without_padding_and_in_the_right_order() {
    let world = World::new();
    let mut images = world.latched::<Image>("/image");
    let mut saved = |info, body: &[u8]| {
        send_body(&mut images, info, body);
        world.run("echo /image --save out.png");
        image::open(world.path("out.png")).unwrap()
    };
    let bgr = ImageInfo::new(1, 2, Encoding::BGR8).with_step(4);
    assert_eq!(saved(bgr, &[1, 2, 3, 0, 4, 5, 6, 0]).as_bytes(), [3, 2, 1, 6, 5, 4]);
    let mut depth = ImageInfo::new(1, 1, "16UC1".parse().unwrap());
    depth.big_endian = true;
    assert_eq!(*saved(depth, &[1, 2]).into_luma16(), [0x0102]);
    let red = saved(ImageInfo::new(2, 2, Encoding::NV12), &[81, 81, 81, 81, 90, 240]);
    assert_eq!(red.as_bytes(), [254, 0, 0].repeat(4));
    let metres = [1.2346, f32::NAN, f32::INFINITY, -1.0, 70.0].map(f32::to_ne_bytes).concat();
    let depths = saved(ImageInfo::new(5, 1, "32FC1".parse().unwrap()), &metres);
    assert_eq!(*depths.into_luma16(), [1235, 0, 0, 0, 0]);

    send_body(&mut images, ImageInfo::new(1, 1, "32SC1".parse().unwrap()), &[0; 4]);
    assert_has(&world.start("echo /image --save out.png").finish(1).err, "cannot hold 32SC1");
}

#[test]
fn pub_refuses_a_picture_that_is_cut_short() {
    let world = World::new();
    let picture = image::RgbImage::from_fn(64, 64, |x, y| image::Rgb([(x * y) as u8, 0, 9]));
    for name in ["in.jpg", "in.png"] {
        picture.save(world.path(name)).unwrap();
        let (file, words) =
            (fs::read(world.path(name)).unwrap(), format!("pub /i --image {name} -n 1"));
        // Phones put more after the picture.
        fs::write(world.path(name), [&file[..], b"trailer"].concat()).unwrap();
        world.run(&words);
        fs::write(world.path(name), &file[..file.len() * 3 / 4]).unwrap();
        assert_has(&world.start(&words).finish(1).err, name);
    }
}

#[test]
fn pub_sends_text_and_files() {
    let world = World::new();
    let mut bytes = world.subscriber::<[u8]>("/bytes");
    fs::write(world.path("file"), [0, 255, 7]).unwrap();
    world.run("pub /bytes --text hello --count 2 --rate 1000");
    assert!(take(&mut bytes, 2).all(|it| *it == *b"hello"));
    world.run("pub /bytes --file file --count 1");
    assert_eq!(*next(&mut bytes), [0, 255, 7]);
    assert_has(&world.start("pub /bytes --image file").finish(1).err, "as a PNG or JPEG");
}

fn only_bodies_cost_a_copy(domain: &str) {
    let world = World::new();
    let picture = image::RgbImage::from_fn(5, 3, |x, y| image::Rgb([x as u8, y as u8, 9]));
    picture.save(world.path("in.png")).unwrap();
    let _camera = world.start(&format!("pub /image --image in.png --rate 100 --domain {domain}"));
    assert_eq!(world.json("echo /image --info-only -n 1")["info"]["width"], 5);
    world.run("hz /image -n 1 --interval 0.05");
    world.run("top -n 1 --interval 0.05");
    let downloads = || world.json("info /image")["publishers"][0]["copies"]["downloads"].take();
    assert_eq!(downloads(), 0);
    world.run("echo /image --save out.png");
    assert_eq!(image::open(world.path("out.png")).unwrap().into_rgb8(), picture);
    assert_ne!(downloads(), 0);
}

#[test]
fn only_bodies_cost_a_copy_from_a_device() {
    only_bodies_cost_a_copy("sim:1");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_only_bodies_cost_a_copy() {
    only_bodies_cost_a_copy("cuda");
}

#[test]
fn hz_agrees_with_the_publish_times_and_counts_losses() {
    let world = World::new();
    let mut out = world.publisher::<[u8]>("/t");
    let hz = world.start("hz /t --interval 3600 --json");
    eventually("it links", || out.subscriber_count() == 1);
    let mut ours = world.subscriber::<[u8]>("/t");
    hz.stop();
    (0..300).for_each(|_| send_body(&mut out, (), &[0; 100]));
    hz.signal(rustix::process::Signal::CONT);
    eventually("it has read all", || {
        world.node.survey().unwrap().endpoints("/t").any(|(_, it)| it.messages == 256)
    });
    hz.signal(rustix::process::Signal::INT);

    let report = hz.finish(0).json();
    assert_eq!((&report["messages"], &report["missed"]), (&json!(256), &json!(44)));
    let times: Vec<Duration> = take(&mut ours, 300).map(|it| it.header().published()).collect();
    let rate = 255.0 / (times[299] - times[44]).as_secs_f64();
    for (key, expected) in [("rate_hz", rate), ("bytes_per_s", 100.0 * rate)] {
        assert!((report[key].as_f64().unwrap() / expected - 1.0).abs() < 1e-9, "{report}");
    }
    let [p50, max] = ["p50", "max"].map(|key| report["latency_s"][key].as_f64().unwrap());
    assert!(0.0 < p50 && p50 < max, "{report}");
}

#[test]
fn top_shows_rates_and_who_holds_what() {
    let world = World::new();
    let mut input = world.subscriber::<[u8]>("/t");
    let _talker = world.start("pub /t --text hello --rate 200");
    let _held = [next(&mut input), next(&mut input)];
    let top = world.start("top --interval 0.1 --json");
    eventually("it has a rate and a latency", || {
        let samples = top.so_far().out;
        samples.lines().filter_map(|it| serde_json::from_str(it).ok()).any(
            |sample: serde_json::Value| {
                let topic = &sample["topics"][0];
                topic["latency_s"]["p50"].is_f64()
                    && topic["endpoints"][0]["rate_hz"].as_f64() > Some(0.0)
            },
        )
    });
    assert_has(&squeezed(&world.run("top -n 1 --interval 0.01")), "sub test 0 0 0 2/4096\n");
    assert_eq!(world.json("info /t")["subscribers"].as_array().unwrap().len(), 1);
}

#[test]
fn graph_marks_the_edges_that_cost_a_copy() {
    let world = World::new();
    let node = |name| Node::builder(name).directory(world.node.directory()).build().unwrap();
    let (device, mapper) = (Sim::new(0).unwrap(), Sim::builder(1).reads_host().build().unwrap());
    let _frames = world.publisher::<Image>("/image");
    let _uploads = node("filter").subscriber::<Image>("/image").domain(&device).build().unwrap();
    let _maps = node("mapper").subscriber::<Image>("/image").domain(&mapper).build().unwrap();

    let edges = json!([
        { "from": "t0", "to": "n0", "copy": "host to sim:0" },
        { "from": "t0", "to": "n2", "copy": null },
        { "from": "n3", "to": "t0", "copy": null },
    ]);
    assert_eq!(world.json("graph")["edges"], edges);
    let dot = world.run("graph");
    assert_has(&dot, r##"n0 [label="filter\nsim:0", shape=ellipse, fillcolor="#b6e3a8"]"##);
    assert_has(&dot, r#"t0 -> n0 [label="copy: host to sim:0""#);
    assert_has(&world.run("graph --format mermaid"), r#"t0 ==>|"copy: host to sim:0"| n0"#);
}

#[test]
fn the_settings_of_a_robots_nodes_do_not_apply_to_the_command() {
    let world = World::new();
    let (mut a, mut b) = (world.latched::<u64>("/a"), world.latched::<u64>("/b"));
    send(&mut a, 1);
    send(&mut b, 2);
    let settings =
        [("HAZCAT_REMAP", "/a:=/b"), ("HAZCAT_NAMESPACE", "-"), ("HAZCAT_USE_SIM_TIME", "1")];
    let run = |words: &str| Run::start(world.command(words).envs(settings)).finish(0);
    assert_eq!(run("echo /a -n 1 --json").json()["data"], 1);
    assert!(!run("list").out.contains("/clock"));
}
