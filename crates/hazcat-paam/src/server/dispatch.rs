//! The dispatcher: the thread that receives requests, starts them in order of priority, and answers
//! them when they end.

use std::{
    hint,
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
    __internal::{Alarm, SPIN, make_naps_exact},
    Domain, Error, Loan, Publisher, Reply, Result,
    domain::Transfer,
    monotonic_now,
};

use super::{
    answer,
    running::Running,
    session::{Session, SharedSegment},
    setup::SetupJob,
};
use crate::{
    Launch,
    accelerator::AnyAccelerator,
    lock,
    protocol::{self, MAX_QUEUED_LAUNCHES, Request, Resource, SetupRequest},
    scheduler::{Placement, Scheduler},
};

/// How often an idle server checks whether to stop, and a busy one discards the queued launches of
/// dead clients.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

const REFUSED_FOR_OVERRUNS: &str = "its chain keeps overrunning, by more than `best_effort_us` allows for; \
    declare its real times, and connect again";

pub(super) struct Dispatcher {
    calls: hazcat_core::Server<[u8], [u8]>,
    fault: Publisher<[u8]>,
    accelerators: Vec<AcceleratorState>,
    copies: Vec<RunningCopy>,
    setup_jobs: Sender<SetupJob>,
    alarm: Alarm,
    spin: Duration,
}

/// The queues of one accelerator, and the launches that wait for it or run on it.
struct AcceleratorState {
    buckets: Vec<Arc<dyn Domain>>,
    /// Where best-effort work goes: below the buckets, or if there is only one level, in it.
    best_effort: Placement,
    scheduler: Scheduler<LaunchJob>,
    running: Vec<RunningLaunch>,
    /// When its fences were last polled.
    polled: Duration,
}

struct LaunchJob {
    session: Arc<Session>,
    reply: Reply<[u8]>,
    kernel: usize,
    launch: Launch,
    /// The segments that it uses, or why its arguments are refused. A refused launch is queued too,
    /// because the client takes any response to mean that its earlier launches have ended.
    segments: Result<Vec<SharedSegment>>,
    released: Duration,
    resumes: bool,
}

struct RunningLaunch {
    job: LaunchJob,
    placement: Placement,
    work: Running,
    outcome: Result<()>,
    /// The time charged to its chain: how long it was seen running with no higher bucket busy.
    used: Duration,
    started: Duration,
}

struct RunningCopy {
    reply: Reply<[u8]>,
    work: Running,
    _segments: Vec<SharedSegment>,
}

impl Dispatcher {
    pub(super) fn new(
        calls: hazcat_core::Server<[u8], [u8]>,
        fault: Publisher<[u8]>,
        accelerators: &[Arc<dyn AnyAccelerator>],
        setup_jobs: Sender<SetupJob>,
        spin: Duration,
    ) -> Result<Self> {
        let state = |it: &Arc<dyn AnyAccelerator>| {
            Ok(AcceleratorState {
                buckets: (0..(it.levels() - 1).max(1))
                    .map(|level| it.queue(level))
                    .collect::<Result<_>>()?,
                best_effort: Placement { bucket: (it.levels() == 1).then_some(0), priority: None },
                scheduler: Scheduler::default(),
                running: Vec::new(),
                polled: Duration::ZERO,
            })
        };
        let accelerators = accelerators.iter().map(state).collect::<Result<_>>()?;
        Ok(Self {
            calls,
            fault,
            accelerators,
            copies: Vec::new(),
            setup_jobs,
            alarm: Alarm::new()?,
            spin,
        })
    }

