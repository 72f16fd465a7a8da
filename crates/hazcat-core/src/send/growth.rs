//! Adding segments to a pool, and giving them back.
//!
//! Making a segment takes long, so it is done under no lock: offsets are set aside, the memory is
//! made, and only then does the pool get it. A loan that cannot wait for another thread's segment
//! makes one of its own meanwhile.

use std::{
    os::fd::OwnedFd,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    QueueId, Sender,
    room::{Growth, GrowthRequest},
    setup::{Segment, Table},
};
use crate::{
    Result,
    handoff::Worker,
    os::thread,
    pool::{Extent, MAX_SEGMENTS, Mapped, Pool},
    queue::Effort,
    wire::{Frame, PoolKind},
};

/// A segment is given back once the pool has done without it for one whole such period.
const TRIM_PERIOD: Duration = Duration::from_secs(2);
/// How long a removed segment's memory may take to come free, since other threads unmap it.
const UNMAP_TIME: Duration = Duration::from_millis(500);

enum Plan {
    /// Make a segment with these offsets, in this generation.
    Make(Extent, u64),
    /// Another thread has made one, which the pool has yet to get.
    Adopt,
    Impossible,
}

impl Table {
    fn extents(&self, kind: PoolKind) -> impl Iterator<Item = Extent> {
        self.segments.iter().filter(move |it| it.kind == kind).map(|segment| segment.extent)
    }

    /// The bytes that a pool's limit leaves for one more segment.
    fn room(&self, kind: PoolKind, limit: usize) -> usize {
        let size: u64 = self.extents(kind).map(|extent| extent.len).sum();
        if self.extents(kind).count() < MAX_SEGMENTS { limit - size as usize } else { 0 }
    }

    /// Readers of the first release take segments only in the order of their offsets.
    fn must_append(&self, kind: PoolKind) -> bool {
        kind == PoolKind::Metadata || !self.can_remove_segments()
    }

    /// Sets aside offsets within `span` for a segment of `wanted` bytes, or else of `least`.
    fn plan(
        &mut self,
        kind: PoolKind,
        (wanted, least): (usize, usize),
        (limit, span): (usize, usize),
    ) -> Plan {
        if self.segments.iter().any(|segment| !segment.is_in_pool) {
            return Plan::Adopt;
        }
        let planned = self.planned.iter().filter(|(of, _)| *of == kind).map(|(_, extent)| *extent);
        let taken: Vec<_> = self.extents(kind).chain(planned).collect();
        let ends = || taken.iter().map(|extent| extent.end());
        let first = if self.must_append(kind) { ends().max().unwrap_or(0) } else { 0 };
        let place = |len: usize| {
            let starts = ends().chain([0]).filter(|&offset| offset >= first);
            let extents = starts.map(|offset| Extent { offset, len: len as u64 });
            let is_free = |new: &Extent| !taken.iter().any(|old| old.overlaps(*new));
            extents
                .filter(|new| new.end() <= span as u64)
                .filter(is_free)
                .min_by_key(|new| new.offset)
        };
        let room = self.room(kind, limit);
        let extent = (least <= room).then(|| place(wanted.min(room)).or_else(|| place(least)));
        let Some(extent) = extent.flatten() else { return Plan::Impossible };
        self.planned.push((kind, extent));
        Plan::Make(extent, self.generation)
    }

    /// Adds a planned segment and queues it for every link, or returns it if it no longer fits.
    fn add(&mut self, mut segment: Segment, limit: usize) -> Result<Option<Arc<OwnedFd>>, Segment> {
        let Segment { kind, extent, .. } = segment;
        let is_last = self.extents(kind).all(|other| other.offset < extent.offset);
        if extent.len > self.room(kind, limit) as u64 || (!is_last && self.must_append(kind)) {
            return Err(segment);
        }
        for link in self.links.iter().filter(|_| !self.is_closed) {
            link.queue_segment(&segment);
        }
        let to_close = segment.fd.take_if(|_| self.ring_fd.is_none());
        let index = self.segments.partition_point(|other| other.extent.offset < extent.offset);
        self.segments.insert(index, segment);
        Ok(to_close)
    }
}

impl Sender {
    /// Makes the first segment, which is kept however little it is used.
    pub(super) fn reserve(self: &Arc<Self>, bytes: usize) -> Result<()> {
        self.grow(QueueId::Main, PoolKind::Bodies, bytes)?;
        self.state.lock().main.memory.bodies.keep_as_reserve();
        Ok(())
    }

