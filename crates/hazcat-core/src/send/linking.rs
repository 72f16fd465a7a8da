//! Making and ending a sender's links.

use std::{os::fd::OwnedFd, sync::Arc};

use super::{
    QueueId, Sender, State,
    downloads::Downloads,
    queue::Reader,
    setup::{Board, LinkEnd, Setup, Table, slots_for},
};
use crate::{
    DomainId, Error, LinkChange, Result,
    domain::{Access, PoolSpec},
    limits,
    os::{
        event::Event,
        lock,
        memory::{self, Peers, Words},
    },
    pool::Strategy,
    queue::{ClaimBoard, Effort, Member, Page, Ring, Room, Terms},
    wire::{
        Connection, Features, Frame, LinkId, LinkOffer, OfferExtensions, PoolKind, Registration,
    },
};

/// All that a link needs and that takes a system call to make.
struct NewLink {
    offer: LinkOffer,
    fds: Vec<Arc<OwnedFd>>,
    terms: Terms,
    page: Page,
    board: Option<(Board, u8)>,
}

impl Sender {
    /// Links to a subscriber, unless that is done already. The link stands from now on, whether or
    /// not the subscriber is running.
    pub(crate) fn link(
        self: &Arc<Self>,
        to: &Arc<Connection>,
        receiver: &Registration,
    ) -> Result<()> {
        self.owner.check_type(receiver)?;
        let turn = lock(&self.linking);
        if self.queue_ids().any(|id| self.is_linked(id, receiver.id)) {
            return Ok(());
        }
        let (id, access) = self.choose_queue(receiver)?;
        let new = self.prepare_link(id, receiver, access)?;
        let has_history_to_download = self.add_link(id, (to, receiver), new);
        drop(turn);
        to.flush();
        self.notify_publisher();
        self.counters.link_events.notify();
        if let Some(device) = self.device.as_ref().filter(|_| has_history_to_download) {
            // The driver is not called on the node's thread, which must never be held up.
            let sender = self.clone();
            device.fence_thread.after(Vec::new(), None, move |_| sender.start_downloads());
        }
        Ok(())
    }

    fn is_linked(&self, id: QueueId, receiver: u64) -> bool {
        self.setup(id).table.lock().links.iter().any(|link| link.id.receiver == receiver)
    }

    /// The queue whose memory the receiver can reach, and how it does.
    fn choose_queue(&self, receiver: &Registration) -> Result<(QueueId, Access)> {
        if let Some(access) = receiver.access(self.owner.domain) {
            return Ok((QueueId::Main, access));
        }
        let Some(access) = receiver.access(DomainId::HOST).filter(|_| self.device.is_some()) else {
            return Err(Error::invalid(format!(
                "{} cannot reach {}; subscribe in that domain or on the host",
                receiver.domain, self.owner.domain
            )));
        };
        if self.downloads.get().is_none() {
            let state = self.state.lock();
            let (limit, history) = (state.main.memory.bodies.limit(), state.main.writer.history());
            drop(state);
            let is_sealed = self.main.mappers[PoolKind::Bodies as usize].pool.is_sealed;
            let pool =
                PoolSpec { is_sealed, ..PoolSpec::new(DomainId::HOST, limit.min(limits::POOL)) };
            let (setup, queue) = Setup::new(
                (&self.owner, &self.sleep_pages),
                &self.domain,
                (pool, Strategy::default()),
                history,
            )?;
            let downloads = Box::new(Downloads::new(queue));
            self.downloads.get_or_init(|| setup);
            self.state.lock().downloads = Some(downloads);
        }
        Ok((QueueId::Downloads, access))
    }

