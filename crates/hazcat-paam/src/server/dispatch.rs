//! The thread that takes requests, starts them in order of urgency, and sees them end.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    process,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::Sender,
    },
    thread,
    time::Duration,
};

use hazcat_core::{
    Domain, Error, Loan, Publisher, Reply, Result,
    domain::{Fence, Transfer},
    monotonic_now,
};

use super::{
    answer,
    chores::Errand,
    session::{Kept, Session},
};
use crate::{
    Launch,
    accelerator::AnyAccelerator,
    lock,
    protocol::{self, Chore, Holding, QUEUE, Request},
    scheduler::{Place, Scheduler},
};

/// How often an idle server looks whether it is to stop, and a busy one for dead clients' requests.
const ROUND: Duration = Duration::from_millis(50);

const BARRED: &str = "its chain keeps overrunning, by more than `best_effort_us` allows for; \
    declare its real times, and connect again";

pub(super) struct Dispatcher {
    calls: hazcat_core::Server<[u8], [u8]>,
    fault: Publisher<[u8]>,
    lanes: Vec<Lane>,
    copies: Vec<Copying>,
    chores: Sender<Errand>,
}

/// One accelerator.
struct Lane {
    buckets: Vec<Arc<dyn Domain>>,
    /// Where best-effort work goes: below the buckets, or if there is only one level, in it.
    best_effort: Place,
    scheduler: Scheduler<Job>,
    running: Vec<Running>,
    /// When its fences were last polled.
    polled: Duration,
}

struct Job {
    session: Arc<Session>,
    reply: Reply<[u8]>,
    kernel: usize,
    launch: Launch,
    /// A refusal waits for its turn too, since its answer means that all earlier work has ended.
    kept: Result<Vec<Kept>>,
    released: Duration,
    resumes: bool,
}

struct Running {
    job: Job,
    place: Place,
    fence: Box<dyn Fence>,
    outcome: Result<()>,
    /// For how long it is known to have been running with no higher bucket busy.
    used: Duration,
    started: Duration,
}

struct Copying {
    reply: Reply<[u8]>,
    fence: Box<dyn Fence>,
    _kept: Vec<Kept>,
}

impl Dispatcher {
    pub(super) fn new(
        calls: hazcat_core::Server<[u8], [u8]>,
        fault: Publisher<[u8]>,
        accelerators: &[Arc<dyn AnyAccelerator>],
        chores: Sender<Errand>,
    ) -> Result<Self> {
        let lane = |it: &Arc<dyn AnyAccelerator>| {
            Ok(Lane {
                buckets: (0..(it.levels() - 1).max(1))
                    .map(|level| it.queue(level))
                    .collect::<Result<_>>()?,
                best_effort: Place { bucket: (it.levels() == 1).then_some(0), priority: None },
                scheduler: Scheduler::default(),
                running: Vec::new(),
                polled: Duration::ZERO,
            })
        };
        let lanes = accelerators.iter().map(lane).collect::<Result<_>>()?;
        Ok(Self { calls, fault, lanes, copies: Vec::new(), chores })
    }

    pub(super) fn run(mut self, stop: &AtomicBool) -> Result<()> {
        // Clients take the server's end to mean that its work has stopped. After a panic in a
        // queue's copies or fences, only the process's end makes sure of that.
        let serve = AssertUnwindSafe(|| {
            let outcome = self.serve(stop);
            self.drain();
            outcome
        });
        let outcome = catch_unwind(serve).unwrap_or_else(|_| process::abort());
        if let Err(fault) = &outcome {
            let reason = fault.to_string();
            let mut words = self.fault.loan_slice(reason.len())?;
            words.copy_from_slice(reason.as_bytes());
            self.fault.publish(words)?;
        }
        outcome
    }

    /// Drops the requests that wait, and sees the others end.
    fn drain(&mut self) {
        for lane in &mut self.lanes {
            lane.scheduler.retain(|_| false);
        }
        while self.is_busy() {
            let _ = self.poll();
            thread::yield_now();
        }
    }

