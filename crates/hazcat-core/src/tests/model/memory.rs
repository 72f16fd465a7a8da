//! Which of a publisher's blocks must be out, and which a full pool may evict.

use std::collections::BTreeSet;

use super::{
    ledger::{AHEAD, Ledger},
    process::node_name,
    script::TIGHT,
    state::{Event, Model, frame_id},
};
use crate::{EndpointStatus, Holder};

/// The size of the block for a frame id.
const NOTE: usize = 64;

impl Model {
    /// Each subscriber that holds one of the publisher's own blocks, with the message.
    fn holders(&self, p: usize) -> impl Iterator<Item = (usize, usize)> {
        let is_original =
            |&(s, m): &(usize, usize)| !self.link(s, m).copied || self.messages[m].len == 0;
        let loans = self.holds.keys().copied().filter(is_original);
        let awaited =
            self.subscribers.iter().enumerate().filter_map(|(s, to)| Some((s, to.awaited?)));
        let copying =
            self.flights.iter().filter_map(|flight| Some((flight.copier?, flight.message)));
        let all = loans.chain(awaited).chain(copying);
        all.filter(move |&(s, m)| self.messages[m].publisher == p && !self.link(s, m).mirrored)
    }

    /// The messages whose blocks the publisher must have: first those that it may evict, oldest
    /// first, and then the rest.
    fn needed(&self, p: usize) -> (Vec<usize>, BTreeSet<usize>) {
        let from = &self.publishers[p];
        let mut retained = from.head.saturating_sub(from.spec.history);
        let mut fixed = self.downloading(p).unwrap_or(from.head);
        for (to, link) in self.readers(p).filter(|(_, link)| !link.mirrored) {
            retained = retained.min(link.next.max(from.head.saturating_sub(to.spec.depth)));
            fixed = fixed.min(if link.lossless { link.next } else { u64::MAX });
        }
        let (retained, fixed) = (retained.min(fixed) as usize, fixed as usize);
        let is_there = |message: &usize| !self.messages[*message].evicted;
        let mut kept: BTreeSet<_> = from.sent[fixed..].iter().copied().filter(is_there).collect();
        kept.extend(from.drafts.iter().copied().chain(self.holders(p).map(|(_, message)| message)));
        let spare = from.sent[retained..fixed].iter().copied().filter(is_there);
        (spare.filter(|message| !kept.contains(message)).collect(), kept)
    }

    /// Judges a loan of `len` bytes, which evicted so many messages, and failed if there are `holders`.
    pub(super) fn loan(
        &mut self,
        (p, len): (usize, usize),
        evicted: u64,
        holders: Option<&[Holder]>,
        ledger: &Ledger,
    ) {
        if evicted == 0 && holders.is_none() {
            return;
        }
        // A block is rounded up to at most this.
        let len = len.next_multiple_of(256);
        let size: usize = ledger.segments.iter().map(|(_, len)| len).sum();
        assert!(
            self.publishers[p].spec.tight && size + len > TIGHT,
            "publisher {p} could have grown"
        );
        let (spare, _) = self.needed(p);
        assert!(evicted as usize <= spare.len(), "publisher {p} evicted more than {spare:?}");
        for &message in &spare[..evicted as usize] {
            self.messages[message].evicted = true;
            self.events.push(Event::Evicted);
        }
        self.publishers[p].evicted += evicted;

        let Some(holders) = holders else { return };
        let could_fit = ledger.segments.iter().any(|&(_, segment)| segment >= len);
        assert!(
            evicted as usize == spare.len() || !could_fit,
            "publisher {p} did not evict {spare:?}"
        );
        for (s, _) in self.holders(p) {
            let node = node_name(self.subscribers[s].process);
            assert!(holders.iter().any(|holder| holder.node == node), "{holders:?} omits {node}");
        }
        self.events.push(Event::PoolFull);
    }

    /// No block that anyone needs has been freed.
    pub(super) fn check_blocks(&mut self, p: usize, ledger: &Ledger, withdrawn: u64) {
        assert!(ledger.faults.is_empty(), "publisher {p}: {:?}", ledger.faults);
        let ahead = ledger.out.values().filter(|line| line.message == AHEAD).count();
        assert!(ahead <= 1, "publisher {p} has taken {ahead} blocks for no loan");
        let out: BTreeSet<_> = ledger.out.values().map(|line| line.message).collect();
        let (spare, kept) = self.needed(p);
        for message in spare.into_iter().chain(kept).filter(|&m| self.messages[m].len > 0) {
            assert!(out.contains(&message), "the block of message {message} was freed too soon");
        }

        // What else it has withdrawn is from its pool of downloads, which has the same limit.
        let from = &mut self.publishers[p];
        let losses = withdrawn - from.evicted;
        if losses > from.mirror_losses.0 {
            let is_mirrored = from.sent.iter().any(|&message| self.messages[message].mirrored);
            assert!(from.spec.tight && is_mirrored, "publisher {p} withdrew a message");
            from.mirror_losses = (losses, from.head);
            self.events.push(Event::MirrorFull);
        }
    }

    /// After the publisher has taken back all that it can, no other block is out.
    pub(super) fn audit(&self, p: usize, ledger: &Ledger, status: &EndpointStatus) {
        let from = &self.publishers[p];
        let (spare, mut needed) = self.needed(p);
        needed.extend(spare);
        for line in ledger.out.values() {
            assert!(needed.contains(&line.message), "the block of message {} leaks", line.message);
        }
        assert_eq!(status.messages, from.sent.len() as u64, "the messages of publisher {p}");
        assert_eq!(status.copies.total(), from.downloads, "the copies of publisher {p}");

        let note = |message: usize| if frame_id(message).is_empty() { 0 } else { NOTE };
        let published = needed.iter().filter(|message| from.sent.contains(message));
        let own =
            ledger.out.values().map(|line| line.size).chain(published.map(|&m| note(m))).sum();
        let downloads =
            (status.pool_used as usize).checked_sub(own).expect("`pool_used` is too low");

        // Once nobody needs a download, all that is left of them is their history.
        let by_host =
            |(s, m): (usize, usize)| self.messages[m].publisher == p && self.link(s, m).mirrored;
        let is_busy = from.head < from.sent.len() as u64
            || !self.flights.is_empty()
            || self.holds.keys().copied().any(by_host)
            || self.readers(p).any(|(to, link)| link.next < link.end || to.awaited.is_some());
        let mirrored = || from.sent.iter().rev().filter(|&&m| self.messages[m].mirrored);
        if !is_busy || mirrored().next().is_none() {
            let history = mirrored().take(from.spec.history as usize);
            let history =
                history.map(|&m| self.messages[m].len.next_multiple_of(256) + note(m)).sum();
            let is_right = downloads == history || (from.spec.tight && downloads < history);
            assert!(is_right, "publisher {p} has {downloads} bytes of downloads, not {history}");
        }
    }
}
