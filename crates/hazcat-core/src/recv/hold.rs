//! A hold on one message, which the clones of a loan share.

use std::{
    mem::{self, ManuallyDrop},
    sync::{
        Arc,
        atomic::{
            AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed},
        },
    },
};

use super::{Link, aligned::AlignedCopy};
use crate::{Header, Info, MessageType, domain::Body, os::dma_buf::ReadStep};

/// One hold of a link, and what was read with it. The subscriber keeps these to fill again, so a
/// take needs no heap; one is free when the subscriber has its only `Arc`.
pub(crate) struct Held<I> {
    pub(crate) link: Arc<Link>,
    pub(super) index: usize,
    /// How many `Share`s there are. The `Arc`'s count cannot tell which of two drops is the last.
    pub(super) shares: AtomicUsize,
    /// Whether a device's work may use the body, so that the hold must wait for a fence.
    pub(super) needs_fence: bool,
    /// The body's offset, if it lies in a dma-buf.
    pub(super) dma_buf: Option<u64>,
    pub(crate) body: Body,
    pub(crate) header: Header,
    pub(crate) info: I,
    /// The publisher's type, which a copy from another subscriber does not come with.
    pub(crate) message_type: Option<Arc<MessageType>>,
    /// A private copy of the message's metadata, which no peer can change while it is parsed.
    pub(super) metadata: Vec<u8>,
    /// Set if the frame id and the info are from `metadata`, and suit a body of so many bytes. The
    /// next message mostly has the same, and then needs no parsing.
    pub(super) checked_len: Option<u64>,
    pub(crate) aligned: AlignedCopy,
}

/// Keeps a hold set. The last share to be dropped clears it.
pub(crate) struct Share<I: Info>(ManuallyDrop<Arc<Held<I>>>);

impl<I: Info> Share<I> {
    /// `held` has its hold set, and a count of one share.
    #[inline(always)]
    pub(super) fn first(held: &Arc<Held<I>>) -> Self {
        Self(ManuallyDrop::new(held.clone()))
    }

    /// Another share, for as long as a device copies the body.
    pub(crate) fn keep_for_copy(&self) -> KeptForCopy<I> {
        self.link.subscriber.begin_release();
        KeptForCopy(Some(self.clone()))
    }
}

/// Its hold counts as one that the device will release, and so is not blamed on the user.
pub(crate) struct KeptForCopy<I: Info>(Option<Share<I>>);

impl<I: Info> Drop for KeptForCopy<I> {
    fn drop(&mut self) {
        if let Some(subscriber) = self.0.take().map(|share| share.link.subscriber.clone()) {
            subscriber.end_release();
        }
    }
}

impl<I: Info> std::ops::Deref for Share<I> {
    type Target = Held<I>;
    #[inline]
    fn deref(&self) -> &Held<I> {
        &self.0
    }
}

impl<I: Info> Clone for Share<I> {
    #[inline]
    fn clone(&self) -> Self {
        // Relaxed: as for `Arc`, the share that we have keeps the hold set meanwhile.
        self.shares.fetch_add(1, Relaxed);
        Self(self.0.clone())
    }
}

impl<I: Info> Drop for Share<I> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the only place that takes it, and nothing reads it afterwards.
        let held = unsafe { ManuallyDrop::take(&mut self.0) };
        if held.link.origin.is_inherited() {
            return mem::forget(held);
        }
        // Acquire and AcqRel: every other share's reads come before the last one's release. With a
        // count of one there is no other share to clone from, so the count needs no write.
        if held.shares.load(Acquire) == 1 || held.shares.fetch_sub(1, AcqRel) == 1 {
            if held.needs_fence { release_after_work(held) } else { held.release() }
        }
    }
}

impl<I> Held<I> {
    #[inline(always)]
    fn release(&self) {
        match self.dma_buf {
            None => self.link.page.release(self.index),
            Some(offset) => self.release_dma_buf(offset),
        }
    }

    #[cold]
    fn release_dma_buf(&self, offset: u64) {
        // The read is over, whatever the driver says of that.
        let _ = self.link.sync_dma_buf(offset, ReadStep::End);
        self.link.page.release(self.index);
        self.link.notify_of_release();
    }
}

#[inline(never)]
fn release_after_work<I: Info>(held: Arc<Held<I>>) {
    let subscriber = held.link.subscriber.clone();
    let Some(device) = subscriber.device.clone() else { return held.release() };
    subscriber.begin_release();
    // A fence that fails means that the work has stopped, which is all that matters here.
    device.fence_thread.now_or_after(held.body.fences(&*device.domain), move || {
        held.release();
        drop(held);
        subscriber.end_release();
    });
}
