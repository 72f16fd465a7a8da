//! Memory that the server maps on a client's behalf. The client knows only its addresses.

use std::{
    fs::File,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
    slice,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use hazcat_core::{
    Domain, DomainId, Error, Kind, Loan, LoanMut, Result,
    domain::{Body, Direction, PoolSpec, Reservation, Segment, Transfer},
};

use super::{Served, connection::Connection};
use crate::protocol::{Resource, SetupRequest};

/// A pool in the server, which reserves its addresses when its first segment is mapped.
pub(super) struct Pool {
    connection: Arc<Connection>,
    number: u64,
    spec: PoolSpec,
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
        Self { connection: connection.clone(), number: POOLS.fetch_add(1, Relaxed), spec }
    }

    fn map(
        &self,
        offset: usize,
        len: usize,
        fd: Option<OwnedFd>,
    ) -> Result<(Box<RemoteSegment>, Loan<[u8]>)> {
        let setup = SetupRequest::Map {
            pool: self.number,
            spec: self.spec,
            offset,
            len,
            is_new: fd.is_none(),
        };
        let (address, response) = self.connection.call::<u64>(setup, fd)?;
        let segment = Box::new(RemoteSegment { connection: self.connection.clone(), address });
        if !address.is_multiple_of(4096) || address.checked_add(len as u64).is_none() {
            return Err(self.connection.error("it gave an address that no segment can have"));
        }
        Ok((segment, response))
    }
}

impl Reservation for Pool {
    fn create(&self, offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        let (segment, response) = self.map(offset, len, None)?;
        let lacking =
            || self.connection.error("a segment's descriptor did not come; check `ulimit -n`");
        Ok((segment, response.take_descriptor().ok_or_else(lacking)?))
    }

    fn open(&self, offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        let fd =
            fd.try_clone_to_owned().map_err(|error| self.connection.error(&error.to_string()))?;
        Ok(self.map(offset, len, Some(fd))?.0)
    }
}

impl Drop for Pool {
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

impl Served {
    /// Sets a loan to `elements`, after all launches so far, and waits for that.
    ///
    /// It maps memory each time, so it is for set-up and tests. For a stream of data, subscribe to
    /// a topic of the host.
    ///
    /// # Errors
    ///
    /// If the lengths differ, and as for [`synchronize`](Self::synchronize).
    pub fn write<T: Kind + ?Sized>(
        &self,
        loan: &mut LoanMut<T, Self>,
        elements: &[T::Element],
    ) -> Result<()> {
        // SAFETY: a `Message` has no padding, so all its bytes are initialised.
        let bytes =
            unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) };
        self.with_staging_buffer((loan.domain(), loan.body()), bytes.len(), |file, host| {
            file.write_all_at(bytes, 0).map_err(Error::invalid)?;
            self.start_copy(Transfer::new(
                Direction::Upload,
                host,
                loan.body().address(),
                bytes.len(),
            ))?
            .wait()
        })
    }

    /// Copies a loan to `elements`, and waits for that. It is as slow as [`write`](Self::write).
    ///
    /// # Errors
    ///
    /// As for `write`.
    pub fn read<T: Kind + ?Sized>(
        &self,
        loan: &Loan<T, Self>,
        elements: &mut [T::Element],
    ) -> Result<()> {
        // SAFETY: as above, and any bytes are a valid `Message`.
        let bytes = unsafe {
            slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements))
        };
        self.with_staging_buffer((loan.domain(), loan.body()), bytes.len(), |file, host| {
            self.start_copy(Transfer::new(
                Direction::Download,
                loan.body().address(),
                host,
                bytes.len(),
            ))?
            .wait()?;
            file.read_exact_at(bytes, 0).map_err(Error::invalid)
        })
    }

    /// Creates a host buffer of the body's size, and runs `copy` with it: as a file for this
    /// process, and as an address for the server.
    fn with_staging_buffer(
        &self,
        (domain, body): (&Self, &Body),
        len: usize,
        copy: impl FnOnce(File, u64) -> Result<()>,
    ) -> Result<()> {
        if !Arc::ptr_eq(&self.0, &domain.0) {
            return Err(Error::invalid("the loan is of another `Served`; use that one"));
        } else if len != body.size() {
            return Err(Error::invalid(format!("the loan has {} bytes, not {len}", body.size())));
        } else if len == 0 {
            return Ok(());
        }
        self.synchronize()?;
        let mut pool = PoolSpec::new(DomainId::HOST, len.next_multiple_of(64 << 10));
        pool.writable = true;
        let (segment, fd) =
            pool.reserve(&(Arc::new(self.clone()) as Arc<dyn Domain>))?.create(0, pool.len)?;
        copy(fd.into(), segment.address())
    }
}
