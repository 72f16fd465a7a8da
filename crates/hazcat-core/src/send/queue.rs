//! One ring, the pools that its entries name, and the links that read it.

use std::{collections::VecDeque, os::fd::OwnedFd, ptr, sync::Arc};

use crate::{
    Domain, Error, Holder, Host, Result,
    counters::Counters,
    domain::{Access, DomainId, PoolSpec, host::pointer},
    limits,
    os::{
        cache,
        event::Event,
        memory::{self, Peers, Words},
        now_ns,
    },
    pool::{Allocator, Block, Pool, TlsfAllocator},
    queue::{ClaimBoard, Entry, Member, Page, Ring, Terms, Writer},
    wire::{Connection, Frame, LinkId, LinkOffer, PoolKind, Registration},
};

/// Slots beyond the deepest reader's, so that the ring is not always full.
const SLACK: u64 = 32;
/// Reclaiming reads every reader's holds, so it waits for this many messages for each reader. Short
/// batches end before an answer to the last message could come, and so delay nothing.
const BATCH: u64 = 4;
/// It does not wait once the bodies add up to this, which is also what counts as a large body.
pub(crate) const BATCH_BYTES: u64 = 64 * 1024;
/// The longest waits for a device that sleeping readers are woken ahead for, in nanoseconds: at any
/// rate, and if that costs them under a tenth of a core.
const BRIEF: u64 = 500_000;
const BRIEF_IF_RARE: u64 = 1_500_000;
pub(crate) const BOARD_WORDS: usize = ClaimBoard::words(limits::ENDPOINTS, Ring::MAX_SLOTS);

/// Where a message's frame id and info are in the pool of notes. The bytes there are the length of
/// the frame id, in one byte, the frame id, and the info. With neither there is no note.
#[derive(Clone, Copy)]
pub(crate) struct Metadata {
    pub(crate) offset: u64,
    pub(crate) len: usize,
}

impl Metadata {
    pub(crate) const MAX: usize = 1 + limits::NAME + limits::INFO;

    pub(crate) fn pool() -> PoolSpec {
        PoolSpec::new(DomainId::HOST, limits::DEFAULT_POOL)
    }

    #[inline]
    pub(crate) fn of(entry: &Entry) -> Self {
        Self { offset: entry.note >> 24, len: (entry.note & 0xff_ffff) as usize }
    }
}

pub(crate) struct QueueSettings {
    pub(crate) history: usize,
    pub(crate) pool: PoolSpec,
    pub(crate) allocator: Box<dyn Allocator>,
}

pub(crate) struct SendQueue {
    pub(crate) writer: Writer<Blocks, Peer>,
    pub(crate) bodies: Pool,
    pub(crate) notes: Pool,
    owner: Arc<Registration>,
    counters: Arc<Counters>,
    ring: Arc<OwnedFd>,
    boards: Vec<(DomainId, ClaimBoard, Arc<OwnedFd>)>,
    /// The positions that are claimed but not in the ring, in order.
    pending: VecDeque<Pending>,
    /// Records from this position on are being read by a download.
    pub(crate) pinned: u64,
    /// Messages and bytes pushed since the last reclaim.
    unswept: (u64, u64),
    /// When the last deferred message was published, and how long it took to be ready.
    last_wait: (u64, u64),
}

/// The blocks of one message.
#[derive(Default)]
pub(crate) struct Blocks {
    pub(crate) body: Option<Block>,
    pub(crate) note: Option<Block>,
}

struct Pending {
    message: Option<(Entry, Blocks)>,
    ready: bool,
}

pub(crate) struct Peer {
    pub(crate) connection: Arc<Connection>,
    pub(crate) receiver: u64,
    pub(crate) node: String,
    wants_bodies: bool,
    /// The first position that was claimed while it was linked.
    start: u64,
    /// Its board, and its row there.
    row: Option<(DomainId, u8)>,
    event: Option<Event>,
}

