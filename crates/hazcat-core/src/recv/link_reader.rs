//! One link as its subscriber reads it: from ring entries to loans.
//!
//! Every word of an entry comes from another process, so all that a loan will rely on is checked
//! here first.

use std::{
    any::{Any, TypeId},
    ops::Range,
    slice,
    sync::{
        Arc,
        atomic::{Ordering::Acquire, fence},
    },
};

use super::{
    Link, Share,
    hold::Held,
    mirrored::Mirrored,
    segments::{Segments, Unreachable},
};
use crate::{
    Error, Header, Info, Kind, MessageType, Result, Untyped,
    domain::{Access, Body, host::pointer},
    limits,
    marks::LIFESPAN,
    message::ros::PREAMBLE,
    os::{cache, current_core, dma_buf::ReadStep, now_ns},
    queue::{Changed, Entry, Found, Look, Losses, Reader, Sleepers},
    wire::{LinkOffer, PoolKind},
};

pub(crate) struct LinkReader<T: Kind + ?Sized> {
    pub(crate) link: Arc<Link>,
    pub(crate) reader: Reader,
    /// Whether the sender was known to have ended before the latest look at its ring.
    pub(crate) is_closed: bool,
    /// What the subscriber's owner keeps for as long as this publisher is read.
    pub(crate) attachment: Option<Arc<dyn Any + Send + Sync>>,
    message_type: Option<Arc<MessageType>>,
    wants_bodies: bool,
    has_dma_bufs: bool,
    /// Whether its bodies are CDR, and so may start four bytes into their blocks.
    may_be_shifted: bool,
    /// What a body's address is a multiple of. An untyped reader in C relies on the type's.
    align: u64,
    segments: Segments,
    /// One for each hold that has been in use, at its index.
    slots: Vec<Arc<Held<T::Info>>>,
    /// The index of the latest hold to be used, where the search for a free one begins.
    latest_slot: usize,
    /// Set if the sender may sleep until this reader makes room.
    sender_sleep: Option<Sleepers>,
    /// Messages found since the ring was last seen empty.
    streak: u8,
    /// In nanoseconds, the age past which the sender's messages are passed over.
    lifespan: Option<u64>,
    /// Set if the sender stands in for one on another machine.
    mirrored: Option<Mirrored>,
}

pub(crate) enum Take<I: Info> {
    /// A message, with its position.
    Got(Share<I>, u64),
    /// There is no message.
    Empty,
    /// The message has just gone, so look again.
    Retry,
    /// There is a message, but the subscriber will be woken before it can be taken.
    Later,
    /// Likewise, and it is another thread of this process that the message waits for.
    InSetup,
    /// There is a message, and no hold to take it with.
    NoRoom,
    Failed(Box<Error>),
}

impl<T: Kind + ?Sized> LinkReader<T> {
    pub(crate) fn new(link: Arc<Link>) -> Self {
        let owner = &link.subscriber.owner;
        let depth = if link.offer.lossless { 0 } else { owner.depth as u64 };
        let reader = Reader::new(link.ring.clone(), link.page.clone(), depth);
        Self {
            mirrored: Mirrored::of(&link, reader.cursor()),
            reader,
            is_closed: false,
            attachment: None,
            message_type: link.offer.message_type.clone().map(Arc::new),
            wants_bodies: owner.wants_bodies,
            has_dma_bufs: link.offer.extensions.has_dma_bufs,
            align: (link.offer.message_type.as_ref())
                .map_or(0, |it| it.element_align())
                .max(align_of::<T::Element>().max(64)) as u64,
            may_be_shifted: link.offer.message_type.as_ref().is_some_and(|it| it.is_serialized()),
            segments: Segments::new(&link),
            slots: Vec::new(),
            latest_slot: 0,
            sender_sleep: link
                .offer
                .has_room_event()
                .then(|| Sleepers::new(link.ring.sleep_count())),
            streak: 0,
            lifespan: link.offer.extensions.attributes.get(LIFESPAN).and_then(|it| it.parse().ok()),
            link,
        }
    }

