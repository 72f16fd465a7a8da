//! How a sender wakes the readers that sleep.
//!
//! All readers of a queue watch one eventfd, and announce their sleep in one shared word. Both come
//! with the link. So a publish reads one word and makes at most one system call, however many
//! readers there are, and a reader's first sleep needs nothing from the sender's process.

use std::{
    os::fd::OwnedFd,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crate::{
    Result,
    os::{
        Lock,
        event::Event,
        memory::{Peers, Words},
    },
    queue::{Changed, Page, SleepCount, Sleepers},
    wire::LinkOffer,
};

const COUNTS_PER_PAGE: usize = LinkOffer::SLEEP_PAGE_WORDS / LinkOffer::SLEEP_COUNT_STRIDE;

/// Hands out the sleep counts of one node. Many share a page, which saves descriptors and mappings.
#[derive(Default)]
pub(crate) struct SleepPages(Lock<(Weak<SleepPage>, usize)>);

pub(super) struct SleepPage {
    words: Words,
    pub(super) fd: Arc<OwnedFd>,
}

impl SleepPages {
    /// A page, and the index of a count on it that was never used.
    fn next(&self, node: u64) -> Result<(Arc<SleepPage>, usize)> {
        let (page, index) = {
            let (page, used) = &mut *self.0.lock();
            *used += 1;
            (page.clone(), *used - 1)
        };
        if let Some(page) = page.upgrade().filter(|_| index < COUNTS_PER_PAGE) {
            return Ok((page, index));
        }
        let len = LinkOffer::SLEEP_PAGE_WORDS;
        let (words, fd) = Words::create(("hazcat-sleep", node), len, len, Peers::Write)?;
        let page = Arc::new(SleepPage { words, fd });
        *self.0.lock() = (Arc::downgrade(&page), 1);
        Ok((page, 0))
    }
}

pub(super) struct Waker {
    /// The page of its sleep count, that count's index, and its event: what a link is sent.
    pub(super) page: Arc<SleepPage>,
    pub(super) index: u8,
    pub(super) event: Event,
    sleepers: Sleepers,
    /// Readers of the first release, each of which sends an event of its own. The list is replaced
    /// and never changed, so that it is used without its lock.
    own_events: Lock<Arc<[Arc<OwnEvent>]>>,
    /// Relaxed: see `add_own_event`.
    has_own_events: AtomicBool,
}

struct OwnEvent {
    receiver: u64,
    event: Event,
    sleepers: Sleepers,
}

impl Waker {
    pub(super) fn new(pages: &SleepPages, node: u64) -> Result<Self> {
        let (event, (page, index)) = (Event::new()?, pages.next(node)?);
        let count = SleepCount::new(page.words.clone(), index * LinkOffer::SLEEP_COUNT_STRIDE);
        let sleepers = Sleepers::new(count);
        let (own_events, has_own_events) = <_>::default();
        Ok(Self { page, index: index as u8, event, sleepers, own_events, has_own_events })
    }

    /// To be called after the ring has changed, and without the sender's lock.
    #[inline(always)]
    pub(super) fn wake(&self, changed: &Changed) {
        if self.sleepers.need_waking(changed) {
            self.event.notify();
        }
        if self.has_own_events.load(Relaxed) {
            self.wake_own_events(changed);
        }
    }

    #[inline(never)]
    fn wake_own_events(&self, changed: &Changed) {
        let readers = self.own_events.lock().clone();
        for reader in readers.iter().filter(|reader| reader.sleepers.need_waking(changed)) {
            reader.event.notify();
        }
    }

    /// The caller must then notify the event, as its reader may have slept through a publish. That
    /// reader fences before it looks again, so it sees any publish that has not seen this.
    pub(super) fn add_own_event(
        &self,
        receiver: u64,
        page: &Page,
        event: Event,
    ) -> impl Sized + use<> {
        let sleepers = Sleepers::new(page.sleep_count());
        self.replace_own_event(receiver, Some(Arc::new(OwnEvent { receiver, event, sleepers })))
    }

    pub(super) fn remove_own_event(&self, receiver: u64) -> impl Sized + use<> {
        self.replace_own_event(receiver, None)
    }

    /// Callers take turns. Returns the old list, for them to drop when they hold no lock.
    fn replace_own_event(&self, receiver: u64, new: Option<Arc<OwnEvent>>) -> Arc<[Arc<OwnEvent>]> {
        let old = self.own_events.lock().clone();
        let others = old.iter().filter(|reader| reader.receiver != receiver).cloned();
        let list: Arc<[_]> = others.chain(new).collect();
        let has_any = !list.is_empty();
        *self.own_events.lock() = list;
        self.has_own_events.store(has_any, Relaxed);
        old
    }
}
