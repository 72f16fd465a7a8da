//! Requests to map memory that time out because the server is stopped, and that it carries out later.

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use hazcat::{
    Domain, DomainId, Error, Result,
    domain::{Fence, HostPages, PoolSpec, Reservation, Segment, Transfer},
    paam::{Accelerator, Operation, Served},
    sim::Sim,
};
use rustix::process::Signal;

use crate::{
    harness::{Child, TIMEOUT, World, eventually},
    rig::serve,
};

/// The client's time-out, within which a running server must be able to answer.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
/// A driver may hold an unmapping up behind running kernels.
const UNMAP_TIME: Duration = Duration::from_millis(200);
const LEN: usize = 1 << 20;

/// What the server's process has done.
#[derive(Default)]
struct Counts {
    segments_made: AtomicUsize,
    segments: AtomicUsize,
    pools: AtomicUsize,
}

/// A simulated device that, like a GPU, cannot map a range of a pool that is still mapped. Its pools
/// have one segment each.
#[derive(Clone)]
struct Device(Sim, Arc<Counts>);

struct DevicePool {
    inner: Box<dyn Reservation>,
    is_mapped: Arc<AtomicBool>,
    counts: Arc<Counts>,
}

struct DeviceSegment {
    inner: Box<dyn Segment>,
    is_mapped: Arc<AtomicBool>,
    counts: Arc<Counts>,
}

impl DevicePool {
    fn track(&self, inner: Box<dyn Segment>) -> Result<Box<dyn Segment>> {
        if self.is_mapped.swap(true, SeqCst) {
            return Err(Error::invalid("that range is mapped already"));
        }
        self.counts.segments.fetch_add(1, SeqCst);
        self.counts.segments_made.fetch_add(1, SeqCst);
        let (is_mapped, counts) = (self.is_mapped.clone(), self.counts.clone());
        Ok(Box::new(DeviceSegment { inner, is_mapped, counts }))
    }
}

impl Reservation for DevicePool {
    fn create(&self, offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        let (segment, fd) = self.inner.create(offset, len)?;
        Ok((self.track(segment)?, fd))
    }

    fn open(&self, offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        self.track(self.inner.open(offset, len, fd)?)
    }
}

impl Drop for DevicePool {
    fn drop(&mut self) {
        self.counts.pools.fetch_sub(1, SeqCst);
    }
}

impl Segment for DeviceSegment {
    fn address(&self) -> u64 {
        self.inner.address()
    }
}

impl Drop for DeviceSegment {
    fn drop(&mut self) {
        thread::sleep(UNMAP_TIME);
        self.is_mapped.store(false, SeqCst);
        self.counts.segments.fetch_sub(1, SeqCst);
    }
}

// SAFETY: its memory, copies and fences are the simulated device's.
unsafe impl Domain for Device {
    fn id(&self) -> DomainId {
        self.0.id()
    }
    fn granularity(&self) -> usize {
        self.0.granularity()
    }
    fn reserve(&self, pool: PoolSpec) -> Result<Box<dyn Reservation>> {
        let (inner, counts) = (self.0.reserve(pool)?, self.1.clone());
        counts.pools.fetch_add(1, SeqCst);
        Ok(Box::new(DevicePool { inner, is_mapped: Arc::default(), counts }))
    }
    unsafe fn register(&self, pages: HostPages<'_>) -> Result<Box<dyn Segment>> {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.0.register(pages) }
    }
    unsafe fn copy(&self, transfer: Transfer) -> Result<Box<dyn Fence>> {
        // SAFETY: the caller's promises are passed on.
        unsafe { self.0.copy(transfer) }
    }
    fn fence(&self) -> Box<dyn Fence> {
        self.0.fence()
    }
}

impl Accelerator for Device {
    type Queue = Self;
    fn levels(&self) -> usize {
        1
    }
    fn queue(&self, _: usize) -> Result<Self> {
        Ok(self.clone())
    }
    fn load(&self, _: Option<&str>, _: &str) -> Result<Operation<Self>> {
        Err(Error::invalid("it has no operations"))
    }
}