    /// Messages of an ended sender that nothing else will count. A gap shows those of a mirror.
    pub(crate) fn unread(&self) -> u64 {
        if self.mirrored.is_some() { 0 } else { self.link.unread() }
    }

    pub(crate) fn sender(&self) -> u64 {
        self.link.offer.link.sender
    }

    #[inline]
    pub(crate) fn must_copy(&self) -> bool {
        self.link.offer.access == Access::Copy
    }

    /// Whether the sender is about to fill this position, and does not need this thread's core.
    pub(crate) fn is_imminent(&self, position: u64) -> bool {
        let ring = &self.reader.ring;
        ring.is_imminent(position) && ring.writer_core() != current_core()
    }

    /// Whether newer messages have filled the subscriber's depth since the last one that it took.
    pub(crate) fn is_last_overtaken(&self) -> bool {
        let depth = self.link.subscriber.owner.depth as u64;
        let last = self.reader.cursor().checked_sub(1).filter(|_| !self.link.offer.lossless);
        last.is_some_and(|position| self.reader.ring.is_overtaken(position, depth))
    }

    /// Catches up with the node's thread.
    pub(crate) fn refresh(&mut self) {
        if !self.is_closed {
            self.is_closed = self.link.is_closed();
            self.segments.forget_removed(&self.link, |range| is_lent(&self.slots, range));
        }
    }

    /// At least as many as [`Self::holds`], and cheaper to ask.
    #[inline]
    pub(crate) fn slots(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn holds(&self) -> usize {
        self.slots.iter().filter(|held| Arc::strong_count(held) > 1).count()
    }

    /// Asks the sender to wake the subscriber at its next push.
    pub(crate) fn announce_sleep(&self) {
        self.link.sleep_count.announce();
    }

    /// The next message. The cursor moves past those that were lost, and they are counted.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<Found> {
        match self.reader.look_at_cursor() {
            Look::Found(found) => Some(found),
            Look::NotYet => {
                self.streak = 0;
                None
            }
            Look::Retired | Look::Void => self.skip_lost(),
        }
    }

    #[cold]
    fn skip_lost(&mut self) -> Option<Found> {
        let mut losses = Losses::default();
        let found = self.reader.peek(&mut losses);
        let counters = &self.link.subscriber.counters;
        counters.overtaken.add(losses.overtaken);
        counters.withdrawn.add(losses.withdrawn);
        self.wake_sender();
        found
    }

    /// After the cursor has moved: wakes a lossless sender that waits for that.
    #[inline(always)]
    fn wake_sender(&self) {
        if let Some(sender) = &self.sender_sleep
            && sender.need_waking(&Changed::now())
        {
            self.link.notify_sender();
        }
    }

    /// Takes the message that `peek` found.
    #[inline(always)]
    pub(crate) fn take(&mut self, found: &Found) -> Take<T::Info> {
        let entry = &found.entry;
        let address = self.segments.resolve(PoolKind::Bodies, entry.body, entry.len);
        // The body comes together with the holds, which the writer may just have read. A torn entry
        // wastes only the hint.
        cache::will_read(address.unwrap_or(0));
        cache::will_write(self.reader.page.address());
        self.prefetch_backlog();
        let Some(index) = self.free_hold() else { return Take::NoRoom };
        if !self.reader.ring.take(found, &self.reader.page, index) {
            self.link.notify_of_release();
            return Take::Retry;
        }
        if self.mirrored.as_mut().is_some_and(|it| it.is_unwanted(found, &self.link)) {
            return self.pass(index, 0);
        } else if self.is_expired(entry.published) {
            return self.pass(index, 1);
        }
        match self.lend(index, entry, address) {
            Ok(share) => {
                if let Some(mirrored) = &mut self.mirrored {
                    mirrored.count(found, &self.link);
                }
                self.reader.advance();
                self.wake_sender();
                Take::Got(share, found.position)
            }
            Err(reason) => self.give_up(index, reason),
        }
    }

    #[inline(always)]
    pub(crate) fn is_expired(&self, published: u64) -> bool {
        self.lifespan.is_some_and(|most| now_ns().saturating_sub(published) > most)
    }

