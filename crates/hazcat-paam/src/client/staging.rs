//! Reading and writing a served loan from the CPU, through a temporary buffer in host memory.

use std::{fs::File, os::unix::fs::FileExt, sync::Arc};

use hazcat_core::{
    Domain, DomainId, Error, Kind, Loan, LoanMut, Result, as_bytes, as_bytes_mut,
    domain::{Body, Direction, PoolSpec, Transfer},
};

use super::Served;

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
        let bytes = as_bytes(elements);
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
        let bytes = as_bytes_mut(elements);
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
