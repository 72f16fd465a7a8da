//! Sets of messages matched by stamp, and copied only then.

use std::{iter, sync::mpsc, time::Duration};

use hazcat::{
    Error, Host, Loan, Node, Publisher, Subscriber, Synchronizer, WaitSet, conformance::Subject,
    sim::Sim,
};

use crate::{
    devices::{Device, on_every_device},
    harness::{TIMEOUT, World, eventually, in_time, pattern},
};

on_every_device!(only_paired_messages_are_uploaded_and_once_for_all_on_the_device);

type Two<D = Host> = (Subscriber<[u8], D>, Subscriber<[u8], D>);

fn publishers(node: &Node) -> [Publisher<[u8]>; 2] {
    ["/a", "/b"].map(|topic| node.publisher(topic).build().unwrap())
}

fn two<S: Subject>(node: &Node, subject: &S, depth: usize) -> Two<S::Domain> {
    let builder = |topic| node.subscriber(topic).domain(subject.domain()).patience(TIMEOUT);
    ["/a", "/b"].map(|topic| builder(topic).depth(depth).build().unwrap()).into()
}

fn body(stamp: i64) -> Vec<u8> {
    pattern(stamp.rem_euclid(251) as usize, 1000)
}

fn send(out: &mut Publisher<[u8]>, stamps: impl IntoIterator<Item = i64>) {
    for stamp in stamps {
        let mut loan = out.loan_slice(1000).unwrap();
        loan.copy_from_slice(&body(stamp));
        loan.header_mut().set_stamp(stamp);
        out.publish(loan).unwrap();
    }
}

fn next<D: 'static>(sets: &mut Synchronizer<Two<D>>) -> [i64; 2] {
    let (a, b) = in_time(|| sets.recv_timeout(TIMEOUT)).unwrap().expect("no set came");
    [a.header().stamp(), b.header().stamp()]
}

/// The sets that two topics with these stamps make, if all have come before the first is asked for.
fn pairs(tolerance: u64, a: &[i64], b: &[i64]) -> Vec<[i64; 2]> {
    let world = World::new();
    let node = world.node("node");
    let tolerance = Duration::from_nanos(tolerance);
    let mut sets = Synchronizer::approximate(two(&node, &Host, 1000), tolerance).unwrap();
    iter::zip(publishers(&node), [a, b]).for_each(|(mut out, all)| send(&mut out, all.to_vec()));
    let stamps = |(a, b): (Loan<[u8]>, Loan<[u8]>)| [a, b].map(|m| m.header().stamp());
    iter::from_fn(|| sets.recv_or_end().unwrap().map(stamps)).collect()
}

#[test]
fn exact_sets_have_equal_stamps() {
    assert_eq!(pairs(0, &[1, 2, 4, 5, 5, 7], &[2, 3, 5, 5, 6]), [[2, 2], [5, 5], [5, 5]]);
    assert_eq!(pairs(0, &[i64::MIN, i64::MAX], &[i64::MAX]), [[i64::MAX; 2]]);
}

#[test]
fn approximate_sets_are_within_the_tolerance_and_the_closest_that_has_come() {
    assert_eq!(pairs(3, &[0, 100, 200], &[3, 104, 197]), [[0, 3], [200, 197]]);
    let fast = Vec::from_iter((0..30).map(|tick| tick * 10));
    assert_eq!(pairs(50, &[104, 207], &fast), [[104, 100], [207, 210]]);
    assert_eq!(pairs(u64::MAX, &[i64::MIN], &[i64::MAX]), [[i64::MIN, i64::MAX]]);
}

#[test]
fn jittered_frames_with_gaps_pair_with_their_own_partners() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut camera = || {
        let stamps = (0..300).map(|frame| (random.u8(..4) > 0, frame * 100 + random.i64(0..=20)));
        Vec::from_iter(stamps.filter_map(|(kept, stamp)| kept.then_some(stamp)))
    };
    let (a, b) = (camera(), camera());
    let partner = |&a: &i64| Some([a, *b.iter().find(|&b| b / 100 == a / 100)?]);
    assert_eq!(pairs(20, &a, &b), Vec::from_iter(a.iter().filter_map(partner)));
}

#[test]
fn a_wild_stamp_costs_one_message() {
    assert_eq!(pairs(0, &[1, 999, 3, 4], &[1, 2, 3, 4]), [[1, 1], [3, 3], [4, 4]]);
}

#[test]
fn matching_resumes_when_the_stamps_start_again() {
    for restarts in [false, true] {
        let world = World::new();
        let node = world.node("node");
        let mut sets = Synchronizer::exact(two(&node, &Host, 4)).unwrap();
        let mut out = publishers(&node);
        send(&mut out[0], 1000..1003);
        send(&mut out[1], [1000]);
        assert_eq!(next(&mut sets), [1000; 2]);
        assert!(sets.try_recv().unwrap().is_none());
        if restarts {
            out = publishers(&node);
        }
        let resumed = (0..1000).find(|&stamp| {
            out.iter_mut().for_each(|out| send(out, [stamp]));
            sets.recv_timeout(Duration::from_millis(10)).unwrap().is_some()
        });
        assert!(resumed.is_some_and(|stamp| restarts || stamp <= 4), "{resumed:?}");
    }
}

