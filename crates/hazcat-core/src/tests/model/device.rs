//! A device with the memory of a [`Sim`], whose work runs only when the script says so.

use std::{
    collections::VecDeque,
    convert::Infallible,
    ptr, slice,
    sync::{Arc, Mutex},
};

use super::script::Reach;
use crate::{
    Domain, DomainId, Result,
    domain::{
        self, Access, Body, CpuWrite, Direction, Fence, HostPages, PoolSpec, Reservation, Segment,
        Transfer,
    },
    os::lock,
    sim::Sim,
};

/// Some bytes of a message, in any domain. They are its number, over and over.
#[derive(Clone, Copy)]
pub(super) struct Bytes {
    address: u64,
    len: usize,
}

/// Keeps zeroed memory from looking like a message.
const SALT: u64 = 0x5a17_c0de_1234_5678;

impl Bytes {
    pub(super) fn of(body: &Body) -> Self {
        Self { address: body.address(), len: body.size() }
    }

    fn pattern(self, message: usize) -> Vec<u8> {
        let mut bytes = (message as u64 ^ SALT).to_le_bytes().repeat(self.len.div_ceil(8));
        bytes.truncate(self.len);
        bytes
    }

    fn read(self) -> Vec<u8> {
        // SAFETY: the bytes are a loan's or a transfer's, which Hazcat keeps mapped until the work
        // on them is done, and only the driver's thread touches bodies.
        unsafe { slice::from_raw_parts(Sim::pointer(self.address), self.len) }.to_vec()
    }

    pub(super) fn write(self, message: usize) {
        let to = Sim::pointer(self.address);
        // SAFETY: as for `read`. They are a draft's or a copy's, and so mapped for writing.
        unsafe { ptr::copy_nonoverlapping(self.pattern(message).as_ptr(), to, self.len) };
    }

    #[track_caller]
    pub(super) fn expect(self, message: usize, reader: &str) {
        assert!(
            self.read() == self.pattern(message),
            "{reader} of message {message} saw other bytes"
        );
    }
}

/// A queue of work. Jobs run in order within one, and in any order among several.
#[derive(Clone, Default)]
pub(super) struct Stream(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    finished: usize,
    /// Its jobs count as done, and never run.
    abandoned: bool,
}

/// The point after a stream's first so many jobs.
#[derive(Clone)]
pub(super) struct Point(Stream, usize);

impl Stream {
    pub(super) fn push(&self, job: impl FnOnce() + Send + 'static) {
        lock(&self.0).jobs.push_back(Box::new(job));
    }

    pub(super) fn is_busy(&self) -> bool {
        !lock(&self.0).jobs.is_empty()
    }

    pub(super) fn run_one(&self) {
        let queue = &mut *lock(&self.0);
        if let Some(job) = queue.jobs.pop_front() {
            job();
            queue.finished += 1;
        }
    }

    pub(super) fn abandon(&self) {
        lock(&self.0).abandoned = true;
    }

    pub(super) fn point(&self) -> Point {
        let queue = lock(&self.0);
        Point(self.clone(), queue.finished + queue.jobs.len())
    }
}

impl domain::Stream for Stream {
    fn fence(&self) -> Box<dyn Fence> {
        Box::new(self.point())
    }
}

impl Point {
    pub(super) fn has_passed(&self) -> bool {
        let queue = lock(&self.0.0);
        queue.abandoned || queue.finished >= self.1
    }
}

impl Fence for Point {
    fn poll(&mut self) -> Result<bool> {
        Ok(self.has_passed())
    }
}

/// A copy that Hazcat has asked for.
pub(super) struct Started {
    pub(super) message: usize,
    pub(super) direction: Direction,
    pub(super) len: usize,
    pub(super) done: Point,
}

/// One process's use of one device.
#[derive(Clone)]
pub(super) struct Gated {
    memory: Sim,
    reach: Vec<(DomainId, Access)>,
    /// The domain's own, two foreign ones, and the one for copies.
    pub(super) streams: [Stream; 4],
    pub(super) started: Arc<Mutex<Vec<Started>>>,
}

impl Gated {
    pub(super) fn new(memory: &Sim, peer: &Sim, reach: Reach) -> Self {
        let reach = match reach {
            Reach::CopiesHost => vec![],
            Reach::CopiesPeer => vec![(peer.id(), Access::Copy)],
            Reach::MapsHost => vec![(DomainId::HOST, Access::InPlace)],
        };
        Self { memory: memory.clone(), reach, streams: <_>::default(), started: <_>::default() }
    }

    /// Queues a kernel that uses `body`, and returns the stream that it is on.
    pub(super) fn launch(
        &self,
        body: &Body,
        stream: usize,
        kernel: impl FnOnce(Bytes) + Send + 'static,
    ) -> Stream {
        let (is_foreign, stream) = (stream > 0, &self.streams[stream]);
        if is_foreign {
            let is = |other: &Stream| Arc::ptr_eq(&other.0, &stream.0);
            let Ok(_) = body.record(is, || Ok::<_, Infallible>(stream.clone()));
        }
        let bytes = Bytes::of(body);
        stream.push(move || kernel(bytes));
        stream.clone()
    }
}

// SAFETY: the memory is a `Sim`'s. A fence passes once the jobs before it have run, or never will.
unsafe impl Domain for Gated {
    fn id(&self) -> DomainId {
        self.memory.id()
    }

    fn granularity(&self) -> usize {
        self.memory.granularity()
    }

    fn reach(&self) -> Vec<(DomainId, Access)> {
        self.reach.clone()
    }

    fn reserve(&self, pool: PoolSpec) -> Result<Box<dyn Reservation>> {
        self.memory.reserve(pool)
    }

    unsafe fn register(&self, pages: HostPages<'_>) -> Result<Box<dyn Segment>> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.memory.register(pages) }
    }

    unsafe fn copy(&self, transfer: Transfer) -> Result<Box<dyn Fence>> {
        let Transfer { direction, from, to, len } = transfer;
        let (from, to) = (Bytes { address: from, len }, Bytes { address: to, len });
        let message = (u64::from_le_bytes(*from.read().first_chunk().unwrap()) ^ SALT) as usize;
        let stream = &self.streams[3];
        stream.push(move || {
            from.expect(message, "a copy");
            to.write(message);
        });
        lock(&self.started).push(Started { message, direction, len, done: stream.point() });
        Ok(Box::new(stream.point()))
    }

    fn fence(&self) -> Box<dyn Fence> {
        Box::new(self.streams[0].point())
    }
}
