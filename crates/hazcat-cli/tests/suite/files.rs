//! `play`, on files as other writers make them and as accidents leave them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::Cursor,
    path::Path,
    time::Duration,
};

use hazcat::{Loan, Untyped};
use mcap::{Compression, WriteOptions, records::MessageHeader};

use crate::harness::*;

/// Messages of a ROS type on `topics` in turn. Each holds its time, and is padded to `len`.
fn bag(options: WriteOptions, topics: &[&str], times: &[u64], len: usize) -> Vec<u8> {
    let mut writer = options.profile("ros2").create(Cursor::new(Vec::new())).unwrap();
    let schema = writer.add_schema("std_msgs/msg/UInt64", "ros2msg", b"uint64 data # Why").unwrap();
    let channel =
        |topic: &&str| writer.add_channel(schema, topic, "cdr", &BTreeMap::new()).unwrap();
    let channels: Vec<_> = topics.iter().map(channel).collect();
    for (&time, &channel_id) in times.iter().zip(channels.iter().cycle()) {
        let mut data = vec![0; len];
        data[..12].copy_from_slice(&[&[0, 1, 0, 0][..], &time.to_le_bytes()].concat());
        let header = MessageHeader { channel_id, sequence: 0, log_time: time, publish_time: 0 };
        writer.write_to_known_channel(&header, &data).unwrap();
    }
    writer.finish().unwrap();
    writer.into_inner().into_inner()
}

fn plain() -> WriteOptions {
    WriteOptions::new().compression(None)
}

fn time(message: Loan<Untyped>) -> u64 {
    u64::from_le_bytes(message.data().try_into().unwrap())
}

/// What arrives on `/t`, and the notices.
#[track_caller]
fn play(world: &World, file: &[u8], code: i32) -> (Vec<u64>, String) {
    fs::write(world.path("t.mcap"), file).unwrap();
    let mut input = world.subscriber::<Untyped>("/t");
    let outcome = world.start("play t.mcap --json").finish(code);
    (take(&mut input, outcome.played()).map(time).collect(), outcome.err)
}

/// Where the first chunk's record starts.
fn first_chunk(file: &[u8]) -> usize {
    let at = 17 + u64::from_le_bytes(file[9..17].try_into().unwrap()) as usize;
    assert_eq!(file[at], mcap::records::op::CHUNK);
    at
}

#[test]
fn any_compression_chunking_indexing_or_order_plays_in_time_order() {
    let (world, sorted) = (World::new(), Vec::from_iter(0..60));
    let mut shuffled = sorted.clone();
    fastrand::Rng::with_seed(8).shuffle(&mut shuffled);
    let mut layouts = vec![plain().use_chunks(false)];
    for compression in [None, Some(Compression::Zstd), Some(Compression::Lz4)] {
        layouts.extend(
            [Some(200), None].map(|size| plain().compression(compression).chunk_size(size)),
        );
    }
    for layout in layouts {
        let bare = layout.clone().emit_summary_records(false).emit_message_indexes(false);
        for options in [layout.clone().repeat_channels(false), layout, bare] {
            let file = bag(options.clone(), &["/t"], &shuffled, 12);
            assert_eq!(play(&world, &file, 0), (sorted.clone(), String::new()), "{options:?}");
        }
    }
}

#[test]
fn a_file_that_is_cut_anywhere_plays_what_is_complete() {
    let (world, times) = (World::new(), Vec::from_iter(1001..1009));
    for options in [plain().chunk_size(Some(100)), plain().use_chunks(false)] {
        let file = bag(options, &["/t"], &times, 12);
        for len in (8..file.len() - 40).step_by(29) {
            let is_there = |time: &u64| {
                file[..len]
                    .windows(12)
                    .any(|it| it[..4] == [0, 1, 0, 0] && it[4..] == time.to_le_bytes())
            };
            let (played, notices) = play(&world, &file[..len], 0);
            assert_eq!(played, Vec::from_iter(times.iter().copied().filter(is_there)), "at {len}");
            assert_has(&notices, "cut short");
        }
    }
    for compression in [Compression::Zstd, Compression::Lz4] {
        let options = plain().compression(Some(compression)).chunk_size(Some(100));
        let file = bag(options.emit_summary_records(false), &["/t"], &times, 12);
        let (played, _) = play(&world, &file[..file.len() / 2], 0);
        assert!(!played.is_empty() && times.starts_with(&played), "{played:?}");
    }
}

