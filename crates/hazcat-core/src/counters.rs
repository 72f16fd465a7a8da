//! What endpoints count while they run. [`status`](crate::status) has the snapshots of it.

use std::sync::{
    Mutex,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{Copies, Missed, Refusal, os::lock};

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

/// The latest distinct refusals. Each is logged once, so a peer that keeps trying floods nothing.
#[derive(Default)]
pub(crate) struct Refusals(Mutex<Vec<Refusal>>);

impl Refusals {
    const KEPT: usize = 8;
    const REASON_BYTES: usize = 4096;

    /// Cuts a reason, which may show two layouts, so that several fit in one packet.
    pub(crate) fn shorten(reason: impl ToString) -> String {
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(Self::REASON_BYTES));
        reason
    }

    /// Returns whether this is news.
    pub(crate) fn note(&self, node: &str, reason: impl ToString) -> bool {
        let refusal = Refusal { node: node.into(), reason: Self::shorten(reason) };
        let mut kept = lock(&self.0);
        let is_new = !kept.contains(&refusal);
        if is_new {
            tracing::warn!(peer = ?refusal.node, reason = ?refusal.reason, "refused a peer");
            if kept.len() == Self::KEPT {
                kept.remove(0);
            }
            kept.push(refusal);
        }
        is_new
    }

    pub(crate) fn list(&self) -> Vec<Refusal> {
        lock(&self.0).clone()
    }
}