    /// Lets go of a message that is not to be taken, which counts as `withdrawn` of them.
    #[cold]
    fn pass(&mut self, index: usize, withdrawn: u64) -> Take<T::Info> {
        self.reader.page.release(index);
        self.reader.advance();
        self.link.subscriber.counters.withdrawn.add(withdrawn);
        self.link.notify_of_release();
        self.wake_sender();
        Take::Retry
    }

    /// Takes in a row mean a backlog, whose cache lines can be fetched well before they are needed.
    #[inline(always)]
    fn prefetch_backlog(&mut self) {
        self.streak = self.streak.saturating_add(1);
        if let Some((body, slot)) = (self.streak > 2).then(|| self.reader.ahead()).flatten() {
            cache::will_read(self.segments.resolve(PoolKind::Bodies, body, 1).unwrap_or(0));
            cache::will_read(slot);
        }
    }

    /// Lets go of a message that could not be made a loan. A damaged one is passed. Any other is
    /// still there to be taken, unless its sender has ended and so will never push it out.
    #[cold]
    fn give_up(&mut self, index: usize, reason: Unreachable) -> Take<T::Info> {
        self.reader.page.release(index);
        let (is_lost, outcome) = match reason {
            Unreachable::InSetup => (false, Take::InSetup),
            // Its sender died before it could send the segment. That is a loss, and no error.
            Unreachable::Missing if self.is_closed => (true, Take::Retry),
            Unreachable::Missing => (false, Take::Later),
            Unreachable::Failed(error) if may_pass(&error) => (self.is_closed, Take::Failed(error)),
            Unreachable::Failed(error) => {
                let topic = &self.link.subscriber.owner.topic;
                let reason = format!("a message on {topic} is unreadable: {error}");
                let node = self.link.peer.name.to_string();
                (true, Take::Failed(Box::new(Error::Peer { node, reason })))
            }
        };
        if is_lost {
            self.reader.advance();
            self.link.subscriber.counters.unreadable.add(1);
            self.wake_sender();
        }
        self.link.notify_of_release();
        outcome
    }

    /// Takes another subscriber's copy of the message `original`. `Empty` means that it is gone.
    pub(crate) fn take_copy(&mut self, found: &Found, original: &Share<T::Info>) -> Take<T::Info> {
        let Some(index) = self.free_hold() else { return Take::NoRoom };
        if !self.reader.ring.take(found, &self.reader.page, index) {
            return Take::Empty;
        }
        self.lend_held_copy(index, (found.position, &found.entry), original)
    }

    /// Takes the subscriber's own copy, which may have yet to reach its position in the ring. Only
    /// this thread takes copies out of that ring, so the hold is in time without a check.
    pub(crate) fn take_pending_copy(
        &mut self,
        (position, entry): (u64, &Entry),
        original: &Share<T::Info>,
    ) -> Take<T::Info> {
        let Some(index) = self.free_hold() else { return Take::NoRoom };
        self.reader.page.set_hold(index, position);
        self.lend_held_copy(index, (position, entry), original)
    }

    fn lend_held_copy(
        &mut self,
        index: usize,
        (position, entry): (u64, &Entry),
        original: &Share<T::Info>,
    ) -> Take<T::Info> {
        let lent = self.lend_copy(index, entry, original);
        match lent.inspect_err(|_| self.reader.page.release(index)) {
            Ok(share) => Take::Got(share, position),
            Err(Unreachable::InSetup) => Take::InSetup,
            Err(Unreachable::Missing) if !self.is_closed => Take::Later,
            Err(Unreachable::Failed(error)) if may_pass(&error) => Take::Failed(error),
            Err(Unreachable::Missing | Unreachable::Failed(_)) => Take::Empty,
        }
    }

    /// The index of a hold that no loan uses.
    #[inline(always)]
    fn free_hold(&mut self) -> Option<usize> {
        let is_free = |slot: &Arc<_>| Arc::strong_count(slot) == 1;
        if !self.slots.get(self.latest_slot).is_some_and(is_free) {
            let (before, after) = self.slots.split_at(self.latest_slot.min(self.slots.len()));
            let free = after.iter().position(is_free).map(|index| before.len() + index);
            let new = Some(self.slots.len()).filter(|&len| len < self.link.subscriber.owner.holds);
            self.latest_slot = free.or_else(|| before.iter().position(is_free)).or(new)?;
        }
        // Acquire: pairs with the Release in the drop of the last other `Arc`, which came after the
        // hold was cleared. So that clearing cannot land on top of the hold that we are about to set.
        fence(Acquire);
        Some(self.latest_slot)
    }

