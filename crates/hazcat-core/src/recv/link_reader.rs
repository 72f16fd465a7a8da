//! One link as its subscriber reads it: from ring entries to loans.
//!
//! Every word of an entry comes from another process, so all that a loan will rely on is checked
//! here first.

use std::{
    any::{Any, TypeId},
    ptr,
    sync::{
        Arc,
        atomic::{Ordering::Acquire, fence},
    },
};

use crate::{
    Error, Header, Info, Kind, MessageType, Result, Untyped,
    domain::{Access, Body, host::pointer},
    limits,
    os::cache,
    queue::{Entry, Found, Look, Losses, Reader},
    recv::{Held, Link, Share, Views},
    send::Metadata,
    wire::{Frame, PoolKind},
};

pub(crate) struct LinkReader<T: Kind + ?Sized> {
    pub(crate) link: Arc<Link>,
    pub(crate) reader: Reader,
    /// Whether the sender was known to have ended before the latest look at its ring.
    pub(crate) closed: bool,
    /// What the subscriber's owner keeps for as long as this publisher is read.
    pub(crate) attachment: Option<Arc<dyn Any + Send + Sync>>,
    message_type: Option<Arc<MessageType>>,
    views: Views,
    /// One for each hold that has been in use, at its index.
    slots: Vec<Arc<Held<T::Info>>>,
    /// A private copy of the current note, which no peer can change while it is parsed.
    note: Vec<u8>,
    has_wake_event: bool,
    /// Messages found since the ring was last seen empty.
    streak: u8,
}

pub(crate) enum Take<I: Info> {
    /// A message, with its position.
    Got(Share<I>, u64),
    /// There is no message.
    Empty,
    /// There is a message, but the subscriber will be woken before it can be taken.
    Later,
    /// There is a message, and no hold to take it with.
    NoRoom,
}

impl<T: Kind + ?Sized> LinkReader<T> {
    pub(crate) fn new(link: Arc<Link>) -> Self {
        let depth = if link.offer.lossless { 0 } else { link.incoming.owner.depth as u64 };
        Self {
            reader: Reader::new(link.ring.clone(), link.page.clone(), depth),
            closed: false,
            attachment: None,
            message_type: link.offer.message_type.clone().map(Arc::new),
            views: Views::default(),
            slots: Vec::new(),
            note: Vec::new(),
            has_wake_event: false,
            streak: 0,
            link,
        }
    }

    pub(crate) fn sender(&self) -> u64 {
        self.link.offer.link.sender
    }

    #[inline]
    pub(crate) fn must_copy(&self) -> bool {
        self.link.offer.access == Access::Copy
    }

    pub(crate) fn is_imminent(&self) -> bool {
        self.reader.ring.is_imminent(self.reader.cursor())
    }

    /// Catches up with the node's thread. A segment that fails to open is reported when needed.
    pub(crate) fn refresh(&mut self) {
        self.closed = self.link.is_closed();
        let _ = self.link.import(&mut self.views);
    }

