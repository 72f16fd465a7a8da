//! The end that owns the loan.

use std::{
    collections::HashSet,
    fmt,
    marker::PhantomData,
    ops::Range,
    os::fd::OwnedFd,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Order, Round, round::Abandoned, service};
use crate::{
    Client, Error, Info, Kind, LoanMut, Node, PublishError, Result, domain::wait_for, limits,
    send::Place,
};

/// Lends disjoint parts of a loan, writable, to [`Worker`](crate::Worker)s in other processes.
///
/// The loan comes from a [`lendable`](crate::PublisherBuilder::lendable) publisher, goes into a
/// [`Round`] while it is lent, and comes back whole, to be published without a copy.
///
/// ```
/// # use std::time::Duration;
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut worker = node.worker::<[u32]>("/grid", "left").build()?;
/// std::thread::spawn(move || -> hazcat::Result<()> {
///     loop {
///         let mut part = worker.recv()?;
///         part.loan.fill(1);
///         part.finish();
///     }
/// });
///
/// let mut out = node.publisher::<[u32]>("/grid").lendable().build()?;
/// let mut lender = node.lender::<[u32]>("/grid", ["left"])?;
/// lender.wait_for_workers(Duration::from_secs(5))?;
/// let mut round = lender.lend(out.loan_slice(4)?, [("left", 0..2)])?;
/// round.data_mut(2..4)?.fill(2);
/// let grid = round.wait(Duration::from_secs(5))?;
/// assert_eq!(*grid, [1, 1, 2, 2]);
/// out.publish(grid)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Lender<T: ?Sized> {
    pub(super) workers: Vec<(String, OrderClient)>,
    /// For each worker, the segments that it is known to have: their pool's owner, and their offset.
    pub(super) mapped: Vec<HashSet<(u64, u64)>>,
    pub(super) abandoned: Vec<Abandoned>,
    _kind: PhantomData<fn(&T)>,
}

type OrderClient = Client<[u8], [u8]>;

impl Node {
    /// A lender to these workers of a team, which may start before or after it. A team is named as
    /// a topic is.
    ///
    /// # Errors
    ///
    /// If a name is not valid.
    pub fn lender<T: Kind + ?Sized>(
        &self,
        team: &str,
        workers: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Lender<T>> {
        let join =
            |name: String| Ok((name.clone(), self.client(&service(self, team, &name)?).build()?));
        let workers =
            workers.into_iter().map(|name| join(name.into())).collect::<Result<Vec<_>>>()?;
        let mapped = vec![HashSet::new(); workers.len()];
        Ok(Lender { workers, mapped, abandoned: Vec::new(), _kind: PhantomData })
    }
}

impl<T: Kind + ?Sized> Lender<T> {
    /// Waits until all its workers are there.
    ///
    /// # Errors
    ///
    /// After `timeout`, naming one that is not.
    pub fn wait_for_workers(&self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        self.workers.iter().try_for_each(|(name, client)| {
            let left = timeout.saturating_sub(start.elapsed());
            client.wait_for_server(left).map_err(|error| match error {
                Error::NoServer { .. } => absent(name),
                other => other,
            })
        })
    }

    /// Lends each range of the body's elements to the worker named. A worker may get several.
    ///
    /// It first waits for any device work that is queued on the loan.
    ///
    /// # Errors
    ///
    /// If ranges overlap or lie outside the body, a worker is not there or would have over
    /// [`limits::CALLS`] parts, those of failed rounds included, or the loan's publisher is not
    /// lendable. Nothing has then been lent, and the error has the loan.
    pub fn lend<D>(
        &mut self,
        loan: LoanMut<T, D>,
        parts: impl IntoIterator<Item = (impl AsRef<str>, Range<usize>)>,
    ) -> Result<Round<'_, T, D>, PublishError<T, D>> {
        self.reclaim();
        let parts = parts.into_iter().map(|(name, range)| Ok((self.find(name.as_ref())?, range)));
        let orders = parts.collect::<Result<_>>().and_then(|parts| orders(&loan, parts));
        match orders.and_then(|orders| self.check_room(&orders.0).map(|()| orders)) {
            Ok((orders, descriptor)) => Ok(Round::start(self, loan, orders, descriptor)),
            Err(error) => Err(PublishError::new(error, loan)),
        }
    }

    /// Returns to its pool the memory of each failed round whose workers have all answered since.
    ///
    /// Every round begins so. Call it when the pool is too full to start one.
    pub fn reclaim(&mut self) {
        self.abandoned.retain_mut(|round| !round.is_over());
    }

    /// An order that could not be sent would fail the round, and so lose its loan.
    fn check_room(&self, orders: &[(usize, Order)]) -> Result<()> {
        (0..self.workers.len()).try_for_each(|worker| {
            let new = orders.iter().filter(|(it, _)| *it == worker).count();
            let old: usize = self.abandoned.iter().map(|round| round.parts(worker)).sum();
            limits::check("the parts that one worker has", new + old, 0, limits::CALLS)
        })
    }

    /// The index of a worker that is there.
    fn find(&self, name: &str) -> Result<usize> {
        let index = self.workers.iter().position(|(known, _)| known == name).ok_or_else(|| {
            Error::invalid(format!("{name:?} is not among the workers that this lender was given"))
        })?;
        self.workers[index].1.has_server().then_some(index).ok_or_else(|| absent(name))
    }
}

fn absent(worker: &str) -> Error {
    Error::Worker { worker: worker.into(), reason: "it is not running; start it".into() }
}

type Orders = (Vec<(usize, Order)>, Option<Arc<OwnedFd>>);

/// An order for each part that is not empty, and the descriptor of their segment.
fn orders<T: Kind + ?Sized, D>(
    loan: &LoanMut<T, D>,
    mut parts: Vec<(usize, Range<usize>)>,
) -> Result<Orders> {
    let (pool, place) = loan.sender().locate(loan.draft());
    if !pool.writable {
        return Err(Error::invalid("this loan cannot be lent; make its publisher `lendable()`"));
    }
    if let Some((_, bad)) = parts.iter().find(|(_, it)| it.start > it.end || it.end > loan.len()) {
        return Err(Error::invalid(format!("{bad:?} is no part of a loan of {}", loan.len())));
    }
    parts.retain(|(_, range)| !range.is_empty());
    let mut sorted: Vec<_> = parts.iter().map(|(_, range)| range).collect();
    sorted.sort_by_key(|range| range.start);
    if let Some([a, b]) = sorted.windows(2).find(|pair| pair[0].end > pair[1].start) {
        return Err(Error::invalid(format!("the parts {a:?} and {b:?} overlap")));
    }
    let Some(Place { segment, fd, offset }) = place else { return Ok(Orders::default()) };
    wait_for(loan.draft().body.fences(&*loan.sender().domain))?;
    let mut info = Vec::new();
    loan.info().encode(&mut info);
    let order = |(worker, range): (usize, Range<usize>)| {
        let order = Order {
            message_type: T::message_type(),
            info: info.clone(),
            stamp: loan.header().stamp(),
            frame_id: loan.header().frame_id().into(),
            range: (range.start, range.end),
            owner: loan.sender().owner.id,
            pool,
            segment,
            offset: offset + (range.start * size_of::<T::Element>()) as u64,
            has_descriptor: false,
        };
        (worker, order)
    };
    Ok((parts.into_iter().map(order).collect(), Some(fd)))
}

impl<T: ?Sized> fmt::Debug for Lender<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let workers = self.workers.iter().map(|(name, _)| name);
        out.debug_tuple("Lender").field(&Vec::from_iter(workers)).finish()
    }
}