    /// Adds a segment with room for a block of `len` bytes, on this thread. Returns false if the
    /// limit forbids that, and true if the pool has changed.
    pub(super) fn grow(self: &Arc<Self>, id: QueueId, kind: PoolKind, len: usize) -> Result<bool> {
        while self.remove_segment(id, kind, |pool| pool.remove_to_fit(len)) {}
        let (wanted, least) = self.state.lock().queue(id).memory.pool(kind).next_segment(len);
        let mut outcome = self.add_segment(id, kind, (len, (wanted, least)));
        if outcome.is_err() && wanted > least {
            outcome = self.add_segment(id, kind, (len, (least, least)));
        }
        let removed = self.setup(id).table.lock().last_removal;
        while outcome.is_err() && removed.is_some_and(|time| time.elapsed() < UNMAP_TIME) {
            std::thread::sleep(UNMAP_TIME / 100);
            outcome = self.add_segment(id, kind, (len, (least, least)));
        }
        outcome
    }

    fn add_segment(
        self: &Arc<Self>,
        id: QueueId,
        kind: PoolKind,
        (len, lens): (usize, (usize, usize)),
    ) -> Result<bool> {
        let setup = self.setup(id);
        let mapper = &setup.mappers[kind as usize];
        let (size, limit, part) = {
            let mut state = self.state.lock();
            let pool = state.queue(id).memory.pool(kind);
            (pool.size(), pool.limit(), pool.next_part(len))
        };
        let plan = setup.table.lock().plan(kind, lens, (limit, mapper.pool.len));
        match plan {
            Plan::Make(extent, generation) => {
                let part = self.device.as_ref().map(|device| &device.directory).zip(part);
                let made = mapper.create_part((extent, generation), part);
                self.finish_plan(id, (kind, extent), limit, made)?;
            }
            Plan::Adopt => {}
            // Unless another thread has just used up the limit, with a segment that may do.
            Plan::Impossible => {
                return Ok(self.state.lock().queue(id).memory.pool(kind).size() != size);
            }
        }
        setup.flush_now();
        self.put_in_pool(id);
        Ok(true)
    }

    fn finish_plan(
        &self,
        id: QueueId,
        (kind, extent): (PoolKind, Extent),
        limit: usize,
        made: Result<(Mapped, OwnedFd, Extent)>,
    ) -> Result<()> {
        let segment = made.map(|(mapped, fd, part)| Segment {
            kind,
            extent,
            part,
            mapped,
            fd: Some(Arc::new(fd)),
            is_in_pool: false,
        });
        let mut table = self.setup(id).table.lock();
        table.planned.retain(|planned| *planned != (kind, extent));
        let added = segment.map(|segment| table.add(segment, limit));
        if !matches!(added, Ok(Ok(_))) {
            table.generation += 1;
        }
        // A segment that no longer fits is unmapped without the lock.
        drop(table);
        added.map(drop)
    }

    /// Gives the pools the segments that have been sent to the links.
    fn put_in_pool(self: &Arc<Self>, id: QueueId) {
        let setup = self.setup(id);
        let mut table = setup.table.lock();
        setup.ring.set_removals(table.removals);
        let mut state = self.state.lock();
        let queue = state.queue(id);
        for segment in table.segments.iter_mut().filter(|segment| !segment.is_in_pool) {
            let address = segment.mapped.address + (segment.part.offset - segment.extent.offset);
            queue.memory.pool(segment.kind).add(segment.part, address);
            segment.is_in_pool = true;
            let growth = &mut queue.growth[segment.kind as usize];
            if matches!(growth, Growth::GaveUp) {
                *growth = Growth::Idle;
            }
        }
        let is_due = queue.memory.bodies.is_worth_trimming() && !state.is_trim_scheduled;
        state.is_trim_scheduled |= is_due;
        self.report(&state);
        drop((state, table));
        if is_due {
            self.schedule_trim();
        }
    }

