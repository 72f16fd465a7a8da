//! `play` and `summary`, on bags as rosbag2 and other programs leave them.

use std::{collections::BTreeMap, fs, io::Cursor};

use hazcat::{Image, PointCloud2, Untyped, ros::std_msgs};
use mcap::{WriteOptions, records::MessageHeader};
use rustix::process::Resource;
use serde_json::json;

use crate::{harness::*, readers::python};

pub const SECOND: u64 = 1_000_000_000;
/// As rosbag2 writes it from Jazzy on.
pub const LATCHED: &str = "- history: unknown\n  depth: 0\n  durability: transient_local";

/// A topic, its type with the definition, and its QoS.
pub type Topic<'a> = (&'a str, (&'a str, &'a str), &'a str);
pub const INT32: (&str, &str) = ("std_msgs/msg/Int32", "int32 data");

/// A message of little-endian CDR.
pub fn words(words: &[u32]) -> Vec<u8> {
    [0x100].iter().chain(words).flat_map(|word| word.to_le_bytes()).collect()
}

/// Each message has its topic's index, its time and its data.
pub fn write(world: &World, file: &str, topics: &[Topic<'_>], messages: &[(usize, u64, Vec<u8>)]) {
    let mut writer = WriteOptions::new().profile("ros2").create(Cursor::new(Vec::new())).unwrap();
    let channels = Vec::from_iter(topics.iter().map(|(topic, (name, text), qos)| {
        let schema = writer.add_schema(name, "ros2msg", text.as_bytes()).unwrap();
        let metadata = BTreeMap::from([("offered_qos_profiles".into(), qos.to_string())]);
        writer.add_channel(schema, topic, "cdr", &metadata).unwrap()
    }));
    for &(topic, log_time, ref data) in messages {
        let header =
            MessageHeader { channel_id: channels[topic], sequence: 0, log_time, publish_time: 0 };
        writer.write_to_known_channel(&header, data).unwrap();
    }
    writer.finish().unwrap();
    fs::write(world.path(file), writer.into_inner().into_inner()).unwrap();
}

/// A file whose `/n` has these numbers, each at so many milliseconds.
fn write_numbers(world: &World, file: &str, numbers: &[u32]) {
    let message = |&number: &u32| (0, u64::from(number) * 1_000_000, words(&[number]));
    write(world, file, &[("/n", INT32, "")], &Vec::from_iter(numbers.iter().map(message)));
}

/// What arrives on `/n`, and the notices.
#[track_caller]
fn numbers(world: &World, words: &str, code: i32) -> (Vec<i32>, String) {
    let mut input = world.subscriber::<i32>("/n");
    let outcome = world.start(&format!("play {words} --json")).finish(code);
    (take(&mut input, outcome.played()).map(|it| *it).collect(), outcome.err)
}

#[test]
fn a_latched_topic_reaches_a_late_subscriber_even_from_before_the_start() {
    for qos in [LATCHED, "- history: 3\n  depth: 0\n  reliability: 1\n  durability: 1"] {
        for start in [0, 5] {
            let world = World::new();
            let messages = [(0, 0, 1), (0, 1, 2), (1, 5, 3), (1, 3600, 4)];
            let messages = messages.map(|(topic, at, n)| (topic, at * SECOND, words(&[n])));
            write(&world, "t.mcap", &[("/map", INT32, qos), ("/n", INT32, "")], &messages);
            let mut early = world.subscriber::<i32>("/n");
            let _player = world.start(&format!("play t.mcap --rate 20 --start {start}"));
            assert_eq!(*next(&mut early), 3);
            assert!(take(&mut world.subscriber::<i32>("/map"), 1).all(|it| *it == 2));
            take(&mut world.subscriber::<i32>("/n"), 0);
        }
    }
}

#[test]
fn files_play_together_in_time_order_as_a_directory_or_by_name() {
    let world = World::new();
    fs::create_dir(world.path("bag")).unwrap();
    assert_has(&numbers(&world, "bag", 1).1, "name the directory of one bag");
    write_numbers(&world, "bag/bag_10.mcap", &[2, 4]);
    write_numbers(&world, "bag/bag_9.mcap", &[1, 3]);
    let whole = (vec![1, 2, 3, 4], String::new());
    for paths in ["bag", "bag/bag_10.mcap bag/bag_9.mcap", "bag bag/bag_9.mcap"] {
        assert_eq!(numbers(&world, paths, 0), whole, "{paths}");
    }
    let metadata = "rosbag2_bagfile_information:\n  relative_file_paths:\n    - bag/bag_9.mcap\n    - bag_10.mcap\n";
    for text in [metadata.into(), format!("\u{feff}{}", metadata.replace('\n', "\r\n"))] {
        fs::write(world.path("bag/metadata.yaml"), text).unwrap();
        assert_eq!(numbers(&world, "bag/metadata.yaml", 0), whole);
    }
    fs::remove_file(world.path("bag/bag_10.mcap")).unwrap();
    assert_has(&numbers(&world, "bag", 1).1, "bag_10.mcap\" is missing");
    let utf16 = Vec::from_iter("\u{feff}a: b".encode_utf16().flat_map(u16::to_le_bytes));
    for damaged in [&metadata.as_bytes()[..40], &utf16] {
        fs::write(world.path("bag/metadata.yaml"), damaged).unwrap();
        let (played, notices) = numbers(&world, "bag", 0);
        assert_eq!(played, [1, 3]);
        assert_has(&notices, "metadata.yaml is damaged");
    }
}

const STORAGES: [&str; 7] = [
    "SQLITE3_NONE",
    "SQLITE3_FILE",
    "SQLITE3_MESSAGE",
    "MCAP_NONE",
    "MCAP_FILE",
    "MCAP_MESSAGE",
    "MCAP_STORAGE",
];

#[test]
fn what_rosbags_writes_plays_in_each_storage_and_compression() {
    let world = World::new();
    python(&world, include_str!("write_storages.py"));
    for bag in STORAGES {
        let mut texts = world.subscriber::<std_msgs::String>("/text");
        assert_eq!(numbers(&world, &format!("{bag} -x /text"), 0), ((0..300).collect(), "".into()));
        world.run(&format!("play {bag} --topics /text"));
        assert!(take(&mut texts, 2).map(|it| it.read().unwrap().data).eq(["one", "two"]), "{bag}");
        let topics = json!([
            {"topic": "/n", "type": "std_msgs/msg/Int32", "messages": 300, "latched": false},
            {"topic": "/text", "type": "std_msgs/msg/String", "messages": 2, "latched": true},
        ]);
        assert_eq!(world.json(&format!("summary {bag}"))["topics"], topics, "{bag}");
    }
    let table = squeezed(&world.run("summary SQLITE3_FILE"));
    assert_has(&table, "sqlite3, zstd\n\n302 messages in ");
    assert_has(&table, "/text std_msgs/msg/String 2 ");

    // Humble's have no definitions.
    let database = rusqlite::Connection::open(world.path("SQLITE3_NONE/SQLITE3_NONE.db3")).unwrap();
    database.execute("DROP TABLE message_definitions", []).unwrap();
    assert_eq!(numbers(&world, "SQLITE3_NONE --topics /n", 0).0.len(), 300);
}

#[test]
fn a_damaged_bag_of_any_storage_gives_an_error_or_plays_up_to_the_damage() {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(20));
    python(&world, include_str!("write_storages.py"));
    for bag in STORAGES {
        let paths = fs::read_dir(world.path(bag)).unwrap().map(|it| it.unwrap().path());
        let sound = paths.filter(|it| !it.ends_with("metadata.yaml")).map(fs::read).next();
        let sound = sound.unwrap().unwrap();
        let mut input = world.subscriber::<i32>("/n");
        let mut play = |file: &[u8]| {
            fs::write(world.path("file"), file).unwrap();
            let command = world.command("play file --rate 1e30 -x /text");
            let mut run = Run::start(&mut limited(command, Resource::Data, 512 << 20));
            let (code, notices) = (run.wait().code(), run.so_far().err);
            assert!(code == Some(0) || code == Some(1) && !notices.is_empty(), "{bag}: {notices}");
            (
                Vec::from_iter(std::iter::from_fn(|| input.try_recv().unwrap().map(|it| *it))),
                notices,
            )
        };
        for _ in 0..8 {
            let (played, notices) = play(&sound[..random.usize(..sound.len())]);
            assert!(played.iter().copied().eq(0..played.len() as i32), "{bag}: {played:?}");
            assert!(played.len() == 300 || !notices.is_empty(), "{bag} is cut in silence");
            let mut file = sound.clone();
            (0..9).for_each(|_| file[random.usize(16..sound.len())] = random.u8(..));
            play(&file);
        }
    }
}

