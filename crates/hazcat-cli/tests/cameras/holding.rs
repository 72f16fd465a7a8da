//! Subscribers that keep frames, and processes that are killed.

use hazcat::Image;
use hazcat_v4l2::{Camera, Route};

use crate::{
    harness::{World, eventually, next},
    vivid::{CONTIGUOUS, Run, SCATTERED, TOPIC, assert_bars, capture, mode},
};

#[test]
#[ignore = "needs vivid"]
fn a_held_frame_stays_whole_through_100_more_and_a_restart() {
    let world = World::new();
    let node = world.node("viewer");
    for device in [SCATTERED[0], CONTIGUOUS[0], &format!("{} --route copy", SCATTERED[0])] {
        let mut input = node.subscriber::<Image>(TOPIC).depth(2).build().unwrap();
        let start =
            || Run::start(&world, &format!("{device} --size 320x180 --format yuyv --rate 60"));
        let run = start();
        let held = next(&mut input);
        let bytes = held.data().to_vec();
        assert_bars(held.info(), &bytes);
        // The driver writes each frame's number into it.
        assert!((0..100).all(|_| next(&mut input).data() != bytes));
        assert!(held.data() == bytes);

        drop(run);
        let _run = start();
        while next(&mut input).header().publisher() == held.header().publisher() {}
        for _ in 0..20 {
            let image = next(&mut input);
            assert_bars(image.info(), image.data());
        }
        assert!(held.data() == bytes);
    }
}

#[test]
#[ignore = "needs vivid"]
fn frames_are_copied_while_a_subscriber_keeps_the_buffers_which_its_death_brings_back() {
    let world = World::new();
    let keeper = world.role(|line| {
        let mut input = world.node("keeper").subscriber::<Image>(TOPIC).depth(64).build().unwrap();
        line.say("ready");
        let _kept = Vec::from_iter((0..30).map(|_| next(&mut input)));
        line.say("full");
        line.hear();
    });
    let node = world.node("camera");
    let builder = Camera::builder(CONTIGUOUS[0]).size(320, 180).format("yuyv").rate(60.0);
    let mut camera = builder.build(&node).unwrap();
    assert_eq!(mode(&mut camera).route, Route::DmaBufs);
    let mut input = node.subscriber::<Image>(TOPIC).depth(1).build().unwrap();
    let mut watch = |camera: &mut Camera, frames| {
        let before = camera.counts().copied;
        for _ in 0..frames {
            capture(camera, 1);
            let image = next(&mut input);
            assert_bars(image.info(), image.data());
        }
        camera.counts().copied - before
    };
    // Twice, so that every buffer is seen to have come back.
    for _ in 0..2 {
        let mut keeper = keeper.spawn();
        keeper.line.expect("ready");
        assert_eq!([watch(&mut camera, 8), watch(&mut camera, 22)], [0, 22]);
        keeper.line.expect("full");
        keeper.kill();
        eventually("it copies no more", || watch(&mut camera, 1) == 0);
        assert_eq!(watch(&mut camera, 30), 0);
    }
}
