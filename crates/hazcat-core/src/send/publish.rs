//! From a draft to an entry in the ring.

use std::{hint, os::fd::OwnedFd, sync::Arc, time::Duration};

use super::{
    Draft, Eviction, QueueId, Sender, State,
    memory::{Blocks, MetadataRef},
};
use crate::{
    Error, Result,
    os::{
        Guard, cache,
        event::{Deadline, Event},
        now_ns,
    },
    pool::Allocation,
    queue::IS_HISTORY,
    queue::{Changed, Entry},
    wait::{Waiter, wait},
    wire::PoolKind,
};

/// How long a lossless publisher polls for room before it sleeps.
const LOSSLESS_SPIN: Duration = Duration::from_micros(20);

/// What a call's messages, or a mirror's, have beyond a topic's.
#[derive(Clone, Copy, Default)]
pub(crate) struct Extras<'a> {
    /// A response has its request's number, and not the next of its own.
    pub(crate) sequence: Option<u64>,
    /// A mirror says whether its message is of its original's history.
    pub(crate) is_history: Option<bool>,
    pub(crate) descriptor: Option<&'a Arc<OwnedFd>>,
    /// Told the message's number, and how many readers it has, before any can see it. It may refuse
    /// the message. It runs under the sender's lock.
    pub(crate) on_numbered: Option<&'a dyn Fn(u64, usize) -> Result<()>>,
}

impl Extras<'_> {
    /// Lets `on_numbered` see the message that is about to be numbered, or refuse it.
    #[inline(always)]
    pub(super) fn announce(self, state: &State) -> Result<()> {
        let Some(on_numbered) = self.on_numbered else { return Ok(()) };
        on_numbered(state.main.writer.claimed(), state.readers())
    }
}

/// The memory that a message needs besides its body.
pub(super) struct Prepared {
    pub(super) metadata: Option<MetadataRef>,
    /// Where it will be downloaded to, if somebody waits for that.
    pub(super) download: Option<Allocation>,
}

impl Sender {
    /// Publishes the draft in `loan`, which is of this sender. After an error it is still there.
    /// After success, any draft there is a fresh one of the same length, which spares the next loan
    /// the lock. Returns the message's sequence number.
    #[inline(always)]
    pub(crate) fn publish(
        self: &Arc<Self>,
        loan: &mut Option<Box<Draft>>,
        extras: Extras<'_>,
    ) -> Result<u64> {
        let draft = loan.as_mut().expect("publishing consumes the loan");
        // The slot comes from the cores that poll it while the clock is read.
        cache::will_write(draft.slot);
        let published = now_ns();
        if self.device.is_none() && extras.descriptor.is_none() {
            let mut state = self.state.lock();
            if state.main.writer.has_room()
                && state.main.is_settled()
                && draft.shift <= state.shift
                && let Some(metadata) = state.main.memory.try_metadata(&draft.metadata)
            {
                return self.publish_now(state, loan, (metadata, published), extras);
            }
        }
        self.prepare_and_publish(loan, published, extras)
    }

    /// `publish` for a message that may have to wait: for a device, for room or for memory.
    #[inline(never)]
    fn prepare_and_publish(
        self: &Arc<Self>,
        loan: &mut Option<Box<Draft>>,
        published: u64,
        extras: Extras<'_>,
    ) -> Result<u64> {
        let draft = loan.as_mut().expect("publishing consumes the loan");
        let fences = self.device.as_ref().map(|device| draft.body.fences(&*device.domain));
        let mut prepared = Prepared { metadata: None, download: draft.download.take() };
        let state = self
            .prepare(draft, &mut prepared)
            .inspect_err(|_| self.update(|state| state.release(&mut prepared)))?;
        if fences.is_none() && extras.descriptor.is_none() && state.main.is_settled() {
            return self.publish_now(state, loan, (prepared.metadata, published), extras);
        }
        self.publish_later(state, loan, (prepared, published, fences), extras)
    }

