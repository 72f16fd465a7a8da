//! Publishers and subscribers on the host: depth, history, lossless delivery, holds and counters.

use std::{fs, thread, time::Duration};

use hazcat::{Error, Host, Loan, LoanMut, Publisher, Role, Subscriber};

use crate::harness::{TIMEOUT, World, eventually, next, pattern, send, send_number};

fn drain(subscriber: &mut Subscriber<u64>) -> Vec<u64> {
    std::iter::from_fn(|| subscriber.try_recv().unwrap().map(|loan| *loan)).collect()
}

#[test]
fn handles_move_between_threads() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Loan<[u8]>, LoanMut<u64>, Publisher<u64>, Subscriber<[u8]>, hazcat::Node, Error)>(
    );
    let world = World::new();
    let node = world.node("both");
    let mut out = node.publisher::<u64>("/n").build().unwrap();
    let mut subscriber = node.subscriber::<u64>("/n").build().unwrap();
    let mut loan = out.loan().unwrap();
    let loan = thread::spawn(move || {
        *loan = 5;
        loan
    });
    out.publish(loan.join().unwrap()).unwrap();
    let loan = next(&mut subscriber);
    let readers = [loan.clone(), loan].map(|share| thread::spawn(move || *share));
    assert_eq!(readers.map(|reader| reader.join().unwrap()), [5, 5]);
    assert_eq!(subscriber.status().holds, 0);
}

#[test]
fn every_subscriber_gets_every_publisher_in_order() {
    const EACH: u64 = 2000;
    let world = World::new();
    let writer = world.role(|line| {
        let mut out = world.node("writer").publisher("/n").lossless(TIMEOUT).build().unwrap();
        eventually("three subscribe", || out.subscriber_count() == 3);
        line.say("linked");
        line.expect("go");
        (0..EACH).for_each(|number| send_number(&mut out, number));
    });
    let reader = world.role(|_| {
        let mut subscriber =
            world.node("reader").subscriber::<u64>("n").lossless().build().unwrap();
        let mut expected = std::collections::HashMap::new();
        for _ in 0..3 * EACH {
            let loan = next(&mut subscriber);
            let number = expected.entry(loan.header().publisher()).or_insert(0);
            assert_eq!((*loan, loan.header().sequence()), (*number, *number));
            *number += 1;
        }
        assert_eq!((expected.len(), subscriber.missed()), (3, 0));
    });
    let readers = [(); 3].map(|()| reader.spawn());
    let mut writers = [(); 3].map(|()| writer.spawn());
    writers.iter_mut().for_each(|writer| writer.line.expect("linked"));
    writers.iter_mut().for_each(|writer| writer.line.say("go"));
    readers.into_iter().chain(writers).for_each(|child| child.finish());
}

#[test]
fn each_subscriber_has_its_own_depth() {
    let world = World::new();
    let node = world.node("both");
    let mut out = node.publisher("/n").build().unwrap();
    let mut subscribers = [1, 3, 200, 4096].map(|depth| {
        // Each joins a ring that is in use, and the deeper ones make it grow.
        send_number(&mut out, 9999);
        (depth, node.subscriber::<u64>("/n").depth(depth as usize).build().unwrap())
    });
    (0..5000).for_each(|number| send_number(&mut out, number));
    for (later, (depth, subscriber)) in subscribers.iter_mut().rev().enumerate() {
        assert_eq!(drain(subscriber), Vec::from_iter(5000 - *depth..5000));
        assert_eq!(subscriber.missed(), 5000 - *depth + later as u64);
    }
}

#[test]
fn unread_messages_survive_the_ring_growing() {
    let world = World::new();
    let node = world.node("both");
    let mut out = node.publisher("/n").build().unwrap();
    let mut early = node.subscriber::<u64>("/n").depth(20).build().unwrap();
    (0..110).for_each(|number| send_number(&mut out, number));
    let _deep = node.subscriber::<u64>("/n").depth(1000).build().unwrap();
    (110..115).for_each(|number| send_number(&mut out, number));
    assert_eq!(drain(&mut early), Vec::from_iter(95..115));
}