#[test]
fn a_depth_of_one_gives_the_newest_set_and_every_message_is_counted() {
    let world = World::new();
    let node = world.node("node");
    let [mut a, mut b] = publishers(&node);
    let mut sets = Synchronizer::exact(two(&node, &Host, 1)).unwrap();
    send(&mut a, [0]);
    assert!(sets.try_recv().unwrap().is_none());
    send(&mut a, 1..5);
    send(&mut b, 0..5);
    assert_eq!(next(&mut sets), [4, 4]);
    let counts = Vec::from_iter(sets.status().iter().map(|s| (s.messages, s.missed.total())));
    assert_eq!((counts, sets.unpaired()), (vec![(2, 3), (1, 4)], 1));
}

#[test]
fn three_kinds_in_three_domains_wake_a_wait_set() {
    let world = World::new();
    let node = world.node("node");
    let device = Sim::builder(0).delay(Duration::from_millis(5)).build().unwrap();
    let three = (
        node.subscriber::<[u8]>("/a").domain(&device).build().unwrap(),
        node.subscriber::<[u8]>("/b").info_only().build().unwrap(),
        node.subscriber::<u64>("/c").build().unwrap(),
    );
    let mut sets = Synchronizer::approximate(three, Duration::from_nanos(5)).unwrap();
    let mut idle = node.subscriber::<u64>("/idle").build().unwrap();
    let waiter = std::thread::spawn(move || {
        let woken = in_time(|| WaitSet::new().wait(&mut [&mut idle, &mut sets], Some(TIMEOUT)));
        assert_eq!(woken.unwrap(), Some(1));
        let (a, b, c) = sets.try_recv().unwrap().unwrap();
        [a.header(), b.header(), c.header()].map(|header| header.stamp())
    });
    let [mut a, mut b] = publishers(&node);
    send(&mut a, [-4, 1]);
    send(&mut b, [4]);
    crate::harness::send_number(&mut node.publisher("/c").build().unwrap(), 7);
    assert_eq!(waiter.join().unwrap(), [1, 4, 0]);
}

#[test]
fn one_hold_is_enough_and_keeping_it_is_an_error_that_loses_nothing() {
    let world = World::new();
    let node = world.node("node");
    let out = publishers(&node);
    let two: Two = ["/a", "/b"].map(|t| node.subscriber(t).hold_limit(1).build().unwrap()).into();
    let mut sets = Synchronizer::exact(two).unwrap();
    out.into_iter().for_each(|mut out| send(&mut out, 0..2));
    let kept = sets.recv().unwrap();
    assert!(matches!(sets.try_recv(), Err(Error::TooManyHolds { .. })));
    drop(kept);
    assert_eq!(next(&mut sets), [1, 1]);
}

#[test]
fn a_time_out_keeps_a_set_whose_copies_are_under_way() {
    let world = World::new();
    let (node, device) = (world.node("node"), Sim::open());
    let mut out = publishers(&node);
    let mut sets = Synchronizer::exact(two(&node, &device, 4)).unwrap();
    let (release, gate) = mpsc::channel::<()>();
    device.copy_stream().run(move || _ = gate.recv()).unwrap();
    out.iter_mut().for_each(|out| send(out, [7]));
    assert!(sets.recv_timeout(Duration::from_millis(5)).unwrap().is_none());
    drop((release, out));
    assert_eq!(sets.recv_or_end().unwrap().unwrap().1.header().stamp(), 7);
    assert!(sets.recv_or_end().unwrap().is_none());
}

#[test]
fn a_failed_copy_costs_its_own_set_alone() {
    let world = World::new();
    let (node, device) = (world.node("node"), Sim::open());
    let [mut a, mut b] = publishers(&node);
    let subscriber = |t| node.subscriber(t).domain(&device).pool_limit(1 << 16).build().unwrap();
    let mut sets = Synchronizer::exact(Two::from(["/a", "/b"].map(subscriber))).unwrap();
    let too_large = b.loan_slice(1 << 17).unwrap();
    b.publish(too_large).unwrap();
    send(&mut b, [1]);
    send(&mut a, [0, 1]);
    assert!(matches!(sets.recv(), Err(Error::PoolFull { .. })));
    assert_eq!(next(&mut sets), [1, 1]);
    let counts = Vec::from_iter(sets.status().iter().map(|s| (s.messages, s.missed.total())));
    assert_eq!((counts, sets.unpaired()), (vec![(2, 0), (1, 1)], 1));
}

fn only_paired_messages_are_uploaded_and_once_for_all_on_the_device<D: Device>() {
    let world = World::new();
    let reader = world.role(|line| {
        let device = D::open();
        let mut sets = Synchronizer::exact(two(&world.node("reader"), &device, 64)).unwrap();
        line.say("linked");
        for stamp in (0..=60).step_by(6) {
            let (a, b) = in_time(|| sets.recv_timeout(TIMEOUT)).unwrap().unwrap();
            assert_eq!([a.header().stamp(), b.header().stamp()], [stamp; 2]);
            assert!(device.read(&a) == body(stamp) && device.read(&b) == body(stamp));
        }
        line.say(sets.unpaired());
        line.hear();
    });
    let node = world.node("writer");
    let [mut a, mut b] = publishers(&node);
    let mut children = [reader.spawn(), reader.spawn()];
    children.iter_mut().for_each(|child| child.line.expect("linked"));
    eventually("all are linked", || a.subscriber_count() + b.subscriber_count() == 4);
    send(&mut a, (0..=60).step_by(2));
    send(&mut b, (0..=60).step_by(3));
    children.iter_mut().for_each(|child| child.line.expect("30"));
    let survey = node.survey().unwrap();
    let uploads = |topic| survey.endpoints(topic).map(|(_, e)| e.copies.uploads).sum::<u64>();
    assert_eq!(["/a", "/b"].map(uploads), [11, 11]);
}