fn slots_for(retained: u64) -> u64 {
    (retained + SLACK).next_power_of_two()
}

impl SendQueue {
    /// An queue whose bodies `domain` addresses.
    pub(crate) fn new(
        owner: Arc<Registration>,
        counters: Arc<Counters>,
        domain: Arc<dyn Domain>,
        QueueSettings { history, pool, allocator }: QueueSettings,
    ) -> Result<Self> {
        let slots = slots_for(history as u64);
        let (words, backed) = (Ring::words(Ring::MAX_SLOTS), Ring::words(slots as usize));
        let (words, ring) = Words::create("hazcat-ring", words, backed, Peers::Read)?;
        let notes = Box::new(TlsfAllocator::default());
        Ok(Self {
            writer: Writer::new(Ring::new(words), slots, history as u64),
            bodies: Pool::new(domain, pool, allocator),
            notes: Pool::new(Arc::new(Host), Metadata::pool(), notes),
            owner,
            counters,
            ring,
            boards: Vec::new(),
            pending: VecDeque::new(),
            pinned: u64::MAX,
            unswept: (0, 0),
            last_wait: (0, u64::MAX),
        })
    }

    fn link_id(&self, peer: &Peer) -> LinkId {
        LinkId { sender: self.owner.id, receiver: peer.receiver }
    }

    pub(crate) fn is_linked(&self, receiver: u64) -> bool {
        self.writer.members().iter().any(|member| member.peer.receiver == receiver)
    }

    /// How many readers have not left.
    pub(crate) fn readers(&self) -> usize {
        self.writer.members().iter().filter(|member| member.is_active()).count()
    }

    /// Whether a reader that was linked when `position` was claimed has not left.
    pub(crate) fn is_heard(&self, position: u64) -> bool {
        self.writer
            .members()
            .iter()
            .any(|member| member.peer.start <= position && member.is_active())
    }

    /// Sends the readers a descriptor that belongs to the message with this sequence number.
    pub(crate) fn attach_descriptor(&self, sequence: u64, fd: &Arc<OwnedFd>) {
        for Member { peer, .. } in self.writer.members() {
            let link = self.link_id(peer);
            peer.connection.send(&Frame::Descriptor { link, sequence }, [fd.clone()]);
        }
    }

    /// Makes a link and sends it. It stands from now on, whether or not the receiver is running.
    /// `event` is where the owner sleeps, if it agrees to wait for lossless readers.
    pub(crate) fn link(
        &mut self,
        connection: &Arc<Connection>,
        receiver: &Registration,
        access: Access,
        event: Option<&Event>,
    ) -> Result<()> {
        let carries_copies = self.owner.uploads();
        let terms = match carries_copies {
            // Peer subscribers pick single offers, and move no cursor.
            true => Terms { depth: 0, lossless: false, history: false },
            false => receiver.terms(event.is_some()),
        };
        let slots = slots_for(terms.depth);
        if slots > self.writer.slots() {
            memory::back(&self.ring, 0..Ring::words(slots as usize) * 8)?;
            self.writer.grow(slots);
        }
        memory::touch(self.writer.ring().in_use());
        let words = Page::words(receiver.holds);
        let (page, page_fd) = Words::create("hazcat-page", words, words, Peers::Write)?;
        let row = (access == Access::Copy).then(|| self.free_row(receiver.domain)).transpose()?;

        let peer = Peer {
            connection: connection.clone(),
            receiver: receiver.id,
            node: receiver.node_name.clone(),
            wants_bodies: receiver.wants_bodies,
            row: row.map(|(_, row)| (receiver.domain, row)),
            event: None,
            start: self.writer.claimed(),
        };
        let offer = LinkOffer {
            link: self.link_id(&peer),
            message_type: self.owner.message_type.clone().filter(|_| !carries_copies),
            memory: self.bodies.memory(),
            access,
            span: self.bodies.limit() as u64,
            lossless: terms.lossless,
            row: row.map(|(_, row)| row),
        };
        let link = offer.link;
        let start = self.writer.join(Page::new(page), terms, peer);
        let mut fds = vec![self.ring.clone(), page_fd];
        if let Some((index, row)) = row {
            let (_, board, fd) = &self.boards[index];
            // A lossless reader is never overtaken, though the ring may get further ahead than its
            // depth between its take and its report.
            board.assign(
                row,
                receiver.id,
                if terms.lossless { u64::MAX } else { terms.depth },
                start,
            );
            fds.push(fd.clone());
        }
        fds.extend(event.filter(|_| terms.lossless).map(|event| event.0.clone()));
        connection.send(&Frame::Link(Box::new(offer)), fds);

        let bodies = self.bodies.segments().iter().filter(|_| receiver.wants_bodies);
        let notes = self.notes.segments().iter().map(|segment| (PoolKind::Metadata, segment));
        for (pool, segment) in bodies.map(|segment| (PoolKind::Bodies, segment)).chain(notes) {
            let extent = segment.extent;
            connection.send(&Frame::Segment { link, pool, extent }, [segment.fd.clone()]);
        }
        Ok(())
    }

