//! Subscribers that hold or lag, and publishers that do not stay.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hazcat::Host;
use tracing::{Event, Metadata, span};

use crate::harness::{World, next, pattern, send, send_number};

#[test]
fn a_loan_held_at_depth_one_is_unchanged_by_a_thousand_more() {
    const LEN: usize = 4096;
    let world = World::new();
    let publisher = world.role(|parent| {
        // Room for four, so that every block but the held one is used again and again.
        let node = world.node("publisher");
        let mut publisher = node.publisher::<[u8]>("/bytes").pool_limit(4 * LEN).build().unwrap();
        send(&Host, &mut publisher, &[0; LEN]);
        parent.expect("holding");
        (1..=1000).for_each(|seed| send(&Host, &mut publisher, &pattern(seed, LEN)));
    });

    let mut subscriber =
        world.node("holder").subscriber::<[u8]>("/bytes").depth(1).build().unwrap();
    let mut publisher = publisher.spawn();
    let held = next(&mut subscriber);
    publisher.line.say("holding");
    publisher.finish();
    assert_eq!(*held, [0; LEN]);
    assert_eq!(*next(&mut subscriber), pattern(1000, LEN));
    assert_eq!(subscriber.missed(), 999);
}

/// Counts what a process logs, at any level.
struct Log;
static LOGGED: AtomicUsize = AtomicUsize::new(0);

impl Log {
    fn during(work: impl FnOnce()) -> usize {
        tracing::subscriber::set_global_default(Self).unwrap();
        tracing::trace!("counted");
        assert_eq!(LOGGED.swap(0, Relaxed), 1);
        work();
        LOGGED.load(Relaxed)
    }
}

impl tracing::Subscriber for Log {
    fn event(&self, _: &Event<'_>) {
        LOGGED.fetch_add(1, Relaxed);
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn a_flooded_subscriber_gets_recent_messages_and_a_count_while_a_fast_one_gets_all() {
    const BURSTS: u64 = 100;
    const BURST: u64 = 200;
    const SLOW_DEPTH: u64 = 4;
    let world = World::new();
    let publisher = world.role(|parent| {
        let logged = Log::during(|| {
            let mut publisher = world.node("flood").publisher::<u64>("/flood").build().unwrap();
            for burst in 0..BURSTS {
                parent.expect("flood");
                (0..BURST).for_each(|index| send_number(&mut publisher, burst * BURST + index));
                parent.say("flooded");
            }
        });
        assert_eq!(logged, 0);
    });
    let slow = world.role(|parent| {
        let logged = Log::during(|| {
            let node = world.node("slow");
            let mut slow = node.subscriber::<u64>("/flood").depth(SLOW_DEPTH as _).build().unwrap();
            parent.say("ready");
            for burst in 1..=BURSTS {
                parent.expect("take one");
                assert_eq!(*next(&mut slow), burst * BURST - SLOW_DEPTH);
                parent.say("taken");
            }
            let rest: Vec<_> = std::iter::from_fn(|| slow.try_recv().unwrap()).collect();
            assert_eq!(**rest.last().unwrap(), BURSTS * BURST - 1);
            assert_eq!(BURSTS + rest.len() as u64 + slow.missed(), BURSTS * BURST);
            assert_eq!(slow.status().missed.overtaken, slow.missed());
        });
        assert_eq!(logged, 0);
    });

    let mut fast =
        world.node("fast").subscriber::<u64>("/flood").depth(BURST as _).build().unwrap();
    let mut slow = slow.spawn();
    slow.line.expect("ready");
    let mut publisher = publisher.spawn();
    for burst in 0..BURSTS {
        publisher.line.say("flood");
        (0..BURST).for_each(|index| assert_eq!(*next(&mut fast), burst * BURST + index));
        publisher.line.expect("flooded");
        slow.line.say("take one");
        slow.line.expect("taken");
    }
    assert_eq!(fast.missed(), 0);
    publisher.finish();
    slow.finish();
}

#[test]
fn the_message_of_a_publisher_that_ends_at_once_arrives_every_time() {
    let times = 60;
    let world = World::new();
    let publisher = world.role(|parent| {
        let index = parent.hear().parse().unwrap();
        let mut publisher = world.node("brief").publisher::<[u8]>("/once").build().unwrap();
        send(&Host, &mut publisher, &pattern(index, 100));
        match index % 3 {
            0 => drop(publisher),
            1 => std::process::exit(0),
            // SAFETY: it takes an integer.
            _ => _ = unsafe { libc::raise(libc::SIGKILL) },
        }
    });
    let stopped = world.role(|parent| {
        let mut subscriber = world.node("stopped").subscriber::<[u8]>("/once").build().unwrap();
        parent.say("ready");
        parent.expect("read");
        let mut all: Vec<_> = (0..times).map(|_| next(&mut subscriber).to_vec()).collect();
        let mut sent: Vec<_> = (0..times).map(|index| pattern(index, 100)).collect();
        all.sort();
        sent.sort();
        assert_eq!((all, subscriber.missed()), (sent, 0));
    });

    let mut stopped = stopped.spawn();
    stopped.line.expect("ready");
    stopped.stop();
    let mut subscriber = world.node("running").subscriber::<[u8]>("/once").build().unwrap();
    for index in 0..times {
        let mut publisher = publisher.spawn();
        publisher.line.say(index);
        // Half are awaited, and half are first looked for when their publisher is gone.
        let awaited = (index % 2 == 0).then(|| next(&mut subscriber));
        publisher.wait();
        assert_eq!(*awaited.unwrap_or_else(|| next(&mut subscriber)), pattern(index, 100));
    }
    assert_eq!(subscriber.missed(), 0);
    stopped.signal(rustix::process::Signal::CONT);
    stopped.line.say("read");
    stopped.finish();
}

#[test]
fn a_stopped_node_with_a_full_backlog_is_reported_and_linked_when_it_runs() {
    let world = World::new();
    let stopped = world.role(|parent| {
        let mut subscriber = world.node("stopped").subscriber::<u64>("/n").build().unwrap();
        parent.say("ready");
        assert_eq!(*next(&mut subscriber), 7);
    });
    let mut stopped = stopped.spawn();
    stopped.line.expect("ready");
    stopped.stop();
    let publishers = (0..70).map(|_| world.node("brief").publisher::<u64>("/n").build().unwrap());
    let (before, mut late) =
        publishers.enumerate().find(|(_, p)| p.subscriber_count() == 0).unwrap();
    assert!(before >= 64 && late.status().refused[0].reason.contains("stopped"));
    stopped.signal(rustix::process::Signal::CONT);
    crate::harness::eventually("it is linked", || late.subscriber_count() == 1);
    crate::harness::send_number(&mut late, 7);
    stopped.finish();
}
