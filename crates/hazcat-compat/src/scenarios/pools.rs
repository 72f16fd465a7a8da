//! Pools that change under their readers, and copies that subscribers share.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{LARGE, SMALL};
use crate::{
    content::KindName,
    peer::{Peer, Side},
    roles::topic::{
        PublisherCommand::{self, Publish},
        Settings,
        SubscriberCommand::{self, Keep, Receive, Release},
    },
};

/// Longer than a pool keeps empty segments. This is the one time that a scenario waits out: the
/// released build never gives memory back, so there is no condition to wait for.
const IDLE: Duration = Duration::from_secs(6);
/// The time between two messages meanwhile.
const IDLE_PERIOD: Duration = Duration::from_millis(50);

fn pool_size(publisher: &mut Peer<PublisherCommand>) -> u64 {
    publisher.run(PublisherCommand::Status)[0].pool_size
}

/// Messages keep growing, and the subscriber keeps them all, so new segments keep coming.
pub fn growing_pool(a: Side<'_>, b: Side<'_>) {
    let settings = Settings::new(KindName::Image);
    let (mut publisher, mut subscriber) = (a.publisher(&settings), b.subscriber(&settings));
    let mut sizes = Vec::new();
    for (round, len) in (0..).zip([SMALL, LARGE / 100, LARGE / 10, LARGE, 2 * LARGE]) {
        publisher.run(Publish(3 * round..3 * round + 3, len));
        subscriber.run(Keep(3 * round..3 * round + 3, len));
        sizes.push(pool_size(&mut publisher));
    }
    subscriber.run(Release);
    sizes.dedup();
    assert!(sizes.len() >= 3, "the pool hardly grew: {sizes:?}");
}

pub fn idle_pool_with_the_other_build_linked(a: Side<'_>, b: Side<'_>) {
    idle_pool(a, b, b);
}

/// The publisher has only a subscriber of its own build until its pool has been idle.
pub fn idle_pool_that_the_other_build_joins(a: Side<'_>, b: Side<'_>) {
    idle_pool(a, a.in_domain(b.domain), b);
}

/// A pool grows, carries only small messages for a while, and is needed again.
fn idle_pool(publisher: Side<'_>, throughout: Side<'_>, late: Side<'_>) {
    let settings = Settings { history: 1, ..Settings::new(KindName::Image) };
    let mut publisher = publisher.publisher(&settings);
    let mut throughout = throughout.subscriber(&settings);
    publisher.run(Publish(0..8, LARGE));
    throughout.run(Keep(0..8, LARGE));
    assert!(pool_size(&mut publisher) >= 8 * LARGE as u64);
    throughout.run(Release);

    let (start, mut next) = (Instant::now(), 8);
    while start.elapsed() < IDLE {
        publisher.run(Publish(next..next + 1, SMALL));
        throughout.run(Receive(next..next + 1, SMALL));
        next += 1;
        thread::sleep(IDLE_PERIOD);
    }

    let mut late = late.subscriber(&settings);
    late.run(Receive(next - 1..next, SMALL));
    // Larger than before, so that new segments differ from any that were given back.
    let (numbers, len) = (next..next + 12, LARGE + LARGE / 2);
    publisher.run(Publish(numbers.clone(), len));
    let mut subscribers = [throughout, late];
    for subscriber in &mut subscribers {
        subscriber.run(Keep(numbers.clone(), len));
    }
    assert!(pool_size(&mut publisher) >= 12 * len as u64);
    for subscriber in &mut subscribers {
        subscriber.run(Release);
        assert_eq!(subscriber.run(SubscriberCommand::Status)[0].missed, 0);
    }
}

/// Two device subscribers, one of each build, take turns to be first, and so to upload.
pub fn shared_upload(a: Side<'_>, b: Side<'_>) {
    let settings = Settings::new(KindName::Image);
    let mut publisher = a.publisher(&settings);
    let mut subscribers = [b.subscriber(&settings), a.in_domain(b.domain).subscriber(&settings)];
    for number in 0..10 {
        let len = if number < 6 { SMALL } else { LARGE };
        publisher.run(Publish(number..number + 1, len));
        for subscriber in &mut subscribers {
            subscriber.run(Keep(number..number + 1, len));
        }
        subscribers.reverse();
    }
    let uploads = subscribers.each_mut().map(|it| it.run(SubscriberCommand::Status)[0].uploads);
    assert_eq!(uploads, [5, 5], "each message is uploaded once, by the first to take it");

    // The survivor's loans of the other's copies outlive it.
    let [victim, mut survivor] = subscribers;
    victim.kill();
    publisher.run(Publish(10..12, SMALL));
    survivor.run(Receive(10..12, SMALL));
    survivor.run(Release);
}