/// A client, and its server's process, which is stopped.
fn stopped_server(world: &World) -> (Served, Child) {
    let server = world.role(|line| {
        let counts = Arc::<Counts>::default();
        let _server = serve(&world.node("server"), Device(Sim::new(0).unwrap(), counts.clone()));
        line.say("serving");
        loop {
            line.expect("count");
            let Counts { segments_made, segments, pools } = &*counts;
            let [made, segments, pools] =
                [segments_made, segments, pools].map(|it| it.load(SeqCst));
            line.say(format!("{made} made, {segments} mapped, {pools} pools"));
        }
    });
    let mut server = server.spawn();
    server.line.expect("serving");
    let served = Served::builder(&world.node("client")).timeout(CLIENT_TIMEOUT).connect().unwrap();
    server.stop();
    (served, server)
}

#[track_caller]
fn await_counts(server: &mut Child, counts: &str) {
    eventually(counts, || {
        server.line.say("count");
        server.line.hear() == counts
    });
}

#[track_caller]
fn assert_times_out<T>(request: impl FnOnce() -> Result<T>) {
    let start = Instant::now();
    let error = request().err().expect("a stopped server answered").to_string();
    assert!(error.contains("see that it runs"), "{error}");
    assert!((CLIENT_TIMEOUT..TIMEOUT).contains(&start.elapsed()));
}

#[test]
fn a_segment_that_is_made_too_late_is_freed_without_another_request() {
    let world = World::new();
    let (served, mut server) = stopped_server(&world);
    let pool = served.reserve(PoolSpec::new(served.id(), LEN)).unwrap();
    assert_times_out(|| pool.create(0, LEN));
    drop(pool);
    server.signal(Signal::CONT);
    await_counts(&mut server, "1 made, 0 mapped, 0 pools");
}

#[test]
fn a_segment_that_is_opened_too_late_makes_way_for_another_at_its_offset() {
    let world = World::new();
    let (served, mut server) = stopped_server(&world);
    let spec = PoolSpec::new(served.id(), 2 * LEN);
    let (_peers, fd) = Sim::new(0).unwrap().reserve(spec).unwrap().create(0, LEN).unwrap();
    let pool = served.reserve(spec).unwrap();
    assert_times_out(|| pool.open(0, LEN, fd.as_fd()));
    // This one times out too, and is never sent.
    assert_times_out(|| pool.open(0, LEN, fd.as_fd()));
    server.signal(Signal::CONT);
    let segment = pool.create(0, 2 * LEN).unwrap();
    await_counts(&mut server, "2 made, 1 mapped, 1 pools");
    drop((segment, pool));
    await_counts(&mut server, "2 made, 0 mapped, 0 pools");
}

#[test]
fn a_loan_fails_while_the_server_is_stopped_and_succeeds_when_it_runs_again() {
    let world = World::new();
    let (served, mut server) = stopped_server(&world);
    let publisher = world.node("test").publisher::<[u8]>("/a").domain(&served).pool_limit(LEN);
    let mut publisher = publisher.build().unwrap();
    assert_times_out(|| publisher.loan_slice(LEN));
    server.signal(Signal::CONT);
    assert_eq!(publisher.loan_slice(LEN).unwrap().len(), LEN);
    await_counts(&mut server, "2 made, 1 mapped, 1 pools");
}

#[test]
fn the_death_of_a_stopped_server_ends_the_wait_for_its_late_segment() {
    let world = World::new();
    let (served, server) = stopped_server(&world);
    let pool = served.reserve(PoolSpec::new(served.id(), LEN)).unwrap();
    assert_times_out(|| pool.create(0, LEN));
    server.kill();
    let error = pool.create(0, LEN).err().unwrap().to_string();
    assert!(error.contains("stopped or died"), "{error}");
    drop((pool, served));
    // The connection's node lasts as long as the thread that waits for the segment.
    let observer = world.node("observer");
    eventually("the connection is closed", || {
        observer.survey().unwrap().nodes.iter().all(|node| node.name != "client")
    });
}