#[test]
fn what_unpacks_to_an_absurd_size_is_refused() {
    let world = World::new();
    // Four gigabytes in as many frames.
    let bomb = zstd::encode_all(&vec![0; 4 << 20][..], 1).unwrap().repeat(1000);
    fs::write(world.path("t.mcap.zstd"), &bomb).unwrap();
    assert_has(&numbers(&world, "t.mcap.zstd", 1).1, "absurd for its size");
    write(&world, "t.mcap", &[("/n", INT32, "")], &[(0, 1, bomb), (0, 2, words(&[7]))]);
    let (played, notices) = numbers(&world, "t.mcap", 1);
    assert_eq!(played, [7]);
    assert_has(&notices, "absurd for its size");
}

#[test]
fn another_format_is_named_with_the_way_to_convert_it() {
    let world = World::new();
    for (head, cure) in [
        (&b"#ROSBAG V2.0\n"[..], "rosbags-convert"),
        (b"\x1f\x8b\x08", "gzip file; unpack it"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ] {
        fs::write(world.path("file"), head).unwrap();
        assert_has(&numbers(&world, "file", 1).1, cure);
    }
}

#[test]
fn a_clock_that_was_set_makes_no_wait() {
    let world = World::new();
    let messages = [(0, 1), (1_700_000_000 * SECOND, 2)].map(|(at, n)| (0, at, words(&[n])));
    write(&world, "t.mcap", &[("/n", INT32, "")], &messages);
    let (played, notices) = numbers(&world, "t.mcap", 0);
    assert_eq!(played, [1, 2]);
    assert_has(&notices, "gap of 19675 days");
}

#[test]
fn forbidden_names_are_mended_and_stay_distinct() {
    let world = World::new();
    let names = [("/a-b", "/a_b_2"), ("/a.b", "/a_b_3"), ("/a_b", "/a_b"), ("3d//\x1b", "/x3d/x_")];
    let messages = [0, 1, 2, 3].map(|at| (at, 1, words(&[at as u32])));
    write(&world, "t.mcap", &names.map(|(name, _)| (name, INT32, "")), &messages);
    let mut inputs = names.map(|(_, mended)| world.subscriber::<i32>(mended));
    let notices = world.start("play t.mcap").finish(0).err;
    assert_eq!(inputs.each_mut().map(|input| *next(input)), [0, 1, 2, 3]);
    assert_has(&notices, "\"/3d//\\u{1b}\" is not a valid name, so it plays as /x3d/x_");
}

#[test]
fn no_topics_trouble_stops_another() {
    let world = World::new();
    let topics = ["/conflict", "/short", "/n"].map(|name| (name, INT32, ""));
    let messages = [(0, 1, words(&[5])), (1, 2, words(&[])), (2, 3, words(&[7]))];
    write(&world, "t.mcap", &topics, &messages);
    let _other = world.subscriber::<Image>("/conflict");
    let (played, notices) = numbers(&world, "t.mcap", 1);
    assert_eq!(played, [7]);
    assert_has(&notices, "2 messages could not be played");
}

#[test]
fn sensors_data_plays_under_any_spelling_of_its_type_with_one_notice_for_a_wrong_step() {
    let world = World::new();
    let bgr8 = u32::from_le_bytes(*b"bgr8");
    let image = words(&[0, 0, 1, 0, 1, 4, 5, bgr8, 0, 4, 12, 1, 2, 3]);
    let cloud = words(&[0, 0, 1, 0, 1, 1, 1, 2, b't'.into(), 0, 9, 1, 0, 8, 0, 8, 7, 0, 1]);
    for spelling in ["sensor_msgs/*", "sensor_msgs.msg.*", "sensor_msgs::msg::dds_::*_"] {
        let [of_image, of_cloud] = ["Image", "PointCloud2"].map(|it| spelling.replace('*', it));
        let topics = [("/image", (&*of_image, ""), ""), ("/cloud", (&*of_cloud, ""), "")];
        let messages = [0, 1, 0, 1].map(|at| (at, 1, [&image, &cloud][at].clone()));
        write(&world, "t.mcap", &topics, &messages);
        let (mut images, mut clouds) =
            (world.subscriber::<Image>("/image"), world.subscriber::<PointCloud2>("/cloud"));
        assert_eq!(world.start("play t.mcap").finish(0).err.lines().count(), 2);
        assert!(take(&mut images, 2).all(|it| it.info().step == 12));
        assert!(
            take(&mut clouds, 2).all(|it| it.info().values::<i64>("t", it.data()).unwrap().eq([7]))
        );
    }
}

#[test]
fn four_hundred_topics_play_under_the_usual_limit_on_files() {
    let world = World::new();
    let names = Vec::from_iter((0..400).map(|at| format!("/t{at}")));
    let topics = Vec::from_iter(names.iter().map(|name| (&**name, INT32, LATCHED)));
    write(&world, "t.mcap", &topics, &Vec::from_iter((0..400).map(|at| (at, 1, words(&[7])))));
    let mut command = softly_limited(world.command("play t.mcap --json"), 1024);
    assert_eq!(Run::start(&mut command).finish(0).played(), 400);
}

#[test]
fn a_part_plays_under_another_name() {
    let world = World::new();
    let messages = [10, 11, 12, 13, 14].map(|n| (0, n * SECOND, words(&[n as u32])));
    write(&world, "t.mcap", &[("/old", INT32, "")], &messages);
    let part = "t.mcap --rate 1000 --start 1 --duration 2 --remap old:=/n";
    assert_eq!(numbers(&world, part, 0).0, [11, 12, 13]);
    assert_has(&numbers(&world, "t.mcap --start 5", 1).1, "past the end");
    assert_has(&numbers(&world, "t.mcap --remap /a:=/n", 1).1, "no \"/a\"");
    assert_has(&numbers(&world, "t.mcap --paused", 1).1, "needs a terminal");
}

#[test]
#[ignore = "needs the files of `inputs`, beside the test data"]
fn data_each_of_the_reported_files_plays_whole() {
    let world = World::new();
    for entry in fs::read_dir(data_file("../inputs")).unwrap() {
        let path = entry.unwrap().path();
        let run = |verb: &str| {
            Run::start(world.command(&format!("{verb} --json")).arg(&path)).finish(0).json()
        };
        let (played, summary) = (run("play --rate 100"), run("summary"));
        assert!(played["messages"] == summary["messages"] && played["messages"] != 0, "{path:?}");
    }
    let mut texts = world.subscriber::<Untyped>("/texts");
    let packed = data_file("../inputs/packed.mcap");
    let summary = Run::start(world.command("summary --json").arg(&packed)).finish(0).json();
    let remap = format!("play --remap {}:=/texts", summary["topics"][0]["topic"].as_str().unwrap());
    Run::start(world.command(&remap).arg(packed)).finish(0);
    assert!(take(&mut texts, 2).map(|it| it.data()[8..11].to_vec()).eq([b"one", b"two"]));
}