    pub(super) fn run(mut self, stop: &AtomicBool) -> Result<()> {
        make_naps_exact();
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
            let mut message = self.fault.loan_slice(reason.len())?;
            message.copy_from_slice(reason.as_bytes());
            self.fault.publish(message)?;
        }
        outcome
    }

    /// Discards the queued launches, and waits for all running work to end.
    fn drain(&mut self) {
        for state in &mut self.accelerators {
            state.scheduler.retain(|_| false);
        }
        while self.is_busy() {
            let _ = self.poll();
            thread::sleep(SPIN);
        }
    }

    fn is_busy(&self) -> bool {
        !self.copies.is_empty() || self.accelerators.iter().any(|state| !state.running.is_empty())
    }

    /// How long it may sleep. A request ends that sleep, and so does the end of any work whose fence
    /// can tell. Poll once more before sleeping.
    fn watch(&mut self) -> Duration {
        let launches = self.accelerators.iter_mut().flat_map(|state| &mut state.running);
        let work =
            launches.map(|it| &mut it.work).chain(self.copies.iter_mut().map(|it| &mut it.work));
        work.map(|it| it.watch(&self.alarm)).fold(CHECK_INTERVAL, Duration::min)
    }

    fn serve(&mut self, stop: &AtomicBool) -> Result<()> {
        let [mut last_check, mut last_change] = [monotonic_now(); 2];
        while !stop.load(Relaxed) {
            let is_spinning = monotonic_now() - last_change < self.spin;
            let pause = if is_spinning { Duration::ZERO } else { self.watch() };
            let mut has_changed = !pause.is_zero() && self.poll()?;
            let mut next = if pause.is_zero() || has_changed {
                self.calls.try_recv()
            } else {
                self.alarm.wait(|| self.calls.recv_timeout(pause))
            };
            has_changed |= self.poll()?;
            // Take every request that has arrived before starting any, so that the most urgent
            // starts first. The limit keeps a flood of requests from delaying that for ever.
            for taken in 0.. {
                match next {
                    Ok(Some((request, reply))) => self.take(&request, reply),
                    Ok(None) => break,
                    Err(Error::ShutDown) => return Ok(()),
                    Err(error) => {
                        tracing::warn!(%error, "a request could not be taken");
                        break;
                    }
                }
                has_changed = true;
                next = if taken < 256 { self.calls.try_recv() } else { Ok(None) };
            }
            if monotonic_now() > last_check + CHECK_INTERVAL {
                last_check = monotonic_now();
                self.accelerators
                    .iter_mut()
                    .for_each(|state| state.scheduler.retain(|job| job.reply.has_client()));
            }
            if has_changed {
                self.accelerators.iter_mut().for_each(AcceleratorState::start_all);
                last_change = monotonic_now();
            } else {
                hint::spin_loop();
            }
        }
        Ok(())
    }

    fn take(&mut self, request: &Loan<[u8]>, reply: Reply<[u8]>) {
        let client = request.header().publisher();
        let (decoded, session) = match (protocol::decode(request), Session::of(&reply)) {
            (Ok(Request::Setup(setup)), _) => {
                let has_fd = matches!(setup, SetupRequest::Map { is_new: false, .. });
                let fd = has_fd.then(|| request.take_descriptor()).flatten();
                return drop(self.setup_jobs.send((setup, client, fd, reply)));
            }
            (Ok(decoded), Ok(session)) => (decoded, session),
            (Err(error), _) | (_, Err(error)) => return answer(reply, Err::<(), _>(error), None),
        };
        match decoded {
            Request::Launch { kernel, config, arguments, released, resumes } => {
                let scheduler = &mut self.accelerators[session.accelerator].scheduler;
                if scheduler.waiting(client) > MAX_QUEUED_LAUNCHES {
                    return answer(
                        reply,
                        Err::<(), _>(Error::invalid(format!(
                            "over {MAX_QUEUED_LAUNCHES} launches are queued; call `synchronize`"
                        ))),
                        None,
                    );
                }
                let (segments, released) = (
                    session.check_arguments(&arguments),
                    released.unwrap_or(request.header().published()),
                );
                let launch = Launch { config, arguments };
                scheduler.push(
                    client,
                    LaunchJob { session, reply, kernel, launch, segments, released, resumes },
                );
            }
            Request::Copy { direction, from, to, len } => {
                let transfer = Transfer::new(direction, from, to, len);
                // SAFETY: both ranges are in segments of this accelerator, which `segments` keeps
                // mapped until the fence has passed. The caller of the client's `Domain::copy`
                // guarantees the rest.
                let copy = |segments| Ok((unsafe { session.queue.copy(transfer) }?, segments));
                match session.check_copy(transfer).and_then(copy) {
                    Ok((fence, _segments)) => {
                        let work = Running::new(fence, &session.copy_times, false);
                        self.copies.push(RunningCopy { reply, work, _segments })
                    }
                    Err(error) => answer(reply, Err::<(), _>(error), None),
                }
            }
            Request::Free(resources) => {
                for resource in resources {
                    let mut held = lock(&session.resources);
                    match resource {
                        Resource::Segment { address } => drop(held.segments.remove(&address)),
                        Resource::Pool { number } => drop(held.pools.remove(&number)),
                    }
                }
            }
            Request::Setup(_) => {}
        }
    }

    /// Answers the requests that have ended, and returns whether any had. An error is a fault.
    fn poll(&mut self) -> Result<bool> {
        let mut fault = None;
        let mut has_ended = |work: &mut Running| match work.poll() {
            Ok(passed) => passed.then_some(true),
            Err(error) => {
                fault.get_or_insert(error);
                Some(false)
            }
        };
        let (copies, mut index) = (self.copies.len(), 0);
        while let Some(copy) = self.copies.get_mut(index) {
            match has_ended(&mut copy.work) {
                Some(true) => answer(self.copies.swap_remove(index).reply, Ok(()), None),
                Some(false) => drop(self.copies.swap_remove(index)),
                None => index += 1,
            }
        }
        let mut has_changed = self.copies.len() < copies;
        for state in &mut self.accelerators {
            has_changed |= state.poll(&mut has_ended);
        }
        fault.map_or(Ok(has_changed), Err)
    }
}

