//! The sending side of an endpoint's links: a publisher's, or that of a subscriber that offers its
//! copies to others in its domain.
//!
//! A sender has two parts. Its [`State`] is what messages pass through: rings and the accounts of
//! pools. Its [`Setup`] is what links and segments need: descriptors, mappings and connections. Each
//! has a [`Lock`] that is held only to change memory, and the second is taken first. Every system
//! call, driver call and call of user code is made with neither.

mod borrowed;
mod copies;
mod deferred;
mod dma_bufs;
mod downloads;
mod draft;
mod growth;
mod linking;
mod memory;
mod publish;
mod queue;
mod room;
mod setup;
mod wake;

use std::{
    mem,
    sync::{Arc, Mutex, OnceLock, Weak},
    thread::{self, Thread},
    time::Duration,
};

pub(crate) use self::{
    borrowed::{Owner, Place},
    copies::CopyRoom,
    draft::Draft,
    publish::Extras,
    room::CustomAllocator,
    room::Eviction,
    wake::SleepPages,
};
use self::{downloads::Downloads, queue::SendQueue, setup::Setup};
use crate::{
    Domain, Error, Result,
    counters::Counters,
    domain::{PoolSpec, fence_thread::Device},
    handoff::{NodeThread, Worker},
    limits,
    message::ros::PREAMBLE,
    os::{Guard, Lock, event::Event, exit, fork::Origin, interrupt},
    pool::Strategy,
    queue::{Changed, Effort},
    wire::Registration,
};

/// How often a thread that waits for a device looks whether the process has begun to exit.
const EXIT_CHECK: Duration = Duration::from_millis(100);

pub(crate) struct SenderSettings {
    pub(crate) domain: Arc<dyn Domain>,
    /// `None` only for [`Host`](crate::Host), whose work needs no fence.
    pub(crate) device: Option<Device>,
    pub(crate) history: usize,
    /// The pool of bodies. Its length is its limit.
    pub(crate) pool: PoolSpec,
    pub(crate) strategy: Strategy,
    /// Bytes of pool to make at once.
    pub(crate) reserve: usize,
    pub(crate) eviction: Eviction,
    /// How long `publish` waits for lossless subscribers, if it does, and on which event. That is
    /// also notified when they come and go.
    pub(crate) lossless: Option<(Duration, Event)>,
    /// Set if it may publish dma-bufs. It is notified whenever one may have been released.
    pub(crate) release_event: Option<Event>,
    pub(crate) node: Weak<dyn NodeThread>,
    pub(crate) sleep_pages: Arc<SleepPages>,
}

pub(crate) struct Sender {
    pub(crate) owner: Arc<Registration>,
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) counters: Arc<Counters>,
    device: Option<Device>,
    align: usize,
    /// How far into its block a body starts while every reader can take that. CDR begins with four
    /// bytes of its own, so four more align its fields, and a view can borrow them.
    shift: usize,
    eviction: Eviction,
    lossless: Option<(Duration, Event)>,
    release_event: Option<Event>,
    pub(crate) origin: Origin,
    state: Lock<State>,
    main: Setup,
    downloads: OnceLock<Setup>,
    /// Lets one thread at a time make a link. Nothing else takes it.
    linking: Mutex<()>,
    node: Weak<dyn NodeThread>,
    sleep_pages: Arc<SleepPages>,
    /// Grows the pools.
    worker: Worker,
    /// So that a service can end a call that will get no response.
    on_loss: OnceLock<LossHandler>,
}

/// Told the number of a message that has come to nothing: for one receiver, or else for all.
type LossHandler = Box<dyn Fn(u64, Option<u64>) + Send + Sync>;

/// One of a sender's two queues.
#[derive(Clone, Copy, PartialEq)]
enum QueueId {
    Main,
    Downloads,
}

