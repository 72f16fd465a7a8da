//! Stalls that last exactly as long as a test wants.
//!
//! A test shuts a gate in the way of one thread, and does what must not depend on that thread. If
//! it does depend on it, the gate gives way after [`TIMEOUT`], and the test fails.

use std::{
    os::fd::{BorrowedFd, OwnedFd},
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread,
};

use hazcat::{
    Allocator, Block, Domain, DomainId, Result, TlsfAllocator,
    domain::{Fence, HostPages, PoolSpec, Reservation, Segment, Transfer},
    paam::{self, Sequential},
    sim::Sim,
};
use rustix::process::Signal;

use crate::harness::{Child, Role, TIMEOUT, World, eventually};

/// It is open, except in [`while_shut`](Self::while_shut).
#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    is_shut: bool,
    has_held: bool,
}

/// Opens its gate when dropped, so that a failed test leaves no thread waiting.
struct Opener<'a>(&'a Gate);

impl Gate {
    /// Returns when the gate is open.
    pub fn pass(&self) {
        let mut state = self.state();
        state.has_held |= state.is_shut;
        let changed = &self.0.1;
        let (mut state, _) = changed.wait_timeout_while(state, TIMEOUT, |it| it.is_shut).unwrap();
        state.is_shut = false;
        changed.notify_all();
    }

    /// Fails unless `work` ends while the gate is still shut.
    #[track_caller]
    pub fn while_shut<T>(&self, work: impl FnOnce() -> T) -> T {
        *self.state() = State { is_shut: true, has_held: false };
        let _opener = Opener(self);
        let outcome = work();
        let is_shut = self.state().is_shut;
        assert!(is_shut, "it waited for the thread that was held up");
        outcome
    }

    /// Waits until some thread has come to the shut gate.
    #[track_caller]
    pub fn await_arrival(&self) {
        eventually("a thread comes to the gate", || self.state().has_held);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap()
    }
}

impl Drop for Opener<'_> {
    fn drop(&mut self) {
        self.0.state().is_shut = false;
        self.0.0.1.notify_all();
    }
}

/// Fails unless `work` ends while the child is stopped. The child then runs again.
pub fn while_stopped(child: &Child, work: impl FnOnce()) {
    let gate = Gate::default();
    child.stop();
    thread::scope(|scope| {
        gate.while_shut(|| {
            scope.spawn(|| {
                gate.pass();
                child.signal(Signal::CONT);
            });
            work();
        });
    });
}

/// An accelerator server, for a test to stop.
pub fn accelerator_server(world: &World) -> Role<'_> {
    world.role(|line| {
        let server = paam::Server::builder(&world.node("server"));
        let _server = server.accelerator("only", Sequential::new(0).unwrap()).start().unwrap();
        line.hear();
    })
}

/// Simulated device 0, with a gate before each call in which a real driver may be slow.
#[derive(Clone)]
pub struct Gated {
    device: Sim,
    pub create: Gate,
    pub open: Gate,
    pub register: Gate,
}

impl Gated {
    pub fn new() -> Self {
        let (create, open, register) = <_>::default();
        Self { device: Sim::new(0).unwrap(), create, open, register }
    }
}

// SAFETY: every method does what that of `Sim` does, though perhaps later.
unsafe impl Domain for Gated {
    fn id(&self) -> DomainId {
        self.device.id()
    }

    fn granularity(&self) -> usize {
        self.device.granularity()
    }

    fn reserve(&self, pool: PoolSpec) -> Result<Box<dyn Reservation>> {
        Ok(Box::new(GatedMemory(self.device.reserve(pool)?, self.clone())))
    }

    unsafe fn register(&self, pages: HostPages<'_>) -> Result<Box<dyn Segment>> {
        self.register.pass();
        // SAFETY: the caller promises the same.
        unsafe { self.device.register(pages) }
    }

    unsafe fn copy(&self, transfer: Transfer) -> Result<Box<dyn Fence>> {
        // SAFETY: the caller promises the same.
        unsafe { self.device.copy(transfer) }
    }

    fn fence(&self) -> Box<dyn Fence> {
        self.device.fence()
    }
}

struct GatedMemory(Box<dyn Reservation>, Gated);

impl Reservation for GatedMemory {
    fn create(&self, offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        self.1.create.pass();
        self.0.create(offset, len)
    }

    fn open(&self, offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        self.1.open.pass();
        self.0.open(offset, len, fd)
    }
}

/// The default allocator, which runs a function of the test's before each of its calls.
pub struct Hooked<F>(TlsfAllocator, F);

impl<F> Hooked<F> {
    pub fn new(before: F) -> Self {
        Self(<_>::default(), before)
    }
}

// SAFETY: its blocks are those of a `TlsfAllocator` that is given the same segments.
unsafe impl<F: Fn() + Send + 'static> Allocator for Hooked<F> {
    fn add(&mut self, offset: usize, len: usize) {
        self.1();
        self.0.add(offset, len);
    }

    fn allocate(&mut self, len: usize, align: usize) -> Option<Block> {
        self.1();
        self.0.allocate(len, align)
    }

    fn free(&mut self, block: Block) {
        self.1();
        self.0.free(block);
    }
}