#[test]
fn a_busy_publisher_starves_no_other() {
    let world = World::new();
    let node = world.node("both");
    let mut subscriber = node.subscriber::<u64>("/n").depth(100).build().unwrap();
    let [mut busy, mut quiet] = [(); 2].map(|()| node.publisher("/n").build().unwrap());
    (0..10).for_each(|_| send_number(&mut busy, 0));
    send_number(&mut quiet, 1);
    // Only what was published before it may come first.
    let read = (0..11).map(|_| {
        send_number(&mut busy, 0);
        *next(&mut subscriber)
    });
    assert_eq!(read.sum::<u64>(), 1);
}

#[test]
fn a_message_past_its_lifespan_is_missed_and_takes_no_hold() {
    const LIFESPAN: Duration = Duration::from_millis(20);
    let world = World::new();
    let node = world.node("both");
    let mut input = node.subscriber::<u64>("/n").depth(4096).hold_limit(1).build().unwrap();
    let [mut first, mut second, mut lasting] = [LIFESPAN, LIFESPAN, Duration::MAX]
        .map(|it| node.publisher("/n").lifespan(it).build().unwrap());
    let expire = || {
        let end = hazcat::monotonic_now() + LIFESPAN;
        eventually("they have expired", || hazcat::monotonic_now() > end);
    };
    for brief in [&mut first, &mut second] {
        (0..4096).for_each(|number| send_number(brief, number));
    }
    send_number(&mut lasting, 7);
    expire();
    assert_eq!((*input.try_recv().unwrap().unwrap(), input.missed()), (7, 8192));

    // A wait may set it aside while it is fresh.
    send_number(&mut first, 8);
    hazcat::WaitSet::new().wait(&mut [&mut input], Some(Duration::ZERO)).unwrap();
    expire();
    assert_eq!((drain(&mut input), input.missed()), (vec![], 8193));
}

#[test]
fn history_is_for_latecomers_that_want_it() {
    let world = World::new();
    let late = world.role(|_| {
        let node = world.node("late");
        let subscriber = || node.subscriber::<u64>("/n");
        let [mut all, mut shallow, mut live] =
            [subscriber(), subscriber().depth(2), subscriber().skip_history()]
                .map(|b| b.build().unwrap());
        assert_eq!(drain(&mut all), [97, 98, 99]);
        assert_eq!(drain(&mut shallow), [98, 99]);
        assert_eq!(drain(&mut live), [0; 0]);
        assert_eq!([all.missed(), shallow.missed(), live.missed()], [0; 3]);
    });
    let mut out = world.node("early").publisher("/n").history(3).build().unwrap();
    (0..100).for_each(|number| send_number(&mut out, number));
    late.spawn().finish();
}

#[test]
fn lossless_publishing_times_out_and_hands_the_loan_back() {
    let world = World::new();
    let timeout = Duration::from_millis(5);
    let mut out = world.node("writer").publisher("/n").lossless(timeout).build().unwrap();
    let mut slow = world.node("slow").subscriber::<u64>("/n").depth(2).lossless().build().unwrap();
    let _lossy = world.node("lossy").subscriber::<u64>("/n").depth(1).build().unwrap();
    (0..2).for_each(|number| send_number(&mut out, number));
    let mut third = out.loan().unwrap();
    *third = 2;
    let refused = out.publish(third).unwrap_err();
    assert!(matches!(refused.error(), Error::Backpressure { nodes, .. } if nodes == &["slow"]));
    assert_eq!(*next(&mut slow), 0);
    out.publish(refused.into_loan()).unwrap();
    assert_eq!((drain(&mut slow), slow.missed()), (vec![1, 2], 0));
}

#[test]
fn lossless_needs_both_sides() {
    let world = World::new();
    let node = world.node("both");
    let mut out = node.publisher("/n").build().unwrap();
    let mut subscriber = node.subscriber::<u64>("/n").depth(1).lossless().build().unwrap();
    (0..3).for_each(|number| send_number(&mut out, number));
    assert_eq!((drain(&mut subscriber), subscriber.missed()), (vec![2], 2));
}

