//! `record`, and what `play` makes of its files.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use hazcat::{
    DataType, Encoding, Image, ImageInfo, Kind, Message, MessageType, PointCloud2, PointCloud2Info,
    PointField, Publisher, Tensor, TensorInfo, Untyped,
};
use rustix::process::{Resource, Signal};
use serde_json::json;

use crate::harness::*;

struct Audio;

impl Kind for Audio {
    type Info = Wheel;
    type Element = [i16; 2];

    fn message_type() -> MessageType {
        MessageType::new::<Self>("acme/Audio")
    }
}

#[derive(Clone, Copy, Message)]
#[repr(C, align(128))]
struct Aligned([half::f16; 64], [u64; 0]);

/// Publishes one message of each kind, on topics from `/k0` on, and keeps it for latecomers.
pub fn every_kind(world: &World) -> Vec<Box<dyn std::any::Any>> {
    let mut all = Vec::<Box<dyn std::any::Any>>::new();
    macro_rules! add {
        ($kind:ty, $send:expr) => {
            let mut out = world.latched::<$kind>(&format!("/k{}", all.len()));
            ($send)(&mut out);
            all.push(Box::new(out));
        };
    }
    add!(Image, send_image);
    add!(PointCloud2, send_cloud);
    add!(Pose, |out| send(out, POSE));
    add!([Pose], |out| send_body(out, (), &[POSE; 2]));
    add!([Pose], |out| send_body(out, (), &[]));
    add!(f64, |out| send(out, 2.5));
    add!([u8], |out| send_body(out, (), &[1, 2, 3]));
    add!(Audio, |out| send_body(out, Wheel(48, [1, 2]), &[[1, -1], [2, -2]]));
    add!(Aligned, |out| send(out, Aligned([half::f16::ONE; 64], [])));
    let gaps = TensorInfo::new(DataType::Bf16, &[2, 1]).unwrap().with_strides(&[2, 1]).unwrap();
    add!(Tensor, |out| send_body(out, gaps, &[1, 2, 3, 4, 5, 6]));
    let beyond_ros = PointCloud2Info::new(1, 8, [PointField::new("time", 0, DataType::U64)]);
    add!(PointCloud2, |out| send_body(out, beyond_ros, &[9; 8]));
    all
}

fn every_kind_comes_back(domain: &str) {
    let world = World::new();
    let publishers = every_kind(&world);
    world.run(&format!("record -o all.mcap --count {}", publishers.len()));
    plays_every_kind(&fs::read(world.path("all.mcap")).unwrap(), domain);
}

fn plays_every_kind(recording: &[u8], domain: &str) {
    let (world, later) = (World::new(), World::new());
    let publishers = every_kind(&world);
    let count = publishers.len();
    let inputs = |world: &World| -> Vec<_> {
        (0..count).map(|index| world.subscriber::<Untyped>(&format!("/k{index}"))).collect()
    };
    let (mut originals, mut replayed) = (inputs(&world), inputs(&later));
    fs::write(later.path("all.mcap"), recording).unwrap();
    let played = later.run(&format!("play all.mcap --domain {domain}"));
    assert_eq!(played, format!("played {count} messages on {count} topics\n"));
    for (original, replayed) in originals.iter_mut().zip(&mut replayed) {
        let (old, new) = (next(original), next(replayed));
        assert_eq!(
            (old.message_type(), old.info(), old.data()),
            (new.message_type(), new.info(), new.data())
        );
        assert_eq!((new.header().stamp(), new.header().frame_id()), (STAMP, "base"));
    }
}

#[test]
fn every_kind_comes_back_the_same() {
    every_kind_comes_back("host");
    every_kind_comes_back("sim");
}

