//! Several processes at work on one loan, and what becomes of its memory when one fails.

use std::{ops::Range, time::Duration};

use hazcat::{
    Domain, Encoding, Error, Host, Image, ImageInfo, Lender, Node, Publisher, Result, Worker,
    conformance::Subject, cuda::Pinned, sim::Sim,
};
use rustix::process::Signal;

use crate::{
    devices::{Device, Gpu, on_every_device},
    harness::{Line, TIMEOUT, World, eventually, next, pattern},
};

const TEAM: &str = "/team";
const MOMENT: Duration = Duration::from_millis(20);

fn worker<S: Subject>(world: &World, name: &str, subject: &S) -> Worker<[u8], S::Domain> {
    world.node(name).worker(TEAM, name).domain(subject.domain()).build().unwrap()
}

/// Sets the next part, late, to its range of the pattern whose seed is the stamp.
fn fill<S: Subject>(worker: &mut Worker<[u8], S::Domain>, subject: &S) {
    let mut part = worker.recv_timeout(TIMEOUT).unwrap().expect("no part came");
    let bytes = pattern(part.loan.header().stamp() as usize, part.range.end);
    subject.write(&mut part.loan, &bytes[part.range.clone()]);
    subject.stall(MOMENT);
    part.finish();
}

/// Fills so many parts, and leaves without waiting for its device.
fn work<S: Subject>(world: &World, name: &str, subject: &S, parts: usize) {
    let mut worker = worker(world, name, subject);
    (0..parts).for_each(|_| fill(&mut worker, subject));
}

/// Takes a part, and scribbles on it when it is told to.
fn dawdle(world: &World, line: &mut Line) {
    let mut worker = worker(world, "a", &Host);
    let mut part = worker.recv().unwrap();
    line.say("taken");
    line.expect("scribble");
    part.loan.fill(0xff);
    part.finish();
    line.say("finished");
    line.hear();
}

fn lender(node: &Node, workers: &[&str]) -> Lender<[u8]> {
    let lender = node.lender(TEAM, workers.iter().copied()).unwrap();
    lender.wait_for_workers(TIMEOUT).unwrap();
    lender
}

/// Its pool has room for two pages.
fn small_publisher(node: &Node) -> (Publisher<[u8]>, usize) {
    let page = rustix::param::page_size();
    (node.publisher("/out").lendable().pool_limit(2 * page).build().unwrap(), page)
}

#[track_caller]
fn assert_blames<T: std::fmt::Debug>(outcome: Result<T>, name: &str, words: &str) {
    assert!(
        matches!(&outcome, Err(Error::Worker { worker, reason, .. }) if worker == name && reason.contains(words)),
        "{outcome:?}"
    );
}

/// The loans grow, so that the workers must map new segments.
fn a_loan_comes_back_whole<L: Subject, A: Subject, B: Subject>(
    open: fn() -> L,
    open_a: fn() -> A,
    open_b: fn() -> B,
) {
    let world = World::new();
    let a = world.role(|_| work(&world, "a", &open_a(), 8));
    let b = world.role(|_| work(&world, "b", &open_b(), 4));
    let (workers, subject, node) = ([a.spawn(), b.spawn()], open(), world.node("lender"));
    let mut out = node.publisher("/out").domain(subject.domain()).lendable().build().unwrap();
    let mut reader =
        world.node("reader").subscriber("/out").domain(subject.domain()).build().unwrap();
    let mut lender = lender(&node, &["a", "b"]);
    for (seed, len) in [100, 100, 3 << 20, 100].into_iter().enumerate() {
        let mut loan = out.loan_slice(len).unwrap();
        loan.header_mut().set_stamp(seed as i64);
        // The lender's own work comes first, however late it runs.
        subject.stall(MOMENT);
        subject.write(&mut loan, &vec![0; len]);
        let address = loan.body().address();
        let parts = [("a", 50..len - 1), ("b", 7..50), ("a", 0..7), ("b", 9..9)];
        let loan = lender.lend(loan, parts).unwrap().wait(TIMEOUT).unwrap();
        assert_eq!(loan.body().address(), address);
        out.publish(loan).unwrap();
        assert!(
            subject.read::<[u8]>(&next(&mut reader)) == [pattern(seed, len - 1), vec![0]].concat()
        );
    }
    assert_eq!([out.status(), reader.status()].map(|it| it.copies.total()), [0, 0]);
    workers.into_iter().for_each(|worker| worker.finish());
}