    fn is_busy(&self) -> bool {
        !self.copies.is_empty() || self.lanes.iter().any(|lane| !lane.running.is_empty())
    }

    fn serve(&mut self, stop: &AtomicBool) -> Result<()> {
        let mut swept = monotonic_now();
        while !stop.load(Relaxed) {
            let mut next =
                if self.is_busy() { self.calls.try_recv() } else { self.calls.recv_timeout(ROUND) };
            let mut has_changed = self.poll()?;
            // All that has come, so that the most urgent of it starts first. Bounded against a flood.
            for taken in 0.. {
                match next {
                    Ok(Some((request, reply))) => self.take(&request, reply),
                    Ok(None) => break,
                    Err(error) => {
                        tracing::warn!(%error, "a request could not be taken");
                        break;
                    }
                }
                has_changed = true;
                next = if taken < 256 { self.calls.try_recv() } else { Ok(None) };
            }
            if monotonic_now() > swept + ROUND {
                swept = monotonic_now();
                self.lanes
                    .iter_mut()
                    .for_each(|lane| lane.scheduler.retain(|job| job.reply.has_client()));
            }
            if has_changed {
                self.lanes.iter_mut().for_each(Lane::start_all);
            } else {
                thread::yield_now();
            }
        }
        Ok(())
    }

    fn take(&mut self, request: &Loan<[u8]>, reply: Reply<[u8]>) {
        let client = request.header().publisher();
        let (asked, session) = match (protocol::decode(request), Session::of(&reply)) {
            (Ok(Request::Chore(chore)), _) => {
                let has_fd = matches!(chore, Chore::Map { is_new: false, .. });
                let fd = has_fd.then(|| request.take_descriptor()).flatten();
                return drop(self.chores.send((chore, client, fd, reply)));
            }
            (Ok(asked), Ok(session)) => (asked, session),
            (Err(error), _) | (_, Err(error)) => return answer(reply, Err::<(), _>(error), None),
        };
        match asked {
            Request::Launch { kernel, config, arguments, released, resumes } => {
                let scheduler = &mut self.lanes[session.accelerator].scheduler;
                if scheduler.waiting(client) > QUEUE {
                    return answer(
                        reply,
                        Err::<(), _>(Error::invalid(format!(
                            "over {QUEUE} launches are queued; call `synchronize`"
                        ))),
                        None,
                    );
                }
                let (kept, released) = (
                    session.check_arguments(&arguments),
                    released.unwrap_or(request.header().published()),
                );
                let launch = Launch { config, arguments };
                scheduler
                    .push(client, Job { session, reply, kernel, launch, kept, released, resumes });
            }
            Request::Copy { direction, from, to, len } => {
                let transfer = Transfer::new(direction, from, to, len);
                // SAFETY: both ranges are in segments of this accelerator, which `kept` keeps until
                // the fence. The client's own `copy` was promised the rest.
                let copy = |kept| Ok((unsafe { session.queue.copy(transfer) }?, kept));
                match session.check_copy(transfer).and_then(copy) {
                    Ok((fence, _kept)) => self.copies.push(Copying { reply, fence, _kept }),
                    Err(error) => answer(reply, Err::<(), _>(error), None),
                }
            }
            Request::Free(holdings) => {
                for holding in holdings {
                    let mut held = lock(&session.holdings);
                    match holding {
                        Holding::Segment { address } => drop(held.segments.remove(&address)),
                        Holding::Pool { number } => drop(held.pools.remove(&number)),
                    }
                }
            }
            Request::Chore(_) => {}
        }
    }

