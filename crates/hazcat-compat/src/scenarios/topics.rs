//! Delivery on topics: meeting, history, waiting, deaths and counters.

use super::{LARGE, SMALL};
use crate::{
    content::KindName,
    memory::DomainName::{Host, Sim},
    peer::{Side, eventually},
    roles::Role,
    roles::topic::{
        PublisherCommand::{self, AwaitSubscribers, Prepare, Publish},
        Settings,
        SubscriberCommand::{self, AwaitPublishers, Keep, Receive, Release},
    },
};

const KINDS: [KindName; 4] = [KindName::Pose, KindName::Bytes, KindName::Image, KindName::Cdr];

pub fn publisher_first(a: Side<'_>, b: Side<'_>) {
    exchange(a, b, true);
}

pub fn subscriber_first(a: Side<'_>, b: Side<'_>) {
    exchange(a, b, false);
}

/// Sends enough messages of each kind for the ring to wrap and for blocks to be reused, while the
/// subscriber keeps the first ones.
fn exchange(a: Side<'_>, b: Side<'_>, is_publisher_first: bool) {
    for kind in KINDS {
        let settings = Settings::new(kind);
        let early = is_publisher_first.then(|| a.publisher(&settings));
        let mut subscriber = b.subscriber(&settings);
        let mut publisher = early.unwrap_or_else(|| a.publisher(&settings));
        publisher.run(Publish(0..2, SMALL));
        subscriber.run(Keep(0..2, SMALL));
        for first in (2..98).step_by(16) {
            publisher.run(Publish(first..first + 16, SMALL));
            subscriber.run(Receive(first..first + 16, SMALL));
        }
        publisher.run(Publish(98..100, LARGE));
        subscriber.run(Receive(98..100, LARGE));
        subscriber.run(Release);
        drop(publisher);
        subscriber.run(AwaitPublishers(0));
        let status = subscriber.run(SubscriberCommand::Status).remove(0);
        assert_eq!((status.messages, status.missed), (100, 0));
    }
}

/// A subscriber of the other build joins between a loan and its publishing, and later leaves.
pub fn serialised_bodies(a: Side<'_>, b: Side<'_>) {
    let settings = Settings::new(KindName::Cdr);
    let (mut publisher, mut own) =
        (a.publisher(&settings), a.in_domain(b.domain).subscriber(&settings));
    publisher.run(Publish(0..3, SMALL));
    publisher.run(Prepare(3, SMALL));
    let mut other = b.subscriber(&settings);
    publisher.run(Publish(4..8, SMALL));
    other.run(Receive(3..8, SMALL));
    drop(other);
    publisher.run(AwaitSubscribers(1));
    publisher.run(Publish(8..12, SMALL));
    own.run(Receive(0..12, SMALL));
}

/// A subscriber of the other build joins a publisher of dma-bufs, and later leaves.
pub fn dma_bufs(a: Side<'_>, b: Side<'_>) {
    let settings = Settings::new(KindName::Bytes);
    let mut publisher = a.spawn::<PublisherCommand>(Role::DmaBufPublisher(settings.clone()));
    let mut own = a.subscriber(&settings);
    publisher.run(Publish(0..3, LARGE));
    let mut other = b.subscriber(&settings);
    own.run(Receive(0..3, LARGE));
    publisher.run(Publish(3..9, LARGE));
    other.run(Receive(3..9, LARGE));
    drop(other);
    publisher.run(Publish(9..12, LARGE));
    own.run(Receive(3..12, LARGE));
}

pub fn history(a: Side<'_>, b: Side<'_>) {
    for kind in KINDS {
        let settings = Settings { history: 3, ..Settings::new(kind) };
        let mut publisher = a.publisher(&settings);
        publisher.run(Publish(0..5, SMALL));
        let mut subscriber = b.subscriber(&settings);
        subscriber.run(Receive(2..5, SMALL));
        // A deep subscriber makes the ring widen under the first one.
        let mut deep = b.subscriber(&Settings { depth: 100, ..settings });
        publisher.run(Publish(5..15, SMALL));
        subscriber.run(Receive(5..15, SMALL));
        publisher.run(Publish(15..80, SMALL));
        deep.run(Receive(2..80, SMALL));
        subscriber.run(Receive(64..80, SMALL));
    }
}