    /// Has a segment made before it is needed. This thread only wakes the node's, which starts the
    /// worker, since starting a thread takes far longer than a message.
    #[cold]
    pub(super) fn grow_ahead(self: &Arc<Self>, id: QueueId, request: GrowthRequest) {
        let sender = Arc::downgrade(self);
        let start = move || {
            let Some(sender) = sender.upgrade() else { return };
            sender.on_worker(move |sender| {
                thread::drop_inherited_priority();
                let outcome = sender.grow_if_current(id, request);
                let mut state = sender.state.lock();
                let growth = &mut state.queue(id).growth[request.kind as usize];
                if matches!(growth, Growth::Ahead) {
                    *growth =
                        if matches!(outcome, Ok(true)) { Growth::Idle } else { Growth::GaveUp };
                }
            });
        };
        if let Some(node) = self.node.upgrade() {
            node.run_at(Instant::now(), Box::new(start));
        }
    }

    /// Has a segment made that a copy is waiting for, and then calls `then`.
    pub(super) fn grow_for_copy(
        self: &Arc<Self>,
        id: QueueId,
        request: GrowthRequest,
        then: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) {
        let sender = self.clone();
        let job = move || {
            let growth = match sender.grow_if_current(id, request) {
                Ok(true) => Growth::Idle,
                other => Growth::Failed(other.err().map(Box::new)),
            };
            sender.state.lock().queue(id).growth[request.kind as usize] = growth;
            then(&sender);
        };
        // A worker of its own, which has the caller's priority and is behind no other job.
        self.run_slow(&Worker::for_pool(), job);
    }

    fn on_worker(self: &Arc<Self>, job: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let sender = self.clone();
        self.run_slow(&self.worker, move || job(&sender));
    }

    fn run_slow(&self, worker: &Worker, job: impl FnOnce() + Send + 'static) {
        match &self.device {
            Some(device) => device.run_slow(worker, job),
            None => worker.run(job),
        }
    }

    fn grow_if_current(self: &Arc<Self>, id: QueueId, request: GrowthRequest) -> Result<bool> {
        let GrowthRequest { kind, len, size } = request;
        let is_current = self.state.lock().queue(id).memory.pool(kind).size() == size;
        if is_current { self.grow(id, kind, len) } else { Ok(true) }
    }

    /// Gives back the segment that `choose` takes out of a pool, and returns whether there was one.
    fn remove_segment(
        &self,
        id: QueueId,
        kind: PoolKind,
        choose: impl FnOnce(&mut Pool) -> Option<Extent>,
    ) -> bool {
        let (setup, now) = (self.setup(id), Instant::now());
        let mut table = setup.table.lock();
        // Readers are told nothing more once it is closed.
        if table.is_closed {
            return false;
        }
        let mut state = self.state.lock();
        let Some(part) = choose(state.queue(id).memory.pool(kind)) else { return false };
        self.report(&state);
        drop(state);
        let is_it = |segment: &mut Segment| (segment.kind, segment.part) == (kind, part);
        let segment = table.segments.extract_if(.., is_it).next();
        let extent = segment.as_ref().map_or(part, |segment| segment.extent);
        table.removals += 1;
        table.last_removal = Some(now);
        table.generation += 1;
        for link in table.links.iter().filter(|link| link.wants_bodies) {
            link.connection
                .queue(&Frame::SegmentRemoved { link: link.id, offset: extent.offset }, []);
        }
        drop(table);
        setup.flush();
        drop(segment);
        true
    }

    fn schedule_trim(self: &Arc<Self>) {
        let sender = Arc::downgrade(self);
        let trim = move || _ = sender.upgrade().inspect(Self::trim);
        if let Some(node) = self.node.upgrade() {
            node.run_at(Instant::now() + TRIM_PERIOD, Box::new(trim));
        }
    }

    /// Gives back the segments that the traffic of the last period has not needed.
    fn trim(self: &Arc<Self>) {
        for id in self.queue_ids() {
            self.update(|state| state.queue(id).reclaim(Effort::Complete));
            // A segment that waits in a socket is not freed, and its successor would wait there too.
            if !self.setup(id).has_unread_frames() {
                while self.remove_segment(id, PoolKind::Bodies, Pool::remove_excess) {}
            }
        }
        let mut state = self.state.lock();
        state.queues().for_each(|queue| queue.memory.bodies.end_trim());
        let is_due = state.queues().any(|queue| queue.memory.bodies.is_worth_trimming());
        state.is_trim_scheduled = is_due;
        drop(state);
        if is_due {
            self.schedule_trim();
        }
    }
}