    fn prepare_link(
        &self,
        id: QueueId,
        receiver: &Registration,
        access: Access,
    ) -> Result<NewLink> {
        let setup = self.setup(id);
        let ring_fd = setup.table.lock().ring_fd.clone();
        let Some(ring_fd) = ring_fd else {
            return Err(Error::invalid(
                "this server has so many clients that nobody can start to listen to its responses",
            ));
        };
        let carries_copies = self.owner.uploads();
        let terms = match carries_copies {
            // Other subscribers pick single copies, and move no cursor.
            true => Terms { depth: 0, lossless: false, history: false },
            false => receiver.terms(self.lossless.is_some()),
        };
        let ring_words = Ring::words(slots_for(terms.depth) as usize);
        if ring_words > setup.ring.in_use().len() {
            memory::back(&ring_fd, 0..ring_words * 8)?;
        }
        memory::touch(setup.ring.first_words(ring_words.max(setup.ring.in_use().len())));

        let words = Page::words(receiver.holds);
        let (page, page_fd) =
            Words::create(("hazcat-page", self.owner.id), words, words, Peers::Write)?;
        let board =
            (access == Access::Copy).then(|| self.free_row(id, receiver.domain)).transpose()?;
        let mut fds = vec![ring_fd, page_fd];
        fds.extend(board.as_ref().map(|(board, _)| board.fd.clone()));

        let attributes = self.owner.extensions.attributes.clone();
        let mut extensions = OfferExtensions { attributes, ..<_>::default() };
        if let Some((timeout, event)) = self.lossless.as_ref().filter(|_| terms.lossless) {
            extensions.never_waits =
                timeout.is_zero() && receiver.supports(Features::OPTIONAL_ROOM_EVENT);
            fds.extend((!extensions.never_waits).then(|| event.0.clone()));
        }
        if receiver.supports(Features::SHARED_WAKE) {
            let wake = &setup.waker;
            extensions.sleep_count = Some(wake.index);
            fds.extend([wake.page.fd.clone(), wake.event.0.clone()]);
        }
        if let Some(event) =
            self.release_event.as_ref().filter(|_| receiver.supports(Features::DMA_BUFS))
        {
            extensions.has_dma_bufs = true;
            fds.push(event.0.clone());
        }
        let pool = setup.mappers[PoolKind::Bodies as usize].pool;
        let offer = LinkOffer {
            link: LinkId { sender: self.owner.id, receiver: receiver.id },
            message_type: self.owner.message_type.clone().filter(|_| !carries_copies),
            memory: pool.memory,
            access,
            span: pool.len as u64,
            lossless: terms.lossless,
            row: board.as_ref().map(|(_, row)| *row),
            extensions,
        };
        Ok(NewLink { offer, fds, terms, page: Page::new(page), board })
    }

    /// The claim board of a domain, and a row that is free there.
    fn free_row(&self, id: QueueId, domain: DomainId) -> Result<(Board, u8)> {
        let table = self.setup(id).table.lock();
        let is_free = |row: &u8| table.links.iter().all(|link| link.row != Some((domain, *row)));
        let row = (0..=u8::MAX).find(is_free);
        let board = table.boards.iter().find(|board| board.domain == domain).cloned();
        drop(table);
        let max = limits::DEVICE_SUBSCRIBERS;
        let what = "the subscribers of a topic on one device";
        let row = row.ok_or(Error::Limit { what, asked: max + 1, min: 1, max })?;
        if let Some(board) = board {
            return Ok((board, row));
        }
        let words = ClaimBoard::words(max, Ring::MAX_SLOTS);
        let (words, fd) =
            Words::create(("hazcat-board", self.owner.id), words, words, Peers::Write)?;
        Ok((Board { domain, claims: ClaimBoard::new(words, max), fd }, row))
    }

