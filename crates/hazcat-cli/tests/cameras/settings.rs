//! What a user asks for, and what befalls a device.

use std::{fs, time::Duration};

use hazcat::Image;
use hazcat_v4l2::{Camera, Event};
use rustix::process::Signal;

use crate::{
    harness::{TIMEOUT, World, eventually, next},
    pretend::{PRETENCE, Pretence},
    vivid::{CONTIGUOUS, Run, SCATTERED, TOPIC, assert_bars, capture, mode},
};

#[test]
#[ignore = "needs vivid"]
fn what_a_device_lacks_gives_the_list_of_what_it_has() {
    let world = World::new();
    let mut input = world.node("viewer").subscriber::<Image>(TOPIC).build().unwrap();
    let _busy = Run::start(&world, SCATTERED[1]);
    next(&mut input);
    let list = Run::start(&world, "/dev/video1 --list").finish(0);
    for part in ["YUYV, ", "NM12 (nv12)", "RGB3 (rgb8)", "\n    640x360 at 1, 2, 4, 5, 10, "] {
        assert!(list.contains(part), "no {part:?} in {list}");
    }
    for (words, cause) in [
        ("/dev/video0 --format H265", "has no format \"H265\"; it has\n  YUYV, "),
        ("/dev/video0 --format nv12 --size 333x222", "has no 333x222 in NV12; it has\n  YUYV, "),
        (
            "/dev/video0 --format yuyv --size 640x360 --rate 77",
            "has no 77 Hz at 640x360 in YUYV; it has",
        ),
        ("/dev/video1", "stop the other program"),
        ("/dev/video9", "see that it is plugged in"),
        ("/dev/null", "it is no V4L2 camera"),
    ] {
        let said = Run::start(&world, words).finish(1);
        assert!(said.contains(cause), "{said}");
    }
    while input.try_recv().unwrap().is_some() {}
    next(&mut input);
}

#[test]
#[ignore = "needs vivid"]
fn skipped_and_damaged_frames_are_counted_and_stamps_are_the_drivers() {
    let world = World::new();
    let node = world.node("camera");
    let mut input = node.subscriber::<Image>(TOPIC).depth(64).build().unwrap();
    let builder = |device| Camera::builder(device).size(320, 180).format("yuyv").rate(10.0);
    let mut camera = builder(SCATTERED[0]).build(&node).unwrap();
    mode(&mut camera);
    // This one is not served while another camera takes 20 frames, and then gets a damaged one.
    let mut other = builder(SCATTERED[1]).topic("other").build(&node).unwrap();
    mode(&mut other);
    capture(&mut camera, 1);
    capture(&mut other, 20);
    PRETENCE.set(Pretence::Damage);
    capture(&mut camera, 6);
    let stamps = Vec::from_iter((0..7).map(|_| next(&mut input).header().stamp()));
    let periods = ((stamps[6] - stamps[0]) as f64 / 1e8).round() as u64;
    // vivid numbers a frame by its period, but a slow machine may have it make one late.
    let dropped = camera.counts().dropped;
    assert!(dropped >= 10 && dropped.abs_diff(periods - 6) <= 1, "{dropped} of {periods}");
    assert!(
        stamps[1] - stamps[0] < (stamps[6] - stamps[0]) / 2,
        "it waited in the driver: {stamps:?}"
    );
}

#[test]
#[ignore = "needs vivid"]
fn a_driver_that_goes_wrong_is_reported_and_its_buffers_are_freed() {
    let world = World::new();
    let node = world.node("camera");
    let mut input = node.subscriber::<Image>(TOPIC).depth(1).build().unwrap();
    let is_mapped = || fs::read_to_string("/proc/self/maps").unwrap().contains("/dmabuf");
    for (pretence, cause) in [
        (Pretence::DamageAll, "only damaged frames"),
        (Pretence::Index(99), "did not have"),
        (Pretence::Index(0), "did not have"),
    ] {
        let builder = Camera::builder(CONTIGUOUS[0]).size(320, 180).format("yuyv").rate(30.0);
        let mut camera = builder.route(hazcat_v4l2::Route::DmaBufs).build(&node).unwrap();
        mode(&mut camera);
        capture(&mut camera, 1);
        let held = next(&mut input);
        PRETENCE.set(pretence);
        let Ok(Some(Event::Lost { error, .. })) = camera.next_event(TIMEOUT) else {
            panic!("it goes on")
        };
        assert!(error.to_string().contains(cause) && is_mapped(), "{error}");

        // It cannot start again meanwhile.
        PRETENCE.set(Pretence::NoExport);
        drop(held);
        eventually("no buffer is left", || {
            camera.next_event(Duration::ZERO).unwrap();
            input.try_recv().unwrap().is_none() && !is_mapped()
        });
        PRETENCE.set(Pretence::None);
        mode(&mut camera);
        capture(&mut camera, 1);
        next(&mut input);
    }
}

#[test]
#[ignore = "needs vivid"]
fn an_unplugged_camera_is_reported_and_resumes_as_it_was() {
    let world = World::new();
    let node = world.node("viewer");
    let driver =
        |action| fs::write(format!("/sys/bus/platform/drivers/vivid/{action}"), "vivid.0").unwrap();
    for device in [SCATTERED[0], CONTIGUOUS[0]] {
        let mut input = node.subscriber::<Image>(TOPIC).depth(2).build().unwrap();
        let run = Run::start(&world, &format!("{device} --size 320x180 --format nv12 --rate 30"));
        let held = next(&mut input);
        driver("unbind");
        eventually("it has noticed", || run.said().contains("cannot be opened"));
        assert!(run.said().contains("see that it is plugged in"));
        while input.try_recv().unwrap().is_some() {}

        run.signal(Signal::STOP);
        driver("bind");
        run.signal(Signal::CONT);
        let image = next(&mut input);
        assert_eq!(
            (image.info(), image.header().publisher()),
            (held.info(), held.header().publisher())
        );
        [&image, &held].iter().for_each(|it| assert_bars(it.info(), it.data()));
        let (said, [_, copied, _]) = run.interrupt();
        assert_eq!((said.matches("320x180 NV12 at 30 Hz").count(), copied), (2, 0), "{said}");
    }
}
