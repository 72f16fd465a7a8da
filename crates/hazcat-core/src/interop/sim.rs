//! Loans as arguments of the simulated device's kernels.

use std::{convert::Infallible, slice};

use crate::{
    Kind, Loan, LoanMut, Result,
    domain::{Body, CpuWrite},
    sim::{Sim, SimStream},
};

/// A body that a queued kernel will use.
///
/// Its loan keeps the block until a fence behind every stream that `enter` was called for, so it
/// stays mapped while the kernel runs. As in `views`, it is aligned and any bytes are valid.
#[derive(Clone, Copy)]
struct Operand {
    address: u64,
    len: usize,
}

impl Operand {
    /// # Safety
    ///
    /// It is called in the kernel that the operand was entered for, and `E` is its element.
    unsafe fn read<'a, E>(self) -> &'a [E] {
        // SAFETY: see `Operand`. It is of a `Loan`, which nobody writes.
        unsafe { slice::from_raw_parts(Sim::pointer(self.address).cast(), self.len) }
    }

    /// # Safety
    ///
    /// As for `read`, and the operand is of a `LoanMut`.
    unsafe fn write<'a, E>(self) -> &'a mut [E] {
        // SAFETY: see `Operand`. `enter` ordered this kernel after all earlier ones on the loan.
        unsafe { slice::from_raw_parts_mut(Sim::pointer(self.address).cast(), self.len) }
    }
}

impl SimStream {
    /// Queues a kernel that reads a loan.
    pub fn read<T: Kind + ?Sized>(
        &self,
        input: &Loan<T, Sim>,
        kernel: impl FnOnce(&[T::Element]) + Send + 'static,
    ) -> Result<()> {
        let input = self.enter(input.domain(), input.body(), input.len(), false);
        // SAFETY: this is the kernel that it was entered for.
        self.run(move || kernel(unsafe { input.read() }))
    }

    /// Queues a kernel that writes a loan.
    pub fn write<T: Kind + ?Sized>(
        &self,
        output: &mut LoanMut<T, Sim>,
        kernel: impl FnOnce(&mut [T::Element]) + Send + 'static,
    ) -> Result<()> {
        let output = self.enter(output.domain(), output.body(), output.len(), true);
        // SAFETY: this is the kernel that it was entered for.
        self.run(move || kernel(unsafe { output.write() }))
    }

    /// Queues a kernel that reads one loan and writes another.
    pub fn map<T: Kind + ?Sized, U: Kind + ?Sized>(
        &self,
        input: &Loan<T, Sim>,
        output: &mut LoanMut<U, Sim>,
        kernel: impl FnOnce(&[T::Element], &mut [U::Element]) + Send + 'static,
    ) -> Result<()> {
        let input = self.enter(input.domain(), input.body(), input.len(), false);
        let output = self.enter(output.domain(), output.body(), output.len(), true);
        // SAFETY: this is the kernel that they were entered for.
        self.run(move || unsafe { kernel(input.read(), output.write()) })
    }

    /// Orders this stream after the domain's, and after the body's other users if it `writes`.
    fn enter(&self, domain: &Sim, body: &Body, len: usize, writes: bool) -> Operand {
        self.follow(domain.stream());
        if writes {
            let Ok(()) = body.each_stream(|other| {
                self.follow(other);
                Ok::<_, Infallible>(())
            });
        }
        if !self.is(domain.stream()) {
            let Ok(_) = body.record(|other| self.is(other), || Ok::<_, Infallible>(self.clone()));
        }
        Operand { address: body.address(), len }
    }
}
