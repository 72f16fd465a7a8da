//! Promise 1: no copy inside a domain, and one into each other domain that asks.

use std::{fs, sync::mpsc, time::Duration};

use hazcat::{Host, Node, Subscriber, conformance::Subject, sim::Sim};

use crate::{
    devices::{Device, on_every_device},
    harness::{Line, Role, TIMEOUT, World, eventually, next, pattern, send},
};

on_every_device!(
    three_processes_on_a_device_cause_one_upload_a_message,
    a_device_publisher_with_device_subscribers_causes_no_copy,
    a_device_publisher_downloads_once_and_only_while_the_host_listens,
);

const MESSAGES: usize = 40;
const LEN: usize = 300_000;

/// Receives and checks every message, and stays until the parent has read the counters.
fn receive_all<S: Subject>(subject: &S, node: &Node, line: &mut Line) {
    let subscriber = node.subscriber::<[u8]>("/t").domain(subject.domain()).lossless().depth(4);
    let mut subscriber = subscriber.patience(TIMEOUT).build().unwrap();
    line.say("linked");
    for seed in 0..MESSAGES {
        assert!(subject.read(&next(&mut subscriber)) == pattern(seed, LEN));
    }
    line.say("done");
    line.hear();
}

/// Publishes to the readers, and returns the uploads, downloads and direct copies of all.
fn copies_for<S: Subject>(world: &World, from: &S, readers: &[&Role]) -> [usize; 3] {
    let node = world.node("writer");
    let mut out =
        node.publisher::<[u8]>("/t").domain(from.domain()).lossless(TIMEOUT).build().unwrap();
    let mut children = Vec::from_iter(readers.iter().map(|role| role.spawn()));
    children.iter_mut().for_each(|child| child.line.expect("linked"));
    eventually("all are linked", || out.subscriber_count() == readers.len());
    (0..MESSAGES).for_each(|seed| send(from, &mut out, &pattern(seed, LEN)));
    children.iter_mut().for_each(|child| child.line.expect("done"));
    let survey = node.survey().unwrap();
    assert_eq!(survey.endpoints("/t").count(), readers.len() + 1);
    survey.endpoints("/t").map(|(_, endpoint)| endpoint.copies).fold(
        [0; 3],
        |[up, down, direct], more| {
            [
                up + more.uploads as usize,
                down + more.downloads as usize,
                direct + more.direct as usize,
            ]
        },
    )
}

fn three_processes_on_a_device_cause_one_upload_a_message<D: Device>() {
    let world = World::new();
    let reader = world.role(|line| receive_all(&D::open(), &world.node("reader"), line));
    assert_eq!(copies_for(&world, &Host, &[&reader; 3]), [MESSAGES, 0, 0]);
}

fn a_device_publisher_with_device_subscribers_causes_no_copy<D: Device>() {
    let world = World::new();
    let reader = world.role(|line| receive_all(&D::open(), &world.node("reader"), line));
    assert_eq!(copies_for(&world, &D::open(), &[&reader; 3]), [0, 0, 0]);
}

fn a_device_publisher_downloads_once_and_only_while_the_host_listens<D: Device>() {
    let world = World::new();
    let on_device = world.role(|line| receive_all(&D::open(), &world.node("reader"), line));
    let on_host = world.role(|line| {
        receive_all(&Host, &world.node("reader"), line);
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda"));
    });
    let device = D::open();
    assert_eq!(copies_for(&world, &device, &[&on_host, &on_device, &on_host]), [0, MESSAGES, 0]);

    let node = world.node("both");
    let mut out = node.publisher::<[u8]>("/u").domain(device.domain()).build().unwrap();
    let mut listener = node.subscriber::<[u8]>("/u").build().unwrap();
    send(&device, &mut out, b"heard");
    next(&mut listener);
    drop(listener);
    send(&device, &mut out, b"unheard");
    out.flush().unwrap();
    assert_eq!(out.status().copies.downloads, 1);
}

#[test]
fn other_devices_are_reached_through_one_host_copy_or_directly() {
    let world = World::new();
    let distant =
        world.role(|line| receive_all(&Sim::new(1).unwrap(), &world.node("distant"), line));
    let near = world.role(|line| {
        receive_all(&Sim::builder(2).peer(0).build().unwrap(), &world.node("near"), line);
    });
    let on_host = world.role(|line| receive_all(&Host, &world.node("host"), line));
    let device = Sim::new(0).unwrap();
    assert_eq!(copies_for(&world, &device, &[&near, &near]), [0, 0, MESSAGES]);
    assert_eq!(copies_for(&world, &device, &[&distant, &distant, &near, &on_host]), [MESSAGES; 3]);
}

