//! Several processes working on one loan at once.
//!
//! Each worker is the server of a service, and a part is a call to it. The call names a range of the
//! lender's pool, which the worker maps for writing, and the response gives the range back. Until
//! every response has come the lender keeps the loan out of everybody's reach, if need be for ever.

mod lender;
mod round;
mod worker;

use serde::{Deserialize, Serialize};

pub use self::{
    lender::Lender,
    round::Round,
    worker::{Part, Worker, WorkerBuilder},
};
use crate::{MessageType, Node, Result, domain::PoolSpec, name::topic_name, pool::Extent};

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    message_type: MessageType,
    info: Vec<u8>,
    stamp: i64,
    frame_id: String,
    /// Which elements of the body.
    range: (usize, usize),
    /// The identity of the pool's publisher.
    owner: u64,
    pool: PoolSpec,
    segment: Extent,
    /// Of the part's first byte, in the pool.
    offset: u64,
    /// Whether the segment's descriptor comes with it.
    has_descriptor: bool,
}

/// Any of these but the last means that the worker touches the part no more.
#[derive(Serialize, Deserialize)]
enum Answer {
    Finished,
    /// It has not mapped that segment: order again, with the descriptor.
    Unmapped,
    Failed(String),
    /// Its device failed. If that is a server which was killed, its kernels may run on.
    Faulted(String),
}

fn service(node: &Node, team: &str, worker: &str) -> Result<String> {
    Ok(format!("{}/_worker{}", node.resolve_service(team)?, topic_name(worker)?))
}
