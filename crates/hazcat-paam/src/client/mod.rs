//! The `Served` domain: an accelerator's memory and queue, by way of its server.

mod connection;
mod copy;
mod launch;
mod pending;
mod pool;
mod staging;

use std::{
    collections::VecDeque,
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use hazcat_core::{
    Domain, DomainId, Error, Node, Result,
    domain::{Access, Fence, HostPages, PoolSpec, Reservation, Segment, Transfer},
};

pub use self::launch::{Kernel, KernelArg, LaunchBuilder};
use self::{
    connection::Connection,
    pending::{LaunchFence, PendingRequest},
};
use crate::{
    ChainStatus,
    admission::Chain,
    lock,
    protocol::{DEFAULT_NAME, DeviceInfo, Membership, SetupRequest},
};

/// An accelerator's memory, used through a [`Server`](crate::Server) without loading its driver.
///
/// It has that accelerator's identity, so it exchanges messages with `Cuda` nodes on the same GPU
/// without a copy. Like a stream, it runs its launches in order, and publishing or dropping a loan
/// never waits for them. Clones share that order. The [crate's page](crate) has an example.
///
/// It lasts as long as its server. After a restart, connect again and make its endpoints anew.
#[derive(Clone)]
pub struct Served(Arc<Inner>);

struct Inner {
    connection: Arc<Connection>,
    device: DeviceInfo,
    stream: Mutex<Stream>,
    copies: copy::CopyOrder,
}

/// A client's launches, which run in order as on a CUDA stream.
#[derive(Default)]
struct Stream {
    /// The launches that are not known to have succeeded, oldest first. They end in this order.
    launches: VecDeque<Arc<PendingRequest>>,
    /// The time given to `set_release`.
    released: Option<Duration>,
    /// Whether `synchronize` has reported a failure since the last launch. The next launch tells
    /// the server so.
    resumes: bool,
}

/// Settings for a [`Served`] domain.
#[derive(Debug)]
#[must_use]
pub struct ServedBuilder {
    node: Node,
    server: String,
    accelerator: Option<String>,
    membership: Membership,
    spin: Duration,
    timeout: Duration,
}

impl ServedBuilder {
    /// The server's name. The default is `default`.
    pub fn server(self, name: impl Into<String>) -> Self {
        Self { server: name.into(), ..self }
    }

    /// Which of its accelerators. The default is the first.
    pub fn accelerator(self, name: impl Into<String>) -> Self {
        Self { accelerator: Some(name.into()), ..self }
    }

    /// Asks for a chain to be admitted, and runs as part of it. Every process of a chain may declare
    /// the same. The default is no chain: best-effort work.
    pub fn chain(self, chain: Chain) -> Self {
        Self { membership: Membership::Declare(Box::new(chain)), ..self }
    }

    /// Runs as part of a chain that the server was started with, or that another client declared.
    pub fn join(self, chain: impl Into<String>) -> Self {
        Self { membership: Membership::Join(chain.into()), ..self }
    }

    /// Makes [`synchronize`](Served::synchronize) poll for so long before it sleeps. The default is
    /// to sleep at once.
    pub fn spin(self, spin: Duration) -> Self {
        Self { spin, ..self }
    }

    /// How long to wait for the server to be there, and later for it to admit, to load code or
    /// to map memory. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Connects.
    ///
    /// # Errors
    ///
    /// If there is no such server or accelerator, or the chain is refused. A refusal names each
    /// chain that would miss its deadline, and by how much.
    pub fn connect(self) -> Result<Served> {
        let Self { node, server, accelerator, membership, spin, timeout } = self;
        let connection = Connection::open(&node, server, spin, timeout)?;
        let device =
            connection.call::<DeviceInfo>(SetupRequest::Hello { accelerator, membership })?;
        if device.granularity == 0 || device.granularity > 1 << 30 {
            return Err(Error::invalid("the server's welcome is damaged"));
        }
        let (stream, copies) = <_>::default();
        Ok(Served(Arc::new(Inner { connection, device, stream, copies })))
    }
}

impl Served {
    /// The first accelerator of the default server, for best-effort work.
    ///
    /// # Errors
    ///
    /// As for [`ServedBuilder::connect`].
    pub fn connect(node: &Node) -> Result<Self> {
        Self::builder(node).connect()
    }

    /// Settings for a client of a server in this node's directory.
    pub fn builder(node: &Node) -> ServedBuilder {
        ServedBuilder {
            node: node.clone(),
            server: DEFAULT_NAME.into(),
            accelerator: None,
            membership: Membership::BestEffort,
            spin: Duration::ZERO,
            timeout: Duration::from_secs(10),
        }
    }

    /// Waits until all its launches have ended.
    ///
    /// # Errors
    ///
    /// If one failed, which failed all after it too. Launches work again from now on, unless the
    /// server is gone.
    pub fn synchronize(&self) -> Result<()> {
        let Some(last) = lock(&self.0.stream).launches.back().cloned() else {
            return self.0.connection.check();
        };
        let outcome = last.wait();
        let mut stream = lock(&self.0.stream);
        // Forget the launches, and with them any failure, except in two cases. If another thread
        // has launched meanwhile, its `synchronize` must report the failure too. If the server is
        // gone, later fences must go on failing, so that no unfinished message is published.
        if last.has_ended()
            && !self.0.connection.has_ended()
            && stream.launches.back().is_some_and(|it| Arc::ptr_eq(it, &last))
        {
            // Poll each, which frees its slot among the calls in flight even if a fence still
            // refers to it.
            stream.launches.drain(..).for_each(|launch| _ = launch.poll());
            stream.resumes = outcome.is_err();
        }
        outcome
    }

    /// Says when the chain's instance that later launches belong to was released, on the clock of
    /// [`monotonic_now`](hazcat_core::monotonic_now). The server counts deadline misses from then,
    /// and otherwise from each launch.
    pub fn set_release(&self, time: Duration) {
        lock(&self.0.stream).released = Some(time);
    }

    /// Every chain that the server has admitted.
    ///
    /// # Errors
    ///
    /// If the server is gone.
    pub fn chains(&self) -> Result<Vec<ChainStatus>> {
        self.0.connection.call(SetupRequest::Status)
    }
}

// SAFETY: identity, segments and copies are those of the server's own domain. A response to a launch
// or a copy comes only when that, and for a launch every earlier one, has stopped. A server that is
// killed unmaps nothing that this process could touch, and its kernels may run on for a moment; but
// from then on every launch and copy fails, so no block that they might write is ever written anew.
unsafe impl Domain for Served {
    fn id(&self) -> DomainId {
        self.0.device.id
    }

    fn granularity(&self) -> usize {
        self.0.device.granularity
    }

    fn reach(&self) -> Vec<(DomainId, Access)> {
        self.0.device.reach.clone()
    }

    fn reserve(&self, pool: PoolSpec) -> Result<Box<dyn Reservation>> {
        Ok(Box::new(pool::Pool::new(&self.0.connection, pool)))
    }

    unsafe fn register(&self, pages: HostPages<'_>) -> Result<Box<dyn Segment>> {
        let mut pool = PoolSpec::new(DomainId::HOST, pages.bytes.len());
        pool.writable = pages.writable;
        pool::Pool::new(&self.0.connection, pool).open(0, pool.len, pages.fd)
    }

    unsafe fn copy(&self, transfer: Transfer) -> Result<Box<dyn Fence>> {
        Ok(Box::new(self.start_copy(transfer)?))
    }

    fn fence(&self) -> Box<dyn Fence> {
        Box::new(LaunchFence(lock(&self.0.stream).launches.back().cloned()))
    }
}

impl fmt::Debug for Served {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Served")
            .field("server", &self.0.connection.server)
            .field("id", &self.id())
            .finish()
    }
}
