//! Memory that the server maps on a client's behalf. The client knows only its addresses.
//!
//! A request to map cannot be withdrawn, so the server may still carry it out after the client's
//! time-out. Such a request is *abandoned*: the pool keeps its call, and frees the segment when the
//! response comes. Until then it sends no other request to map, which might be for the same range.

use std::{
    os::fd::{BorrowedFd, OwnedFd},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use hazcat_core::{
    Call, Loan, Result,
    domain::{PoolSpec, Reservation, Segment},
};

use super::connection::{Connection, wait_for_end};
use crate::{
    lock,
    protocol::{Request, Resource, SetupRequest},
};

/// How often the response to an abandoned request is looked for.
const CLEANUP_INTERVAL: Duration = Duration::from_millis(20);

/// A pool in the server, which reserves its addresses when its first segment is mapped.
///
/// It is freed with its last clone. The thread that cleans up has one, because an abandoned request
/// would reserve the addresses again if they were freed first.
#[derive(Clone)]
pub(super) struct Pool(Arc<Inner>);

struct Inner {
    connection: Arc<Connection>,
    number: u64,
    spec: PoolSpec,
    abandoned: Mutex<Vec<Call<[u8]>>>,
}

/// A segment that is mapped in the server. Dropping this frees it.
struct RemoteSegment {
    connection: Arc<Connection>,
    address: u64,
}

impl Pool {
    pub(super) fn new(connection: &Arc<Connection>, spec: PoolSpec) -> Self {
        // Relaxed: the numbers need only differ.
        static POOLS: AtomicU64 = AtomicU64::new(0);
        let (connection, number) = (connection.clone(), POOLS.fetch_add(1, Relaxed));
        Self(Arc::new(Inner { connection, number, spec, abandoned: Mutex::default() }))
    }

    /// Has the server open a segment or, without a descriptor, create one. Returns the response
    /// too, which has the descriptor of a new one.
    fn map(
        &self,
        offset: usize,
        len: usize,
        fd: Option<OwnedFd>,
    ) -> Result<(Box<RemoteSegment>, Loan<[u8]>)> {
        let Inner { ref connection, number: pool, spec, .. } = *self.0;
        let request =
            Request::Setup(SetupRequest::Map { pool, spec, offset, len, is_new: fd.is_none() });
        let (fd, began) = (fd.map(Arc::new), Instant::now());
        let mut call = connection.retry(began, || {
            connection.check()?;
            if self.free_abandoned() {
                connection.try_send(&request, fd.as_ref())
            } else {
                Ok(None)
            }
        })?;
        let response = wait_for_end(&mut call, connection.time_left(began));
        let Some(outcome) = connection.outcome::<u64>(&response) else {
            self.abandon(call);
            return Err(connection.wait_error(response));
        };
        let address = outcome.map_err(|reason| connection.error(&reason))?;
        let segment = Box::new(RemoteSegment { connection: connection.clone(), address });
        if !address.is_multiple_of(4096) || address.checked_add(len as u64).is_none() {
            return Err(connection.error("it gave an address that no segment can have"));
        }
        Ok((segment, response?))
    }

    /// Keeps a call that has not ended. A thread frees its segment, since the client may never call
    /// again. That thread ends when the server answers or is gone.
    fn abandon(&self, call: Call<[u8]>) {
        lock(&self.0.abandoned).push(call);
        let pool = self.clone();
        let cleanup = move || {
            while !pool.free_abandoned() {
                thread::sleep(CLEANUP_INTERVAL);
            }
        };
        if let Err(error) = thread::Builder::new().name("hazcat-cleanup".into()).spawn(cleanup) {
            tracing::warn!(
                %error,
                "cannot start a thread, so the server may keep a segment until this pool next \
                grows or its client ends; raise `ulimit -u`"
            );
        }
    }

    /// Frees the segments of the abandoned requests that have been answered. Returns whether the
    /// server has been told of everything, so that a request sent now finds their ranges free.
    fn free_abandoned(&self) -> bool {
        let connection = &self.0.connection;
        let mut abandoned = lock(&self.0.abandoned);
        abandoned.retain_mut(|call| {
            let Some(response) = call.try_recv().transpose() else { return true };
            let outcome = connection.outcome(&response);
            // A new segment's descriptor would keep its memory allocated.
            drop(response.map(|response| response.take_descriptor()));
            if let Some(Ok(address)) = outcome {
                connection.free(Resource::Segment { address });
            }
            outcome.is_none()
        });
        abandoned.is_empty() && connection.send_frees()
    }
}

impl Reservation for Pool {
    fn create(&self, offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        let (segment, response) = self.map(offset, len, None)?;
        let lacking =
            || self.0.connection.error("a segment's descriptor did not come; check `ulimit -n`");
        Ok((segment, response.take_descriptor().ok_or_else(lacking)?))
    }

    fn open(&self, offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        let fd =
            fd.try_clone_to_owned().map_err(|error| self.0.connection.error(&error.to_string()))?;
        Ok(self.map(offset, len, Some(fd))?.0)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if !self.spec.memory.is_host() {
            self.connection.free(Resource::Pool { number: self.number });
        }
    }
}

impl Segment for RemoteSegment {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for RemoteSegment {
    fn drop(&mut self) {
        self.connection.free(Resource::Segment { address: self.address });
    }
}
