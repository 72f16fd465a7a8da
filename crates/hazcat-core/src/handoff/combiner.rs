//! Work that any thread may ask for, that one does at a time, and that none waits for.
//!
//! This module depends on [`crate::sync`] alone, so that loom can run it as it is.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::sync::AtomicU64;

/// Counts the requests that have not been served. The thread whose request is the first serves all
/// that come until the count is zero again.
#[derive(Default)]
pub(crate) struct Combiner(AtomicU64);

impl Combiner {
    /// Returns whether the caller must [`serve`](Self::serve). If not, the thread that is serving
    /// does the work once more, and sees all that the caller has done so far.
    #[must_use]
    pub(crate) fn request(&self) -> bool {
        // AcqRel: pairs with `serve`. It releases what this request is about, and acquires what the
        // last thread to serve has done.
        self.0.fetch_add(1, AcqRel) == 0
    }

    /// Does the work until no request has come since it last began.
    pub(crate) fn serve(&self, mut work: impl FnMut()) {
        let mut requests = 1;
        while requests > 0 {
            work();
            // AcqRel: pairs with `request`.
            requests = self.0.fetch_sub(requests, AcqRel) - requests;
        }
    }

    /// Whether some thread is serving. Relaxed: callers only wait for its system calls to be made.
    pub(crate) fn is_busy(&self) -> bool {
        self.0.load(Relaxed) > 0
    }
}