#[test]
fn the_cpu_and_an_integrated_device_share_a_loan_of_either() {
    let integrated = || Sim::builder(0).integrated().build().unwrap();
    a_loan_comes_back_whole(|| Host, || Host, integrated);
}

#[test]
fn an_integrated_device_lends_to_the_cpu_and_to_a_device_that_reaches_the_host() {
    let integrated = || Sim::builder(0).integrated().build().unwrap();
    a_loan_comes_back_whole(integrated, || Host, || Sim::builder(1).reads_host().build().unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_pinned_and_host_workers_share_a_host_loan() {
    a_loan_comes_back_whole(|| Host, || Host, || Gpu::new(Pinned::open(0)));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_pinned_and_host_workers_share_a_pinned_loan() {
    let pinned = || Gpu::new(Pinned::open(0));
    a_loan_comes_back_whole(pinned, pinned, || Host);
}

fn workers_on_a_device_share_its_loan<S: Device>() {
    a_loan_comes_back_whole(S::open, S::open, S::open);
}

fn a_fault_of_a_workers_device_fails_the_round<S: Device>() {
    let world = World::new();
    let faulty = world.role(|line| {
        let device = S::open();
        let mut worker = worker(&world, "a", &device);
        let part = worker.recv().unwrap();
        device.queue_fault();
        part.finish();
        line.hear();
    });
    let (_worker, device, node) = (faulty.spawn(), S::open(), world.node("lender"));
    let mut out =
        node.publisher::<[u8]>("/out").domain(device.domain()).lendable().build().unwrap();
    let mut lender = lender(&node, &["a"]);
    let round = lender.lend(out.loan_slice(8).unwrap(), [("a", 0..8)]).unwrap();
    assert_blames(round.wait(TIMEOUT), "a", device.domain().id().family());
}

on_every_device!(workers_on_a_device_share_its_loan, a_fault_of_a_workers_device_fails_the_round);

#[test]
fn a_killed_worker_fails_the_round_at_once_and_its_memory_is_never_reused() {
    let world = World::new();
    let (victim, heir) =
        (world.role(|line| dawdle(&world, line)), world.role(|_| work(&world, "a", &Host, 1)));
    let (mut victim, node) = (victim.spawn(), world.node("lender"));
    let _slow = worker(&world, "slow", &Host);
    let ((mut out, page), mut lender) = (small_publisher(&node), lender(&node, &["slow", "a"]));
    let loan = out.loan_slice(page).unwrap();
    let lost = loan.body().address();
    let round = lender.lend(loan, [("slow", 0..1), ("a", 1..page)]).unwrap();
    victim.line.expect("taken");
    victim.kill();
    assert_blames(round.wait(Duration::MAX), "a", "died");

    let heir = heir.spawn();
    lender.wait_for_workers(TIMEOUT).unwrap();
    let round = lender.lend(out.loan_slice(page).unwrap(), [("a", 0..page)]).unwrap();
    let loan = round.wait(TIMEOUT).unwrap();
    assert!(loan.body().address() != lost && *loan == pattern(0, page));
    drop(lender);
    assert!(matches!(out.loan_slice(page), Err(Error::PoolFull { .. })));
    heir.finish();
}

#[test]
fn a_stopped_workers_memory_is_not_reused_until_it_has_answered() {
    let world = World::new();
    let mut late = world.role(|line| dawdle(&world, line)).spawn();
    let node = world.node("lender");
    let ((mut out, page), mut lender) = (small_publisher(&node), lender(&node, &["a"]));
    let round = lender.lend(out.loan_slice(page).unwrap(), [("a", 0..page)]).unwrap();
    late.line.expect("taken");
    late.stop();
    assert_blames(round.wait(MOMENT), "a", "did not finish");

    let mut other = out.loan_slice(page).unwrap();
    other.fill(1);
    lender.reclaim();
    assert!(matches!(out.loan_slice(page), Err(Error::PoolFull { .. })));
    late.signal(Signal::CONT);
    late.line.say("scribble");
    late.line.expect("finished");
    assert!(*other == vec![1; page]);
    eventually("the memory is back", || {
        lender.reclaim();
        out.loan_slice(page).is_ok()
    });
}

#[test]
fn a_round_that_is_dropped_with_its_lender_keeps_its_memory_from_the_pool() {
    let world = World::new();
    let (node, mut worker) = (world.node("lender"), worker(&world, "a", &Host));
    let ((mut out, page), mut lender) = (small_publisher(&node), lender(&node, &["a"]));
    drop(lender.lend(out.loan_slice(2 * page).unwrap(), [("a", 0..page)]).unwrap());
    drop(lender);
    assert!(matches!(out.loan_slice(page), Err(Error::PoolFull { .. })));
    drop(out);
    fill(&mut worker, &Host);
}

#[test]
fn a_worker_outlives_a_killed_lender_and_a_lender_a_restarted_worker() {
    let world = World::new();
    let victim = world.role(|_| {
        let node = world.node("victim");
        let ((mut out, page), mut lender) = (small_publisher(&node), lender(&node, &["a"]));
        let _ = lender.lend(out.loan_slice(page).unwrap(), [("a", 0..page)]).unwrap().wait(TIMEOUT);
    });
    let once = world.role(|_| work(&world, "b", &Host, 1));
    let (victim, mut worker) = (victim.spawn(), worker(&world, "a", &Host));
    let mut part = worker.recv_timeout(TIMEOUT).unwrap().unwrap();
    victim.kill();
    part.loan.fill(1);
    part.finish();

    let node = world.node("lender");
    let ((mut out, _), mut lender) =
        (small_publisher(&node), node.lender(TEAM, ["a", "b"]).unwrap());
    for seed in 0..2 {
        let restarted = once.spawn();
        let mut loan = out.loan_slice(10).unwrap();
        loan.header_mut().set_stamp(seed as i64);
        lender.wait_for_workers(TIMEOUT).unwrap();
        let round = lender.lend(loan, [("a", 0..5), ("b", 5..10)]).unwrap();
        fill(&mut worker, &Host);
        assert_eq!(*round.wait(TIMEOUT).unwrap(), pattern(seed, 10));
        restarted.finish();
        eventually("it is missed", || lender.wait_for_workers(Duration::ZERO).is_err());
    }
}

#[test]
fn bad_parts_are_refused_and_nothing_is_lent() {
    let world = World::new();
    let (node, mut worker) = (world.node("lender"), worker(&world, "a", &Host));
    let (mut out, _) = small_publisher(&node);
    let mut lender = node.lender::<[u8]>(TEAM, ["a", "absent"]).unwrap();
    assert_blames(lender.wait_for_workers(MOMENT), "absent", "not running");
    let mut loan = out.loan_slice(10).unwrap();
    for (name, range, words) in [
        ("a", 4..6, "overlap"),
        ("a", 0..5, "overlap"),
        ("a", 5..11, "no part"),
        ("a", Range { start: 7, end: 6 }, "no part"),
        ("absent", 5..6, "not running"),
        ("stranger", 5..6, "not among"),
    ] {
        let refusal = lender.lend(loan, [("a", 0..5), (name, range)]).unwrap_err();
        assert!(refusal.to_string().contains(words), "{refusal}");
        loan = refusal.into_loan();
    }
    let sealed = node.publisher::<[u8]>("/sealed").build().unwrap().loan_slice(1).unwrap();
    assert!(lender.lend(sealed, [("a", 0..1)]).unwrap_err().to_string().contains("lendable"));
    assert!(worker.recv_timeout(Duration::ZERO).unwrap().is_none());

    let mut round = lender.lend(loan, [("a", 3..6)]).unwrap();
    for range in [0..4, 5..7, 4..5, 0..10, 6..11] {
        assert!(round.data_mut(range).is_err());
    }
    [0..3, 6..10].into_iter().for_each(|range| round.data_mut(range).unwrap().fill(0));
    fill(&mut worker, &Host);
    assert_eq!(*round.wait(TIMEOUT).unwrap(), [0, 0, 0, 4, 5, 6, 0, 0, 0, 0]);
}

#[test]
fn a_part_too_many_for_a_worker_is_refused_and_the_loan_kept() {
    const ALL: usize = hazcat::limits::CALLS;
    let world = World::new();
    let (node, leaver) = (world.node("lender"), worker(&world, "b", &Host));
    let mut worker = worker(&world, "a", &Host);
    let mut out = node.publisher::<[u8]>("/t").lendable().build().unwrap();
    let mut lender = lender(&node, &["a", "b"]);
    let parts = |count| (0..count).map(|at| ("a", at..at + 1));
    // The worker has yet to answer for two parts of a round that another has failed.
    let round = lender.lend(out.loan_slice(3).unwrap(), parts(2).chain([("b", 2..3)])).unwrap();
    drop(leaver);
    assert_blames(round.wait(TIMEOUT), "b", "left");
    let refusal = lender.lend(out.loan_slice(ALL).unwrap(), parts(ALL - 1)).unwrap_err();
    assert!(
        matches!(refusal.error(), Error::Limit { asked, .. } if *asked == ALL + 1),
        "{refusal}"
    );

    let round = lender.lend(refusal.into_loan(), parts(ALL - 2)).unwrap();
    (0..ALL).for_each(|_| fill(&mut worker, &Host));
    assert!(round.wait(TIMEOUT).unwrap()[..ALL - 2].iter().copied().eq(1..ALL as u8 - 1));
}

#[test]
fn a_worker_that_cannot_or_does_not_finish_says_why_and_the_memory_comes_back() {
    let world = World::new();
    let node = world.node("all");
    let mut quitter = worker(&world, "quitter", &Host);
    let mut elsewhere = worker(&world, "elsewhere", &Sim::open());
    let mut floats = node.worker::<[f32]>(TEAM, "floats").build().unwrap();
    assert!(node.worker::<[u8]>(TEAM, "floats").build().is_err());
    let (mut out, page) = small_publisher(&node);
    let mut lender = lender(&node, &["quitter", "elsewhere", "floats"]);
    let mut fails = |name, words, work: &mut dyn FnMut()| {
        let round = lender.lend(out.loan_slice(page).unwrap(), [(name, 0..4)]).unwrap();
        work();
        assert_blames(round.wait(TIMEOUT), name, words);
    };
    fails("elsewhere", "in place", &mut || assert!(elsewhere.recv().is_err()));
    fails("floats", "f32", &mut || assert!(floats.recv().is_err()));
    fails("quitter", "without `finish`", &mut || {
        let mut thief = node.publisher::<[u8]>("/stolen").build().unwrap();
        let refusal = thief.publish(quitter.recv().unwrap().loan).unwrap_err();
        assert!(matches!(refusal.error(), Error::ForeignLoan { .. }));
    });
    assert_eq!(out.status().pool_used, 0);
}

#[test]
fn a_part_has_the_info_and_the_header_of_the_whole() {
    let world = World::new();
    let node = world.node("all");
    let mut worker = node.worker::<Image>(TEAM, "a").build().unwrap();
    let mut out = node.publisher::<Image>("/out").lendable().build().unwrap();
    let (mut lender, info) =
        (node.lender(TEAM, ["a"]).unwrap(), ImageInfo::new(4, 2, Encoding::MONO8));
    let mut image = out.loan_with(info.clone()).unwrap();
    image.header_mut().set_frame_id("camera").unwrap();
    image.data_mut().copy_from_slice(&pattern(0, 8));
    let round = lender.lend(image, [("a", 4..8)]).unwrap();
    let part = worker.recv().unwrap();
    assert_eq!((&part.info, part.loan.header().frame_id()), (&info, "camera"));
    assert_eq!((part.range.clone(), &*part.loan), (4..8, &[5, 6, 7, 8][..]));
    part.finish();
    assert_eq!(*round.wait(TIMEOUT).unwrap().info(), info);
}
