//! An accelerator that runs one request at a time, to its end.

use std::{fmt, slice, sync::Arc};

use hazcat_core::{Result, domain::CpuWrite, sim::Sim};

use super::{Accelerator, Operation, registered};
use crate::{Argument, Launch};

/// An accelerator with one bucket that never preempts, as an Edge TPU is, on a thread of the CPU.
///
/// Its memory is that of a [simulated device](Sim). It runs no client's code: asked to load any,
/// it gives the operation that has the kernel's name. So a client of a GPU can be tested on it.
pub struct Sequential {
    device: Sim,
    operations: Vec<(String, Operation<Sim>)>,
}

/// An argument, as an operation of [`Sequential`] gets it.
#[derive(Debug)]
#[non_exhaustive]
pub enum Operand<'a> {
    /// A loan that was given as `&`, or a value.
    Read(&'a [u8]),
    /// A loan that was given as `&mut`.
    Write(&'a mut [u8]),
}

impl Sequential {
    /// One with the memory of the simulated device that has this index, and no operations.
    pub fn new(index: u32) -> Result<Self> {
        Ok(Self { device: Sim::new(index)?, operations: Vec::new() })
    }

    /// Registers an operation. If it panics, the accelerator faults, as a GPU would.
    #[must_use]
    pub fn operation(
        mut self,
        name: impl Into<String>,
        work: impl Fn(&mut [Operand<'_>]) + Send + Sync + 'static,
    ) -> Self {
        let work = Arc::new(work);
        let start = move |device: &Sim, launch: &Launch| {
            let (work, arguments) = (work.clone(), launch.arguments().to_vec());
            device.stream().run(move || {
                // SAFETY: this is the work that is queued for that launch.
                let operands = arguments.iter().map(|it| unsafe { operand(it) });
                work(&mut Vec::from_iter(operands));
            })
        };
        self.operations.push((name.into(), Operation::new(start)));
        self
    }
}

/// # Safety
///
/// It is an argument of a launch whose work is running now.
unsafe fn operand(argument: &Argument) -> Operand<'_> {
    // SAFETY: the server keeps a loan's memory mapped as it says, and has checked that one that is
    // writable overlaps no other. The client keeps the loan from all else until the work is done.
    unsafe {
        match *argument {
            Argument::Value(ref bytes) => Operand::Read(bytes),
            Argument::Loan { len: 0, writable: false, .. } => Operand::Read(&[]),
            Argument::Loan { len: 0, .. } => Operand::Write(&mut []),
            Argument::Loan { address, len, writable: false } => {
                Operand::Read(slice::from_raw_parts(Sim::pointer(address), len))
            }
            Argument::Loan { address, len, .. } => {
                Operand::Write(slice::from_raw_parts_mut(Sim::pointer(address), len))
            }
        }
    }
}

impl Accelerator for Sequential {
    type Queue = Sim;

    fn levels(&self) -> usize {
        1
    }

    fn queue(&self, _level: usize) -> Result<Sim> {
        Ok(self.device.clone())
    }

    fn load(&self, _code: Option<&str>, name: &str) -> Result<Operation<Sim>> {
        registered(&self.operations, name)
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Sequential").field(&self.device).finish()
    }
}
