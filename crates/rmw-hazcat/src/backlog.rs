//! Messages that have left Hazcat's queues, and that ROS has yet to take.
//!
//! ROS asks whether an entity has messages, and how many, without taking any. And its depth holds for
//! all publishers together, where Hazcat's holds for each. So loans wait here.

use std::{
    collections::VecDeque,
    time::{Duration, SystemTime},
};

use hazcat::{ErrorKind, Header, limits};

use crate::error::warn;

/// The hold limit of each endpoint, which keeps a link's shared words within one page.
pub(crate) const HOLDS: usize = 448;
/// The rest of those are for loans that the user has.
const MOST: usize = HOLDS - 64;
/// A held message cannot be evicted, so a slow reader must not hold much of its publisher's pool.
const MOST_BYTES: usize = 256 << 20;

pub(crate) struct Backlog<T> {
    /// Each with the bytes of its body.
    items: VecDeque<(T, usize)>,
    bytes: usize,
    /// With more than this, the oldest is dropped.
    depth: usize,
    /// How many of the items no listener has been told of.
    untold: usize,
    /// Whether it takes no more until ROS has, so that the endpoint's descriptor says nothing.
    pub(crate) is_paused: bool,
    has_warned: bool,
}

/// What one `fill` did.
#[derive(Default)]
pub(crate) struct Filled {
    /// Whether those who wait for the entity need to know.
    pub(crate) has_changed: bool,
    pub(crate) dropped: usize,
    /// Whether nothing more was there.
    pub(crate) is_complete: bool,
}

/// What an endpoint gave.
pub(crate) enum Next<T> {
    Item(T, usize),
    /// Something that is not for ROS.
    Skipped,
    Nothing,
}

impl<T> Backlog<T> {
    pub(crate) fn new(depth: usize) -> Self {
        Self {
            items: VecDeque::new(),
            bytes: 0,
            depth,
            untold: 0,
            is_paused: false,
            has_warned: false,
        }
    }

    /// Takes what `next` gives. `name` is the topic's or the service's.
    pub(crate) fn fill(
        &mut self,
        name: &str,
        mut next: impl FnMut() -> hazcat::Result<Next<T>>,
    ) -> Filled {
        let (mut filled, was_paused) = (Filled::default(), self.is_paused);
        // Bounded, so that a publisher that never rests cannot keep this thread here.
        for _ in 0..2 * limits::DEPTH {
            let is_full = self.items.len() >= MOST || self.bytes >= MOST_BYTES;
            self.is_paused = is_full && self.items.len() < self.depth;
            match if self.is_paused { break } else { next() } {
                Ok(Next::Item(item, bytes)) => {
                    self.items.push_back((item, bytes));
                    (self.bytes, self.untold) = (self.bytes + bytes, self.untold + 1);
                    filled.has_changed = true;
                    if self.items.len() > self.depth {
                        self.pop();
                        filled.dropped += 1;
                    }
                }
                Ok(Next::Skipped) => {}
                Ok(Next::Nothing) => {
                    filled.is_complete = true;
                    break;
                }
                Err(error) => {
                    // These would come again at once.
                    let lasting = [ErrorKind::TooManyHolds, ErrorKind::ShutDown, ErrorKind::Forked];
                    self.is_paused = lasting.contains(&error.kind());
                    if !std::mem::replace(&mut self.has_warned, true) {
                        warn(format_args!(
                            "{name}: {error}. Later problems with it are not logged"
                        ));
                    }
                    break;
                }
            }
        }
        filled.has_changed |= was_paused != self.is_paused;
        filled
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let (item, bytes) = self.items.pop_front()?;
        self.bytes -= bytes;
        self.untold = self.untold.min(self.items.len());
        Some(item)
    }

    /// Drops the oldest items, which makes room for more.
    pub(crate) fn discard(&mut self, count: usize) {
        (0..count).for_each(|_| drop(self.pop()));
        self.is_paused = false;
    }

    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    pub(crate) fn first(&self) -> Option<&T> {
        self.items.front().map(|(item, _)| item)
    }

    pub(crate) fn take_untold(&mut self) -> usize {
        std::mem::take(&mut self.untold)
    }
}

/// When a message was sent and when it was received, in nanoseconds of the system's time.
#[derive(Clone, Copy)]
pub(crate) struct Times {
    pub(crate) sent: i64,
    pub(crate) received: i64,
}

impl Times {
    pub(crate) fn of(header: &Header) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let [sent, received] =
            [now.saturating_sub(header.age()), now].map(|it: Duration| it.as_nanos() as i64);
        Self { sent, received }
    }
}