    /// Adds a reader to the ring and queues its link, unless either end is gone. Returns whether
    /// there is history to download for it.
    fn add_link(
        &self,
        id: QueueId,
        (connection, receiver): (&Arc<Connection>, &Registration),
        NewLink { mut offer, fds, terms, page, board }: NewLink,
    ) -> bool {
        let setup = self.setup(id);
        let (slots, readers) = (slots_for(terms.depth), setup.table.lock().links.len() + 1);
        let is_wider = Ring::words(slots as usize) > setup.ring.in_use().len();
        let mut room = Room::new(if is_wider { slots } else { 0 }, readers);
        let mut member =
            Member::new(page.clone(), terms, Reader { receiver: receiver.id, start: 0 });
        let link = LinkEnd {
            id: offer.link,
            connection: connection.clone(),
            node_name: receiver.node_name.clone(),
            page,
            wants_bodies: receiver.wants_bodies,
            features: receiver.extensions.features,
            row: board.as_ref().map(|(board, row)| (board.domain, *row)),
            owes_event: !self.owner.uploads(),
        };

        // `close` has not seen the queue of downloads, if that was made after it.
        let is_closed = self.main.table.lock().is_closed;
        let mut table = setup.table.lock();
        // A connection is closed before its links are ended, which needs this lock.
        if is_closed || table.is_closed || connection.is_closed() || table.ring_fd.is_none() {
            connection.queue(&Frame::Declined { link: offer.link, reason: None }, []);
            return false;
        }
        table.links.push(link);
        table.recent_nodes.rotate_right(1);
        table.recent_nodes[0] = receiver.node;
        let may_shrink = table.can_remove_segments() && !setup.mappers[0].pool.writable;

        let mut state = self.state.lock();
        self.suit_readers(&mut state, &table);
        let has_history = id == QueueId::Downloads && state.queue_history_for_download();
        let queue = state.queue(id);
        queue.memory.bodies.may_shrink = may_shrink;
        queue.writer.move_into(&mut room);
        if is_wider {
            queue.writer.grow(slots);
        }
        member.peer.start = queue.writer.claimed();
        let start = queue.writer.join(member);
        drop(state);

        if let Some((board, row)) = &board {
            // A lossless reader is never overtaken, though the ring may get further ahead than its
            // depth between its take and its report.
            let depth = if terms.lossless { u64::MAX } else { terms.depth };
            board.claims.assign(*row, receiver.id, depth, start);
            if table.boards.iter().all(|known| known.domain != board.domain) {
                table.boards.push(board.clone());
            }
        }
        if !self.owner.uploads() {
            // Under the lock, so that the link's end cannot be told first.
            let made = || LinkChange::Made { attributes: receiver.extensions.attributes.clone() };
            self.counters.link_events.queue(receiver.id, &receiver.node_name, made);
        }
        offer.extensions.removals = table.removals;
        connection.queue(&Frame::Link(Box::new(offer)), fds);
        if let Some(link) = table.links.last() {
            table.segments.iter().for_each(|segment| link.queue_segment(segment));
            table.dma_bufs.iter().for_each(|buffer| link.queue_dma_buf(buffer));
        }
        has_history
    }

    /// Has `publish` use only what the readers of all these links can take.
    fn suit_readers(&self, state: &mut State, table: &Table) {
        let can_take = |link: &LinkEnd| link.features.contains(Features::SHIFTED_BODIES);
        let is_shifted = self.shift > 0 && table.links.iter().all(can_take);
        state.shift = if is_shifted { self.shift } else { 0 };
        state.do_all_take_dma_bufs = self.release_event.is_some() && table.do_all_take_dma_bufs();
    }

    /// Takes the event on which a reader of the first release sleeps.
    pub(crate) fn set_wake_event(&self, receiver: u64, event: &Event) {
        for setup in self.queue_ids().map(|id| self.setup(id)) {
            let table = setup.table.lock();
            let link = table.links.iter().find(|link| link.id.receiver == receiver);
            let replaced =
                link.map(|link| setup.waker.add_own_event(receiver, &link.page, event.clone()));
            drop(table);
            if replaced.is_some() {
                event.notify();
            }
        }
    }

    /// Ends the links over a connection, one receiver's or all, and takes back what they held.
    pub(crate) fn unlink(self: &Arc<Self>, connection: &Connection, receiver: Option<u64>) {
        let is_gone = |link: &LinkEnd| {
            link.connection.token == connection.token
                && receiver.is_none_or(|it| it == link.id.receiver)
        };
        for id in self.queue_ids() {
            while self.remove_link(id, is_gone) {
                self.update(|state| state.queue(id).reclaim(Effort::Complete));
                self.notify_publisher();
                self.counters.link_events.notify();
            }
        }
    }