#[test]
fn a_file_that_ends_in_zeros_plays_the_chunks_before_them() {
    let (world, times) = (World::new(), Vec::from_iter(1..9));
    let mut file = bag(plain().chunk_size(Some(1)), &["/t"], &times, 3000);
    let sixth = [&[0, 1, 0, 0][..], &6u64.to_le_bytes()].concat();
    let at = file.windows(12).rposition(|it| it == sixth).unwrap();
    file[at..].fill(0);
    let (played, notices) = play(&world, &file, 0);
    assert_eq!(played, [1, 2, 3, 4, 5]);
    assert_has(&notices, "cut short");
}

#[test]
fn a_chunk_that_its_writer_never_closed_plays() {
    let mut file = bag(plain(), &["/t"], &[1, 2, 3], 12);
    let at = first_chunk(&file);
    file.truncate(at + 9 + u64::from_le_bytes(file[at + 1..at + 9].try_into().unwrap()) as usize);
    [1..9, 25..37, 41..49].into_iter().for_each(|field| file[at..][field].fill(0xff));
    assert_eq!(play(&World::new(), &file, 0).0, [1, 2, 3]);
}

#[test]
fn absurd_sizes_and_damage_are_refused_before_anything_plays() {
    let world = World::new();
    let sound = bag(plain(), &["/t"], &[1, 2, 3], 12);
    let at = first_chunk(&sound);
    // The header's length, and the chunk's length and two sizes.
    for field in [9, at + 1, at + 25, at + 41] {
        for size in [1 << 40, u64::MAX] {
            let mut file = sound.clone();
            file[field..field + 8].copy_from_slice(&size.to_le_bytes());
            let (played, notices) = play(&world, &file, 1);
            assert_eq!(played, [0; 0]);
            assert_has(&notices, &format!("{size} bytes"));
        }
    }
    let mut file = sound.clone();
    file[at + 70] ^= 1;
    assert_has(&play(&world, &file, 1).1, "damaged");
    assert_has(&play(&world, b"", 1).1, "not an MCAP file");
}

#[test]
fn no_damage_makes_it_panic() {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(8));
    let options = plain().calculate_chunk_crcs(false).chunk_size(Some(100));
    let sound = bag(options, &["/t"], &[1, 2, 3, 4], 12);
    for _ in 0..60 {
        let mut file = sound.clone();
        (0..3).for_each(|_| file[random.usize(8..sound.len())] = random.u8(..));
        fs::write(world.path("t.mcap"), file).unwrap();
        let mut run = world.start("play t.mcap --rate 1e30");
        assert!(matches!(run.wait().code(), Some(0 | 1)), "{}", run.so_far().err);
    }
}

#[test]
fn ten_times_the_file_takes_no_more_memory() {
    for (options, step) in [(plain(), 1), (plain().use_chunks(false), 1), (plain(), 0)] {
        let [small, large] = [64, 640].map(|count| {
            let (world, mut times) = (World::new(), Vec::from_iter((0..count).map(|it| it * step)));
            // It stays to be measured, since the last is not due for an hour.
            times.push(3_600_000_000_000);
            fs::write(world.path("t.mcap"), bag(options.clone(), &["/t"], &times, 100_000))
                .unwrap();
            let player = world.start("play t.mcap");
            eventually("it has played the rest", || {
                world.node.survey().unwrap().endpoints("/t").any(|(_, it)| it.messages == count)
            });
            player.peak_memory()
        });
        assert!(large < small + 4096, "{small} KiB, and then {large} KiB");
    }
}

