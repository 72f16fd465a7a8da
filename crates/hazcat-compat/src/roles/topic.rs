//! A publisher and a subscriber.

use std::{collections::HashMap, ops::Range};

use hazcat::{Node, monotonic_now};
use serde::{Deserialize, Serialize};

use super::{
    FOREVER,
    counters::{self, Counters},
};
use crate::{
    channel::Channel,
    content::{self, Content, KindName},
    memory::Memory,
    peer::{Command, eventually},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub topic: String,
    pub kind: KindName,
    pub history: usize,
    pub depth: usize,
    pub lossless: bool,
}

impl Settings {
    pub fn new(kind: KindName) -> Self {
        Self { topic: "/topic".into(), kind, history: 0, depth: 16, lossless: false }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum PublisherCommand {
    /// Publishes the messages with these numbers and this length, and flushes.
    Publish(Range<u64>, usize),
    /// Fills a loan with this number and length, which the next `Publish` sends first.
    Prepare(u64, usize),
    AwaitSubscribers(usize),
    /// Answers with its own counters.
    Status,
    /// Answers with those of the subscribers.
    Survey,
}

impl Command for PublisherCommand {
    type Answer = Vec<Counters>;
}

pub fn publisher<T: Content + ?Sized, D: Memory>(
    node: &Node,
    domain: &D,
    settings: &Settings,
    channel: Channel,
) {
    let builder = node.publisher::<T>(&settings.topic).domain(domain).history(settings.history);
    let builder = if settings.lossless { builder.lossless(FOREVER) } else { builder };
    let mut publisher = builder.build().unwrap();
    let mut prepared = None;
    channel.serve(|command| {
        match command {
            PublisherCommand::Prepare(number, len) => {
                content::fill(domain, prepared.insert(T::loan(&mut publisher, len)), number);
            }
            PublisherCommand::Publish(numbers, len) => {
                if let Some(loan) = prepared.take() {
                    publisher.publish(loan).unwrap();
                }
                for number in numbers {
                    let mut loan = T::loan(&mut publisher, len);
                    content::fill(domain, &mut loan, number);
                    publisher.publish(loan).unwrap();
                }
                publisher.flush().unwrap();
            }
            PublisherCommand::AwaitSubscribers(count) => {
                eventually("it has that many subscribers", || {
                    publisher.subscriber_count() == count
                });
            }
            PublisherCommand::Status => return vec![Counters::from(&publisher.status())],
            PublisherCommand::Survey => return counters::survey(node, "subscriber"),
        }
        Vec::new()
    });
}

#[derive(Debug, Serialize, Deserialize)]
pub enum SubscriberCommand {
    /// Receives exactly the messages with these numbers and this length.
    Receive(Range<u64>, usize),
    /// The same, and keeps their loans.
    Keep(Range<u64>, usize),
    /// Verifies the kept loans again, and drops them.
    Release,
    AwaitPublishers(usize),
    /// Answers with its own counters.
    Status,
    /// Answers with those of the publishers.
    Survey,
}

impl Command for SubscriberCommand {
    type Answer = Vec<Counters>;
}

pub fn subscriber<T: Content + ?Sized, D: Memory>(
    node: &Node,
    domain: &D,
    settings: &Settings,
    channel: Channel,
) {
    let builder = node.subscriber::<T>(&settings.topic).domain(domain).depth(settings.depth);
    let builder = if settings.lossless { builder.lossless() } else { builder };
    let mut subscriber = builder.link_timeout(FOREVER).build().unwrap();
    let mut kept = Vec::new();
    // For each publisher, the difference between its sequence numbers and the messages' numbers.
    let mut offsets = HashMap::new();
    channel.serve(|command| {
        let keeps = matches!(command, SubscriberCommand::Keep(..));
        match command {
            SubscriberCommand::Receive(numbers, len) | SubscriberCommand::Keep(numbers, len) => {
                for number in numbers {
                    let loan = subscriber.recv().unwrap();
                    content::verify(domain, &loan, number, len);
                    let header = loan.header();
                    let offset = header.sequence().wrapping_sub(number);
                    assert_eq!(*offsets.entry(header.publisher()).or_insert(offset), offset);
                    let now = monotonic_now();
                    assert!((now.saturating_sub(FOREVER)..=now).contains(&header.published()));
                    if keeps {
                        kept.push((loan, number, len));
                    }
                }
            }
            SubscriberCommand::Release => {
                for (loan, number, len) in kept.drain(..) {
                    content::verify(domain, &loan, number, len);
                }
            }
            SubscriberCommand::AwaitPublishers(count) => {
                eventually("it has that many publishers", || {
                    assert!(subscriber.try_recv().unwrap().is_none(), "a message too many came");
                    subscriber.publisher_count() == count
                });
            }
            SubscriberCommand::Status => return vec![Counters::from(&subscriber.status())],
            SubscriberCommand::Survey => return counters::survey(node, "publisher"),
        }
        Vec::new()
    });
}
