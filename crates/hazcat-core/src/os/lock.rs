//! The lock that a real-time thread may take.

use std::{
    cell::{Cell, UnsafeCell},
    hint,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::atomic::{
        AtomicU32,
        Ordering::{Acquire, Relaxed, Release},
        fence,
    },
    thread,
    time::Duration,
};

use rustix::thread::{futex, gettid};

/// How often to look at a taken lock before sleeping: a few microseconds, which outlasts a holder
/// that is running.
const SPINS: usize = 100;

thread_local! {
    /// The kernel's id of this thread, or zero until it is needed.
    static THREAD_ID: Cell<u32> = const { Cell::new(0) };
}

/// A mutex with priority inheritance, for sections that only touch memory.
///
/// **If the data path waits for it, never hold it across a system call, a driver call or user code.**
/// A thread then waits only for a few instructions of another.
/// If the holder has been preempted, the kernel runs it at the
/// waiter's priority, so a busy thread of lower priority delays neither.
#[derive(Default)]
pub(crate) struct Lock<T> {
    /// The holder's thread id, or zero. The kernel adds a bit while others wait.
    holder: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: as for any mutex: only the one holder reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

// Like the standard mutex, which public types used to hold: no user code can unwind through it.
impl<T> std::panic::RefUnwindSafe for Lock<T> {}
impl<T> std::panic::UnwindSafe for Lock<T> {}

pub(crate) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    thread: u32,
    /// The kernel lets only the locking thread unlock.
    _not_send: PhantomData<*mut T>,
}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { holder: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        let thread = thread_id();
        if !try_take(&self.holder, thread) {
            wait_and_take(&self.holder, thread);
        }
        Guard { lock: self, thread, _not_send: PhantomData }
    }

    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        let thread = thread_id();
        try_take(&self.holder, thread).then(|| Guard { lock: self, thread, _not_send: PhantomData })
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

#[inline(always)]
fn thread_id() -> u32 {
    match THREAD_ID.get() {
        0 => learn_thread_id(),
        known => known,
    }
}

#[cold]
fn learn_thread_id() -> u32 {
    super::fork::install_handlers();
    THREAD_ID.set(gettid().as_raw_nonzero().get() as u32);
    THREAD_ID.get()
}

/// The one thread of a child of `fork` has a new id.
pub(super) fn forget_thread_id() {
    THREAD_ID.set(0);
}

#[inline(always)]
fn try_take(holder: &AtomicU32, thread: u32) -> bool {
    // Acquire: pairs with the Release in `Guard::drop`.
    holder.compare_exchange(0, thread, Acquire, Relaxed).is_ok()
}

#[cold]
fn wait_and_take(holder: &AtomicU32, thread: u32) {
    loop {
        for _ in 0..SPINS {
            if holder.load(Relaxed) == 0 && try_take(holder, thread) {
                return;
            }
            hint::spin_loop();
        }
        if futex::lock_pi(holder, futex::Flags::PRIVATE, None).is_ok() {
            // Acquire: pairs with the fence in `hand_over`, through the kernel's write of the word.
            return fence(Acquire);
        }
        // The kernel is short of memory, or was built without such futexes.
        thread::sleep(Duration::from_micros(1));
    }
}

#[cold]
fn hand_over(holder: &AtomicU32) {
    // Release: pairs with the fence in `wait_and_take`.
    fence(Release);
    // It fails only for a thread that is not the holder.
    let _ = futex::unlock_pi(holder, futex::Flags::PRIVATE);
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: pairs with the Acquire in `try_take`. `Changed::after_unlock` relies on its being
        // a read-modify-write.
        if self.lock.holder.compare_exchange(self.thread, 0, Release, Relaxed).is_err() {
            hand_over(&self.lock.holder);
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;
    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard is the only one of its lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above, and the guard is borrowed exclusively.
        unsafe { &mut *self.lock.value.get() }
    }
}