    /// Makes a loan of an entry that the hold `index` names. `address` is its body's, if known.
    #[inline(always)]
    fn lend(
        &mut self,
        index: usize,
        entry: &Entry,
        address: Option<u64>,
    ) -> Result<Share<T::Info>, Unreachable> {
        // A shutdown leaves on the subscriber's behalf, and the writer then guards no new hold. The
        // fence of the take pairs with the one in `Origin::shut_down_all`: either the writer sees
        // the hold, or this sees the shutdown.
        self.link.origin.check()?;
        let address = self.locate_body(entry, address)?;
        let (start, len) = self.locate_metadata(entry)?;
        // SAFETY: all `len` bytes are within one segment of host memory, which the link keeps
        // mapped. The hold keeps the publisher from writing them. If a faulty one does, it can only
        // change the comparison below: what is parsed is a private copy.
        let metadata = unsafe { slice::from_raw_parts(pointer(start), len) };
        if index == self.slots.len() {
            self.add_slot(T::Info::decode(split_metadata(&Vec::from(metadata))?.1)?);
        }
        let slot = &mut self.slots[index];
        debug_assert_eq!((Arc::strong_count(slot), Arc::weak_count(slot)), (1, 0));
        // SAFETY: `free_hold` found this the only `Arc` and acquired the drop of the others, and no
        // `Weak` is ever made. `Arc::get_mut` would check that again, with a locked instruction.
        let held = unsafe { &mut *Arc::as_ptr(slot).cast_mut() };
        let is_same = held.metadata.len() == len && (len == 0 || held.metadata == metadata);
        if !is_same || held.checked_len != Some(entry.len) {
            parse_and_check::<T>(held, (!is_same).then_some(metadata), entry.len)?;
        }
        if self.has_dma_bufs {
            held.dma_buf = Some(entry.body).filter(|at| LinkOffer::DMA_BUF_OFFSETS.contains(at));
            held.dma_buf.map(|at| self.link.sync_dma_buf(at, ReadStep::Start)).transpose()?;
        }
        held.header.set_from_entry([entry.stamp, entry.origin, entry.sequence, entry.published]);
        held.body.reuse(address, entry.len as usize);
        held.aligned.clear();
        *held.shares.get_mut() = 1;
        Ok(Share::first(slot))
    }

    /// Like `lend`, for a copy, which takes all but its body from the original.
    fn lend_copy(
        &mut self,
        index: usize,
        entry: &Entry,
        original: &Held<T::Info>,
    ) -> Result<Share<T::Info>, Unreachable> {
        let Held { header, body, info, message_type, .. } = original;
        let wanted = (header.publisher(), header.sequence(), body.len as u64);
        if (entry.origin, entry.sequence, entry.len) != wanted {
            return Err(Error::invalid("it is a copy of another message").into());
        }
        let address = self.segments.resolve(PoolKind::Bodies, entry.body, entry.len);
        let address = self.locate_body(entry, address)?;
        if index == self.slots.len() {
            self.add_slot(info.clone());
        }
        let slot = &mut self.slots[index];
        let held = Arc::get_mut(slot).expect("a free hold is shared with nobody");
        held.header.clone_from(header);
        held.info.clone_from(info);
        held.message_type.clone_from(message_type);
        held.body.reuse(address, entry.len as usize);
        held.aligned.clear();
        *held.shares.get_mut() = 1;
        Ok(Share::first(slot))
    }

