//! A queue whose one consumer never waits.

use std::sync::atomic::{
    AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

use crossbeam_queue::SegQueue;

use crate::os::Lock;

/// Crossbeam's queue, made safe for real-time threads.
///
/// That queue spins while another thread is halfway through a push, which would be for ever if the
/// spinner had preempted that thread. So pushers take turns, and `pop` asks only for what is
/// completely pushed.
pub(crate) struct Mailbox<T> {
    queue: SegQueue<T>,
    pushing: Lock<()>,
    /// Items that are completely pushed, and not popped.
    len: AtomicUsize,
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self { queue: SegQueue::new(), pushing: Lock::new(()), len: AtomicUsize::new(0) }
    }
}

impl<T> Mailbox<T> {
    pub(crate) fn push(&self, item: T) {
        let _turn = self.pushing.lock();
        self.queue.push(item);
        // Release: pairs with `len`, so that whoever counts the item finds it in the queue.
        self.len.fetch_add(1, Release);
    }

    /// For one thread at a time.
    pub(crate) fn pop(&self) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        // Relaxed: the queue orders the item itself.
        self.len.fetch_sub(1, Relaxed);
        self.queue.pop()
    }

    pub(crate) fn len(&self) -> usize {
        // Acquire: pairs with `push`.
        self.len.load(Acquire)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