    /// A receiver takes no more, though its link stays for the loans that it still has.
    pub(crate) fn note_left(&self, receiver: u64) {
        for id in self.queue_ids() {
            let mut table = self.setup(id).table.lock();
            if let Some(link) = table.links.iter_mut().find(|link| link.id.receiver == receiver) {
                self.queue_end(link);
            }
        }
        self.notify_publisher();
        self.counters.link_events.notify();
    }

    fn queue_end(&self, link: &mut LinkEnd) {
        if std::mem::take(&mut link.owes_event) {
            self.counters
                .link_events
                .queue(link.id.receiver, &link.node_name, || LinkChange::Ended);
        }
    }

    /// Returns whether there was such a link.
    fn remove_link(&self, id: QueueId, is_gone: impl Fn(&LinkEnd) -> bool) -> bool {
        let setup = self.setup(id);
        let mut table = setup.table.lock();
        let Some(index) = table.links.iter().position(is_gone) else { return false };
        let mut link = table.links.swap_remove(index);
        let mut board = None;
        if let Some((domain, row)) = link.row
            && let Some(index) = table.boards.iter().position(|board| board.domain == domain)
        {
            table.boards[index].claims.clear(row);
            let is_used = table.links.iter().any(|it| it.row.is_some_and(|(of, _)| of == domain));
            board = (!is_used).then(|| table.boards.swap_remove(index));
        }
        let events = setup.waker.remove_own_event(link.id.receiver);
        let may_shrink = table.can_remove_segments() && !setup.mappers[0].pool.writable;

        let mut state = self.state.lock();
        self.suit_readers(&mut state, &table);
        let queue = state.queue(id);
        queue.memory.bodies.may_shrink = may_shrink;
        let is_it = |reader: &Reader| reader.receiver == link.id.receiver;
        let member = queue.writer.remove(is_it, |blocks| queue.memory.free(blocks));
        drop(state);
        self.queue_end(&mut link);
        drop(table);
        // These unmap memory and close descriptors.
        drop((member, link, board, events));
        true
    }

    /// Wakes a publisher that waits for room or a dma-buf, and a client that waits for its server.
    pub(crate) fn notify_publisher(&self) {
        let for_room = self.lossless.iter().map(|(_, event)| event);
        for_room.chain(&self.release_event).for_each(Event::notify);
    }

    /// Tells the readers that nothing more will come.
    pub(crate) fn close(&self) {
        let was_closed = std::mem::replace(&mut self.main.table.lock().is_closed, true);
        for id in self.queue_ids().filter(|_| !was_closed) {
            let setup = self.setup(id);
            let mut table = setup.table.lock();
            table.is_closed = true;
            let claimed = self.state.lock().queue(id).writer.claimed();
            for link in &table.links {
                let unread = claimed.saturating_sub(link.page.cursor());
                link.connection.queue_close(link.id, if self.owner.uploads() { 0 } else { unread });
            }
            drop(table);
            setup.flush();
        }
    }

    /// Closes the descriptors that only another link would need. No link can be made after this.
    pub(crate) fn close_spare_descriptors(&self) {
        for id in self.queue_ids() {
            let mut table = self.setup(id).table.lock();
            let mut fds = vec![table.ring_fd.take()];
            fds.extend(table.segments.iter_mut().map(|segment| segment.fd.take()));
            drop(table);
        }
    }

    /// Whether one of its latest links went to this node.
    pub(crate) fn was_linked_to(&self, node: u64) -> bool {
        self.queue_ids().any(|id| self.setup(id).table.lock().recent_nodes.contains(&node))
    }

    /// The name of a receiver's node, for an error to show.
    pub(super) fn node_name_of(&self, receiver: u64) -> String {
        let name = self.queue_ids().find_map(|id| {
            let table = self.setup(id).table.lock();
            table
                .links
                .iter()
                .find(|link| link.id.receiver == receiver)
                .map(|it| it.node_name.clone())
        });
        name.unwrap_or_default()
    }
}
