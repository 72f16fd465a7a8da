//! A loan's body as a domain sees it: an address, and the streams that have used it.

use std::{
    any::Any,
    fmt, ptr,
    sync::{Arc, Mutex, PoisonError},
};

use super::{Domain, Fence};
use crate::os::{lock, thread::MustFinish};

/// A queue of work, other than the domain's own, that has used a [`Body`].
pub trait Stream: Any + Send + Sync {
    /// A fence behind that use. It is asked for when the loan is published or dropped.
    fn fence(&self) -> Box<dyn Fence>;
}

/// Where a loan's bytes are, for the crate that implements its domain.
///
/// Work queued on the domain itself needs no record: the loan keeps its memory until a fence
/// behind that work has passed. Work on any other stream must be [recorded](Self::record).
pub struct Body {
    pub(crate) address: u64,
    pub(crate) len: usize,
    /// It only grows while the body is shared, which `record` relies on.
    streams: Mutex<Vec<Arc<dyn Stream>>>,
}

impl Body {
    #[inline]
    pub(crate) fn new(address: u64, len: usize) -> Self {
        Self { address, len, streams: Mutex::new(Vec::new()) }
    }

    /// Makes it the body of another message. The fences of its last have been taken.
    #[inline(always)]
    pub(crate) fn reuse(&mut self, address: u64, len: usize) {
        (self.address, self.len) = (address, len);
        let streams = self.streams.get_mut().unwrap_or_else(PoisonError::into_inner);
        if !streams.is_empty() {
            streams.clear();
        }
    }

    /// The address of the first byte. An empty body's is aligned, but names no memory.
    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// The recorded stream for which `is` holds, or else the one from `make`, now recorded.
    pub fn record<S: Stream, E>(
        &self,
        is: impl Fn(&S) -> bool,
        make: impl FnOnce() -> Result<S, E>,
    ) -> Result<&S, E> {
        let mut streams = lock(&self.streams);
        let known = streams.iter().filter_map(downcast).find(|stream| is(stream));
        let stream = match known {
            Some(stream) => ptr::from_ref(stream),
            None => {
                let stream = Arc::new(make()?);
                streams.push(stream.clone());
                Arc::as_ptr(&stream)
            }
        };
        // SAFETY: `streams` owns the allocation, and lets go of it only when the body is dropped
        // or reused, neither of which can happen while `self` is borrowed.
        Ok(unsafe { &*stream })
    }

    /// Calls `visit` with each recorded stream of this type, until it fails.
    pub fn each_stream<S: Stream, E>(
        &self,
        visit: impl FnMut(&S) -> Result<(), E>,
    ) -> Result<(), E> {
        lock(&self.streams).iter().filter_map(downcast).try_for_each(visit)
    }

    /// Waits until the recorded work has finished or stopped.
    pub fn wait_for_recorded(&self) {
        let fences = lock(&self.streams).iter().map(|stream| stream.fence()).collect();
        // A failure is reported by the fence that `publish` makes.
        let _ = super::wait_for(fences);
    }

    /// Fences behind all work that may use this body.
    pub(crate) fn fences(&self, domain: &dyn Domain) -> Vec<Box<dyn Fence>> {
        let _guard = MustFinish::new();
        let mut fences = vec![domain.fence()];
        fences.extend(lock(&self.streams).iter().map(|stream| stream.fence()));
        fences
    }
}

fn downcast<S: Stream>(stream: &Arc<dyn Stream>) -> Option<&S> {
    (&**stream as &dyn Any).downcast_ref()
}

impl fmt::Debug for Body {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes at {:#x}", self.len, self.address)
    }
}
