//! What a child of `fork` inherits.
//!
//! Endpoints stay the parent's. Messages in host memory become private copies, as all the child's
//! other memory is. Otherwise an inherited array would change when the parent let go of its message,
//! and one that is writable would change the parent's.

use std::{
    cell::RefCell,
    ffi::c_void,
    mem::ManuallyDrop,
    ops::Deref,
    ptr,
    sync::{
        Mutex, MutexGuard, Once,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};
use slab::Slab;

use crate::lock;

/// Relaxed: it changes only in a new child, which has one thread.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// The address and length of each message in shared host memory.
static MESSAGES: Mutex<Messages> = Mutex::new(Slab::new());

type Messages = Slab<(usize, usize)>;

thread_local! {
    /// The lock on `MESSAGES` and their copies, from just before a fork until just after it.
    static FORKING: RefCell<Option<(MutexGuard<'static, Messages>, Vec<PageCopy>)>> =
        const { RefCell::new(None) };
}

/// The process in which something was made.
#[derive(Clone, Copy)]
pub struct Origin(u32);

impl Origin {
    pub fn here() -> Self {
        Self(FORKS.load(Relaxed))
    }

    pub fn is_inherited(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }

    pub fn check(self) -> hazcat::Result<()> {
        if self.is_inherited() { Err(hazcat::Error::Forked) } else { Ok(()) }
    }
}

/// A value whose destructor runs only in the process that made it.
pub struct Local<T> {
    value: ManuallyDrop<T>,
    pub origin: Origin,
}

impl<T> Local<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), origin: Origin::here() }
    }
}

impl<T> Deref for Local<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            // SAFETY: this is the only drop of `value`, and nothing reads it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

/// While this lives, a child of `fork` gets a private copy of a message.
pub struct CopyOnFork(usize);

impl CopyOnFork {
    /// # Safety
    ///
    /// The bytes are in a mapping of Hazcat's, which stays until this is dropped.
    pub unsafe fn new(start: *const u8, len: usize) -> Self {
        Self(lock(&MESSAGES).insert((start.expose_provenance(), len)))
    }
}

impl Drop for CopyOnFork {
    fn drop(&mut self) {
        lock(&MESSAGES).remove(self.0);
    }
}

/// A private copy of the pages that a message lies in.
struct PageCopy {
    original: *mut c_void,
    copy: *mut c_void,
    len: usize,
}

impl PageCopy {
    /// `None` if memory is short, in which case the fork is likely to fail too.
    fn of((start, len): (usize, usize)) -> Option<Self> {
        let page = rustix::param::page_size();
        let first = start - start % page;
        let len = (start + len).next_multiple_of(page) - first;
        let original = ptr::with_exposed_provenance_mut::<c_void>(first);
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the new mapping replaces nothing. The message's pages are mapped while it is
        // listed. Other blocks in them may be changing, but only those that the child cannot reach.
        unsafe {
            let copy = mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE).ok()?;
            libc::memcpy(copy, original, len);
            Some(Self { original, copy, len })
        }
    }
}

extern "C" fn before_fork() {
    let messages = lock(&MESSAGES);
    let copies = messages.iter().filter_map(|(_, message)| PageCopy::of(*message)).collect();
    let _ = FORKING.try_with(|forking| forking.replace(Some((messages, copies))));
}

fn after_fork(finish: impl FnMut(PageCopy)) {
    if let Ok(Some((_messages, copies))) = FORKING.try_with(RefCell::take) {
        copies.into_iter().for_each(finish);
    }
}

extern "C" fn in_parent() {
    // SAFETY: the copy is ours, and nothing refers to it.
    after_fork(|PageCopy { copy, len, .. }| _ = unsafe { mm::munmap(copy, len) });
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    // SAFETY: this replaces pages of the parent's pools, which the child uses for nothing but
    // inherited messages, with pages in which those have the same bytes.
    after_fork(|PageCopy { original, copy, len }| unsafe {
        let _ = mm::mremap_fixed(copy, len, len, MremapFlags::MAYMOVE, original);
    });
}

pub fn install_handlers() {
    static HANDLERS: Once = Once::new();
    // SAFETY: Python never unloads an extension. The child's handler makes system calls, frees
    // memory, which the C library allows there, and releases a lock that its own thread holds.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
}
