//! What endpoints count while they run. [`status`](crate::status) has the snapshots of it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Copies, Missed, Refusal, link_events::Reporter, os::Lock};

/// A number with one writer at a time, which others may read at any time. Relaxed, since no
/// counter says anything of other memory.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn add(&self, more: u64) {
        self.set(self.get().saturating_add(more));
    }
}

/// An endpoint's live counters. Reading them takes no lock that the endpoint needs.
#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) messages: Counter,
    pub(crate) last_published: Counter,
    pub(crate) overtaken: Counter,
    pub(crate) withdrawn: Counter,
    pub(crate) unreadable: Counter,
    /// Copies and their bytes, by [`Direction`](crate::domain::Direction).
    pub(crate) copies: [[Counter; 2]; 3],
    pub(crate) pool_size: Counter,
    pub(crate) pool_used: Counter,
    /// Unlike the rest, this is changed from any thread.
    pub(crate) pending_fences: AtomicU64,
    pub(crate) refused: Refusals,
    pub(crate) link_events: Reporter,
}

impl Counters {
    pub(crate) fn missed(&self) -> Missed {
        let [overtaken, withdrawn, unreadable] =
            [&self.overtaken, &self.withdrawn, &self.unreadable].map(Counter::get);
        Missed { overtaken, withdrawn, unreadable }
    }

    pub(crate) fn copies(&self) -> Copies {
        let [[uploads, upload_bytes], [downloads, download_bytes], [direct, direct_bytes]] =
            self.copies.each_ref().map(|pair| pair.each_ref().map(Counter::get));
        Copies { uploads, upload_bytes, downloads, download_bytes, direct, direct_bytes }
    }
}

/// The latest distinct refusals. A peer that keeps trying adds nothing to them.
#[derive(Default)]
pub(crate) struct Refusals(Lock<Vec<Refusal>>);

impl Refusals {
    const KEPT: usize = 8;
    const REASON_BYTES: usize = 4096;

    /// Cuts a reason, which may show two layouts, so that several fit in one packet.
    pub(crate) fn shorten(reason: impl ToString) -> String {
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(Self::REASON_BYTES));
        reason
    }

    /// Returns the refusal if it is new, for the caller to log.
    pub(crate) fn add(&self, node: &str, reason: impl ToString) -> Option<Refusal> {
        let refusal = Refusal { node: node.into(), reason: Self::shorten(reason) };
        let mut kept = self.0.lock();
        if kept.contains(&refusal) {
            return None;
        }
        if kept.len() == Self::KEPT {
            kept.remove(0);
        }
        kept.push(refusal.clone());
        Some(refusal)
    }

    pub(crate) fn list(&self) -> Vec<Refusal> {
        self.0.lock().clone()
    }
}