    /// Answers the requests that have ended, and returns whether any had. An error is a fault.
    fn poll(&mut self) -> Result<bool> {
        let mut fault = None;
        let mut has_ended = |fence: &mut Box<dyn Fence>| match fence.poll() {
            Ok(passed) => passed.then_some(true),
            Err(error) => {
                fault.get_or_insert(error);
                Some(false)
            }
        };
        let mut has_changed = false;
        let mut index = 0;
        while let Some(copy) = self.copies.get_mut(index) {
            match has_ended(&mut copy.fence) {
                Some(true) => answer(self.copies.swap_remove(index).reply, Ok(()), None),
                Some(false) => drop(self.copies.swap_remove(index)),
                None => index += 1,
            }
        }
        for lane in &mut self.lanes {
            has_changed |= lane.poll(&mut has_ended);
        }
        fault.map_or(Ok(has_changed), Err)
    }
}

impl Lane {
    /// `has_ended` gives `None` for work that goes on, and else whether it succeeded. A request
    /// that did not is left unanswered: its client learns the reason from the server's end.
    fn poll(&mut self, mut has_ended: impl FnMut(&mut Box<dyn Fence>) -> Option<bool>) -> bool {
        let (before, now) = (std::mem::replace(&mut self.polled, monotonic_now()), self.polled);
        let highest = self.running.iter().filter_map(|it| it.place.bucket).min();
        let (count, mut index) = (self.running.len(), 0);
        while let Some(running) = self.running.get_mut(index) {
            let Some(has_succeeded) = has_ended(&mut running.fence) else {
                if highest.is_some() && running.place.bucket == highest {
                    running.used += now.saturating_sub(before.max(running.started));
                }
                index += 1;
                continue;
            };
            let Running { job, outcome, used, .. } = self.running.swap_remove(index);
            let Session { id, accelerator, chain, .. } = &*job.session;
            self.scheduler.finish(*id);
            chain.iter().for_each(|chain| chain.book(*accelerator, used, job.released, now));
            if has_succeeded {
                answer(job.reply, outcome, None);
            }
        }
        self.running.len() < count
    }

    fn start_all(&mut self) {
        let best_effort = self.best_effort;
        let place = |Job { session, .. }: &Job| {
            session
                .chain
                .as_ref()
                .and_then(|chain| chain.place(session.accelerator))
                .unwrap_or(best_effort)
        };
        while let Some((job, place)) = self.scheduler.start(place) {
            if !job.reply.has_client() {
                self.scheduler.finish(job.session.id);
                continue;
            }
            let queue = place.bucket.map_or(&**job.session.queue, |bucket| &self.buckets[bucket]);
            let Session { chain, accelerator, .. } = &*job.session;
            let is_barred = place == best_effort
                && place.bucket.is_some()
                && chain.as_ref().is_some_and(|chain| chain.is_barred(*accelerator));
            let outcome = job.start(&**queue, is_barred);
            // Even after an error, since an operation may have queued some of its work.
            let (fence, started) = (queue.fence(), monotonic_now());
            self.running.push(Running {
                job,
                place,
                fence,
                outcome,
                used: Duration::ZERO,
                started,
            });
        }
    }
}

impl Job {
    /// A failure fails the client's later launches too, which may depend on this one.
    fn start(&self, queue: &dyn Domain, is_barred: bool) -> Result<()> {
        let mut holdings = lock(&self.session.holdings);
        let earlier = holdings.failure.take().filter(|_| !self.resumes);
        let failure = earlier.or_else(|| match (&self.kept, holdings.kernels.get(self.kernel)) {
            _ if is_barred => Some(BARRED.into()),
            (Err(refusal), _) => Some(refusal.to_string()),
            (_, None) => Some("this client has loaded no such kernel".into()),
            (_, Some(kernel)) => {
                match catch_unwind(AssertUnwindSafe(|| kernel.start(queue, &self.launch))) {
                    Ok(outcome) => outcome.err().map(super::reason),
                    Err(_) => Some("the server's operation panicked".into()),
                }
            }
        });
        holdings.failure.clone_from(&failure);
        failure.map_or(Ok(()), |reason| Err(Error::invalid(reason)))
    }
}