struct State {
    main: SendQueue,
    /// Made when the first subscriber comes that cannot reach the main queue's memory.
    downloads: Option<Box<Downloads>>,
    /// A failure of pending work that the user has not been told of.
    fault: Option<Error>,
    /// Drafts to use again, so that a loan needs no heap.
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    drafts: Vec<Box<Draft>>,
    /// Threads that wait for pending work to end.
    waiters: Vec<Thread>,
    is_trim_scheduled: bool,
    /// The sender's `shift`, or zero while some reader cannot take that.
    shift: usize,
    do_all_take_dma_bufs: bool,
}

impl Sender {
    pub(crate) fn new(
        owner: Arc<Registration>,
        counters: Arc<Counters>,
        settings: SenderSettings,
    ) -> Result<Arc<Self>> {
        let SenderSettings { domain, device, history, pool, strategy, reserve, .. } = settings;
        limits::check("a pool's limit", pool.len, 1, limits::POOL)?;
        limits::check("the bytes reserved in a pool", reserve, 0, pool.len)?;
        let (setup, main) =
            Setup::new((&owner, &settings.sleep_pages), &domain, (pool, strategy), history as u64)?;
        let least = if device.is_some() { 256 } else { 64 };
        let (fault, drafts, waiters) = <_>::default();
        // History may yet go to a reader of the first release, and workers have their own rules.
        let may_shift =
            owner.extensions.is_record && device.is_none() && history == 0 && !pool.writable;
        let shift = if may_shift { PREAMBLE } else { 0 };
        let state = State {
            main,
            downloads: None,
            fault,
            drafts,
            waiters,
            is_trim_scheduled: false,
            shift,
            do_all_take_dma_bufs: true,
        };
        let sender = Arc::new(Self {
            align: owner.message_type.as_ref().map_or(least, |it| it.element_align().max(least)),
            shift,
            owner,
            domain,
            counters,
            device,
            eviction: settings.eviction,
            lossless: settings.lossless,
            release_event: settings.release_event,
            origin: Origin::here(),
            state: Lock::new(state),
            main: setup,
            downloads: OnceLock::new(),
            linking: Mutex::default(),
            node: settings.node,
            sleep_pages: settings.sleep_pages,
            worker: Worker::for_pool(),
            on_loss: OnceLock::new(),
        });
        if reserve > 0 {
            sender.reserve(reserve)?;
        }
        Ok(sender)
    }

    fn setup(&self, id: QueueId) -> &Setup {
        match id {
            QueueId::Main => &self.main,
            QueueId::Downloads => self.downloads.get().expect("it is set before its queue is"),
        }
    }

    /// The queues that exist.
    fn queue_ids(&self) -> impl Iterator<Item = QueueId> + use<> {
        let has_downloads = self.state.lock().downloads.is_some();
        [QueueId::Main].into_iter().chain(has_downloads.then_some(QueueId::Downloads))
    }

