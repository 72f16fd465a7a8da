//! What a child of `fork` inherits, and how it is disarmed.
//!
//! End of file is the only sign of death, so a child must not keep its parent's sockets open. Nor
//! may it release the parent's holds, or take a lock that a thread of the parent had.

use std::{
    cell::RefCell,
    io,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    sync::{
        Mutex, MutexGuard, Once,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use super::lock;
use crate::{Error, Result};

/// How many forks lie between the first process and this one. Relaxed throughout: it changes only
/// in a new child, which has one thread.
static GENERATION: AtomicU32 = AtomicU32::new(0);
static SOCKETS: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    /// The lock on `SOCKETS`, from just before a fork until just after it.
    static FORKING: RefCell<Option<MutexGuard<'static, Vec<RawFd>>>> = const { RefCell::new(None) };
}

extern "C" fn before_fork() {
    let _ = FORKING.try_with(|guard| guard.replace(Some(lock(&SOCKETS))));
}

extern "C" fn in_parent() {
    let _ = FORKING.try_with(RefCell::take);
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    if let Ok(Some(mut sockets)) = FORKING.try_with(RefCell::take) {
        for fd in sockets.drain(..) {
            // SAFETY: `fd` is open, since it is listed. Its owner is an `Uninherited` of an older
            // generation now, so it is neither used nor closed again.
            unsafe { libc::close(fd) };
        }
    }
}

/// The process in which a handle was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin(u32);

impl Origin {
    #[inline]
    pub(crate) fn here() -> Self {
        Self(GENERATION.load(Relaxed))
    }

    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 != GENERATION.load(Relaxed)
    }

    #[inline]
    pub(crate) fn check(self) -> Result<()> {
        if self.is_inherited() { Err(Error::Forked) } else { Ok(()) }
    }
}

/// A value whose destructor runs only in the process that made it.
pub(crate) struct Local<T> {
    value: ManuallyDrop<T>,
    pub(crate) origin: Origin,
}

impl<T> Local<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), origin: Origin::here() }
    }
}

impl<T> Deref for Local<T> {
    type Target = T;
    #[inline]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Local<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for Local<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            // SAFETY: this is the only drop of `value`, and nothing reads it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

/// A descriptor that is closed in every child of `fork`.
pub(crate) struct Uninherited(Local<Listed>);

struct Listed(Option<OwnedFd>);

impl Uninherited {
    /// Runs `open`, which must not block, so that no fork falls between opening and listing.
    pub(crate) fn open(open: impl FnOnce() -> io::Result<OwnedFd>) -> io::Result<Self> {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers live as long as the program, and the child's only closes
            // descriptors and releases a lock that its own thread holds.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        });
        let mut sockets = lock(&SOCKETS);
        let fd = open()?;
        sockets.push(fd.as_raw_fd());
        Ok(Self(Local::new(Listed(Some(fd)))))
    }
}

impl AsFd for Uninherited {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.0.as_ref().expect("open until dropped").as_fd()
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let mut sockets = lock(&SOCKETS);
        if let Some(fd) = self.0.take() {
            sockets.retain(|&listed| listed != fd.as_raw_fd());
        }
    }
}