    /// Gets all that the draft needs to be published, and returns with the lock.
    pub(super) fn prepare(
        self: &Arc<Self>,
        draft: &mut Draft,
        prepared: &mut Prepared,
    ) -> Result<Guard<'_, State>> {
        let mut deadline = None;
        loop {
            let mut state = self.state.lock();
            if !state.has_room() {
                drop(state);
                self.wait_for_room(&mut deadline)?;
                continue;
            }
            if draft.shift > state.shift {
                drop(state);
                draft.unshift();
                continue;
            }
            if let Some(fault) = state.fault.take() {
                return Err(fault);
            }
            if prepared.metadata.is_none() {
                let Some(metadata) = state.main.memory.try_metadata(&draft.metadata) else {
                    drop(state);
                    let block =
                        self.make_room(QueueId::Main, MetadataRef::room(&draft.metadata), None)?;
                    prepared.metadata =
                        Some(self.state.lock().main.memory.write_metadata(block, &draft.metadata));
                    continue;
                };
                prepared.metadata = metadata;
            }
            // A full pool then fails `publish`, which hands the loan back, and not the download,
            // which would lose it.
            if self.must_promise_download(&state)
                && draft.body.len > 0
                && prepared.download.is_none()
            {
                drop(state);
                let wanted = (PoolKind::Bodies, self.block_len(draft.body.len), self.align);
                prepared.download = Some(self.make_room(QueueId::Downloads, wanted, None)?);
                continue;
            }
            return Ok(state);
        }
    }

    /// Whether a message's download has a reader that must not lose it.
    pub(super) fn must_promise_download(&self, state: &State) -> bool {
        state.downloads.as_ref().is_some_and(|downloads| match self.eviction {
            Eviction::Never => downloads.queue.readers() > 0,
            _ => downloads.has_lossless_reader(),
        })
    }

    /// Gives the draft the next position's number, and returns its entry.
    #[inline(always)]
    pub(super) fn number(
        &self,
        state: &State,
        draft: &Draft,
        (metadata, published): (Option<MetadataRef>, u64),
        extras: Extras<'_>,
    ) -> Entry {
        let position = state.main.writer.claimed();
        self.counters.messages.set(position + 1);
        self.counters.last_published.set(published);
        Entry {
            body: draft.block.as_ref().map_or(0, |it| (it.block.offset() + draft.shift) as u64),
            len: draft.body.len as u64,
            metadata: metadata.map_or(0, |metadata| metadata.word),
            origin: self.owner.id,
            sequence: extras.sequence.unwrap_or(position),
            published: match extras.is_history {
                None => published,
                Some(is_history) => published & !IS_HISTORY | u64::from(is_history),
            },
            stamp: draft.header.stamp() as u64,
        }
    }

    /// Publishes a message in host memory, with nothing pending before it.
    #[inline(always)]
    fn publish_now(
        self: &Arc<Self>,
        mut state: Guard<'_, State>,
        loan: &mut Option<Box<Draft>>,
        (metadata, published): (Option<MetadataRef>, u64),
        extras: Extras<'_>,
    ) -> Result<u64> {
        let draft = loan.as_mut().expect("publishing consumes the loan");
        if let Err(error) = extras.announce(&state) {
            state.main.memory.free(Blocks::new(None, metadata));
            return Err(error);
        }
        let entry = self.number(&state, draft, (metadata, published), extras);
        let main = &mut state.main;
        main.publish(&entry, Blocks::new(draft.block.take(), metadata));

        // Readers are busy with this message, so now is the time to get the next loan ready.
        let size = self.block_len(draft.lent);
        main.check_spare(PoolKind::Bodies, size);
        match (size > 0).then(|| main.memory.bodies.allocate(size, self.align)).flatten() {
            Some(block) => draft.renew(Some(block), draft.lent, &state),
            None => state.drafts.extend(loan.take()),
        }
        self.report(&state);
        let growth = state.main.take_requests().growth;
        drop(state);
        self.main.waker.wake(&Changed::after_unlock());
        if let Some(request) = growth {
            self.grow_ahead(QueueId::Main, request);
        }
        Ok(entry.sequence)
    }

    /// Waits until the lossless subscribers have room. `deadline` is set by the first call.
    #[cold]
    fn wait_for_room(&self, deadline: &mut Option<Deadline>) -> Result<()> {
        let Some((timeout, event)) = &self.lossless else { return Ok(()) };
        let left = deadline.get_or_insert_with(|| Deadline::after(*timeout)).left();
        let left = left.unwrap_or(Duration::MAX);
        if !left.is_zero() && wait(&mut RoomWait(self, event), LOSSLESS_SPIN, left)?.is_some() {
            return Ok(());
        }
        let mut full = Vec::new();
        for queue in self.state.lock().queues() {
            let readers = queue.writer.members().iter();
            let readers = readers.filter(|reader| reader.limit() <= queue.writer.claimed());
            full.extend(readers.map(|reader| reader.peer.receiver));
        }
        if full.is_empty() {
            return Ok(());
        }
        let nodes = full.into_iter().map(|receiver| self.node_name_of(receiver)).collect();
        Err(Error::Backpressure { topic: self.owner.topic.clone(), nodes, waited: *timeout })
    }
}

impl State {
    pub(super) fn release(&mut self, prepared: &mut Prepared) {
        self.main.memory.free(Blocks::new(None, prepared.metadata.take()));
        if let Some(downloads) = &mut self.downloads {
            downloads.queue.memory.free(Blocks::new(prepared.download.take(), None));
        }
    }
}

/// A lossless publisher's wait for its subscribers.
struct RoomWait<'a>(&'a Sender, &'a Event);

impl Waiter for RoomWait<'_> {
    type Found = ();

    fn look(&mut self) -> Result<Option<()>> {
        self.0.origin.check()?;
        // Each look takes the cache line that the subscriber is writing, so leave it a while.
        (0..32).for_each(|_| hint::spin_loop());
        Ok(self.0.state.lock().has_room().then_some(()))
    }

    fn look_before_sleep(&mut self) -> Result<Option<()>> {
        self.1.clear();
        for id in self.0.queue_ids() {
            self.0.setup(id).ring.sleep_count().announce();
        }
        self.look()
    }

    fn sleep(&mut self, deadline: Deadline) -> Result<()> {
        self.1.wait(deadline)
    }
}