/// Users keep their recordings, so this file is never made anew.
#[test]
fn a_recording_in_format_1_plays() {
    plays_every_kind(include_bytes!("format-1.mcap"), "host");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_every_kind_comes_back_the_same() {
    every_kind_comes_back("cuda:0");
}

fn start_recording(world: &World, options: &str, out: &Publisher<impl Kind + ?Sized>) -> Run {
    let recorder = world.start(&format!("record -o t.mcap --json {options}"));
    eventually("it subscribes", || out.subscriber_count() == 1);
    recorder
}

fn replay(world: &World) -> (Vec<u64>, Outcome) {
    let mut input = world.subscriber::<u64>("/t");
    let outcome = world.start("play t.mcap --rate 1000 --json").finish(0);
    (take(&mut input, outcome.played()).map(|it| *it).collect(), outcome)
}

#[test]
fn ctrl_c_writes_what_waits_and_reports_what_was_missed() {
    let world = World::new();
    let mut out = world.publisher("/t");
    let recorder = start_recording(&world, "/t --depth 50 --compression lz4", &out);
    recorder.stop();
    (0..80u64).for_each(|value| send(&mut out, value));
    recorder.signal(Signal::INT);
    recorder.signal(Signal::CONT);
    let outcome = recorder.finish(0);
    assert_eq!(outcome.json()["topics"], json!([{ "topic": "/t", "messages": 50, "missed": 30 }]));
    assert_has(&outcome.err, "missed 30 messages");
    let (values, outcome) = replay(&world);
    assert_eq!((values, &*outcome.err), (Vec::from_iter(30..80), ""));

    assert_has(&world.start("record -o t.mcap").finish(1).err, "--force");
    assert_eq!(replay(&world).0.len(), 50);
}

#[test]
fn topics_may_appear_later_and_what_came_first_is_reported() {
    let world = World::new();
    let recorder = world.start("record -o t.mcap --count 2");
    eventually("it has looked once", || recorder.so_far().err.contains("recording"));
    recorder.stop();
    let (mut out, mut hidden) = (world.publisher("/t"), world.latched("/_hidden"));
    send(&mut hidden, 0u8);
    (0..3u64).for_each(|value| send(&mut out, value));
    recorder.signal(Signal::CONT);
    eventually("it subscribes", || out.subscriber_count() == 1);
    (3..9).for_each(|value| send(&mut out, value));
    assert_eq!(squeezed(&recorder.finish(0).out), "TOPIC MESSAGES MISSED\n/t 2 3\n");
    assert_eq!(replay(&world).0, [3, 4]);
}

#[test]
fn a_message_that_came_only_before_its_topic_was_found_is_reported_at_a_hangup() {
    let world = World::new();
    let recorder = world.start("record -o t.mcap");
    eventually("it has looked once", || recorder.so_far().err.contains("recording"));
    recorder.stop();
    let mut out = world.publisher("/t");
    send(&mut out, 1u64);
    recorder.signal(Signal::CONT);
    eventually("it subscribes", || out.subscriber_count() == 1);
    recorder.signal(Signal::HUP);
    assert_eq!(squeezed(&recorder.finish(0).out), "TOPIC MESSAGES MISSED\n/t 0 1\n");
    assert_eq!(replay(&world).1.err, "");
}

/// Waiting a second for each of them would outlast the test's patience.
#[test]
fn stopped_publishers_hold_up_no_other_topic() {
    let world = World::new();
    let stopped = Vec::from_iter((0..40).map(|index| {
        let topic = format!("/a{index}");
        let run = world.start(&format!("pub {topic} --text a"));
        world.await_endpoints(&topic, 1);
        run.stop();
        run
    }));
    let mut out = world.publisher("/t");
    let recorder = start_recording(&world, "--count 1", &out);
    send(&mut out, 5u64);
    assert_eq!(recorder.finish(0).json()["messages"], 1);
    drop(stopped);
}

#[test]
fn a_topic_may_change_its_type() {
    let world = World::new();
    let mut first = world.publisher("/t");
    let recorder = start_recording(&world, "/t --count 2", &first);
    send(&mut first, 1u8);
    drop(first);
    send(&mut world.publisher("/t"), POSE);
    recorder.finish(0);
    let mut input = world.subscriber::<Untyped>("/t");
    world.run("play t.mcap");
    let mut types: Vec<_> =
        take(&mut input, 2).map(|it| it.message_type().name().to_owned()).collect();
    types.sort();
    assert_eq!(types, ["acme/Pose", "u8"]);
}

#[test]
fn a_killed_recorder_leaves_a_file_that_plays() {
    let world = World::new();
    let mut out = world.publisher("/t");
    let mut recorder = start_recording(&world, "/t", &out);
    let last = u64::from_ne_bytes(*b"the last");
    [1, 2, last].into_iter().for_each(|value| send(&mut out, value));
    eventually("it is in the file", || {
        fs::read(world.path("t.mcap")).is_ok_and(|file| file.windows(8).any(|it| it == b"the last"))
    });
    recorder.signal(Signal::KILL);
    recorder.wait();
    let (values, outcome) = replay(&world);
    assert_eq!(values, [1, 2, last]);
    assert_has(&outcome.err, "cut short");
}

/// The recorder has room for a little over 2.5 MiB.
fn runs_out_of_room(world: &World, mut command: std::process::Command, cause: &str) {
    let mut out = world.publisher::<[u8]>("/t");
    let recorder = Run::start(&mut command);
    eventually("it subscribes", || out.subscriber_count() == 1);
    (0..20).for_each(|value| send_body(&mut out, (), &vec![value; 256 << 10]));
    assert_has(&recorder.finish(1).err, cause);
    let mut input = world.subscriber::<[u8]>("/t");
    assert_has(&world.start("play t.mcap --rate 1000").finish(0).err, "cut short");
    let whole =
        take(&mut input, 10).enumerate().map(|(index, it)| *it == vec![index as u8; 256 << 10]);
    assert_eq!(whole.collect::<Vec<_>>(), [true; 10]);
}

#[test]
fn a_limit_on_its_size_gives_an_error_and_leaves_a_file_that_plays() {
    let world = World::new();
    let command = limited(world.command("record -o t.mcap /t"), Resource::Fsize, 2600 << 10);
    runs_out_of_room(&world, command, "File too large");
}

#[test]
#[ignore = "needs root"]
fn root_a_full_disk_gives_an_error_and_leaves_a_file_that_plays() {
    let world = World::new();
    let script = "mkdir disk && mount -t tmpfs -o size=2624k none disk && \
        $0 record -o disk/t.mcap /t; code=$?; cp disk/t.mcap .; exit $code";
    let mut command = world.program("unshare");
    command.args(["--mount", "sh", "-c", script, HAZCAT]);
    runs_out_of_room(&world, command, "No space left on device");
}

/// The queue is shorter than the run, so a recorder at half the pace would miss some. The figure
/// for a long run is in `docs/cli.md`.
#[test]
fn full_hd_at_30_hz_misses_nothing() {
    let world = World::new();
    let mut out = world.publisher::<Image>("/t");
    let recorder = start_recording(&world, "/t --depth 30", &out);
    let start = Instant::now();
    for index in 0..64 {
        thread::sleep((Duration::from_secs(index) / 30).saturating_sub(start.elapsed()));
        let frame = out.loan_with(ImageInfo::new(1920, 1080, Encoding::RGB8)).unwrap();
        out.publish(frame).unwrap();
    }
    recorder.signal(Signal::TERM);
    assert_eq!(
        recorder.finish(0).json()["topics"][0],
        json!({ "topic": "/t", "messages": 64, "missed": 0 })
    );
}