/// Holds up a device's copies until the result is dropped.
fn hold_up_copies(device: &Sim) -> mpsc::Sender<()> {
    let (open, gate) = mpsc::channel();
    device.copy_stream().run(move || _ = gate.recv()).unwrap();
    open
}

fn on_sim(world: &World, device: &Sim, patience: Duration) -> Subscriber<[u8], Sim> {
    world.node("reader").subscriber("/t").domain(device).patience(patience).build().unwrap()
}

#[test]
fn a_message_that_is_skipped_is_never_uploaded() {
    let (world, device) = (World::new(), Sim::open());
    let mut out = world.node("writer").publisher("/t").build().unwrap();
    let mut newest =
        world.node("reader").subscriber("/t").domain(&device).depth(1).build().unwrap();
    (0..10).for_each(|seed| send(&Host, &mut out, &pattern(seed, 100)));
    assert_eq!(device.read::<[u8]>(&next(&mut newest)), pattern(9, 100));
    assert_eq!((newest.status().copies.upload_bytes, newest.missed()), (100, 9));
}

#[test]
fn a_claimer_that_dies_or_overruns_costs_one_more_copy() {
    let world = World::new();
    let claimer = world.role(|line| {
        let device = Sim::open();
        let _never = hold_up_copies(&device);
        let mut subscriber = on_sim(&world, &device, TIMEOUT);
        line.say("linked");
        line.expect("claim");
        assert!(subscriber.try_recv().unwrap().is_none());
        line.say(subscriber.status().copies.uploads);
        line.hear();
    });
    for (dies, patience) in [(true, Duration::MAX), (false, Duration::from_millis(10))] {
        let device = Sim::open();
        let mut out = world.node("writer").publisher("/t").build().unwrap();
        let mut child = claimer.spawn();
        child.line.expect("linked");
        let mut others = [patience, TIMEOUT].map(|patience| on_sim(&world, &device, patience));
        send(&Host, &mut out, b"wanted");
        child.line.say("claim");
        child.line.expect("1");
        if dies {
            assert!(others[0].try_recv().unwrap().is_none());
            assert_eq!(others[0].status().copies.uploads, 0);
            child.kill();
        }
        others.iter_mut().for_each(|other| assert_eq!(device.read(&next(other)), b"wanted"));
        assert_eq!(others.map(|other| other.status().copies.uploads), [1, 0]);
    }
}

#[test]
fn a_fellow_that_has_left_still_gives_its_copies() {
    let (world, device) = (World::new(), Sim::open());
    let mut out = world.node("writer").publisher("/t").build().unwrap();
    let [mut quick, mut slow] = [(); 2].map(|()| on_sim(&world, &device, TIMEOUT));
    (0..5).for_each(|seed| send(&Host, &mut out, &pattern(seed, 100)));
    drop(out);
    (0..5).for_each(|_| drop(next(&mut quick)));
    drop(quick);
    (0..5).for_each(|seed| assert_eq!(device.read(&next(&mut slow)), pattern(seed, 100)));
    assert_eq!(slow.status().copies.total(), 0);
}

#[test]
fn a_slow_download_delays_no_subscriber_on_the_device_and_skips_what_is_stale() {
    let (world, device) = (World::new(), Sim::open());
    let mut out = world.node("writer").publisher("/t").domain(&device).build().unwrap();
    let mut viewer = world.node("viewer").subscriber::<[u8]>("/t").depth(1).build().unwrap();
    let mut filter = on_sim(&world, &device, TIMEOUT);
    let gate = hold_up_copies(&device);
    for seed in 0..20 {
        send(&device, &mut out, &pattern(seed, 100));
        assert_eq!(device.read(&next(&mut filter)), pattern(seed, 100));
    }
    drop(gate);
    out.flush().unwrap();
    assert_eq!(*next(&mut viewer), pattern(19, 100));
    assert_eq!((viewer.missed(), out.status().copies.downloads), (19, 2));
}

#[test]
fn holds_that_wait_for_the_device_are_waited_for_and_no_error() {
    let (world, device) = (World::new(), Sim::open());
    let node = world.node("both");
    let mut out = node.publisher("/t").domain(&device).build().unwrap();
    let mut subscriber =
        node.subscriber::<[u8]>("/t").domain(&device).hold_limit(1).build().unwrap();
    (0..2).for_each(|seed| send(&device, &mut out, &pattern(seed, 100)));
    out.flush().unwrap();
    let (open, gate) = mpsc::channel::<()>();
    device.stream().read(&next(&mut subscriber), move |_| _ = gate.recv()).unwrap();
    assert!(subscriber.try_recv().unwrap().is_none());
    drop(open);
    assert_eq!(next(&mut subscriber).header().sequence(), 1);
}
