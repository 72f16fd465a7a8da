//! The picture, by each route.

use std::time::{SystemTime, UNIX_EPOCH};

use hazcat::{Image, conformance::Subject, sim::Sim};
use hazcat_v4l2::{Camera, Event, Route};

use crate::{
    harness::{TIMEOUT, World, next},
    pretend::{JPEG_LEN, PRETENCE, Pretence, SYNCS},
    vivid::{CONTIGUOUS, Run, SCATTERED, TOPIC, assert_bars, capture, mode},
};

const ROUTES: [Route; 3] = [Route::Loans, Route::DmaBufs, Route::Copy];

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as i64
}

#[test]
#[ignore = "needs vivid"]
fn the_pattern_reaches_another_process_by_each_route_and_only_the_last_copies() {
    let world = World::new();
    let node = world.node("viewer");
    for (devices, option, route) in [
        (SCATTERED, "", Route::Loans),
        (CONTIGUOUS, "", Route::DmaBufs),
        (SCATTERED, "--route copy", Route::Copy),
    ] {
        // The last has a buffer for each plane.
        for (device, format) in [(0, "YUYV"), (0, "NV12"), (1, "YUYV"), (1, "NM12")] {
            let mut input = node.subscriber::<Image>("/front").depth(2).build().unwrap();
            let settings = "--size 640x360 --rate 30 --topic front --frame-id lens";
            let (start, device) = (now(), devices[device]);
            let run =
                Run::start(&world, &format!("{device} --format {format} {settings} {option}"));
            let mut last = start;
            for _ in 0..5 {
                let image = next(&mut input);
                assert_bars(image.info(), image.data());
                let (header, info) = (image.header(), image.info());
                assert_eq!((info.width, info.height, header.frame_id()), (640, 360, "lens"));
                // vivid stamps a frame with the end of its period, which may be ahead.
                assert!((last + 1..now() + 100_000_000).contains(&header.stamp()));
                last = header.stamp();
            }
            let (said, [published, copied, _]) = run.interrupt();
            assert!(
                said.contains(&format!("/front: 640x360 {format} at 30 Hz, {route}")),
                "{said}"
            );
            assert_eq!(copied, if route == Route::Copy { published } else { 0 }, "{said}");
        }
    }
}

#[test]
#[ignore = "needs vivid"]
fn padded_rows_keep_their_step() {
    let world = World::new();
    let node = world.node("camera");
    let mut input = node.subscriber::<Image>(TOPIC).build().unwrap();
    for route in ROUTES {
        for (device, format) in [(0, "yuyv"), (0, "nv12"), (1, "NM12")] {
            let builder = Camera::builder(SCATTERED[device]).size(320, 180).rate(30.0).step(768);
            let mut camera = builder.format(format).route(route).build(&node).unwrap();
            assert_eq!(mode(&mut camera).info.step, 768);
            capture(&mut camera, 1);
            let image = next(&mut input);
            assert_eq!(image.info().step, 768);
            assert_bars(image.info(), image.data());
        }
    }
}

#[test]
#[ignore = "needs vivid"]
fn mjpeg_has_the_length_of_each_frame() {
    let world = World::new();
    let node = world.node("camera");
    let mut input = node.subscriber::<Image>(TOPIC).build().unwrap();
    PRETENCE.set(Pretence::Mjpeg);
    for route in ROUTES {
        let builder = Camera::builder(SCATTERED[0]).size(320, 180).format("mjpeg").route(route);
        let mut camera = builder.build(&node).unwrap();
        assert_eq!(mode(&mut camera).format, "MJPG");
        capture(&mut camera, 1);
        let image = next(&mut input);
        assert_eq!((image.info().encoding.name(), image.len()), ("jpeg", JPEG_LEN as usize));
        assert_eq!(image.data()[20], 190, "the first bar is three quarters white");
        assert_eq!(camera.counts().copied, u64::from(route == Route::Copy));
    }
    PRETENCE.set(Pretence::None);
}

#[test]
#[ignore = "needs vivid"]
fn a_route_that_fails_gives_way_to_the_next() {
    let world = World::new();
    let node = world.node("camera");
    let builder = |device| Camera::builder(device).size(320, 180).format("yuyv").rate(30.0);
    let refusal = builder(CONTIGUOUS[0]).route(Route::Loans).build(&node).unwrap_err();
    assert!(refusal.to_string().contains("cannot capture into loans"), "{refusal}");
    for pretence in [Pretence::NoExport, Pretence::FourBuffers] {
        PRETENCE.set(pretence);
        assert_eq!(mode(&mut builder(CONTIGUOUS[0]).build(&node).unwrap()).route, Route::Copy);
    }

    PRETENCE.set(Pretence::None);
    let mut camera = builder(SCATTERED[0]).build(&node).unwrap();
    assert_eq!(mode(&mut camera).route, Route::Loans);
    PRETENCE.set(Pretence::ScatteredPages);
    assert!(matches!(camera.next_event(TIMEOUT), Ok(Some(Event::Lost { .. }))));
    PRETENCE.set(Pretence::None);
    assert_eq!(mode(&mut camera).route, Route::DmaBufs);
    capture(&mut camera, 3);
}

#[test]
#[ignore = "needs vivid"]
fn a_dma_buf_is_read_only_synchronised_and_uploaded_once() {
    let world = World::new();
    let (node, sim) = (world.node("viewer"), Sim::new(0).unwrap());
    let mut input = node.subscriber::<Image>(TOPIC).depth(1).build().unwrap();
    let mut on_device =
        [(); 2].map(|()| node.subscriber::<Image>(TOPIC).domain(&sim).build().unwrap());
    let builder = Camera::builder(CONTIGUOUS[1]).size(320, 180).format("NM12");
    let mut camera = builder.build(&world.node("camera")).unwrap();
    mode(&mut camera);
    capture(&mut camera, 1);

    SYNCS.take();
    let image = next(&mut input);
    assert_eq!(SYNCS.take(), [1, 1], "a start of reading for each plane");
    let (start, flags) =
        (image.data().as_ptr().cast_mut().cast(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: it would only allow more of a page that is mapped.
    assert_eq!(unsafe { libc::mprotect(start, 1, flags) }, -1);
    let (info, bytes) = (image.info().clone(), image.data().to_vec());
    drop(image);
    assert_eq!(SYNCS.take(), [5, 5], "and an end");

    assert_bars(&info, &bytes);
    assert!(on_device.iter_mut().all(|input| sim.read(&next(input)) == bytes));
    let uploads = on_device.iter().map(|it| it.status().copies.uploads).sum::<u64>();
    assert_eq!((uploads, camera.counts().copied), (1, 0));
}