    /// At least as many as [`Self::holds`], and cheaper to ask.
    #[inline]
    pub(crate) fn slots(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn holds(&self) -> usize {
        self.slots.iter().filter(|held| Arc::strong_count(held) > 1).count()
    }

    /// Gives the sender the subscriber's event, unless it has it.
    pub(crate) fn send_wake_event(&mut self) {
        if !self.has_wake_event {
            self.has_wake_event = true;
            let Link { connection, offer, incoming, .. } = &*self.link;
            connection.send(&Frame::WakeEvent(offer.link), [incoming.event.0.clone()]);
        }
    }

    /// Asks the sender to ring that event at its next push.
    pub(crate) fn announce_sleep(&mut self) {
        self.send_wake_event();
        self.reader.announce_sleep();
    }

    /// `take` for the commonest case, without what an error or a loss would cost: a message with
    /// no note, in a known segment, for a hold that has been used before. `Later` means that this is
    /// not such a case, and that nothing has changed.
    #[inline(always)]
    pub(crate) fn take_plain(&mut self) -> Take<T::Info> {
        let found = match self.reader.glance() {
            Look::Found(found) => found,
            Look::NotYet => {
                self.streak = 0;
                return Take::Empty;
            }
            Look::Retired | Look::Void => return Take::Later,
        };
        let Entry { body, len, note, .. } = found.entry;
        let Some(address) = self.views.bodies.resolve(body, len) else { return Take::Later };
        // The body travels together with the holds, which the writer may just have read.
        cache::will_read(address);
        cache::will_write(self.reader.page.address());
        self.prefetch_backlog();
        let is_plain = note == 0 && size_of::<T::Info>() == 0 && Self::fits(address, len);
        let mut free =
            self.slots.iter_mut().filter(|slot| is_plain && Arc::strong_count(slot) == 1);
        let Some(slot) = free.next() else { return Take::Later };
        let Some(held) = Arc::get_mut(slot) else { return Take::Later };
        let elements = len as usize / size_of::<T::Element>();
        if held.info.decode_over(&[]).and_then(|()| T::check(&held.info, elements)).is_err()
            || !self.reader.ring.take(&found, &self.reader.page, held.index)
        {
            return Take::Later;
        }
        held.header.reset(header_of(&found.entry));
        held.lend(address, len);
        let share = Share::first(slot);
        self.reader.advance();
        self.wake_sender();
        Take::Got(share, found.position)
    }

    /// Takes in a row mean a backlog, whose lines can be fetched well before they are needed.
    #[inline(always)]
    fn prefetch_backlog(&mut self) {
        self.streak = self.streak.saturating_add(1);
        if let Some((body, slot)) = (self.streak > 2).then(|| self.reader.ahead()).flatten() {
            self.views.bodies.resolve(body, 1).into_iter().for_each(cache::will_read);
            cache::will_read(slot);
        }
    }

    /// Whether a body is aligned, and made of whole elements.
    #[inline(always)]
    fn fits(address: u64, len: u64) -> bool {
        let (size, align) = (size_of::<T::Element>(), align_of::<T::Element>().max(64));
        len.is_multiple_of(size as u64) && address.is_multiple_of(align as u64)
    }

    /// After the cursor has moved: wakes a lossless sender that waits for that.
    #[inline(always)]
    fn wake_sender(&mut self) {
        if let Some(event) = &self.link.sender_event
            && self.reader.writer_needs_waking()
        {
            event.notify();
        }
    }

    /// Takes the next message, if the subscriber has `room` for it.
    pub(crate) fn take(&mut self, room: bool) -> Result<Take<T::Info>> {
        let (start, mut losses) = (self.reader.cursor(), Losses::default());
        let taken = self.take_next(room, &mut losses);
        if losses != Losses::default() {
            let counters = &self.link.incoming.counters;
            counters.overtaken.add(losses.overtaken);
            counters.withdrawn.add(losses.withdrawn);
        }
        if self.reader.cursor() != start {
            self.wake_sender();
        }
        taken
    }

    fn take_next(&mut self, room: bool, losses: &mut Losses) -> Result<Take<T::Info>> {
        // A take fails only if the writer has just acted on this entry. If it keeps doing so, it
        // is still pushing, and will wake us.
        for _ in 0..limits::DEPTH {
            let Some(found) = self.reader.peek(losses) else { return Ok(Take::Empty) };
            // The body travels while the hold is being set. A torn entry wastes only the hint.
            self.views.bodies.resolve(found.entry.body, 1).into_iter().for_each(cache::will_read);
            let Some(index) = self.free_hold().filter(|_| room) else { return Ok(Take::NoRoom) };
            if !self.reader.ring.take(&found, &self.reader.page, index) {
                continue;
            }
            let filled = self.fill(index, &found.entry, None);
            if !matches!(filled, Ok(Some(_))) {
                self.reader.page.release(index);
            }
            return match filled {
                Ok(Some(share)) => {
                    self.reader.advance();
                    Ok(Take::Got(share, found.position))
                }
                // Its sender died before it could send the segment. That is a loss, and no error.
                Ok(None) if self.closed => {
                    self.reader.advance();
                    self.link.incoming.counters.unreadable.add(1);
                    continue;
                }
                Ok(None) => Ok(Take::Later),
                Err(error) => Err(self.fail(error)),
            };
        }
        Ok(Take::Later)
    }

    /// Passes a damaged message. After any other error, such as a shortage, the message is still
    /// there to be taken, unless nothing more will ever push it out of the queue.
    #[cold]
    fn fail(&mut self, error: Error) -> Error {
        let damaged = !matches!(error, Error::Os { .. } | Error::Device { .. });
        if damaged || self.closed {
            self.reader.advance();
            self.link.incoming.counters.unreadable.add(1);
        }
        if !damaged {
            return error;
        }
        let reason =
            format!("a message on {} is unreadable: {error}", self.link.incoming.owner.topic);
        Error::Peer { node: self.link.node.clone(), reason }
    }

    /// Takes a peer subscriber's copy of the message `original`. `Empty` means that it is gone.
    pub(crate) fn take_copy(
        &mut self,
        found: &Found,
        original: &Held<T::Info>,
    ) -> Result<Take<T::Info>> {
        let Some(index) = self.free_hold() else { return Ok(Take::NoRoom) };
        if !self.reader.ring.take(found, &self.reader.page, index) {
            return Ok(Take::Empty);
        }
        let Entry { origin, sequence, len, .. } = found.entry;
        let Held { header, body, .. } = original;
        let filled = match (origin, sequence, len)
            == (header.publisher(), header.sequence(), body.len as u64)
        {
            true => self.fill(index, &found.entry, Some(original)),
            false => Err(Error::invalid("it is a copy of another message")),
        };
        if !matches!(filled, Ok(Some(_))) {
            self.reader.page.release(index);
        }
        match filled {
            Ok(Some(share)) => Ok(Take::Got(share, found.position)),
            Ok(None) if !self.closed => Ok(Take::Later),
            Err(error @ (Error::Os { .. } | Error::Device { .. })) => Err(error),
            Ok(None) | Err(_) => Ok(Take::Empty),
        }
    }

    /// The index of a hold that no loan uses.
    #[inline]
    fn free_hold(&self) -> Option<usize> {
        let unused = self.slots.iter().position(|held| Arc::strong_count(held) == 1);
        let index = unused
            .or((self.slots.len() < self.link.incoming.owner.holds).then_some(self.slots.len()));
        // Acquire: pairs with the Release in the drop of the last other `Arc`, which came after the
        // hold was cleared. So that clearing cannot land on top of the hold that we are about to set.
        fence(Acquire);
        index
    }

    /// Makes a loan of an entry that the hold `index` names, unless its segments are still on
    /// their way. A copy takes all but its body from the `original`.
    fn fill(
        &mut self,
        index: usize,
        entry: &Entry,
        original: Option<&Held<T::Info>>,
    ) -> Result<Option<Share<T::Info>>> {
        let wants_body = self.link.incoming.owner.wants_bodies && entry.len > 0;
        let address = match wants_body {
            true => self.locate(PoolKind::Bodies, entry.body, entry.len)?,
            false => Some(limits::ALIGN as u64),
        };
        let Some(address) = address else { return Ok(None) };
        let size = size_of::<T::Element>() as u64;
        if !Self::fits(address, entry.len) {
            return Err(Error::invalid("its body is misaligned, or ends within an element"));
        }
        if original.is_none() && !self.read_note(Metadata::of(entry))? {
            return Ok(None);
        }
        let (frame_id, info) = split_note(&self.note)?;

        if index == self.slots.len() {
            let info =
                original.map_or_else(|| T::Info::decode(info), |held| Ok(held.info.clone()))?;
            self.slots.push(self.new_slot(info));
        }
        let slot = &mut self.slots[index];
        let held = Arc::get_mut(slot).expect("a free hold is shared with nobody");
        match original {
            Some(original) => {
                held.header.clone_from(&original.header);
                held.info.clone_from(&original.info);
                held.message_type.clone_from(&original.message_type);
            }
            None => {
                held.header.reset(header_of(entry));
                if !frame_id.is_empty() {
                    held.header.set_frame_id(frame_id)?;
                }
                held.info.decode_over(info)?;
                T::check(&held.info, (entry.len / size) as usize)?;
                if TypeId::of::<T>() == TypeId::of::<Untyped>() {
                    self.message_type.iter().try_for_each(|t| t.check_bytes(entry.len as usize))?;
                }
            }
        }
        held.lend(address, entry.len);
        Ok(Some(Share::first(slot)))
    }

    #[cold]
    fn new_slot(&self, info: T::Info) -> Arc<Held<T::Info>> {
        Arc::new(Held {
            link: self.link.clone(),
            index: self.slots.len(),
            shares: 0.into(),
            // A message that is to be copied is read by that copy alone, which keeps a share.
            fenced: self.link.incoming.device.is_some() && !self.must_copy(),
            body: Body::new(0, 0),
            header: Header::default(),
            info,
            message_type: self.message_type.clone(),
        })
    }

    /// Copies a note into `self.note`, and returns whether it could be reached.
    #[inline]
    fn read_note(&mut self, Metadata { offset, len }: Metadata) -> Result<bool> {
        self.note.clear();
        if len == 0 {
            return Ok(true);
        }
        limits::check("the bytes of a message's info", len, 1, Metadata::MAX)?;
        let Some(address) = self.locate(PoolKind::Metadata, offset, len as u64)? else {
            return Ok(false);
        };
        self.note.resize(len, 0);
        // SAFETY: `locate` found all `len` bytes within one segment of host memory, which the link
        // keeps mapped, and `note` has as many. The hold keeps the publisher from writing them.
        unsafe { ptr::copy_nonoverlapping(pointer(address), self.note.as_mut_ptr(), len) };
        Ok(true)
    }

    #[inline]
    fn resolve(&self, pool: PoolKind, offset: u64, len: u64) -> Option<u64> {
        match pool {
            PoolKind::Bodies => self.views.bodies.resolve(offset, len),
            PoolKind::Metadata => self.views.notes.resolve(offset, len),
        }
    }

    /// The address of a range of the sender's memory, or `None` if its segment has not come.
    #[inline]
    fn locate(&mut self, pool: PoolKind, offset: u64, len: u64) -> Result<Option<u64>> {
        match self.resolve(pool, offset, len) {
            None => self.locate_in_new_segment(pool, offset, len),
            known => Ok(known),
        }
    }

    #[cold]
    fn locate_in_new_segment(
        &mut self,
        pool: PoolKind,
        offset: u64,
        len: u64,
    ) -> Result<Option<u64>> {
        // The segment was sent before the entry was written, so it is most likely in the socket.
        self.link.incoming.node_thread.catch_up(&self.link.connection);
        self.link.import(&mut self.views)?;
        let found = self.resolve(pool, offset, len);
        let mapped = match pool {
            PoolKind::Bodies => self.views.bodies.end(),
            PoolKind::Metadata => self.views.notes.end(),
        };
        let may_come =
            offset >= mapped && offset.saturating_add(len) <= self.link.pool(pool).len as u64;
        if found.is_none() && !may_come {
            return Err(Error::invalid("it lies outside its publisher's memory"));
        }
        Ok(found)
    }
}

/// The frame id and the encoded info.
#[inline]
fn split_note(note: &[u8]) -> Result<(&str, &[u8])> {
    let Some((&len, rest)) = note.split_first() else { return Ok(("", &[])) };
    let parts = rest.split_at_checked(len.into());
    let parts = parts.and_then(|(frame_id, info)| Some((str::from_utf8(frame_id).ok()?, info)));
    parts.ok_or_else(|| Error::invalid("its frame id is damaged"))
}

#[inline]
fn header_of(entry: &Entry) -> [u64; 4] {
    [entry.stamp, entry.origin, entry.sequence, entry.published]
}
