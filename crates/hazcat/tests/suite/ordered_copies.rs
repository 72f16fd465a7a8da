//! Stream-ordered subscribers, which have a message while it is still being copied.

use std::time::Duration;

use hazcat::{Error, Host, Publisher, SubscriberBuilder, conformance::Subject, sim::Sim};

use crate::{
    devices::{Device, Gpu, on_every_device},
    gate::Gate,
    harness::{TIMEOUT, World, eventually, next, pattern, send},
};

on_every_device!(subscribers_of_both_kinds_share_copies_and_lose_nothing_in_small_pools);

const LEN: usize = 64 << 10;

fn publisher(world: &World) -> Publisher<[u8]> {
    world.node("camera").publisher("/t").reserve(4 * LEN).build().unwrap()
}

fn subscriber<S: Subject>(world: &World, device: &S) -> SubscriberBuilder<[u8], S::Domain> {
    world.node("reader").subscriber("/t").domain(device.domain())
}

/// Runs `work` while the device's copies cannot start.
fn while_copies_wait<T>(device: &Sim, work: impl FnOnce() -> T) -> T {
    let (gate, ours) = (Gate::default(), device.copy_stream());
    gate.while_shut(|| {
        let theirs = gate.clone();
        ours.run(move || theirs.pass()).unwrap();
        work()
    })
}

#[test]
fn work_is_queued_behind_the_copy_and_other_subscribers_wait_for_it() {
    let (world, device, other) = (World::new(), Sim::open(), Sim::open());
    let (mut camera, node) = (publisher(&world), world.node("results"));
    let mut ordered = subscriber(&world, &device).stream_ordered().build().unwrap();
    let mut waiting =
        subscriber(&world, &other).stream_ordered().patience(TIMEOUT).build().unwrap();
    let mut output = node.publisher::<[u8]>("/result").domain(&device).build().unwrap();
    let mut results = node.subscriber::<[u8]>("/result").build().unwrap();
    for seed in 0..4 {
        while_copies_wait(&device, || {
            send(&Host, &mut camera, &pattern(seed, LEN));
            let (message, mut result) = (next(&mut ordered), output.loan_slice(LEN).unwrap());
            match seed % 2 {
                0 => device.copy(&message, &mut result),
                _ => device.copy_late_elsewhere(<_>::default(), &message, &mut result),
            }
            output.publish(result).unwrap();
            assert!(results.try_recv().unwrap().is_none() && waiting.try_recv().unwrap().is_none());
        });
        assert!(*next(&mut results) == pattern(seed, LEN));
        assert!(other.read(&next(&mut waiting)) == pattern(seed, LEN));
    }
    assert_eq!([ordered.status(), waiting.status()].map(|it| it.copies.total()), [4, 0]);
}

#[test]
fn a_subscriber_that_has_not_asked_for_it_waits_for_its_copy() {
    let (world, device) = (World::new(), Sim::open());
    let (mut camera, mut input) = (publisher(&world), subscriber(&world, &device).build().unwrap());
    while_copies_wait(&device, || {
        send(&Host, &mut camera, &pattern(0, LEN));
        eventually("the copy is queued", || {
            assert!(input.try_recv().unwrap().is_none());
            input.status().copies.total() == 1
        });
    });
    assert!(device.read(&next(&mut input)) == pattern(0, LEN));
}

#[test]
fn two_copies_are_queued_at_most_and_their_originals_are_kept() {
    let (world, device) = (World::new(), Sim::open());
    let mut camera = publisher(&world);
    let mut input = subscriber(&world, &device).stream_ordered().depth(1).build().unwrap();
    let kept = while_copies_wait(&device, || {
        let kept = [0, 1].map(|seed| {
            send(&Host, &mut camera, &pattern(seed, LEN));
            next(&mut input)
        });
        for seed in 2..50 {
            send(&Host, &mut camera, &pattern(seed, LEN));
            assert!(input.try_recv().unwrap().is_none());
        }
        assert_eq!(input.status().copies.total(), 2);
        kept
    });
    assert!((0..2).all(|seed| device.read(&kept[seed]) == pattern(seed, LEN)));
    assert!([2, 49].iter().all(|&seed| device.read(&next(&mut input)) == pattern(seed, LEN)));
}

