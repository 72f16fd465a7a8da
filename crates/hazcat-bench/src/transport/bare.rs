//! The floor: slots and a counter in shared memory, and an eventfd to sleep on.
//!
//! It has one sender and one receiver, and no discovery, headers, pool or crash handling.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{hint, ptr, slice};

use anyhow::Result;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::{Receiver, Sender, Topic, Transport, Wait, socket};
use crate::env::Env;
use crate::os;

/// Far enough apart that prefetching one counter's line never takes the other's.
#[repr(align(128))]
struct Counter(AtomicU64);

#[repr(C, align(4096))]
struct Counters {
    sent: Counter,
    released: Counter,
}

/// Either end of the ring: [`Counters`], then `depth` slots.
///
/// Unless the topic is lossless, nothing flows back: the benchmark must itself never have more
/// than `depth` messages in flight. Those that use such a topic wait for a reply to each message.
pub struct Bare {
    memory: *mut u8,
    topic: Topic,
    wake_fd: OwnedFd,
    /// How many messages this end has dealt with.
    next: u64,
    /// The other end's counter when it was last read.
    seen: u64,
}

impl Bare {
    /// Makes a ring and sends it to the process that will [`join`](Self::join) it.
    pub fn create(peer: &UnixStream, topic: &Topic) -> Result<Self> {
        let file = memfd_create("bare", MemfdFlags::CLOEXEC)?;
        ftruncate(&file, Self::size(topic) as u64)?;
        let wake_fd = eventfd(0, EventfdFlags::CLOEXEC)?;
        os::send_fd(peer, file.as_fd())?;
        os::send_fd(peer, wake_fd.as_fd())?;
        Self::map(file, wake_fd, topic)
    }

    pub fn join(peer: &UnixStream, topic: &Topic) -> Result<Self> {
        Self::map(os::receive_fd(peer)?, os::receive_fd(peer)?, topic)
    }

    fn size(topic: &Topic) -> usize {
        size_of::<Counters>() + topic.depth.next_power_of_two() * topic.bytes
    }

    fn map(file: OwnedFd, wake_fd: OwnedFd, topic: &Topic) -> Result<Self> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::POPULATE);
        // SAFETY: the kernel picks the address, so the mapping overlaps nothing.
        let memory = unsafe { mmap(ptr::null_mut(), Self::size(topic), access, flags, file, 0) }?;
        let topic = Topic { depth: topic.depth.next_power_of_two(), ..topic.clone() };
        Ok(Self { memory: memory.cast(), topic, wake_fd, next: 0, seen: 0 })
    }

    fn counters(&self) -> &Counters {
        // SAFETY: the mapping is page-aligned, outlives the borrow and starts with zeroed atomics.
        unsafe { &*self.memory.cast() }
    }

    fn slot(&self) -> *mut u8 {
        let index = self.next as usize & (self.topic.depth - 1);
        self.memory.wrapping_add(size_of::<Counters>() + index * self.topic.bytes)
    }
}

impl Drop for Bare {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.memory.cast(), Self::size(&self.topic)) };
    }
}

impl Transport for Bare {
    type Sender = Self;
    type Receiver = Self;

    fn sender(env: &Env, topic: &Topic) -> Result<Self> {
        Self::create(&socket::accept(env, topic)?, topic)
    }

    fn receiver(env: &Env, topic: &Topic) -> Result<Self> {
        Self::join(&socket::connect(env, topic)?, topic)
    }
}

impl Sender for Bare {
    #[inline]
    fn send(&mut self, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        while self.topic.lossless && self.next - self.seen == self.topic.depth as u64 {
            // Acquire: pairs with the Release in `receive`; its reads of the slot are over.
            self.seen = self.counters().released.0.load(Acquire);
            hint::spin_loop();
        }
        // SAFETY: the slot is inside the mapping, and the receiver is done with it: by the wait
        // above, or else by the rule on `Bare`.
        fill(unsafe { slice::from_raw_parts_mut(self.slot(), self.topic.bytes) })?;
        self.next += 1;
        // Release: pairs with the Acquire in `receive`; exposes the slot.
        self.counters().sent.0.store(self.next, Release);
        if self.topic.wait == Wait::Sleep {
            rustix::io::write(&self.wake_fd, &1u64.to_ne_bytes())?;
        }
        Ok(())
    }
}

impl Receiver for Bare {
    #[inline]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        while self.next == self.seen {
            if self.topic.wait == Wait::Sleep {
                rustix::io::read(&self.wake_fd, &mut [0; 8])?;
            }
            // Acquire: pairs with the Release in `send`.
            self.seen = self.counters().sent.0.load(Acquire);
        }
        // SAFETY: the slot is inside the mapping and written, and the sender leaves it alone
        // until the store below, or else by the rule on `Bare`.
        read(unsafe { slice::from_raw_parts(self.slot(), self.topic.bytes) })?;
        self.next += 1;
        if self.topic.lossless {
            // Release: pairs with the Acquire in `send`.
            self.counters().released.0.store(self.next, Release);
        }
        Ok(())
    }
}
