//! The writing end of an endpoint's links: a publisher's, or that of a subscriber that offers its
//! copies to others in its domain.
//!
//! Three threads meet here, under one lock that none holds while it waits: the user's, the node's
//! (which links and unlinks) and the device's (which finishes what was pending).

mod borrowed;
mod copies;
mod deferred;
mod downloads;
mod queue;

use std::{
    hint,
    os::fd::OwnedFd,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, atomic::Ordering::Relaxed},
    time::Duration,
};

pub(crate) use borrowed::Owner;
pub(crate) use queue::{BOARD_WORDS, Metadata, QueueSettings};

use self::{
    downloads::Downloads,
    queue::{BATCH_BYTES, Blocks, Peer, SendQueue},
};
use crate::{
    Domain, Error, Header, Result,
    counters::Counters,
    domain::{Body, DomainId, Fence, PoolSpec, fence_thread::Device},
    limits,
    os::{
        cache,
        event::{Deadline, Event},
        lock, now_ns,
    },
    pool::{Block, TlsfAllocator},
    queue::Entry,
    wire::{Connection, PoolKind, Registration},
};

/// How long a lossless publisher polls for room before it sleeps.
const LOSSLESS_SPIN: Duration = Duration::from_micros(20);
/// Large messages that come closer together than this many nanoseconds are hardly written to.
const FILLING: u64 = 20_000;

pub(crate) struct SenderSettings {
    pub(crate) queue: QueueSettings,
    /// Bytes of pool to make at once.
    pub(crate) reserve: usize,
    /// How long `publish` waits for lossless subscribers, if it does, and where. The event also rings
    /// when they come and go.
    pub(crate) lossless: Option<(Duration, Event)>,
}

/// What a call's messages have beyond a topic's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extras<'a> {
    /// A response has its request's number, and not the next of its own.
    pub(crate) sequence: Option<u64>,
    pub(crate) descriptor: Option<&'a Arc<OwnedFd>>,
}

pub(crate) struct Sender {
    pub(crate) owner: Arc<Registration>,
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) counters: Arc<Counters>,
    device: Option<Device>,
    align: usize,
    lossless: Option<(Duration, Event)>,
    state: Mutex<State>,
    /// Notified when pending work has ended.
    settled: Condvar,
}

struct State {
    main: SendQueue,
    /// Made when the first subscriber comes that cannot reach the main queue's memory.
    mirror: Option<Downloads>,
    /// A failure of pending work that the user has not been told of.
    fault: Option<Error>,
    /// Drafts to use again, so that a loan needs no heap.
    #[expect(clippy::vec_box, reason = "the boxes are what is kept")]
    drafts: Vec<Box<Draft>>,
}

/// A message that is lent out for writing. It is boxed, so that a loan is cheap to move.
pub(crate) struct Draft {
    pub(crate) header: Header,
    pub(crate) body: Body,
    block: Option<Block>,
    /// The length that was asked for, whatever it has been cut to.
    pub(crate) lent: usize,
    /// The address of the slot that it will most likely go in.
    slot: u64,
    /// Set if the memory is another process's, and not of this pool.
    pub(crate) owner: Option<Box<dyn Owner>>,
}

impl Draft {
    #[cold]
    fn new() -> Box<Self> {
        Box::new(Self {
            header: Header::default(),
            body: Body::new(0, 0),
            block: None,
            lent: 0,
            slot: 0,
            owner: None,
        })
    }

    /// Makes it a fresh message of `len` bytes, in a block of `queue`.
    #[inline(always)]
    fn renew(&mut self, queue: &SendQueue, block: Option<Block>, len: usize) {
        let address = block.as_ref().map(|block| queue.bodies.address(block.offset() as u64));
        self.header.clear();
        self.body.reuse(address.unwrap_or(limits::ALIGN as u64), len);
        (self.block, self.lent, self.slot) = (block, len, queue.writer.upcoming(0));
    }
}

