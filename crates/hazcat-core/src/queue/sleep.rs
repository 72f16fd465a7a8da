//! How one side of a queue learns that the other is about to sleep.
//!
//! The sleeper changes a shared count, fences, and looks at the queue once more. The other side
//! changes the queue, fences, and reads the count. At least one sees what the other did, so no
//! wake-up is lost, and no system call is made unless somebody may be asleep.

use std::sync::atomic::{
    Ordering::{Relaxed, SeqCst},
    compiler_fence,
};

use crate::sync::{AtomicU64, Words, fence};

/// The shared word that changes before each sleep. Any number of sleepers may use one.
#[derive(Clone)]
pub(crate) struct SleepCount {
    words: Words,
    index: usize,
}

impl SleepCount {
    /// `index` is within `words`.
    pub(crate) fn new(words: Words, index: usize) -> Self {
        Self { words, index }
    }

    /// Asks to be woken by the next change. Look once more after this, and only then sleep.
    pub(crate) fn announce(&self) {
        self.words[self.index].fetch_add(1, Relaxed);
        // SeqCst: pairs with the fence in `Changed::now`.
        fence(SeqCst);
    }
}

/// Proof that this thread's changes to a queue are ordered before its look at the sleepers.
pub(crate) struct Changed(());

impl Changed {
    #[inline(always)]
    pub(crate) fn now() -> Self {
        // SeqCst: pairs with the fence in `SleepCount::announce`.
        fence(SeqCst);
        Self(())
    }

    /// Like `now`, for a thread that has released a `Lock` since its changes.
    #[inline(always)]
    pub(crate) fn after_unlock() -> Self {
        if cfg!(target_arch = "x86_64") {
            // SeqCst: the release was a locked instruction, which is all that a fence is there.
            compiler_fence(SeqCst);
            return Self(());
        }
        Self::now()
    }
}

/// A sleep count as the waking side sees it.
pub(crate) struct Sleepers {
    count: SleepCount,
    /// The count at the last wake-up.
    woken: AtomicU64,
}

impl Sleepers {
    pub(crate) fn new(count: SleepCount) -> Self {
        Self { count, woken: AtomicU64::default() }
    }

    /// Whether the caller must wake them. It is true once for each sleep.
    ///
    /// Several threads may ask at once, and `woken` is relaxed. One that finds the count handled
    /// leaves the waking to the other: the sleeper announces again before it sleeps again.
    #[inline(always)]
    pub(crate) fn need_waking(&self, _: &Changed) -> bool {
        let count = self.count.words[self.count.index].load(Relaxed);
        self.woken.load(Relaxed) != count && self.woken.swap(count, Relaxed) != count
    }
}
