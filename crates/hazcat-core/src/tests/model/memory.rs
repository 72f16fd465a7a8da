//! Which of a publisher's blocks must be out, and which a full pool may evict.

use std::collections::BTreeSet;

use super::{
    ledger::Ledger,
    process::node_name,
    script::TIGHT,
    state::{Event, Model, frame_id},
};
use crate::{EndpointStatus, Holder};

/// The size of the block for a frame id.
const METADATA: usize = 64;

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
        all.filter(move |&(s, m)| self.messages[m].publisher == p && !self.link(s, m).downloaded)
    }

    /// The messages whose blocks the publisher must have: first those that it may evict, oldest
    /// first, and then the rest.
    fn needed(&self, p: usize) -> (Vec<usize>, BTreeSet<usize>) {
        let from = &self.publishers[p];
        let mut retained = from.head.saturating_sub(from.spec.history);
        let mut fixed = self.downloading(p).unwrap_or(from.head);
        for (to, link) in self.readers(p).filter(|(_, link)| !link.downloaded) {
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
        let out: BTreeSet<_> = ledger.out.values().map(|block| block.message).collect();
        let (spare, kept) = self.needed(p);
        for message in spare.into_iter().chain(kept).filter(|&m| self.messages[m].len > 0) {
            assert!(out.contains(&message), "the block of message {message} was freed too soon");
        }

        // What else it has withdrawn is from its pool of downloads, which has the same limit.
        let from = &mut self.publishers[p];
        let losses = withdrawn - from.evicted;
        if losses > from.download_losses.0 {
            let is_downloaded = from.sent.iter().any(|&message| self.messages[message].downloaded);
            assert!(from.spec.tight && is_downloaded, "publisher {p} withdrew a message");
            from.download_losses = (losses, from.head);
            self.events.push(Event::DownloadsFull);
        }
    }

    /// After the publisher has taken back all that it can, no other block is out.
    pub(super) fn audit(&self, p: usize, ledger: &Ledger, status: &EndpointStatus) {
        let from = &self.publishers[p];
        let (spare, mut needed) = self.needed(p);
        needed.extend(spare);
        for block in ledger.out.values() {
            assert!(
                needed.contains(&block.message),
                "the block of message {} leaks",
                block.message
            );
        }
        assert_eq!(status.messages, from.sent.len() as u64, "the messages of publisher {p}");
        assert_eq!(status.copies.total(), from.downloads, "the copies of publisher {p}");

        let metadata = |message: usize| if frame_id(message).is_empty() { 0 } else { METADATA };
        let published = needed.iter().filter(|message| from.sent.contains(message));
        let own = ledger
            .out
            .values()
            .map(|block| block.size)
            .chain(published.map(|&m| metadata(m)))
            .sum();
        let downloads =
            (status.pool_used as usize).checked_sub(own).expect("`pool_used` is too low");

        // Once nobody needs a download, all that is left of them is their history.
        let by_host =
            |(s, m): (usize, usize)| self.messages[m].publisher == p && self.link(s, m).downloaded;
        let is_busy = from.head < from.sent.len() as u64
            || !self.flights.is_empty()
            || self.holds.keys().copied().any(by_host)
            || self.readers(p).any(|(to, link)| link.next < link.end || to.awaited.is_some());
        let downloaded = || from.sent.iter().rev().filter(|&&m| self.messages[m].downloaded);
        if !is_busy || downloaded().next().is_none() {
            let history = downloaded().take(from.spec.history as usize);
            let history =
                history.map(|&m| self.messages[m].len.next_multiple_of(256) + metadata(m)).sum();
            let is_right = downloads == history || (from.spec.tight && downloads < history);
            assert!(is_right, "publisher {p} has {downloads} bytes of downloads, not {history}");
        }
    }
}
