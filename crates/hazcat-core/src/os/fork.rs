//! What a child of `fork` inherits, and how it is kept from harming its parent.
//!
//! End of file is the only sign of death, so a child must not keep its parent's sockets open. Nor
//! may it release the parent's holds, or take a lock that a thread of the parent had.

use std::{
    cell::RefCell,
    io,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
    ptr,
    sync::{
        Mutex, MutexGuard, Once,
        atomic::{
            AtomicPtr, AtomicU64,
            Ordering::{AcqRel, Acquire, Relaxed, SeqCst},
            fence,
        },
    },
};

use super::lock;
use crate::{Error, Result};

/// The low half counts the forks between the first process and this one, and the high half the
/// shutdowns. Relaxed throughout: a new child has one thread, and a thread that sleeps through a
/// shutdown is woken by a system call after it.
static GENERATION: AtomicU64 = AtomicU64::new(0);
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
    super::lock::forget_thread_id();
    if let Ok(Some(mut sockets)) = FORKING.try_with(RefCell::take) {
        for fd in sockets.drain(..) {
            // SAFETY: `fd` is open, since it is listed. Its owner is an `Uninherited` of an older
            // generation now, so it is neither used nor closed again.
            unsafe { libc::close(fd) };
        }
    }
}

pub(super) fn install_handlers() {
    static HANDLERS: Once = Once::new();
    HANDLERS.call_once(|| {
        // SAFETY: the handlers live as long as this code is loaded, and the child's only closes
        // descriptors and releases a lock that its own thread holds.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    });
}

/// When a handle was made: in which process, and after how many shutdowns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin(u64);

impl Origin {
    #[inline]
    pub(crate) fn here() -> Self {
        Self(GENERATION.load(Relaxed))
    }

    /// Makes `check` fail for all that has been made so far.
    pub(crate) fn shut_down_all() {
        GENERATION.fetch_add(1 << 32, Relaxed);
        // SeqCst: pairs with the fence of a take, as `LinkReader::lend` explains.
        fence(SeqCst);
    }

    #[inline]
    pub(crate) fn is_inherited(self) -> bool {
        self.0 as u32 != GENERATION.load(Relaxed) as u32
    }

    /// Fails if the handle can no longer be used.
    #[inline]
    pub(crate) fn check(self) -> Result<()> {
        if self.0 == GENERATION.load(Relaxed) {
            return Ok(());
        }
        Err(if self.is_inherited() { Error::Forked } else { Error::ShutDown })
    }
}

/// A static that a child of `fork` makes anew, since its parent's may be locked or half changed.
pub(crate) struct PerProcess<T>(AtomicPtr<(Origin, T)>);

impl<T: Default + Send + Sync> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub(crate) fn get(&'static self) -> &'static T {
        loop {
            // Acquire: pairs with the exchange below, which publishes the value.
            let current = self.0.load(Acquire);
            // SAFETY: it is null, or from a box that is never freed.
            match unsafe { current.as_ref() } {
                Some((origin, value)) if !origin.is_inherited() => return value,
                _ => install_handlers(),
            }
            let new = Box::into_raw(Box::new((Origin::here(), T::default())));
            if self.0.compare_exchange(current, new, AcqRel, Acquire).is_err() {
                // SAFETY: it is the box from above, which no other thread has seen.
                drop(unsafe { Box::from_raw(new) });
            }
        }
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
        Self::made_at(Origin::here(), value)
    }

    /// For a value that a shutdown ends together with something older.
    #[inline]
    pub(crate) fn made_at(origin: Origin, value: T) -> Self {
        Self { value: ManuallyDrop::new(value), origin }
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
        install_handlers();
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