    /// The index of the domain's board, and a row at it.
    fn free_row(&mut self, domain: DomainId) -> Result<(usize, u8)> {
        let rows = || self.writer.members().iter().filter_map(|member| member.peer.row);
        let row = (0..=u8::MAX).find(|&row| rows().all(|taken| taken != (domain, row)));
        let max = limits::ENDPOINTS;
        let row = row.ok_or(Error::Limit {
            what: "the endpoints of a topic",
            asked: max + 1,
            min: 1,
            max,
        })?;
        if let Some(index) = self.boards.iter().position(|(board, ..)| *board == domain) {
            return Ok((index, row));
        }
        let (words, fd) = Words::create("hazcat-board", BOARD_WORDS, BOARD_WORDS, Peers::Write)?;
        self.boards.push((domain, ClaimBoard::new(words, limits::ENDPOINTS), fd));
        Ok((self.boards.len() - 1, row))
    }

    /// Ends links, and takes back what they held.
    pub(crate) fn unlink(&mut self, gone: impl FnMut(&Peer) -> bool) -> bool {
        let any = self.writer.remove(gone);
        if any {
            let members = self.writer.members();
            let rows = || members.iter().filter_map(|member| member.peer.row);
            self.boards.retain(|(board, ..)| rows().any(|(rowed, _)| rowed == *board));
            self.reclaim();
        }
        any
    }

    pub(crate) fn set_wake_event(&mut self, receiver: u64, event: &Event) {
        if let Some(member) = self.writer.may_sleep(|peer| peer.receiver == receiver) {
            member.peer.event = Some(event.clone());
            // It may have gone to sleep before the event came, and been published to since.
            event.notify();
        }
    }

    /// Tells every reader that nothing more will come.
    pub(crate) fn close(&mut self) {
        for member in self.writer.members() {
            let unread = self.writer.claimed().saturating_sub(member.page.cursor());
            let lost = if self.owner.uploads() { 0 } else { unread };
            member.peer.connection.close_link(self.link_id(&member.peer), lost);
        }
    }

    #[inline]
    fn pool(&mut self, kind: PoolKind) -> &mut Pool {
        match kind {
            PoolKind::Bodies => &mut self.bodies,
            PoolKind::Metadata => &mut self.notes,
        }
    }

    /// A block of at least `len` bytes, which is at most [`limits::POOL`]; none for zero.
    #[inline]
    pub(crate) fn allocate(
        &mut self,
        kind: PoolKind,
        len: usize,
        align: usize,
    ) -> Result<Option<Block>> {
        if len == 0 {
            return Ok(None);
        }
        let len = (len + align - 1) & !(align - 1);
        if len as u64 >= BATCH_BYTES {
            // The last message's block may be free by now, and is the likeliest to be in a cache.
            self.reclaim();
        }
        match self.pool(kind).allocate(len, align) {
            None => self.make_room(kind, len, align).map(Some),
            block => Ok(block),
        }
    }

