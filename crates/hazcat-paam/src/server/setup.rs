//! The set-up thread, which handles the requests that may take long: admission, loading code, and
//! mapping memory.

use std::{
    os::fd::{AsFd, OwnedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, mpsc::Receiver},
};

use hazcat_core::{
    Error, Reply, Result,
    domain::{Access, PoolSpec},
    limits,
};

use super::{
    answer,
    chains::Chains,
    deferred_drop::{DeferredDrop, DropQueue, wait_for_drops},
    session::{MappedSegment, ReservedPool, Session, SessionSlot},
};
use crate::{
    accelerator::AnyAccelerator,
    lock,
    protocol::{DeviceInfo, Membership, SetupRequest},
};

/// A request, its client's id, the descriptor that came with it, and its reply.
pub(super) type SetupJob = (SetupRequest, u64, Option<OwnedFd>, Reply<[u8]>);

pub(super) struct SetupWorker {
    pub(super) accelerators: Vec<Arc<dyn AnyAccelerator>>,
    pub(super) chains: Chains,
    pub(super) drop_queue: DropQueue,
}

/// Turns a panic into an error. An accelerator may be a user's code, whose panic must not end a
/// thread of the server.
pub(super) fn catch_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch_unwind(AssertUnwindSafe(call));
    outcome.unwrap_or_else(|_| Err(Error::invalid("the server's accelerator panicked")))
}

impl SetupWorker {
    pub(super) fn run(mut self, jobs: Receiver<SetupJob>) {
        for (setup, client, fd, reply) in jobs {
            let session = Session::of(&reply);
            match setup {
                SetupRequest::Hello { accelerator, membership } => {
                    let client = (client, &*reply.session());
                    let info = catch_panic(|| {
                        self.open_session(client, accelerator.as_deref(), membership)
                    });
                    answer(reply, info, None);
                }
                SetupRequest::Load { code, name } => {
                    let kernel = catch_panic(|| self.load(&*session?, code.as_deref(), &name));
                    answer(reply, kernel, None);
                }
                SetupRequest::Map { pool, spec, offset, len, is_new } => {
                    let mapped = session.and_then(|session| {
                        if is_new == fd.is_some() {
                            return Err(Error::invalid(
                                "a segment's descriptor did not come; check `ulimit -n`",
                            ));
                        }
                        catch_panic(|| self.map(&session, (pool, spec), (offset, len), fd))
                    });
                    match mapped {
                        Ok((address, fd)) => answer(reply, Ok(address), fd),
                        Err(error) => answer(reply, Err::<u64, _>(error), None),
                    }
                }
                SetupRequest::Status => answer(reply, session.map(|_| self.chains.status()), None),
            }
        }
    }

    fn open_session(
        &mut self,
        (id, slot): (u64, &SessionSlot),
        accelerator: Option<&str>,
        membership: Membership,
    ) -> Result<DeviceInfo> {
        let accelerator = self.chains.find_accelerator(accelerator)?;
        let chain = self.chains.enter(membership, accelerator)?;
        let device = &self.accelerators[accelerator];
        let queue = DeferredDrop::new(device.queue(device.levels() - 1)?, &self.drop_queue);
        let info =
            DeviceInfo { id: queue.id(), granularity: queue.granularity(), reach: queue.reach() };
        let session = Arc::new(Session::new(id, accelerator, chain, queue));
        slot.set(session).map(|()| info).map_err(|_| Error::invalid("a client connects once"))
    }

    fn load(&self, session: &Session, code: Option<&str>, name: &str) -> Result<usize> {
        let kernel = DeferredDrop::new(
            self.accelerators[session.accelerator].load(code, name)?,
            &self.drop_queue,
        );
        let kernels = &mut lock(&session.resources).kernels;
        kernels.push(kernel);
        Ok(kernels.len() - 1)
    }

    /// Opens a segment or, without a descriptor, makes one.
    fn map(
        &self,
        session: &Session,
        (pool, spec): (u64, PoolSpec),
        (offset, len): (usize, usize),
        fd: Option<OwnedFd>,
    ) -> Result<(u64, Option<OwnedFd>)> {
        let domain = &**session.queue;
        let known = lock(&session.resources).pools.get(&pool).cloned();
        let is_own = spec.memory == domain.id();
        let is_reached =
            spec.memory.is_host() || domain.reach().iter().any(|(it, _)| *it == spec.memory);
        let fits =
            len > 0 && len <= spec.len && offset <= spec.len - len && spec.len <= 2 * limits::POOL;
        if !(fits && (is_own || (is_reached && fd.is_some())))
            || known.as_ref().is_some_and(|it| it.spec != spec)
        {
            return Err(Error::invalid(format!(
                "{len} bytes at {offset} are no segment of {spec:?}"
            )));
        }
        let unused_from = known.as_ref().map_or(0, |it| it.unused_from);
        if offset < unused_from {
            // A segment that was freed in this range may not be unmapped yet.
            wait_for_drops(&self.drop_queue);
        }
        let reservation = match known {
            Some(known) => known.reservation,
            None => DeferredDrop::new(spec.reserve(domain)?, &self.drop_queue),
        };
        let (segment, made) = match fd {
            Some(fd) => (reservation.open(offset, len, fd.as_fd())?, None),
            None => reservation.create(offset, len).map(|(segment, fd)| (segment, Some(fd)))?,
        };
        let (address, segment) = (segment.address(), DeferredDrop::new(segment, &self.drop_queue));
        let is_host = spec.memory.is_host();
        let is_in_place = is_own || domain.reach().contains(&(spec.memory, Access::InPlace));
        let mapped = MappedSegment {
            segment,
            len,
            is_writable: spec.writable || made.is_some(),
            is_host,
            is_in_place,
        };
        let mut resources = lock(&session.resources);
        resources.segments.insert(address, mapped);
        // A host pool reserves no addresses, so there is nothing to keep for its later segments.
        if !spec.memory.is_host() {
            let unused_from = unused_from.max(offset + len);
            resources.pools.insert(pool, ReservedPool { spec, reservation, unused_from });
        }
        Ok((address, made))
    }
}