/// Each message is the only event that can wake the subscribers, of which one is of each build.
pub fn sleeping_subscribers(a: Side<'_>, b: Side<'_>) {
    let settings = Settings::new(KindName::Image);
    // This one sleeps before it has a publisher.
    let mut early = b.subscriber(&settings);
    early.start(Receive(0..1, SMALL));
    early.wait_until_blocked();
    let mut publisher = a.publisher(&settings);
    publisher.run(Publish(0..1, SMALL));
    early.finish();

    let mut all = [early, b.subscriber(&settings), a.in_domain(b.domain).subscriber(&settings)];
    for number in 1..12 {
        for subscriber in &mut all {
            subscriber.start(Receive(number..number + 1, SMALL));
            subscriber.wait_until_blocked();
        }
        publisher.run(Publish(number..number + 1, SMALL));
        for subscriber in &mut all {
            subscriber.finish();
        }
    }
}

/// The publisher sleeps on a full queue, and each take must wake it.
pub fn lossless(a: Side<'_>, b: Side<'_>) {
    let settings = Settings { depth: 2, lossless: true, ..Settings::new(KindName::Bytes) };
    let (mut publisher, mut subscriber) = (a.publisher(&settings), b.subscriber(&settings));
    publisher.start(Publish(0..100, SMALL));
    for number in 0..10 {
        publisher.wait_until_blocked();
        subscriber.run(Receive(number..number + 1, SMALL));
    }
    subscriber.run(Receive(10..100, SMALL));
    publisher.finish();
    assert_eq!(subscriber.run(SubscriberCommand::Status)[0].missed, 0);
}

/// Its messages stay readable, whether taken or not, and a successor is linked.
pub fn killed_publisher(a: Side<'_>, b: Side<'_>) {
    let settings = Settings::new(KindName::Image);
    let (mut publisher, mut subscriber) = (a.publisher(&settings), b.subscriber(&settings));
    publisher.run(Publish(0..4, SMALL));
    subscriber.run(Keep(0..2, SMALL));
    publisher.kill();
    subscriber.run(Receive(2..4, SMALL));
    subscriber.run(AwaitPublishers(0));
    let mut successor = a.publisher(&settings);
    successor.run(Publish(4..8, SMALL));
    subscriber.run(Receive(4..8, SMALL));
    subscriber.run(Release);
}

/// Its death frees a publisher that waits for it, and a successor is linked.
pub fn killed_subscriber(a: Side<'_>, b: Side<'_>) {
    let settings = Settings { depth: 2, lossless: true, ..Settings::new(KindName::Image) };
    let (mut publisher, mut subscriber) = (a.publisher(&settings), b.subscriber(&settings));
    publisher.start(Publish(0..20, SMALL));
    subscriber.run(Keep(0..2, SMALL));
    publisher.wait_until_blocked();
    subscriber.kill();
    publisher.finish();
    publisher.run(AwaitSubscribers(0));
    let mut successor = b.subscriber(&settings);
    publisher.run(Publish(20..22, SMALL));
    successor.run(Receive(20..22, SMALL));
}

/// Each side's survey shows what the other reports of itself, and that is what has happened.
pub fn survey(a: Side<'_>, b: Side<'_>) {
    let settings = Settings { history: 2, depth: 3, ..Settings::new(KindName::Image) };
    let (mut publisher, mut subscriber) = (a.publisher(&settings), b.subscriber(&settings));
    for number in 0..5 {
        publisher.run(Publish(number..number + 1, SMALL));
    }
    subscriber.run(Keep(2..5, SMALL));
    eventually("the publisher is surveyed as it is", || {
        subscriber.run(SubscriberCommand::Survey) == publisher.run(PublisherCommand::Status)
    });
    eventually("the subscriber is surveyed as it is", || {
        publisher.run(PublisherCommand::Survey) == subscriber.run(SubscriberCommand::Status)
    });

    let sent = publisher.run(PublisherCommand::Status).remove(0);
    let downloads = if (a.domain, b.domain) == (Sim, Host) { 5 } else { 0 };
    assert_eq!((sent.is_publisher, sent.depth, sent.messages), (true, 2, 5));
    assert_eq!((sent.downloads, sent.download_bytes), (downloads, downloads * SMALL as u64));
    let received = subscriber.run(SubscriberCommand::Status).remove(0);
    let uploads = if (a.domain, b.domain) == (Host, Sim) { 3 } else { 0 };
    assert_eq!((received.is_publisher, received.depth, received.messages), (false, 3, 3));
    assert_eq!((received.overtaken, received.missed, received.holds), (2, 2, 3));
    assert_eq!((received.uploads, received.upload_bytes), (uploads, uploads * SMALL as u64));
    assert_eq!((sent.topic, sent.message_type), (received.topic, received.message_type));
}