#[test]
fn a_waiting_publisher_goes_on_when_its_subscriber_dies_or_leaves() {
    let world = World::new();
    let stuck = world.role(|line| {
        let node = world.node("stuck");
        let mut subscriber = node.subscriber::<u64>("/n").depth(1).lossless().build().unwrap();
        line.say("linked");
        let _kept = next(&mut subscriber);
        line.expect("leave");
        drop(subscriber);
        line.hear();
    });
    let mut out = world.node("writer").publisher("/n").lossless(2 * TIMEOUT).build().unwrap();
    let observer = world.node("observer");
    for (round, dies) in [(1, true), (2, false)] {
        let mut child = stuck.spawn();
        child.line.expect("linked");
        thread::scope(|scope| {
            let writer = scope.spawn(|| (0..3).for_each(|number| send_number(&mut out, number)));
            eventually("the third publish waits", || {
                let survey = observer.survey().unwrap();
                survey
                    .endpoints("/n")
                    .any(|(_, e)| e.role == Role::Publisher && e.messages == 3 * round - 1)
            });
            if dies {
                child.signal(rustix::process::Signal::KILL)
            } else {
                child.line.say("leave")
            }
            eventually("it goes on", || writer.is_finished());
        });
    }
}

#[test]
fn a_subscriber_at_its_limit_of_holds_gets_the_error_and_loses_nothing() {
    let world = World::new();
    let node = world.node("both");
    let mut subscriber = node.subscriber::<u64>("/n").hold_limit(2).build().unwrap();
    let mut publishers = [(); 3].map(|()| node.publisher("/n").build().unwrap());
    publishers.iter_mut().for_each(|out| send_number(out, 1));
    let (first, second) = (next(&mut subscriber), next(&mut subscriber));
    let share = first.clone();
    drop(first);
    assert!(matches!(subscriber.try_recv(), Err(Error::TooManyHolds { limit: 2, .. })));
    drop(share);
    assert_eq!((drain(&mut subscriber), *second, subscriber.missed()), (vec![1], 1, 0));
}

#[test]
fn a_loan_is_published_only_where_it_was_loaned() {
    let world = World::new();
    let node = world.node("both");
    let [mut lender, mut other] = [(); 2].map(|()| node.publisher::<u64>("/n").build().unwrap());
    let refused = other.publish(lender.loan().unwrap()).unwrap_err();
    assert!(matches!(refused.error(), Error::ForeignLoan { .. }));
    lender.publish(refused.into_loan()).unwrap();
}