#[test]
fn a_subscriber_that_keeps_nothing_needs_room_for_one_message() {
    let (world, device) =
        (World::new(), Sim::builder(0).delay(Duration::from_millis(1)).build().unwrap());
    let mut camera = world.node("camera").publisher("/t").build().unwrap();
    let input = subscriber(&world, &device).stream_ordered().depth(50).pool_limit(LEN);
    let mut input = input.build().unwrap();
    (0..50).for_each(|seed| send(&Host, &mut camera, &pattern(seed, LEN)));
    assert!((0..50).all(|sequence| next(&mut input).header().sequence() == sequence));
}

#[test]
fn a_failed_copy_gives_no_result_and_harms_no_other_subscriber() {
    let world = World::new();
    let other = world.role(|line| {
        let device = Sim::open();
        let mut input = subscriber(&world, &device).patience(TIMEOUT).build().unwrap();
        line.say("linked");
        line.expect("take");
        assert!(input.try_recv().unwrap().is_none());
        line.say("waiting");
        assert!(device.read(&next(&mut input)) == pattern(0, LEN));
    });
    let (device, mut camera, node) = (Sim::open(), publisher(&world), world.node("results"));
    let mut input = subscriber(&world, &device).stream_ordered().build().unwrap();
    let mut output = node.publisher::<[u8]>("/result").domain(&device).build().unwrap();
    let mut results = node.subscriber::<[u8]>("/result").build().unwrap();
    let mut other = other.spawn();
    other.line.expect("linked");
    while_copies_wait(&device, || {
        send(&Host, &mut camera, &pattern(0, LEN));
        let (message, mut result) = (next(&mut input), output.loan_slice(LEN).unwrap());
        device.copy(&message, &mut result);
        output.publish(result).unwrap();
        other.line.say("take");
        other.line.expect("waiting");
        device.fault();
    });
    assert!(matches!(output.flush(), Err(Error::Device { .. })));
    eventually("the result is counted as missed", || {
        assert!(results.try_recv().unwrap().is_none());
        results.missed() == 1
    });
    other.finish();
    send(&Host, &mut camera, &pattern(1, LEN));
    assert!(matches!(input.recv_timeout(TIMEOUT), Err(Error::Device { .. })));
}

fn subscribers_of_both_kinds_share_copies_and_lose_nothing_in_small_pools<D: Device>() {
    const MESSAGES: usize = 200;
    let len = |seed| 1 + seed * 7919 % (500 << 10);
    let world = World::new();
    let reader = world.role(|line| {
        let (device, is_ordered) = (D::open(), line.hear() == "true");
        let input = subscriber(&world, &device).lossless().hold_limit(3).pool_limit(4 << 20);
        let mut input = if is_ordered { input.stream_ordered() } else { input }.build().unwrap();
        line.say("linked");
        for seed in 0..MESSAGES {
            // Most are dropped at once, perhaps before their copies have ended.
            let message = next(&mut input);
            assert!(seed % 5 != 0 || device.read(&message) == pattern(seed, len(seed)));
            assert_eq!(message.len(), len(seed));
        }
        assert_eq!(input.missed(), 0);
    });
    let mut camera = world.node("camera").publisher("/t").lossless(TIMEOUT).build().unwrap();
    let readers = [true, true, false].map(|is_ordered| {
        let mut child = reader.spawn();
        child.line.say(is_ordered);
        child.line.expect("linked");
        child
    });
    (0..MESSAGES).for_each(|seed| send(&Host, &mut camera, &pattern(seed, len(seed))));
    readers.into_iter().for_each(|child| child.finish());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_kernels_on_any_stream_follow_the_upload() {
    const LONG: usize = 128 << 20;
    let (world, gpu) = (World::new(), Gpu::open());
    let (mut camera, node) = (publisher(&world), world.node("results"));
    let mut input = subscriber(&world, &gpu).stream_ordered().build().unwrap();
    let mut output = node.publisher::<[u8]>("/result").domain(&gpu.cuda).build().unwrap();
    let mut results = node.subscriber::<[u8]>("/result").build().unwrap();
    let streams = [gpu.stream().clone(), gpu.stream().context().new_stream().unwrap()];
    for value in 1..=6 {
        let (mut frame, mut result) =
            (camera.loan_slice(LONG).unwrap(), output.loan_slice(1).unwrap());
        frame[LONG - 1] = value;
        camera.publish(frame).unwrap();
        // The upload takes milliseconds, and comes to this byte last.
        let (message, stream) = (next(&mut input), &streams[usize::from(value % 2)]);
        let last = message.ptr_on(stream).unwrap() + LONG as u64 - 1;
        gpu.copy_raw(stream, last, result.ptr_mut_on(stream).unwrap(), 1);
        output.publish(result).unwrap();
        assert_eq!(*next(&mut results), [value]);
    }
}
