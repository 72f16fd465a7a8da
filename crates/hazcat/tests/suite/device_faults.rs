//! Promise 3 on a device: only finished data is seen, whatever becomes of its producer.

use std::time::Duration;

use hazcat::{Error, Host, Loan, Publisher, Subscriber, cuda::Cuda, sim::Sim};

use crate::{
    devices::{Device, on_every_device},
    harness::{World, eventually, next, pattern, send},
};

on_every_device!(
    a_fill_that_is_still_queued_on_any_stream_is_seen_finished,
    a_dropped_loan_is_not_refilled_under_a_reader_on_any_stream,
    an_unpublished_loan_is_not_lent_again_under_its_writer,
    a_publisher_that_exits_delivers_what_was_pending,
    a_publisher_killed_in_mid_kernel_leaves_its_loans_valid,
    a_publisher_that_faults_and_lives_on_harms_no_reader,
);

const SLOW: Duration = Duration::from_millis(50);
const LEN: usize = 100_000;

fn publisher<D: Device>(world: &World, device: &D, topic: &str) -> Publisher<[u8], D::Domain> {
    world.node("writer").publisher(topic).domain(device.domain()).build().unwrap()
}

fn subscriber<D: Device>(world: &World, device: &D, topic: &str) -> Subscriber<[u8], D::Domain> {
    world.node("reader").subscriber(topic).domain(device.domain()).build().unwrap()
}

/// A loan of a pattern, from which copies can be queued without a wait.
fn constant<D: Device>(world: &World, device: &D, seed: usize) -> Loan<[u8], D::Domain> {
    let topic = format!("/constant_{}_{seed}", std::process::id());
    let mut back = subscriber(world, device, &topic);
    send(device, &mut publisher(world, device, &topic), &pattern(seed, LEN));
    next(&mut back)
}

/// Queues a copy that starts late, on the domain's stream or another.
fn copy_late<D: Device>(
    device: &D,
    elsewhere: bool,
    from: &Loan<[u8], D::Domain>,
    to: &mut hazcat::LoanMut<[u8], D::Domain>,
) {
    if elsewhere {
        device.copy_late_elsewhere(SLOW, from, to);
    } else {
        device.stall(SLOW);
        device.copy(from, to);
    }
}

fn a_fill_that_is_still_queued_on_any_stream_is_seen_finished<D: Device>() {
    let world = World::new();
    let writer = world.role(|line| {
        let device = D::open();
        let mut out = publisher(&world, &device, "/t");
        for (seed, elsewhere) in [false, true].into_iter().enumerate() {
            let (source, mut loan) =
                (constant(&world, &device, seed), out.loan_slice(LEN).unwrap());
            copy_late(&device, elsewhere, &source, &mut loan);
            out.publish(loan).unwrap();
            line.expect("seen");
        }
    });
    let device = D::open();
    let mut reader = subscriber(&world, &device, "/t");
    let mut child = writer.spawn();
    for seed in 0..2 {
        assert!(device.read(&next(&mut reader)) == pattern(seed, LEN));
        child.line.say("seen");
    }
    child.finish();
}

fn a_dropped_loan_is_not_refilled_under_a_reader_on_any_stream<D: Device>() {
    let world = World::new();
    let writer = world.role(|line| {
        let device = D::open();
        let mut out = publisher(&world, &device, "/t");
        loop {
            send(&device, &mut out, &pattern(line.hear().parse().unwrap(), LEN));
            out.flush().unwrap();
            line.say("sent");
        }
    });
    let device = D::open();
    let mut reader =
        world.node("reader").subscriber("/t").domain(device.domain()).depth(1).build().unwrap();
    let mut results = publisher(&world, &device, "/result");
    let mut result = subscriber(&world, &device, "/result");
    let mut child = writer.spawn();
    let mut order = |seed: usize| {
        child.line.say(seed);
        child.line.expect("sent");
    };
    for elsewhere in [false, true] {
        let mut copy = results.loan_slice(LEN).unwrap();
        order(0);
        copy_late(&device, elsewhere, &next(&mut reader), &mut copy);
        (1..8).for_each(&mut order);
        results.publish(copy).unwrap();
        assert!(device.read(&next(&mut result)) == pattern(0, LEN));
    }
}

fn an_unpublished_loan_is_not_lent_again_under_its_writer<D: Device>() {
    let (world, device) = (World::new(), D::open());
    let (mut out, mut reader) =
        (publisher(&world, &device, "/t"), subscriber(&world, &device, "/t"));
    let mut abandoned = out.loan_slice(LEN).unwrap();
    device.copy_late_elsewhere(SLOW, &constant(&world, &device, 1), &mut abandoned);
    drop(abandoned);
    send(&device, &mut out, &pattern(2, LEN));
    let loan = next(&mut reader);
    eventually("the late copy has run", || out.status().pending_fences == 0);
    assert!(device.read(&loan) == pattern(2, LEN));
}