#[test]
fn a_full_pool_counts_unpublished_loans_against_its_own_node() {
    let world = World::new();
    let mut out =
        world.node("hoarder").publisher::<[u8]>("/n").pool_limit(1 << 20).build().unwrap();
    let _loans = [(); 2].map(|()| out.loan_slice(1 << 19).unwrap());
    let message = out.loan_slice(64).unwrap_err().to_string();
    assert!(
        message.contains(r#"node "hoarder" holds 2"#) && message.contains("pool_limit"),
        "{message}"
    );
}

#[test]
fn memory_follows_the_messages_in_flight_and_not_the_depth() {
    let world = World::new();
    let node = world.node("both");
    let mut out = node.publisher::<[u8]>("/n").build().unwrap();
    let mut subscriber = node.subscriber::<[u8]>("/n").depth(1000).build().unwrap();
    for _ in 0..5000 {
        let loan = out.loan_slice(24 << 20).unwrap();
        out.publish(loan).unwrap();
        next(&mut subscriber);
    }
    assert!(out.status().pool_size <= 2 * (24 << 20), "{:?}", out.status());
}

#[test]
fn an_idle_node_never_wakes() {
    let world = World::new();
    let idle = world.role(|line| {
        let node = world.node("idle");
        let device = hazcat::sim::Sim::new(0).unwrap();
        let mut subscriber = node.subscriber::<u64>("/n").domain(&device).build().unwrap();
        line.say("linked");
        next(&mut subscriber);
        line.say("received");
        next(&mut subscriber);
    });
    let mut out = world.node("writer").publisher("/n").build().unwrap();
    let mut child = idle.spawn();
    child.line.expect("linked");
    send_number(&mut out, 1);
    child.line.expect("received");
    // The time on a CPU and the number of times scheduled, of every thread.
    let activity = || -> Vec<String> {
        let tasks = fs::read_dir(format!("/proc/{}/task", child.id())).unwrap();
        // A thread may end between the listing and the reading.
        tasks
            .filter_map(|task| fs::read_to_string(task.ok()?.path().join("schedstat")).ok())
            .collect()
    };
    eventually("it lies still for longer than any of its timers", || {
        let before = activity();
        thread::sleep(Duration::from_millis(1200));
        activity() == before
    });
    send_number(&mut out, 2);
    child.finish();
}

#[test]
fn a_survey_lists_nodes_topics_and_counters() {
    let world = World::new();
    let reader = world.role(|line| {
        let mut subscriber =
            world.node("reader").subscriber::<[u8]>("/b").depth(2).build().unwrap();
        line.say("linked");
        line.expect("read");
        let _held = next(&mut subscriber);
        line.say("holding");
        line.hear();
    });
    let node = world.node("writer");
    let _quiet = node.publisher::<u64>("/a/quiet").build().unwrap();
    let mut out = node.publisher::<[u8]>("/b").build().unwrap();
    let mut child = reader.spawn();
    child.line.expect("linked");
    (0..5).for_each(|seed| send(&Host, &mut out, &pattern(seed, 100)));
    child.line.say("read");
    child.line.expect("holding");

    let survey = world.node("tool").survey().unwrap();
    assert_eq!(Vec::from_iter(survey.nodes.iter().map(|n| &*n.name)), ["reader", "tool", "writer"]);
    assert_eq!(survey.topics(), ["/a/quiet", "/b"]);
    let [(_, taker), (_, giver)] = survey.endpoints("b").collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!((taker.role, taker.depth, taker.messages), (Role::Subscriber, 2, 1));
    assert_eq!((taker.missed.overtaken, taker.holds), (3, 1));
    assert_eq!((giver.role, giver.messages, giver.id), (Role::Publisher, 5, out.status().id));
    assert_eq!(giver.message_type.as_ref().unwrap().name(), "[u8]");
    assert!(giver.pool_used >= 200 && giver.last_message_age.is_some());

    child.stop();
    let stopped = node.survey().unwrap().nodes.remove(0);
    assert_eq!(
        (&*stopped.name, stopped.answered, &*stopped.endpoints[0].topic),
        ("reader", false, "/b")
    );
}

#[test]
fn a_stopped_subscriber_cannot_use_up_the_descriptors_of_short_lived_publishers() {
    const PUBLISHERS: u64 = 1000;
    let world = World::new();
    let sleeper = world.role(|line| {
        let mut subscriber = world.node("sleeper").subscriber::<u64>("/n").build().unwrap();
        line.say("linked");
        line.expect("count");
        let mut received = 0;
        eventually("each message is received or counted", || {
            received += drain(&mut subscriber).len() as u64;
            received + subscriber.missed() == PUBLISHERS
        });
    });
    let writer = world.role(|line| {
        let node = world.node("writer");
        (0..PUBLISHERS).for_each(|n| send_number(&mut node.publisher("/n").build().unwrap(), n));
        line.say(fs::read_dir("/proc/self/fd").unwrap().count());
        line.hear();
    });
    let mut child = sleeper.spawn();
    child.line.expect("linked");
    child.stop();
    let mut writer = writer.spawn();
    let descriptors: u32 = writer.line.hear().parse().unwrap();
    assert!(descriptors < 256, "{descriptors}");
    child.signal(rustix::process::Signal::CONT);
    child.line.say("count");
    child.finish();
}