    /// Reclaims, or else grows, or else evicts.
    #[cold]
    fn make_room(&mut self, kind: PoolKind, len: usize, align: usize) -> Result<Block> {
        // With room for only one message, every loan would have to come here and wait for the holds
        // to be read. If there is no room for a second, the rest of this function copes.
        let pool = self.pool(kind);
        if pool.memory().is_host() && (len..2 * len).contains(&pool.size()) {
            let _ = self.grow(kind, len);
        }
        self.reclaim();
        if let Some(block) = self.pool(kind).allocate(len, align) {
            return Ok(block);
        }
        let grown = self.grow(kind, len);
        loop {
            if let Some(block) = self.pool(kind).allocate(len, align) {
                return Ok(block);
            }
            if !self.pool(kind).could_fit(len) || !self.writer.evict(self.pinned) {
                grown?;
                return Err(self.full(kind, len));
            }
            if !self.owner.uploads() {
                self.counters.withdrawn.add(1);
            }
            self.reclaim();
        }
    }

    /// Adds a segment, unless the limit forbids it, and sends it to the readers.
    pub(crate) fn grow(&mut self, pool: PoolKind, len: usize) -> Result<()> {
        let Some(segment) = self.pool(pool).grow(len)? else { return Ok(()) };
        let (extent, fd) = (segment.extent, segment.fd.clone());
        for peer in self.writer.members().iter().map(|member| &member.peer) {
            if peer.wants_bodies || pool == PoolKind::Metadata {
                let link = self.link_id(peer);
                peer.connection.send(&Frame::Segment { link, pool, extent }, [fd.clone()]);
            }
        }
        Ok(())
    }

    fn full(&mut self, kind: PoolKind, needed: usize) -> Error {
        let head = self.writer.head();
        let mut kept = Vec::new();
        let mut holders = Vec::new();
        for member in self.writer.members() {
            let before = kept.len();
            kept.extend(member.page.holds());
            if member.terms.lossless {
                kept.extend(
                    member.page.cursor().max(head.saturating_sub(member.terms.depth))..head,
                );
            }
            holders.push(Holder { node: member.peer.node.clone(), loans: kept.len() - before });
        }
        kept.sort_unstable();
        kept.dedup();
        let retained = (head.saturating_sub(self.writer.slots())..head.min(self.pinned))
            .filter(|at| kept.binary_search(at).is_err() && self.writer.entry(*at).is_some());
        let others = kept.len() + retained.count();
        let loans = self.pool(kind).blocks().saturating_sub(others);
        holders.push(Holder { node: self.owner.node_name.clone(), loans });
        holders.retain(|holder| holder.loans > 0);
        let limit = self.pool(kind).limit();
        Error::PoolFull { topic: self.owner.topic.clone(), needed, limit, holders }
    }

    /// Puts `bytes` in the pool of notes, and names them in `entry`.
    #[inline]
    pub(crate) fn write_note(&mut self, bytes: &[u8], entry: &mut Entry) -> Result<Option<Block>> {
        let Some(block) = self.allocate(PoolKind::Metadata, bytes.len(), 64)? else {
            return Ok(None);
        };
        let offset = block.offset() as u64;
        let to = pointer(self.notes.address(offset));
        // SAFETY: the block is as long as `bytes`, in host memory that is mapped for writing. It
        // was just allocated, so nobody else reads or writes it.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
        entry.note = offset << 24 | bytes.len() as u64;
        Ok(Some(block))
    }

    /// Frees blocks that never entered the ring.
    #[inline]
    pub(crate) fn discard(&mut self, record: Blocks) {
        free(&mut self.bodies, &mut self.notes, record);
    }