impl AcceleratorState {
    /// Answers the launches that have ended, and returns whether any had. `has_ended` gives `None`
    /// for work that is still running, and otherwise whether it succeeded. A launch that faulted
    /// gets no answer: the server ends, and its clients read why from the fault topic.
    fn poll(&mut self, mut has_ended: impl FnMut(&mut Running) -> Option<bool>) -> bool {
        let (before, now) = (std::mem::replace(&mut self.polled, monotonic_now()), self.polled);
        let highest = self.running.iter().filter_map(|it| it.placement.bucket).min();
        let (count, mut index) = (self.running.len(), 0);
        while let Some(running) = self.running.get_mut(index) {
            let Some(has_succeeded) = has_ended(&mut running.work) else {
                if highest.is_some() && running.placement.bucket == highest {
                    running.used += now.saturating_sub(before.max(running.started));
                }
                index += 1;
                continue;
            };
            let RunningLaunch { job, outcome, used, .. } = self.running.swap_remove(index);
            let Session { id, accelerator, chain, .. } = &*job.session;
            self.scheduler.finish(*id);
            if let Some(chain) = chain {
                chain.record(*accelerator, used, job.released, now);
            }
            if has_succeeded {
                answer(job.reply, outcome, None);
            }
        }
        self.running.len() < count
    }

    fn start_all(&mut self) {
        let best_effort = self.best_effort;
        let placement = |LaunchJob { session, .. }: &LaunchJob| {
            session
                .chain
                .as_ref()
                .and_then(|chain| chain.placement(session.accelerator))
                .unwrap_or(best_effort)
        };
        while let Some((job, placement)) = self.scheduler.start(placement) {
            if !job.reply.has_client() {
                self.scheduler.finish(job.session.id);
                continue;
            }
            let queue =
                placement.bucket.map_or(&**job.session.queue, |bucket| &self.buckets[bucket]);
            let Session { chain, accelerator, .. } = &*job.session;
            let is_refused = placement == best_effort
                && placement.bucket.is_some()
                && chain.as_ref().is_some_and(|chain| chain.is_refused(*accelerator));
            let outcome = job.start(&**queue, is_refused);
            // Record a fence even after an error, since an operation may have queued part of its
            // work.
            let is_of_chain = placement.priority.is_some();
            let work = Running::new(queue.fence(), &job.session.launch_times, is_of_chain);
            self.running.push(RunningLaunch {
                job,
                placement,
                work,
                outcome,
                used: Duration::ZERO,
                started: monotonic_now(),
            });
        }
    }
}

impl LaunchJob {
    /// Queues the launch's work. If that fails, so do the client's later launches, which may depend
    /// on this one.
    fn start(&self, queue: &dyn Domain, is_refused: bool) -> Result<()> {
        let mut resources = lock(&self.session.resources);
        let earlier = resources.failure.take().filter(|_| !self.resumes);
        let failure =
            earlier.or_else(|| match (&self.segments, resources.kernels.get(self.kernel)) {
                _ if is_refused => Some(REFUSED_FOR_OVERRUNS.into()),
                (Err(refusal), _) => Some(refusal.to_string()),
                (_, None) => Some("this client has loaded no such kernel".into()),
                (_, Some(kernel)) => {
                    match catch_unwind(AssertUnwindSafe(|| kernel.start(queue, &self.launch))) {
                        Ok(outcome) => outcome.err().map(super::reason),
                        Err(_) => Some("the server's operation panicked".into()),
                    }
                }
            });
        resources.failure.clone_from(&failure);
        failure.map_or(Ok(()), |reason| Err(Error::invalid(reason)))
    }
}
