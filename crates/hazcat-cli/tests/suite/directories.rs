//! `record`, as the users of rosbag2 expect it.

use std::fs;

use hazcat::{
    DataType, PointCloud2, PointCloud2Info, PointField,
    ros::{geometry_msgs::Twist, std_msgs},
};
use rustix::process::Signal;

use crate::{harness::*, readers::python};

#[test]
fn a_split_recording_of_a_pattern_is_a_ros_bag_that_says_what_is_latched() {
    let world = World::new();
    let mut map = world.latched::<std_msgs::String>("/robot/map");
    map.send(&std_msgs::String { data: "hall".into() }).unwrap();
    let mut others = ["/other", "/robot/raw/left"].map(|topic| world.latched::<u8>(topic));
    others.iter_mut().for_each(|out| send(out, 1));
    let mut out = world.publisher::<Twist>("/robot/twist");
    let recorder = world.start("record -d run /robot/** -x /*/raw/* --max-size 1000 --count 51");
    eventually("it records", || recorder.so_far().err.contains("recording to"));
    eventually("it listens", || out.subscriber_count() == 1);
    let mut twist = Twist::default();
    for speed in 0..50 {
        twist.linear.x = speed.into();
        out.send(&twist).unwrap();
    }
    recorder.finish(0);
    drop((map, out));
    assert_eq!(world.json("summary run")["files"].as_array().unwrap().len(), 3);
    python(&world, include_str!("read_split.py"));

    let mut input = world.subscriber::<Twist>("/robot/twist");
    world.run("play run --rate 100");
    assert!(take(&mut input, 50).map(|it| it.read().unwrap().linear.x as i32).eq(0..50));
    assert_has(&world.start("record -d run").finish(1).err, "add --force");
    fs::write(world.path("run/notes.txt"), "").unwrap();
    assert_has(&world.start("record -d run --force").finish(1).err, "notes.txt");
    assert_eq!(world.json("summary run")["messages"], 51);
}

#[test]
fn a_recording_splits_by_time_and_plays_whole_after_a_kill() {
    let world = World::new();
    let mut out = world.publisher::<u32>("/n");
    let mut recorder = world.start("record -d run /n --max-duration 0.02");
    eventually("it listens", || out.subscriber_count() == 1);
    let mut sent = 0;
    eventually("it has begun a fourth file", || {
        send(&mut out, sent);
        sent += 1;
        world.path("run/run_3.mcap").metadata().is_ok_and(|it| it.len() > 0)
    });
    recorder.signal(Signal::KILL);
    recorder.wait();
    drop(out);
    let mut input = world.subscriber::<u32>("/n");
    let played = world.start("play run --rate 100 --json").finish(0).played();
    assert!(played >= 3 && take(&mut input, played).map(|it| *it).eq(0..played as u32));
}

#[test]
fn a_message_of_a_second_type_has_another_name_in_the_file_and_plays_on_its_own_topic() {
    let world = World::new();
    let mut out = world.node.publisher::<PointCloud2>("/cloud").history(2).build().unwrap();
    send_cloud(&mut out);
    let halves = PointCloud2Info::new(1, 2, [PointField::new("x", 0, DataType::F16)]);
    send_body(&mut out, halves.clone(), &[0, 60]);
    world.run("record -o t.mcap /cloud --count 2");
    drop(out);
    let file = fs::read(world.path("t.mcap")).unwrap();
    let messages = mcap::MessageStream::new(&file).unwrap();
    assert!(messages.map(|it| it.unwrap().channel.topic.clone()).eq(["/cloud", "/cloud/_type2"]));
    let mut input = world.subscriber::<PointCloud2>("/cloud");
    world.run("play t.mcap");
    assert_eq!(take(&mut input, 2).next_back().unwrap().info(), &halves);
}