    /// Changes the state under its lock, and then does what follows from that.
    fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        self.unlock(state);
        outcome
    }

    /// Releases the lock, and then wakes whoever has to know of what was done under it.
    fn unlock(self: &Arc<Self>, mut state: Guard<'_, State>) {
        self.report(&state);
        let main = state.main.take_requests();
        let downloads = state.downloads.as_mut().map(|downloads| downloads.queue.take_requests());
        let waiters = mem::take(&mut state.waiters);
        drop(state);
        self.serve(QueueId::Main, main);
        if let Some(requests) = downloads {
            self.serve(QueueId::Downloads, requests);
        }
        waiters.iter().for_each(Thread::unpark);
    }

    fn serve(self: &Arc<Self>, id: QueueId, requests: queue::Requests) {
        if requests.wake {
            self.setup(id).waker.wake(&Changed::now());
        }
        if let Some(request) = requests.growth {
            self.grow_ahead(id, request);
        }
    }

    /// Copies the sizes of the pools to the counters.
    #[inline(always)]
    fn report(&self, state: &State) {
        let (mut size, mut used) = state.main.memory.bytes();
        if let Some(downloads) = &state.downloads {
            let more = downloads.queue.memory.bytes();
            (size, used) = (size + more.0, used + more.1);
        }
        self.counters.pool_size.set(size as u64);
        self.counters.pool_used.set(used as u64);
    }

    pub(crate) fn readers(&self) -> usize {
        self.state.lock().readers()
    }

    /// Whether a subscriber that could get the message with this number has not left, other than
    /// these.
    pub(crate) fn is_heard(&self, sequence: u64, except: &[u64]) -> bool {
        let mut state = self.state.lock();
        let claimed = state.main.writer.claimed();
        // While the downloads have a reader, both rings move on together.
        state.queues().any(|queue| {
            let behind = claimed - queue.writer.claimed();
            sequence.checked_sub(behind).is_some_and(|position| queue.is_heard(position, except))
        })
    }

    /// Takes back all that can be, so that the counters are exact.
    pub(crate) fn reclaim(self: &Arc<Self>) {
        self.update(|state| state.queues().for_each(|queue| queue.reclaim(Effort::Complete)));
    }

    /// `tell` is called without a lock, on any thread.
    pub(crate) fn on_loss(&self, tell: impl Fn(u64, Option<u64>) + Send + Sync + 'static) {
        let _ = self.on_loss.set(Box::new(tell));
    }

    /// Says that the message with this number has come to nothing.
    pub(crate) fn report_loss(&self, sequence: u64) {
        self.report_loss_to(sequence, None);
    }

    /// The same, as far as one receiver goes if that is given.
    pub(crate) fn report_loss_to(&self, sequence: u64, receiver: Option<u64>) {
        if let Some(tell) = self.on_loss.get() {
            tell(sequence, receiver);
        }
    }

    /// Waits until all that was published is in its rings.
    pub(crate) fn flush(&self) -> Result<()> {
        self.wait_for_device(State::is_settled)?;
        let fault = self.state.lock().fault.take();
        fault.map_or(Ok(()), Err)
    }

    /// `flush` for a publisher that is dropped. A response is not waited for once its client has left.
    pub(crate) fn flush_at_end(&self) -> Result<()> {
        if self.eviction != Eviction::Never {
            return self.flush();
        }
        self.wait_for_device(|state| state.is_settled() || state.readers() == 0)
    }

    fn wait_for_device(&self, is_done: impl Fn(&State) -> bool) -> Result<()> {
        loop {
            let this_thread = thread::current();
            let mut state = self.state.lock();
            if is_done(&state) {
                return Ok(());
            }
            if state.waiters.iter().all(|waiter| waiter.id() != this_thread.id()) {
                state.waiters.push(this_thread);
            }
            drop(state);
            if exit::has_begun() {
                let reason = "the process is exiting with work pending; flush before it exits";
                return Err(Error::device(self.owner.domain, reason));
            }
            interrupt::check()?;
            thread::park_timeout(EXIT_CHECK);
        }
    }
}

impl State {
    #[inline]
    fn queues(&mut self) -> impl Iterator<Item = &mut SendQueue> {
        [&mut self.main].into_iter().chain(self.downloads.as_mut().map(|it| &mut it.queue))
    }

    #[inline]
    fn queue(&mut self, id: QueueId) -> &mut SendQueue {
        match id {
            QueueId::Main => &mut self.main,
            QueueId::Downloads => &mut self.downloads.as_mut().expect("only it has this id").queue,
        }
    }

    fn readers(&self) -> usize {
        self.main.readers() + self.downloads.as_ref().map_or(0, |it| it.queue.readers())
    }

    /// Whether all that was published is in its rings.
    fn is_settled(&self) -> bool {
        self.main.is_settled() && self.downloads.as_ref().is_none_or(|it| it.is_settled())
    }

    /// Whether a message can be published without overtaking a lossless subscriber.
    #[inline]
    fn has_room(&mut self) -> bool {
        self.queues().all(|queue| queue.writer.has_room())
    }
}
