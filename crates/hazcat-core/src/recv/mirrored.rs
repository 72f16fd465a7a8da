//! Messages from a mirror: a publisher that `hazcat link` makes for one on another machine.
//!
//! A mirror's messages keep their original sequence numbers, and mirrors come and go with the
//! network. Only the subscriber outlasts every failure of a link, so it is the one that passes over
//! what it has had and counts what is missing.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::Link;
use crate::{
    marks::ORIGIN,
    os::Lock,
    queue::{Found, IS_HISTORY},
};

/// How many publishers without a mirror a subscriber remembers.
const REMEMBERED: usize = 4096;

/// For each original publisher, the sequence number that a subscriber expects next, or zero.
///
/// Only that subscriber's own thread uses the numbers, so they order nothing.
#[derive(Default)]
pub(crate) struct Expected(Lock<HashMap<u64, Arc<AtomicU64>>>);

pub(super) struct Mirrored {
    sequence: Arc<AtomicU64>,
    /// The position after the last message that was taken from this link, or passed over as known.
    position: u64,
}

impl Mirrored {
    /// `position` is where the link's reader starts.
    pub(super) fn of(link: &Link, position: u64) -> Option<Self> {
        let origin = link.offer.extensions.attributes.get(ORIGIN)?.parse().ok()?;
        let mut all = link.subscriber.expected.0.lock();
        if all.len() >= REMEMBERED {
            all.retain(|_, sequence| Arc::strong_count(sequence) > 1);
        }
        Some(Self { sequence: all.entry(origin).or_default().clone(), position })
    }

    /// Whether the subscriber has had this message, or has asked not to get it.
    pub(super) fn is_unwanted(&mut self, found: &Found, link: &Link) -> bool {
        let is_unwanted = match self.sequence.load(Relaxed) {
            0 => found.entry.published & IS_HISTORY != 0 && !link.subscriber.owner.wants_history,
            expected => found.entry.sequence < expected,
        };
        if is_unwanted {
            self.position = found.position + 1;
        }
        is_unwanted
    }

    /// Notes a message that has been taken, and counts those that never reached the mirror.
    pub(super) fn count(&mut self, found: &Found, link: &Link) {
        let sequence = found.entry.sequence;
        let expected = self.sequence.swap(sequence.saturating_add(1), Relaxed);
        // Those that were lost after the mirror have been counted like any publisher's.
        let counted = found.position.saturating_sub(self.position);
        self.position = found.position + 1;
        if expected > 0 {
            let missing = sequence.saturating_sub(expected).saturating_sub(counted);
            link.subscriber.counters.overtaken.add(missing);
        }
    }
}