impl Sender {
    /// `device` is `None` only for [`Host`](crate::Host), whose work needs no fence.
    pub(crate) fn new(
        owner: Arc<Registration>,
        counters: Arc<Counters>,
        (domain, device): (Arc<dyn Domain>, Option<Device>),
        SenderSettings { queue, reserve, lossless }: SenderSettings,
    ) -> Result<Arc<Self>> {
        limits::check("a pool's limit", queue.pool.len, 1, limits::POOL)?;
        limits::check("the bytes reserved in a pool", reserve, 0, queue.pool.len)?;
        let mut main = SendQueue::new(owner.clone(), counters.clone(), domain.clone(), queue)?;
        if reserve > 0 {
            main.grow(PoolKind::Bodies, reserve)?;
        }
        let least = if device.is_some() { 256 } else { 64 };
        let sender = Self {
            align: owner
                .message_type
                .as_ref()
                .map_or(least, |known| known.element_align().max(least)),
            lossless,
            state: Mutex::new(State { main, mirror: None, fault: None, drafts: Vec::new() }),
            settled: Condvar::new(),
            owner,
            domain,
            counters,
            device,
        };
        sender.report(&lock(&sender.state));
        Ok(Arc::new(sender))
    }

    /// Links to a subscriber, unless that is done already.
    pub(crate) fn link(
        self: &Arc<Self>,
        to: &Arc<Connection>,
        receiver: &Registration,
    ) -> Result<()> {
        self.owner.check_type(receiver)?;
        let mut state = lock(&self.state);
        if state.queues().any(|queue| queue.is_linked(receiver.id)) {
            return Ok(());
        }
        let event = self.lossless.as_ref().map(|(_, event)| event);
        let linked = |(): &()| event.into_iter().for_each(Event::notify);
        let State { main, mirror, .. } = &mut *state;
        if let Some(access) = receiver.access(self.owner.domain) {
            return main.link(to, receiver, access, event).inspect(linked);
        }
        let (Some(device), Some(access)) = (&self.device, receiver.access(DomainId::HOST)) else {
            return Err(Error::invalid(format!(
                "{} cannot reach {}; subscribe in that domain or on the host",
                receiver.domain, self.owner.domain
            )));
        };
        let mirror = match mirror {
            Some(mirror) => mirror,
            None => {
                let settings = QueueSettings {
                    history: main.writer.history() as usize,
                    pool: PoolSpec::new(DomainId::HOST, main.bodies.limit().min(limits::POOL)),
                    allocator: Box::new(TlsfAllocator::default()),
                };
                let (owner, counters) = (self.owner.clone(), self.counters.clone());
                let queue = SendQueue::new(owner, counters, self.domain.clone(), settings);
                mirror.insert(Downloads::new(queue?))
            }
        };
        mirror.backfill(main);
        if !mirror.is_settled() {
            // The driver is not called on the node's thread, which must never be held up.
            let sender = self.clone();
            device
                .fence_thread
                .after(Vec::new(), move |_| sender.progress(&mut lock(&sender.state)));
        }
        mirror.queue.link(to, receiver, access, event).inspect(linked)
    }

    pub(crate) fn set_wake_event(&self, receiver: u64, event: &Event) {
        lock(&self.state).queues().for_each(|queue| queue.set_wake_event(receiver, event));
    }

    /// Ends the links over a connection: one receiver's, or all.
    pub(crate) fn unlink(&self, connection: &Connection, receiver: Option<u64>) {
        let gone = |peer: &Peer| {
            peer.connection.token == connection.token
                && receiver.is_none_or(|receiver| receiver == peer.receiver)
        };
        let mut state = lock(&self.state);
        if state.queues().filter_map(|queue| queue.unlink(gone).then_some(())).count() > 0 {
            self.report(&state);
            self.lossless.iter().for_each(|(_, event)| event.notify());
        }
    }

    /// Tells the readers that nothing more will come.
    pub(crate) fn close(&self) {
        lock(&self.state).queues().for_each(SendQueue::close);
    }