    /// The address of a body that is aligned, and made of whole elements.
    #[inline(always)]
    fn locate_body(&mut self, entry: &Entry, known: Option<u64>) -> Result<u64, Unreachable> {
        let address = match known {
            _ if entry.len == 0 || !self.wants_bodies => limits::ALIGN as u64,
            Some(address) if self.segments.is_current(&self.link) => address,
            _ => self.locate((PoolKind::Bodies, entry.body, entry.len))?,
        };
        let (size, align) = (size_of::<T::Element>(), align_of::<T::Element>());
        let is_aligned = address & (self.align - 1) == 0
            || (self.may_be_shifted && align == 1 && address % 64 == PREAMBLE as u64);
        if !entry.len.is_multiple_of(size as u64) || !is_aligned {
            return Err(Error::invalid("its body is misaligned, or ends within an element").into());
        }
        Ok(address)
    }

    /// The address and length of a message's metadata.
    #[inline(always)]
    fn locate_metadata(&mut self, entry: &Entry) -> Result<(u64, usize), Unreachable> {
        let (offset, len) = Entry::metadata_range(entry.metadata);
        if len == 0 {
            return Ok((limits::ALIGN as u64, 0));
        }
        limits::check("the bytes of a message's info", len, 1, Entry::MAX_METADATA)?;
        match self.segments.resolve(PoolKind::Metadata, offset, len as u64) {
            Some(address) => Ok((address, len)),
            None => Ok((self.locate((PoolKind::Metadata, offset, len as u64))?, len)),
        }
    }

    #[cold]
    fn locate(&mut self, range: (PoolKind, u64, u64)) -> Result<u64, Unreachable> {
        // When metadata is looked for, the body's segment is about to be lent, so none is let go.
        let is_for_body = range.0 == PoolKind::Bodies;
        self.segments.locate(&self.link, range, |range| !is_for_body || is_lent(&self.slots, range))
    }

    #[cold]
    fn add_slot(&mut self, info: T::Info) {
        self.slots.push(Arc::new(Held {
            link: self.link.clone(),
            index: self.slots.len(),
            shares: 0.into(),
            // A message that is to be copied is read by that copy alone, which keeps a share.
            needs_fence: self.link.subscriber.device.is_some() && !self.must_copy(),
            dma_buf: None,
            body: Body::new(0, 0),
            header: Header::default(),
            info,
            message_type: self.message_type.clone(),
            metadata: Vec::with_capacity(64),
            checked_len: None,
            aligned: <_>::default(),
        }));
    }
}

/// Whether an error is of this process's own making, such as a shortage, and so may pass.
fn may_pass(error: &Error) -> bool {
    matches!(
        error,
        Error::Os { .. } | Error::Device { .. } | Error::Timeout { .. } | Error::ShutDown
    )
}

/// Whether some loan's body starts within these addresses.
fn is_lent<I>(slots: &[Arc<Held<I>>], addresses: Range<u64>) -> bool {
    slots.iter().any(|held| Arc::strong_count(held) > 1 && addresses.contains(&held.body.address))
}

/// Gives a hold the frame id and the info of `new` metadata, or keeps those that it has, and checks
/// that they suit a body of `len` bytes.
#[inline(never)]
fn parse_and_check<T: Kind + ?Sized>(
    held: &mut Held<T::Info>,
    new: Option<&[u8]>,
    len: u64,
) -> Result<(), Unreachable> {
    let was_parsed = held.checked_len.take().is_some();
    if let Some(new) = new {
        new.clone_into(&mut held.metadata);
    }
    if new.is_some() || !was_parsed {
        let (frame_id, info) = split_metadata(&held.metadata)?;
        held.header.set_frame_id(frame_id)?;
        held.info.decode_over(info)?;
    }
    T::check(&held.info, len as usize / size_of::<T::Element>())?;
    if TypeId::of::<T>() == TypeId::of::<Untyped>()
        && let Some(message_type) = &held.message_type
    {
        message_type.check_bytes(len as usize)?;
    }
    held.checked_len = Some(len);
    Ok(())
}

/// The frame id and the encoded info.
fn split_metadata(metadata: &[u8]) -> Result<(&str, &[u8])> {
    let Some((&len, rest)) = metadata.split_first() else { return Ok(("", &[])) };
    let parts = rest.split_at_checked(len.into());
    let parts = parts.and_then(|(frame_id, info)| Some((str::from_utf8(frame_id).ok()?, info)));
    parts.ok_or_else(|| Error::invalid("its frame id is damaged"))
}
