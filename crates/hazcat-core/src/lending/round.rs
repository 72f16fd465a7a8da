//! A loan while it is lent, and what becomes of it if a part does not come back.

use std::{
    fmt,
    ops::Range,
    os::fd::OwnedFd,
    slice,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{Answer, Lender, Order};
use crate::{
    Call, Error, Host, Kind, LoanMut, Result, api::Lent, domain::CpuRead, service::encoded, wire,
};

/// How long a wait for one worker lasts before the others are looked at, in case one has died.
const TURN: Duration = Duration::from_millis(2);

/// A loan whose parts are with workers, from [`Lender::lend`].
///
/// If the round fails or is dropped, its loan is lost, and its memory is set aside. That goes back
/// [to the pool](Lender::reclaim) only if every worker answers in the end. A dead worker's kernels
/// may run on, so what it had stays unused until the publisher is dropped.
#[must_use = "dropping a round loses its loan"]
pub struct Round<'a, T: Kind + ?Sized, D = Host> {
    lender: &'a mut Lender<T>,
    /// `None` once it is given back.
    loan: Option<LoanMut<T, D>>,
    descriptor: Option<Arc<OwnedFd>>,
    /// The parts that are out.
    parts: Vec<(usize, Order, Call<[u8]>)>,
    failure: Option<Error>,
}

/// The loan of a round that failed. Unless all its calls are answered, its block is never freed.
pub(super) struct Abandoned {
    loan: Lent,
    /// Each with its worker.
    calls: Vec<(usize, Call<[u8]>)>,
}

impl Abandoned {
    /// How many parts that worker has yet to answer for.
    pub(super) fn parts(&self, worker: usize) -> usize {
        self.calls.iter().filter(|(it, _)| *it == worker).count()
    }

    /// Whether there is nothing more to wait for.
    pub(super) fn is_over(&mut self) -> bool {
        let mut is_lost = false;
        self.calls.retain_mut(|(_, call)| match call.try_recv() {
            Ok(None) => true,
            Ok(Some(answer)) if !matches!(wire::decode(&answer), Ok(Answer::Faulted(_))) => false,
            _ => {
                is_lost = true;
                false
            }
        });
        if is_lost {
            self.forfeit();
        }
        self.calls.is_empty()
    }

    fn forfeit(&mut self) {
        if let Some(draft) = &mut self.loan.draft {
            draft.forfeit();
        }
    }
}

impl Drop for Abandoned {
    fn drop(&mut self) {
        if !self.is_over() {
            self.forfeit();
        }
    }
}

impl<'a, T: Kind + ?Sized, D> Round<'a, T, D> {
    pub(super) fn start(
        lender: &'a mut Lender<T>,
        loan: LoanMut<T, D>,
        orders: Vec<(usize, Order)>,
        descriptor: Option<Arc<OwnedFd>>,
    ) -> Self {
        let mut round = Self { lender, loan: Some(loan), descriptor, parts: vec![], failure: None };
        let sent = orders.into_iter().try_for_each(|(worker, order)| round.send(worker, order));
        round.failure = sent.err();
        round
    }

    fn send(&mut self, worker: usize, mut order: Order) -> Result<()> {
        let (_, client) = &self.lender.workers[worker];
        // The descriptor goes along until the worker is known to have the segment.
        let known = &self.lender.mapped[worker];
        order.has_descriptor = !known.contains(&(order.owner, order.segment.offset));
        let request = encoded(&order, |len| client.loan_slice(len))?;
        let call = match self.descriptor.clone().filter(|_| order.has_descriptor) {
            Some(descriptor) => client.send_with(request, descriptor),
            None => client.send(request),
        };
        let call = call.map_err(|error| self.blame(worker, error))?;
        self.parts.push((worker, order, call));
        Ok(())
    }

    fn blame(&self, worker: usize, reason: impl ToString) -> Error {
        Error::Worker { worker: self.lender.workers[worker].0.clone(), reason: reason.to_string() }
    }

    /// Waits until every part is back, and returns the loan.
    ///
    /// # Errors
    ///
    /// [`Error::Worker`] if one dies, gives up, or has not finished after `timeout`.
    pub fn wait(mut self, timeout: Duration) -> Result<LoanMut<T, D>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (start, mut index) = (Instant::now(), 0);
        while !self.parts.is_empty() {
            index %= self.parts.len();
            let left = timeout.saturating_sub(start.elapsed());
            let turn = if self.parts.len() == 1 { left } else { left.min(TURN) };
            let (worker, _, call) = &mut self.parts[index];
            let worker = *worker;
            match call.wait(turn) {
                Ok(answer) => self.settle(index, wire::decode(&answer)?)?,
                Err(Error::Timeout { .. }) if !left.is_zero() => index += 1,
                Err(Error::Timeout { .. }) => {
                    return Err(self.blame(worker, format!("it did not finish in {timeout:?}")));
                }
                Err(Error::NoServer { .. }) => return Err(self.blame(worker, "it died or left")),
                Err(Error::Unanswered { .. }) => {
                    return Err(self.blame(worker, "it could not answer"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self.loan.take().expect("only this takes it"))
    }

    fn settle(&mut self, index: usize, answer: Answer) -> Result<()> {
        let (worker, order, _) = self.parts.swap_remove(index);
        let mapped = &mut self.lender.mapped[worker];
        mapped.retain(|&(owner, _)| owner == order.owner);
        match answer {
            Answer::Finished => _ = mapped.insert((order.owner, order.segment.offset)),
            Answer::Unmapped if !order.has_descriptor => {
                mapped.clear();
                self.send(worker, order)?;
            }
            Answer::Unmapped => return Err(self.blame(worker, "it could not take a descriptor")),
            Answer::Failed(reason) => return Err(self.blame(worker, reason.escape_debug())),
            Answer::Faulted(reason) => {
                if let Some(loan) = &mut self.loan {
                    loan.draft_mut().forfeit();
                }
                return Err(self.blame(worker, reason.escape_debug()));
            }
        }
        Ok(())
    }
}

impl<T: Kind + ?Sized, D: CpuRead> Round<'_, T, D> {
    /// Elements that are not lent, for this process to work on meanwhile.
    ///
    /// # Errors
    ///
    /// If the range overlaps a part, or lies outside the body.
    pub fn data_mut(&mut self, range: Range<usize>) -> Result<&mut [T::Element]> {
        let loan = self.loan.as_mut().expect("only `wait` takes it");
        let is_lent =
            |&(_, Order { range: (start, end), .. }, _): &_| start < range.end && range.start < end;
        if range.start > range.end || range.end > loan.len() || self.parts.iter().any(is_lent) {
            return Err(Error::invalid(format!("{range:?} is lent, or is no part of the loan")));
        }
        // SAFETY: as for `LoanMut::data_mut`, of elements that no worker was given. No reference is
        // ever made to the others.
        Ok(unsafe {
            slice::from_raw_parts_mut(loan.start::<T::Element>().add(range.start), range.len())
        })
    }
}

impl<T: Kind + ?Sized, D> Drop for Round<'_, T, D> {
    fn drop(&mut self) {
        if let Some(loan) = self.loan.take() {
            let calls = self.parts.drain(..).map(|(worker, _, call)| (worker, call)).collect();
            self.lender.abandoned.push(Abandoned { loan: loan.lent, calls });
            self.lender.reclaim();
        }
    }
}

impl<T: Kind + ?Sized, D> fmt::Debug for Round<'_, T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts.iter().map(|(_, order, _)| order.range.0..order.range.1);
        out.debug_struct("Round").field("lent", &Vec::from_iter(parts)).finish()
    }
}