#[test]
fn waiting_for_subscribers_loses_nothing() {
    let world = World::new();
    let file = bag(plain(), &["/a", "/b", "/c"], &Vec::from_iter(0..30), 12);
    fs::write(world.path("t.mcap"), file).unwrap();
    // This gives one topic its type from the start, and so `top` listens to it.
    let _other = world.publisher::<u64>("/b");
    let _top = world.start("top --interval 0.02");
    let player = world.start("play t.mcap --wait-for-subscribers --topics /a b");
    let mut a = world.subscriber::<Untyped>("/a");
    world.await_endpoints("/b", 3);
    eventually("it says so", || player.so_far().err.contains("waiting for subscribers to"));
    let mut b = world.node.subscriber::<Untyped>("/b").depth(1).lossless().build().unwrap();
    assert_eq!(
        [(); 10].map(|()| time(next(&mut b))),
        std::array::from_fn(|index| 3 * index as u64 + 1)
    );
    assert_eq!(player.finish(0).out, "played 20 messages on 2 topics\n");
    assert!(take(&mut a, 10).map(time).eq((0..30).step_by(3)));
    assert_has(&world.start("play t.mcap --topics /d").finish(1).err, "no \"/d\", only [\"/a\"");
}

#[test]
fn it_keeps_the_timing_at_any_rate_and_loops() {
    let world = World::new();
    let times = [5_000_000_000_000, 5_100_000_000_000];
    fs::write(world.path("t.mcap"), bag(plain(), &["/t"], &times, 12)).unwrap();
    let (mut input, start) = (world.subscriber::<Untyped>("/t"), hazcat::monotonic_now());
    let _player = world.start("play t.mcap --rate 1000 --loop");
    for index in 0..4 {
        let message = next(&mut input);
        assert!(message.header().published() >= start + index * Duration::from_millis(100));
        assert_eq!(time(message), times[index as usize % 2]);
    }
}

/// Each topic's schema and payloads.
type Digest = BTreeMap<String, (BTreeSet<(String, String, Vec<u8>)>, Vec<Vec<u8>>)>;

fn digest(path: &Path) -> Digest {
    let (file, mut topics) = (fs::read(path).unwrap(), Digest::new());
    for channel in mcap::Summary::read(&file).unwrap().unwrap().channels.values() {
        let schema = channel.schema.as_ref().unwrap();
        let schema = (schema.name.clone(), schema.encoding.clone(), schema.data.to_vec());
        topics.entry(channel.topic.clone()).or_default().0.insert(schema);
    }
    for message in mcap::MessageStream::new(&file).unwrap().map(Result::unwrap) {
        topics.get_mut(&message.channel.topic).unwrap().1.push(message.data.to_vec());
    }
    topics
}

fn recording_it_again_loses_nothing(world: &World, count: usize) {
    let recorder = world.start(&format!("record -o again.mcap --count {count}"));
    world.run("play t.mcap --wait-for-subscribers --rate 100");
    recorder.finish(0);
    assert_eq!(digest(&world.path("again.mcap")), digest(&world.path("t.mcap")));
}

#[test]
fn a_number_plays_serialised_for_an_awaited_subscriber_that_wants_that() {
    let world = World::new();
    fs::write(world.path("t.mcap"), bag(plain(), &["/t"], &[7], 12)).unwrap();
    let player = world.start("play t.mcap --wait-for-subscribers");
    world.await_endpoints("/t", 1);
    let of = hazcat_cdr::serialized_type("std_msgs/msg/UInt64");
    let mut input = world.node.subscriber::<Untyped>("/t").message_type(of).build().unwrap();
    assert_eq!(next(&mut input).data()[4..], 7u64.to_le_bytes());
    player.finish(0);
}

#[test]
fn a_ros_bag_is_recorded_again_as_it_was() {
    let world = World::new();
    fs::write(world.path("t.mcap"), bag(plain(), &["/a", "/b", "/silent"], &[1, 2], 12)).unwrap();
    // A peer that has no schema matches all the same.
    let of = hazcat_cdr::serialized_type("std_msgs/msg/UInt64");
    let peer = world.node.publisher::<Untyped>("/a").message_type(of).build().unwrap();
    world.run("play t.mcap");
    drop(peer);
    recording_it_again_loses_nothing(&world, 2);
}

#[test]
#[ignore = "needs talker.mcap"]
fn data_talker_is_recorded_again_as_it_was() {
    let world = World::new();
    fs::copy(data_file("talker.mcap"), world.path("t.mcap")).unwrap();
    recording_it_again_loses_nothing(&world, 20);
    let echo = world.start("echo /rosout -n 1 --json");
    world.run("play t.mcap -w --topics /rosout --rate 100");
    assert_eq!(echo.finish(0).json()["data"]["msg"], "Publishing: 'Hello, world! 0'");
}
