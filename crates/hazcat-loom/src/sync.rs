//! Loom's side of `hazcat-core`'s `sync` module.

use std::{
    cell::Cell,
    ops::Deref,
    rc::Rc,
    sync::atomic::Ordering::{self, Relaxed},
};

use loom::sync::atomic;
pub(crate) use loom::sync::atomic::fence;

/// Zeroed shared words. Loom's threads share one real thread, so an `Rc` will do, and unlike an
/// `Arc` of loom's it orders nothing.
#[derive(Clone)]
pub(crate) struct Words(Rc<[AtomicU64]>);

impl Words {
    pub(crate) fn writable(len: usize) -> Self {
        Self::new(len, false)
    }

    /// Words that readers would map read-only, where only relaxed loads are allowed.
    pub(crate) fn sealed(len: usize) -> Self {
        Self::new(len, true)
    }

    fn new(len: usize, sealed: bool) -> Self {
        let word = |_| AtomicU64 { sealed, ..AtomicU64::default() };
        Self((0..len).map(word).collect())
    }
}

impl Deref for Words {
    type Target = [AtomicU64];
    fn deref(&self) -> &[AtomicU64] {
        &self.0
    }
}

#[derive(Default)]
pub(crate) struct AtomicU64 {
    word: atomic::AtomicU64,
    /// Whether it may ever have been written.
    used: Cell<bool>,
    sealed: bool,
}

impl AtomicU64 {
    #[track_caller]
    pub(crate) fn load(&self, ordering: Ordering) -> u64 {
        assert!(!self.sealed || ordering == Relaxed, "{ordering:?} load of read-only memory");
        self.word.load(ordering)
    }

    #[track_caller]
    pub(crate) fn store(&self, value: u64, ordering: Ordering) {
        // No load can tell this zero from the first one, but loom would try both. Leaving it out
        // spares a factor of two for each word of an entry that a model does not use.
        if value != 0 || ordering != Relaxed || self.used.get() {
            (**self).store(value, ordering);
        }
    }
}

/// Every other operation is loom's own.
impl Deref for AtomicU64 {
    type Target = atomic::AtomicU64;
    fn deref(&self) -> &atomic::AtomicU64 {
        self.used.set(true);
        &self.word
    }
}