    pub(crate) fn readers(&self) -> usize {
        lock(&self.state).queues().map(|queue| queue.readers()).sum()
    }

    /// Whether a subscriber that could get the message with this number has not left.
    pub(crate) fn is_heard(&self, sequence: u64) -> bool {
        let state = lock(&self.state);
        // While a mirror has a reader, both rings move on together.
        let behind = |queue: &SendQueue| state.main.writer.claimed() - queue.writer.claimed();
        let mut queues = state.mirror.iter().map(|mirror| &mirror.queue).chain([&state.main]);
        queues.any(|it| sequence.checked_sub(behind(it)).is_some_and(|at| it.is_heard(at)))
    }

    /// Takes back all that can be, so that the counters are exact.
    pub(crate) fn reclaim(&self) {
        let mut state = lock(&self.state);
        state.queues().for_each(SendQueue::reclaim);

        self.report(&state);
    }

    #[inline]
    fn report(&self, state: &State) {
        let bytes = |SendQueue { bodies, notes, .. }: &SendQueue| {
            (bodies.size() + notes.size(), bodies.used() + notes.used())
        };
        let main = bytes(&state.main);
        let mirror = state.mirror.as_ref().map_or((0, 0), |mirror| bytes(&mirror.queue));
        let (size, used) = (main.0 + mirror.0, main.1 + mirror.1);
        self.counters.pool_size.set(size as u64);
        self.counters.pool_used.set(used as u64);
    }

    #[inline]
    pub(crate) fn loan(&self, len: usize) -> Result<Box<Draft>> {
        limits::check("the bytes of a message", len, 0, limits::POOL)?;
        let mut state = lock(&self.state);
        let block = state.main.allocate(PoolKind::Bodies, len, self.align)?;
        self.report(&state);
        let mut draft = state.drafts.pop().unwrap_or_else(Draft::new);
        draft.renew(&state.main, block, len);
        Ok(draft)
    }

    /// Takes back a draft that was not published, once no device can be using it.
    pub(crate) fn discard(self: &Arc<Self>, mut draft: Box<Draft>) {
        let fences = self.device.as_ref().map(|device| draft.body.fences(&*device.domain));
        if let Some(owner) = draft.owner.take() {
            return self.give_back(owner, fences);
        }
        let free = move |sender: &Arc<Self>, state: &mut State, _| {
            state.main.discard(Blocks { body: draft.block.take(), note: None });
            state.drafts.push(draft);
            sender.report(state);
        };
        match fences {
            None => free(self, &mut lock(&self.state), Ok(())),
            Some(fences) => self.after(fences, free),
        }
    }

    /// Publishes the draft in `loan`, which is of this sender. After an error it is still there.
    /// After success, any draft there is a fresh one of the same length, which spares the next loan
    /// the lock. Returns the message's sequence number.
    #[inline]
    pub(crate) fn publish(
        self: &Arc<Self>,
        loan: &mut Option<Box<Draft>>,
        note: &[u8],
        extras: Extras<'_>,
    ) -> Result<u64> {
        let draft = loan.as_mut().expect("publishing consumes the loan");
        // The slot travels from the readers that poll it, and the body's last writes land, while the
        // clock is read.
        cache::will_write(draft.slot);
        let published = now_ns();
        // Recorded before the lock is taken, to keep the driver's time out of it.
        let fences = self.device.as_ref().map(|device| draft.body.fences(&*device.domain));
        let mut state = lock(&self.state);
        if !state.has_room() {
            state = self.wait_for_room(state)?;
        }
        if fences.is_some() {
            state.fault.take().map_or(Ok(()), Err)?;
        }
        let position = state.main.writer.claimed();
        let mut entry = Entry {
            body: draft.block.as_ref().map_or(0, |block| block.offset() as u64),
            len: draft.body.len as u64,
            note: 0,
            origin: self.owner.id,
            sequence: extras.sequence.unwrap_or(position),
            published,
            stamp: draft.header.stamp() as u64,
        };
        let note = state.main.write_note(note, &mut entry)?;
        if let Some(fd) = extras.descriptor {
            state.queues().for_each(|queue| queue.attach_descriptor(entry.sequence, fd));
        }
        match fences {
            None => state.main.publish(&entry, Blocks { body: draft.block.take(), note }),
            Some(fences) => self.publish_after(&mut state, fences, entry, (draft, note))?,
        }
        // A loan that is made ahead cannot reuse this message's block. For a large body that is
        // filled, that costs more in cache misses than it saves.
        let is_filled = || published - self.counters.last_published.get() > FILLING;
        let is_ahead = self.device.is_none()
            && draft.lent > 0
            && !(draft.lent as u64 >= BATCH_BYTES && is_filled());
        let size = (draft.lent + self.align - 1) & !(self.align - 1);
        if is_ahead && let Some(block) = state.main.bodies.allocate(size, self.align) {
            draft.renew(&state.main, Some(block), draft.lent);
        } else {
            state.drafts.extend(loan.take());
        }
        self.counters.messages.set(position + 1);
        self.counters.last_published.set(entry.published);
        self.report(&state);
        Ok(entry.sequence)
    }

