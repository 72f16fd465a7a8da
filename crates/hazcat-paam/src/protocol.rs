//! The messages between a client and its server. Each request is one call of a Hazcat service,
//! encoded with postcard. postcard numbers variants by position, so add new ones only at the end.

use std::time::Duration;

use hazcat_core::{
    DomainId, Error, LoanMut, Node, Result,
    domain::{Access, Direction, PoolSpec},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::admission::{Bound, Chain};

/// The first byte of every request and response, by which a peer of another version is recognised.
const VERSION: u8 = 1;
/// The most launches that one client may have unfinished.
pub(crate) const MAX_QUEUED_LAUNCHES: usize = 32;
/// The server's answer to a client that has not sent it `Hello`. Such a client had connected to an
/// earlier server of the same name.
pub(crate) const UNKNOWN_CLIENT: &str = "the server has restarted; connect again";
pub(crate) const DEFAULT_NAME: &str = "default";

pub(crate) fn service(server: &str) -> String {
    format!("/_paam/{}", server.trim_start_matches('/'))
}

/// The topic on which a server publishes the fault that ends it. Clients can still read the message
/// after the server has gone.
pub(crate) fn fault_topic(server: &str) -> String {
    format!("{}/_fault", service(server))
}

/// The shape of a launch, as in CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaunchConfig {
    /// Blocks in the grid.
    pub grid_dim: (u32, u32, u32),
    /// Threads in a block.
    pub block_dim: (u32, u32, u32),
    /// Dynamic shared memory for each block.
    pub shared_mem_bytes: u32,
}

impl LaunchConfig {
    /// At least one thread for each of so many elements, in blocks of 1,024.
    pub fn for_num_elems(count: u32) -> Self {
        Self {
            grid_dim: (count.div_ceil(1024), 1, 1),
            block_dim: (1024, 1, 1),
            shared_mem_bytes: 0,
        }
    }
}

/// One request, as an [`Operation`](crate::Operation) gets it. Only a server makes one, and lends it
/// for that call alone.
#[derive(Debug)]
pub struct Launch {
    pub(crate) config: LaunchConfig,
    pub(crate) arguments: Vec<Argument>,
}

impl Launch {
    /// Its shape.
    pub fn config(&self) -> LaunchConfig {
        self.config
    }

    /// Its arguments. Each loan is in memory that the client may use so, which stays mapped until
    /// the queued work is done. One that is writable overlaps no other.
    pub fn arguments(&self) -> &[Argument] {
        &self.arguments
    }
}

/// One argument of a [`Launch`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Argument {
    /// The body of a loan.
    #[non_exhaustive]
    Loan {
        /// Where it is, as the accelerator knows it.
        address: u64,
        /// Its bytes.
        len: usize,
        /// Whether it was given as `&mut`.
        writable: bool,
    },
    /// The bytes of a plain value.
    Value(Vec<u8>),
}

/// An admitted chain, and what the server has seen of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChainStatus {
    /// Its name, and its bound as of the latest admission.
    pub bound: Bound,
    /// Requests that have ended.
    pub requests: u64,
    /// Those that took longer, or came more often, than it declared.
    pub overruns: u64,
    /// Releases for which a request ended after the deadline.
    pub deadline_misses: u64,
    /// Whether it has overrun so often that it runs as best-effort work.
    pub demoted: bool,
}

/// Which chain a client's work belongs to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Membership {
    BestEffort,
    Declare(Box<Chain>),
    Join(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Launch {
        kernel: usize,
        config: LaunchConfig,
        arguments: Vec<Argument>,
        /// When the chain's instance was released, on the monotonic clock.
        released: Option<Duration>,
        /// Set on the first launch after `synchronize` has reported a failure. Until then the
        /// server fails every launch that follows the failed one.
        resumes: bool,
    },
    Copy {
        direction: Direction,
        from: u64,
        to: u64,
        len: usize,
    },
    /// The server sends no response to this.
    Free(Vec<Resource>),
    Setup(SetupRequest),
}

/// Memory that the server keeps until its client frees it or leaves.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Resource {
    Segment { address: u64 },
    Pool { number: u64 },
}

/// A request that may take long, and so runs on the server's set-up thread, where it cannot delay
/// launches.
#[derive(Serialize, Deserialize)]
pub(crate) enum SetupRequest {
    /// Opens the client's session, so it must come first. The response is a `DeviceInfo`.
    Hello { accelerator: Option<String>, membership: Membership },
    /// Loads a kernel, or finds a registered operation. The response is the kernel's number.
    Load { code: Option<String>, name: String },
    /// Maps the segment whose descriptor comes with the request or, if `is_new`, creates one and
    /// returns its descriptor. The response is the segment's address.
    Map { pool: u64, spec: PoolSpec, offset: usize, len: usize, is_new: bool },
    /// The response is the `ChainStatus` of every admitted chain.
    Status,
}

/// What a client needs to know of the accelerator to implement `Domain`.
#[derive(Serialize, Deserialize)]
pub(crate) struct DeviceInfo {
    pub(crate) id: DomainId,
    pub(crate) granularity: usize,
    pub(crate) reach: Vec<(DomainId, Access)>,
}

/// Encodes `value` into a loan, which `lend` makes given its length.
pub(crate) fn encode(
    value: &impl Serialize,
    lend: impl FnOnce(usize) -> Result<LoanMut<[u8]>>,
) -> Result<LoanMut<[u8]>> {
    let bytes = postcard::to_allocvec(&(VERSION, value)).map_err(Error::invalid)?;
    let mut loan = lend(bytes.len())?;
    loan.copy_from_slice(&bytes);
    Ok(loan)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes {
        [VERSION, rest @ ..] => postcard::from_bytes(rest)
            .map_err(|error| Error::invalid(format!("a call to the server is not valid: {error}"))),
        _ => Err(Error::invalid("the server and its client differ in version; build both alike")),
    }
}

/// A new node that meets whom `node` meets.
pub(crate) fn sibling(node: &Node) -> Result<Node> {
    let builder = Node::builder(node.name()).directory(node.directory()).use_global_settings(false);
    builder.ros_domain(node.ros_domain()).build()
}
