//! What a server runs requests on.

#[cfg(feature = "cuda")]
mod gpu;
mod sequential;

use std::{any::Any, fmt, sync::Arc};

#[cfg(feature = "cuda")]
pub use gpu::Gpu;
use hazcat_core::{Domain, Error, Result};
pub use sequential::{Operand, Sequential};

use crate::Launch;

/// Queues the work of one request on the queue that it is given, and returns without waiting.
///
/// It runs on the thread that schedules all requests, so it must be brief. An error fails only that
/// client's launches.
///
/// Only a server can run it, so it can rely on this: the launch's loans were mapped through one of
/// the accelerator's queues, and stay so until a fence behind its work has passed.
pub struct Operation<Q: ?Sized>(Arc<Start<Q>>);

type Start<Q> = dyn Fn(&Q, &Launch) -> Result<()> + Send + Sync;

impl<Q: ?Sized> Operation<Q> {
    /// The operation that `start` queues.
    pub fn new(start: impl Fn(&Q, &Launch) -> Result<()> + Send + Sync + 'static) -> Self {
        Self(Arc::new(start))
    }

    pub(crate) fn start(&self, queue: &Q, launch: &Launch) -> Result<()> {
        self.0(queue, launch)
    }
}

impl<Q: ?Sized> Clone for Operation<Q> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Q: ?Sized> fmt::Debug for Operation<Q> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Operation").finish_non_exhaustive()
    }
}

/// A device that a [`Server`](crate::Server) shares out. [`Sequential`] is a small example.
pub trait Accelerator: Send + Sync + 'static {
    /// A queue of work. As a domain it gives the memory, the copies, and the fence that tells when a
    /// request has ended. A fence that fails ends the server. A panic in a copy or a fence aborts its
    /// process, since the work may go on.
    type Queue: Domain;

    /// How many priorities its queues can have: one if it never preempts.
    fn levels(&self) -> usize;

    /// A new queue, whose work goes before that of any higher level. Memory that is mapped through
    /// one queue has the same addresses in all.
    fn queue(&self, level: usize) -> Result<Self::Queue>;

    /// The kernel with this name in a client's `code`, or without any, the registered operation.
    fn load(&self, code: Option<&str>, name: &str) -> Result<Operation<Self::Queue>>;
}

/// An `Accelerator` with its queue type erased, so that one server can have several kinds.
pub(crate) trait AnyAccelerator: Send + Sync {
    fn levels(&self) -> usize;
    fn queue(&self, level: usize) -> Result<Arc<dyn Domain>>;
    fn load(&self, code: Option<&str>, name: &str) -> Result<Operation<dyn Domain>>;
}

impl<A: Accelerator> AnyAccelerator for A {
    fn levels(&self) -> usize {
        Accelerator::levels(self).max(1)
    }

    fn queue(&self, level: usize) -> Result<Arc<dyn Domain>> {
        Ok(Arc::new(Accelerator::queue(self, level)?))
    }

    fn load(&self, code: Option<&str>, name: &str) -> Result<Operation<dyn Domain>> {
        let operation = Accelerator::load(self, code, name)?;
        Ok(Operation::new(move |queue: &dyn Domain, launch| {
            let queue = (queue as &dyn Any).downcast_ref();
            let queue = queue.expect("a client has one accelerator's queues and kernels");
            operation.start(queue, launch)
        }))
    }
}

/// Finds one of the operations that a program has registered.
fn registered<Q>(all: &[(String, Operation<Q>)], name: &str) -> Result<Operation<Q>> {
    all.iter().rfind(|(known, _)| known == name).map(|(_, it)| it.clone()).ok_or_else(|| {
        let known = Vec::from_iter(all.iter().map(|(known, _)| known));
        Error::invalid(format!("the server has no operation {name:?}, only {known:?}"))
    })
}