    #[cold]
    fn wait_for_room<'a>(
        &'a self,
        mut state: MutexGuard<'a, State>,
    ) -> Result<MutexGuard<'a, State>> {
        let Some((timeout, event)) = &self.lossless else { return Ok(state) };
        let (deadline, spin) = (Deadline::after(*timeout), Deadline::after(LOSSLESS_SPIN));
        while !deadline.passed() {
            let sleep = spin.passed();
            if sleep {
                event.clear();
                state.queues().for_each(|queue| queue.writer.announce_sleep());
                if state.has_room() {
                    return Ok(state);
                }
            }
            drop(state);
            if sleep {
                event.wait(deadline)?;
            } else {
                // Each look steals the line that the reader is writing, so leave it a while.
                (0..32).for_each(|_| hint::spin_loop());
            }
            state = lock(&self.state);
            if state.has_room() {
                return Ok(state);
            }
        }
        let mut nodes = Vec::new();
        for SendQueue { writer, .. } in state.queues() {
            let full = writer.members().iter().filter(|member| member.limit() <= writer.claimed());
            nodes.extend(full.map(|member| member.peer.node.clone()));
        }
        Err(Error::Backpressure { topic: self.owner.topic.clone(), nodes, waited: *timeout })
    }

    /// Runs `then` under the lock, on the device's thread, when the fences have passed or failed.
    fn after(
        self: &Arc<Self>,
        fences: Vec<Box<dyn Fence>>,
        then: impl FnOnce(&Arc<Self>, &mut State, Result<()>) + Send + 'static,
    ) {
        let sender = self.clone();
        // Relaxed: it is only reported.
        self.counters.pending_fences.fetch_add(1, Relaxed);
        let device = self.device.as_ref().expect("only a device has fences");
        device.fence_thread.after(fences, move |outcome| {
            let mut state = lock(&sender.state);
            sender.counters.pending_fences.fetch_sub(1, Relaxed);
            then(&sender, &mut state, outcome);
        });
    }

    /// Waits until all that was published is in its rings.
    pub(crate) fn flush(&self) -> Result<()> {
        let busy = |state: &mut State| {
            !state.main.is_settled() || state.mirror.as_ref().is_some_and(|m| !m.is_settled())
        };
        let state = self.settled.wait_while(lock(&self.state), busy);
        state.unwrap_or_else(PoisonError::into_inner).fault.take().map_or(Ok(()), Err)
    }
}

impl State {
    #[inline]
    fn queues(&mut self) -> impl Iterator<Item = &mut SendQueue> {
        [Some(&mut self.main), self.mirror.as_mut().map(|mirror| &mut mirror.queue)]
            .into_iter()
            .flatten()
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        self.main.writer.has_room()
            && self.mirror.as_mut().is_none_or(|mirror| mirror.queue.writer.has_room())
    }
}
