//! The operating system: shared memory, sockets, wake-ups, threads and `fork`.

pub(crate) mod cache;
pub(crate) mod dma_buf;
pub(crate) mod event;
pub(crate) mod exit;
pub(crate) mod fork;
mod headroom;
pub(crate) mod interrupt;
mod lock;
pub(crate) mod memory;
pub(crate) mod socket;
pub(crate) mod thread;

use std::{
    sync::{Mutex, MutexGuard, PoisonError, TryLockError},
    time::Duration,
};

use rustix::{
    io::retry_on_intr,
    rand::{GetRandomFlags, getrandom},
    time::{ClockId, clock_gettime},
};

pub(crate) use self::lock::{Guard, Lock};
use crate::{Result, error::During};

/// The time on the clock of [`Header::published`](crate::Header::published): `CLOCK_MONOTONIC`,
/// which all processes of a machine share.
#[inline]
pub fn monotonic_now() -> Duration {
    Duration::from_nanos(now_ns())
}

#[inline]
pub(crate) fn now_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The core that this thread runs on just now, counted from one. Zero if that cannot be told.
pub(crate) fn current_core() -> u64 {
    // SAFETY: it takes no arguments. It returns -1 if it fails.
    (unsafe { libc::sched_getcpu() } + 1) as u64
}

/// An identity that is never zero. It owes nothing to a PID, so it is unique across containers.
pub(crate) fn random_id() -> Result<u64> {
    let mut bytes = [0; 8];
    retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty())).during("draw an identity")?;
    Ok(u64::from_ne_bytes(bytes).max(1))
}

/// Locks an ordinary mutex, which unlike a [`Lock`] may be held across anything. It ignores
/// poison: a panic in a user's code must not spread to other threads.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Like [`lock`](fn@lock), unless another thread has the mutex.
#[inline]
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}
