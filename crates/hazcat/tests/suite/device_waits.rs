//! Waiting for a device takes few looks at it.

use std::{
    os::fd::BorrowedFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use hazcat::{
    Domain, DomainId, Result,
    conformance::Subject,
    domain::{Fence, HostPages, PoolSpec, Reservation, Segment, Transfer},
    sim::Sim,
};

use crate::harness::{World, next};

/// The simulated device, which counts the polls of its fences.
#[derive(Clone)]
struct Counted {
    device: Sim,
    can_wake: bool,
    polls: Arc<AtomicU64>,
}

struct CountedFence(Box<dyn Fence>, Counted);

impl Fence for CountedFence {
    fn poll(&mut self) -> Result<bool> {
        self.1.polls.fetch_add(1, Relaxed);
        self.0.poll()
    }

    fn descriptor(&mut self) -> Option<BorrowedFd<'_>> {
        self.1.can_wake.then(|| self.0.descriptor())?
    }
}

// SAFETY: every method does what that of `Sim` does.
unsafe impl Domain for Counted {
    fn id(&self) -> DomainId {
        self.device.id()
    }

    fn granularity(&self) -> usize {
        self.device.granularity()
    }

    fn reserve(&self, pool: PoolSpec) -> Result<Box<dyn Reservation>> {
        self.device.reserve(pool)
    }

    unsafe fn register(&self, pages: HostPages<'_>) -> Result<Box<dyn Segment>> {
        // SAFETY: the caller promises the same.
        unsafe { self.device.register(pages) }
    }

    unsafe fn copy(&self, transfer: Transfer) -> Result<Box<dyn Fence>> {
        // SAFETY: the caller promises the same.
        unsafe { Domain::copy(&self.device, transfer) }
    }

    fn fence(&self) -> Box<dyn Fence> {
        Box::new(CountedFence(self.device.fence(), self.clone()))
    }
}

/// The polls, and the milliseconds, that one message of a long kernel takes.
fn wait_for_a_kernel(can_wake: bool) -> (u64, u64) {
    let world = World::new();
    let domain = Counted { device: Sim::new(0).unwrap(), can_wake, polls: Arc::default() };
    let node = world.node("all");
    let mut output = node.publisher::<u64>("/t").domain(&domain).build().unwrap();
    let mut input = node.subscriber::<u64>("/t").domain(&domain.device).build().unwrap();
    let (message, start) = (output.loan().unwrap(), Instant::now());
    domain.device.stall(Duration::from_millis(200));
    output.publish(message).unwrap();
    next(&mut input);
    (domain.polls.load(Relaxed), start.elapsed().as_millis() as u64)
}

#[test]
fn a_fence_that_can_wake_its_waiter_is_hardly_polled() {
    let (polls, _) = wait_for_a_kernel(true);
    assert!((1..20).contains(&polls), "{polls}");
}

#[test]
fn any_other_is_polled_between_naps_that_grow_to_a_millisecond() {
    let (polls, millis) = wait_for_a_kernel(false);
    assert!((1..300 + millis).contains(&polls), "{polls} in {millis} ms");
}