fn a_publisher_that_exits_delivers_what_was_pending<D: Device>() {
    let world = World::new();
    let writer = world.role(|_| {
        let device = D::open();
        let mut out = publisher(&world, &device, "/t");
        let mut loan = out.loan_slice(LEN).unwrap();
        copy_late(&device, false, &constant(&world, &device, 3), &mut loan);
        out.publish(loan).unwrap();
    });
    let device = D::open();
    let mut on_device = subscriber(&world, &device, "/t");
    let mut on_host = world.node("host").subscriber::<[u8]>("/t").build().unwrap();
    writer.spawn().finish();
    assert!(device.read(&next(&mut on_device)) == pattern(3, LEN));
    assert!(*next(&mut on_host) == pattern(3, LEN));
}

/// The reader's side of a publisher that sends two good messages and then one that never finishes.
fn outlive<D: Device>(spoil: impl FnOnce(&D), after: impl FnOnce(&mut Publisher<[u8], D::Domain>)) {
    let world = World::new();
    let writer = world.role(|line| {
        let device = D::open();
        let (mut out, source) = (publisher(&world, &device, "/t"), constant(&world, &device, 2));
        (0..2).for_each(|seed| send(&device, &mut out, &pattern(seed, LEN)));
        out.flush().unwrap();
        let mut unfinished = out.loan_slice(LEN).unwrap();
        device.copy(&source, &mut unfinished);
        spoil(&device);
        out.publish(unfinished).unwrap();
        after(&mut out);
        line.say("spoilt");
        line.hear();
    });
    let device = D::open();
    let mut reader = subscriber(&world, &device, "/t");
    let mut on_host = world.node("host").subscriber::<[u8]>("/t").build().unwrap();
    let mut child = writer.spawn();
    let held = next(&mut reader);
    child.line.expect("spoilt");
    // Or else a link that has yet to arrive would pass for one that has ended.
    eventually("the host is linked", || on_host.publisher_count() == 1);
    child.kill();
    eventually("its death is noticed", || {
        reader.publisher_count() + on_host.publisher_count() == 0
    });

    assert!(
        device.read(&held) == pattern(0, LEN) && device.read(&next(&mut reader)) == pattern(1, LEN)
    );
    assert!((0..2).all(|seed| *next(&mut on_host) == pattern(seed, LEN)));
    // A link stops being counted a moment before its subscriber is told.
    eventually("the unfinished message is counted", || {
        assert!(reader.try_recv().unwrap().is_none() && on_host.try_recv().unwrap().is_none());
        reader.missed() > 0 && on_host.missed() > 0
    });
    assert_eq!((reader.missed(), on_host.missed()), (1, 1));
    // The reader's own context still works.
    send(&Host, &mut world.node("next").publisher("/t").build().unwrap(), b"alive");
    assert_eq!(device.read(&next(&mut reader)), b"alive");
}

fn a_publisher_killed_in_mid_kernel_leaves_its_loans_valid<D: Device>() {
    outlive::<D>(|device| device.stall(Duration::from_secs(30)), |_| {});
}

fn a_publisher_that_faults_and_lives_on_harms_no_reader<D: Device>() {
    let is_told = |out: &mut Publisher<[u8], D::Domain>| {
        assert!(matches!(out.flush(), Err(Error::Device { .. })));
    };
    outlive::<D>(D::queue_fault, is_told);
}

#[test]
fn a_full_device_is_an_error_that_passes() {
    let world = World::new();
    let device = Sim::builder(0).memory(1 << 20).build().unwrap();
    let mut out = publisher(&world, &device, "/t");
    let error = out.loan_slice(2 << 20).unwrap_err();
    assert!(matches!(error, Error::Device { .. }) && error.to_string().contains("out of memory"));
    assert!(out.loan_slice(1000).is_ok());

    let mut from_host = world.node("host").publisher("/u").build().unwrap();
    let mut reader = subscriber(&world, &device, "/u");
    [2 << 20, 1000].into_iter().for_each(|len| send(&Host, &mut from_host, &pattern(0, len)));
    assert!(matches!(reader.try_recv(), Err(Error::Device { .. })));
    assert_eq!((next(&mut reader).len(), reader.missed()), (1000, 1));
}

#[test]
fn no_driver_or_no_visible_gpu_is_an_error_that_names_the_device() {
    let world = World::new();
    let blind = world.role(|line| line.say(Cuda::open(0).unwrap_err()));
    let mut child = blind.spawn_with(|command| _ = command.env("CUDA_VISIBLE_DEVICES", ""));
    let message = child.line.hear();
    assert!(message.starts_with("GPU 0: "), "{message}");
    assert!(message.contains("libcuda") || message.contains("CUDA_VISIBLE_DEVICES"), "{message}");
    child.finish();
}