    pub(crate) fn reclaim(&mut self) {
        self.unswept = (0, 0);
        self.writer.reclaim(self.pinned, |record| {
            // Readers have the first lines of these blocks, which will be written next.
            for (pool, block) in [(&self.bodies, &record.body), (&self.notes, &record.note)] {
                block
                    .iter()
                    .for_each(|block| cache::will_write(pool.address(block.offset() as u64)));
            }
            free(&mut self.bodies, &mut self.notes, record);
        });
    }

    /// Publishes a message in host memory, which is ready now. Nothing may be pending.
    #[inline]
    pub(crate) fn publish(&mut self, entry: &Entry, record: Blocks) {
        self.writer.claim();
        self.writer.push(Some((entry, record)));
        self.after_push(entry.len);
        // Readers that keep up poll the next slot, but one that is behind has left this one alone.
        cache::will_write(self.writer.upcoming(2));
    }

    #[inline(always)]
    fn wake(&mut self) {
        self.writer.wake(|peer| peer.event.iter().for_each(Event::notify));
    }

    /// Reclaiming comes after waking, when readers are busy with the message and nobody waits.
    #[inline]
    fn after_push(&mut self, len: u64) {
        self.wake();
        self.unswept = (self.unswept.0 + 1, self.unswept.1 + len);
        let batch = BATCH * (1 + self.writer.members().len() as u64);
        let is_due = self.unswept.0 >= batch || self.unswept.1 >= BATCH_BYTES;
        let is_cramped = self.bodies.size() - self.bodies.used() < len as usize;
        if is_due || is_cramped || self.writer.is_full() {
            self.reclaim();
        }
    }

    /// Claims a position for a message that is not ready, and may be given later.
    pub(crate) fn defer(&mut self, message: Option<(Entry, Blocks)>) -> u64 {
        self.pending.push_back(Pending { message, ready: false });
        let position = self.writer.defer();
        // Waking takes as long as a small kernel, so let the two overlap: readers then poll until
        // the message comes. Only if that should be brief, as the last wait was.
        let (published, wait) = self.last_wait;
        if wait < BRIEF || wait < BRIEF_IF_RARE.min(now_ns().saturating_sub(published) / 10) {
            self.writer.announce_imminent();
            self.wake();
        }
        position
    }

    fn pending(&mut self, position: u64) -> &mut Pending {
        &mut self.pending[(position - self.writer.head()) as usize]
    }

    /// The entry at a claimed position, whether or not it is ready, unless it is gone or a gap.
    pub(crate) fn entry(&self, position: u64) -> Option<Entry> {
        match position.checked_sub(self.writer.head()) {
            Some(index) => self.pending[index as usize].message.as_ref().map(|(entry, _)| *entry),
            None => self.writer.entry(position),
        }
    }

    pub(crate) fn supply(&mut self, position: u64, entry: Entry, record: Blocks) {
        self.pending(position).message = Some((entry, record));
    }

    /// Marks a deferred position as ready for `commit`. Unless it is `whole`, it becomes a gap.
    pub(crate) fn settle(&mut self, position: u64, whole: bool) {
        self.pending(position).ready = true;
        if let Some((_, record)) = self.pending(position).message.take_if(|_| !whole) {
            self.discard(record);
        }
    }

    /// Moves what is ready into the ring, in order.
    pub(crate) fn commit(&mut self) {
        while let Some(Pending { message, .. }) = self.pending.pop_front_if(|next| next.ready) {
            let (entry, record) = message.unzip();
            self.writer.push(entry.as_ref().zip(record));
            self.after_push(entry.map_or(0, |entry| entry.len));
            let published = entry.map_or(0, |entry| entry.published);
            self.last_wait = (published, now_ns().saturating_sub(published));
        }
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.pending.is_empty()
    }
}

#[inline]
fn free(bodies: &mut Pool, notes: &mut Pool, Blocks { body, note }: Blocks) {
    if let Some(block) = body {
        bodies.free(block);
    }
    if let Some(block) = note {
        notes.free(block);
    }
}
