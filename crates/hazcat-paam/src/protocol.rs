//! What a client asks of its server. Each is one call of a Hazcat service, in postcard's format.

use std::time::Duration;

use hazcat_core::{
    DomainId, Error, LoanMut, Result,
    domain::{Access, Direction, PoolSpec},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::admission::{Bound, Chain};

/// It comes first in every request, so that any other version is told apart.
const VERSION: u8 = 1;
/// The launches that one client has queued.
pub(crate) const MAX_QUEUED_LAUNCHES: usize = 32;
/// A server's answer to a client that has not greeted it, and so is one of an earlier server.
pub(crate) const UNKNOWN_CLIENT: &str = "the server has restarted; connect again";
pub(crate) const DEFAULT_NAME: &str = "default";

pub(crate) fn service(server: &str) -> String {
    format!("/_paam/{}", server.trim_start_matches('/'))
}

/// Where a server leaves the reason for its end, which outlasts it.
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
        /// Of the chain's instance, on the monotonic clock.
        released: Option<Duration>,
        /// The client has heard of its last failure, which so no longer fails its launches.
        resumes: bool,
    },
    Copy {
        direction: Direction,
        from: u64,
        to: u64,
        len: usize,
    },
    /// It has no answer.
    Free(Vec<Resource>),
    Setup(SetupRequest),
}

/// Something that the server keeps for a client.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Resource {
    Segment { address: u64 },
    Pool { number: u64 },
}

/// A request that may take long, and so is kept off the thread that schedules.
#[derive(Serialize, Deserialize)]
pub(crate) enum SetupRequest {
    /// The first. The response is a `DeviceInfo`.
    Hello { accelerator: Option<String>, membership: Membership },
    /// The response is the kernel's number.
    Load { code: Option<String>, name: String },
    /// With a descriptor, or else to make the segment and return one. The response is its address.
    Map { pool: u64, spec: PoolSpec, offset: usize, len: usize, is_new: bool },
    /// The response is each `ChainStatus`.
    Status,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DeviceInfo {
    pub(crate) id: DomainId,
    pub(crate) granularity: usize,
    pub(crate) reach: Vec<(DomainId, Access)>,
}

/// A loan from `lend` with `value` in it.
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
