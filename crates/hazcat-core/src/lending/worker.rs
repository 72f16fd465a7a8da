//! The end that borrows a part.

use std::{
    any::Any,
    fmt,
    marker::PhantomData,
    ops::Range,
    os::fd::AsFd,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::{Answer, Order, service};
use crate::{
    Domain, Error, Host, Info, Kind, Loan, LoanMut, Node, PublisherBuilder, Reply, Result, Server,
    domain::Access,
    handoff::log_later,
    limits,
    os::{fork::Origin, lock},
    pool::{Mapped, Mapper, View},
    send::{Draft, Owner, Sender},
    service::encoded,
    wire,
};

/// Works in place on parts of another process's loans, of the kind `T`, in the domain `D`.
///
/// The domain must use the loan's memory where it is: [`Host`] and `Pinned` workers share a loan of
/// either, and `Cuda` workers one on their GPU. [`Lender`](crate::Lender) has an example.
///
/// Dropping it waits for the device work on parts that are finished, and fails any other part.
pub struct Worker<T: ?Sized, D = Host> {
    orders: Server<[u8], [u8]>,
    /// Gives the parts their domain. Its own pool stays empty.
    sender: Arc<Sender>,
    origin: Origin,
    _types: PhantomData<fn(&T, D) -> &T>,
}

impl<T: ?Sized, D> Drop for Worker<T, D> {
    /// The answers get to their lenders before those hear of the end.
    fn drop(&mut self) {
        if !self.origin.is_inherited() {
            self.sender.wait_for_returns();
        }
    }
}

/// Some elements of a loan, which are this process's alone until it gives them back.
///
/// Dropping its loan without [`finish`](Self::finish), as a panic does, fails the round.
#[non_exhaustive]
pub struct Part<T: Kind + ?Sized, D = Host> {
    /// The elements, with the whole loan's stamp and frame id. They are aligned only as their
    /// offset allows, and cannot be published.
    pub loan: LoanMut<[T::Element], D>,
    /// Where they are in the whole body.
    pub range: Range<usize>,
    /// What describes the whole body.
    pub info: T::Info,
}

/// One lender's pool as it is mapped here. Each part keeps it.
struct Borrowed {
    owner: u64,
    mapper: Mapper,
    segments: Vec<Mapped>,
    view: View,
}

type Session = Mutex<Option<Arc<Mutex<Borrowed>>>>;

/// The way back for one part.
struct Ticket {
    reply: Reply<[u8]>,
    is_finished: bool,
    _pool: Arc<Mutex<Borrowed>>,
}

impl Owner for Ticket {
    fn give_back(self: Box<Self>, outcome: Result<()>) {
        let verdict = match outcome {
            Ok(()) if self.is_finished => Answer::Finished,
            Ok(()) => Answer::Failed("it dropped the part without `finish`".into()),
            Err(fault) => Answer::Faulted(fault.to_string()),
        };
        answer(self.reply, &verdict);
    }
}

/// If this fails, the round does too.
fn answer(reply: Reply<[u8]>, answer: &Answer) {
    let response = encoded(answer, |len| reply.loan_slice(len));
    if let Err(error) = response.and_then(|response| Ok(reply.send(response)?)) {
        log_later(move || tracing::warn!(%error, "a part could not be given back"));
    }
}

/// Settings for a [`Worker`], from [`Node::worker`].
#[must_use]
pub struct WorkerBuilder<T: Kind + ?Sized, D = Host> {
    node: Node,
    service: Result<String>,
    parts: PublisherBuilder<[T::Element], D>,
    spin: Duration,
}

impl Node {
    /// Settings for the worker with this name in a team.
    pub fn worker<T: Kind + ?Sized>(&self, team: &str, name: &str) -> WorkerBuilder<T> {
        let (service, parts) = (service(self, team, name), self.publisher(team));
        WorkerBuilder { node: self.clone(), service, parts, spin: Duration::ZERO }
    }
}

impl<T: Kind + ?Sized, D> WorkerBuilder<T, D> {
    /// Where it works. The default is [`Host`].
    pub fn domain<E: Domain + Clone>(self, domain: &E) -> WorkerBuilder<T, E> {
        let Self { node, service, parts, spin } = self;
        WorkerBuilder { node, service, parts: parts.domain(domain), spin }
    }

    /// Makes `recv` poll for so long before it sleeps. The default is to sleep at once.
    pub fn spin(self, spin: Duration) -> Self {
        Self { spin, ..self }
    }

    /// Joins the team.
    ///
    /// # Errors
    ///
    /// If a name is not valid, or the team has a living worker of that name.
    pub fn build(self) -> Result<Worker<T, D>> {
        let orders = self.node.server(&self.service?).spin(self.spin).build()?;
        Ok(Worker {
            orders,
            sender: self.parts.build_sender()?,
            origin: Origin::here(),
            _types: PhantomData,
        })
    }
}

impl<T: Kind + ?Sized, D> fmt::Debug for WorkerBuilder<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("WorkerBuilder").field(&self.service).finish()
    }
}

impl<T: Kind + ?Sized, D> Worker<T, D> {
    /// Waits for the next part.
    ///
    /// # Errors
    ///
    /// If a part is of another type, or in memory that this domain cannot use in place. That fails
    /// its round, and the worker goes on working.
    pub fn recv(&mut self) -> Result<Part<T, D>> {
        loop {
            if let Some(part) = self.recv_timeout(Duration::MAX)? {
                return Ok(part);
            }
        }
    }

    /// Waits for the next part, or returns `None` after `timeout`.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<Part<T, D>>> {
        let start = Instant::now();
        while let Some((request, reply)) =
            self.orders.recv_timeout(timeout.saturating_sub(start.elapsed()))?
        {
            let found = wire::decode(&request).and_then(|order| {
                let pool = self.map(&order, &request, &reply.session())?;
                let info = T::Info::decode(&order.info)?;
                Ok(pool.map(|pool| (order, info, pool)))
            });
            match found {
                Ok(Some((order, info, (pool, address)))) => {
                    let range = order.range.0..order.range.1;
                    let ticket = Box::new(Ticket { reply, is_finished: false, _pool: pool });
                    let draft =
                        Draft::borrowed(address, range.len() * size_of::<T::Element>(), ticket);
                    let mut loan =
                        LoanMut::<[T::Element], D>::borrowed(self.sender.clone(), draft, ());
                    loan.header_mut().set_stamp(order.stamp);
                    loan.header_mut().set_frame_id(&order.frame_id)?;
                    return Ok(Some(Part { loan, range, info }));
                }
                Ok(None) => answer(reply, &Answer::Unmapped),
                Err(error) => {
                    answer(reply, &Answer::Failed(error.to_string()));
                    return Err(error);
                }
            }
        }
        Ok(None)
    }

    /// Checks a peer's order, and finds the part's address. `None` if its segment is unknown.
    fn map(
        &self,
        order: &Order,
        request: &Loan<[u8]>,
        session: &Session,
    ) -> Result<Option<(Arc<Mutex<Borrowed>>, u64)>> {
        let Order { owner, pool, segment, offset, range: (start, end), .. } = *order;
        let descriptor = order.has_descriptor.then(|| request.take_descriptor()).flatten();
        let (ours, domain) = (T::message_type(), &self.sender.owner);
        if order.message_type != ours {
            let theirs = &order.message_type;
            return Err(Error::invalid(format!(
                "the loan is {theirs}, but it works on {ours}; give both the same kind"
            )));
        } else if domain.access(pool.memory) != Some(Access::InPlace) {
            let (ours, theirs) = (domain.domain, pool.memory);
            return Err(Error::invalid(format!(
                "its domain, {ours}, cannot work in place on memory of {theirs}; \
                 for the CPU and a GPU together, use `Pinned`"
            )));
        }
        limits::check("the bytes of a lender's pool", pool.len, 1, 2 * limits::POOL)?;
        segment.check(pool.len as u64)?;
        let len = end.checked_sub(start).and_then(|len| len.checked_mul(size_of::<T::Element>()));
        let is_aligned = offset.is_multiple_of(align_of::<T::Element>() as u64);
        let Some(len) = len.filter(|_| pool.writable && is_aligned) else {
            return Err(Error::invalid("the lender's order is damaged"));
        };

        let mut session = lock(session);
        let known = session.take().filter(|known| lock(known).owner == owner);
        let shared = session.insert(known.unwrap_or_else(|| {
            let mapper = Mapper::new(self.sender.domain.clone(), pool);
            Arc::new(Mutex::new(Borrowed {
                owner,
                mapper,
                segments: Vec::new(),
                view: View::default(),
            }))
        }));
        let Borrowed { mapper, segments, view, .. } = &mut *lock(shared);
        if let Some(descriptor) = descriptor.filter(|_| !view.overlaps(segment)) {
            segment.check(mapper.pool.len as u64)?;
            let mapped = mapper.open((segment, 0), (descriptor.as_fd(), owner))?;
            view.insert(segment, mapped.address);
            segments.push(mapped);
        }
        Ok(view.resolve(offset, len as u64).map(|address| (shared.clone(), address)))
    }
}

impl<T: Kind + ?Sized, D> Part<T, D> {
    /// Gives the part back. On a device it returns at once, and the lender hears of it when the
    /// work that is queued on the loan is done.
    pub fn finish(mut self) {
        let lender = self.loan.draft_mut().owner.as_deref_mut();
        if let Some(ticket) = lender.and_then(|it| (it as &mut dyn Any).downcast_mut::<Ticket>()) {
            ticket.is_finished = true;
        }
    }
}

impl<T: ?Sized, D> fmt::Debug for Worker<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Worker").field(&self.orders.service()).finish()
    }
}

impl<T: Kind + ?Sized, D> fmt::Debug for Part<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Part").field("range", &self.range).finish_non_exhaustive()
    }
}
