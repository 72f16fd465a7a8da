//! A connection between two nodes. Its end of file is the only sign that the other has died.

use std::{
    collections::VecDeque,
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::io::Errno;

use super::{Frame, Greeting, Incoming, LinkId, Peer, in_flight, inbound::Inbound};
use crate::{
    handoff::{Combiner, Mailbox},
    os::{
        Lock,
        event::{Deadline, Event},
        lock,
        socket::Socket,
    },
};

/// Packets in an outbox beyond which its peer is taken to be stopped, and not just busy.
const BACKLOG: usize = 128;
/// The longest wait for another thread of this process to send a packet.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(100);

/// Any thread may send, and none ever waits: what the socket has no room for stays in an outbox.
pub(crate) struct Connection {
    /// Its key in the node's router.
    pub(crate) token: u64,
    /// `None` once the peer has ended, so that loans from the dead keep no descriptor.
    socket: Lock<Option<Arc<Socket>>>,
    pub(super) peer: Lock<Peer>,
    /// Wakes the node's thread, to handle what another thread has read or failed to send.
    pub(super) node_event: Event,

    pub(super) inbound: Mutex<Inbound>,
    /// Boxed, like `queued`, since a mailbox keeps room for dozens, and a node has many connections.
    pub(crate) incoming: Mailbox<Box<Incoming>>,

    queued: Mailbox<Box<Outgoing>>,
    /// Chooses the one thread that sends, which is the only one to lock `outbox`.
    sending: Combiner,
    outbox: Mutex<VecDeque<Packet>>,
    /// Packets that are queued or in the outbox. Relaxed: it guards no memory.
    unsent: AtomicUsize,
    /// Whether the outbox was left with packets in it. Relaxed, for the same reason.
    is_congested: AtomicBool,
    /// Why the next packet could not be sent, other than for a full socket, and since when.
    failure: Lock<Option<(Errno, Instant)>>,
}

enum Outgoing {
    Packet(Packet),
    /// The end of a link, of which the receiver has not read so many messages.
    Close {
        link: LinkId,
        unread: u64,
    },
    /// The end of the dma-buf at this offset.
    RemoveDmaBuf {
        link: LinkId,
        offset: u64,
    },
}

struct Packet {
    bytes: Vec<u8>,
    fds: Vec<Arc<OwnedFd>>,
    /// The link that it offers (true), or that it is of no use without (false).
    link: Option<(LinkId, bool)>,
    /// The offset of the segment that it brings.
    segment: Option<u64>,
}

impl Packet {
    fn new(frame: &Frame, fds: Vec<Arc<OwnedFd>>) -> Self {
        let link = match frame {
            Frame::Link(offer) => Some((offer.link, true)),
            Frame::Segment { link, .. }
            | Frame::SegmentRemoved { link, .. }
            | Frame::Descriptor { link, .. } => Some((*link, false)),
            _ => None,
        };
        let segment =
            if let Frame::Segment { extent, .. } = frame { Some(extent.offset) } else { None };
        Self { bytes: frame.encode(), fds, link, segment }
    }
}

impl Connection {
    /// The greeting is queued, and goes with the first `flush`.
    pub(crate) fn new(
        token: u64,
        socket: Arc<Socket>,
        greeting: &Greeting,
        node_event: Event,
    ) -> Self {
        let connection = Self {
            token,
            socket: Lock::new(Some(socket)),
            peer: <_>::default(),
            node_event,
            inbound: <_>::default(),
            incoming: <_>::default(),
            queued: <_>::default(),
            sending: <_>::default(),
            outbox: <_>::default(),
            unsent: <_>::default(),
            is_congested: <_>::default(),
            failure: <_>::default(),
        };
        connection.push(Outgoing::Packet(Packet {
            bytes: greeting.encode(),
            fds: vec![],
            link: None,
            segment: None,
        }));
        connection
    }

    pub(crate) fn socket(&self) -> Option<Arc<Socket>> {
        self.socket.lock().clone()
    }

    /// The default until its greeting has been read.
    pub(crate) fn peer(&self) -> Peer {
        self.peer.lock().clone()
    }

    /// Closes the socket, whose peer has ended, and drops all that was still to be sent.
    pub(crate) fn close(&self) {
        let socket = self.socket.lock().take();
        drop(socket);
        self.flush();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.socket.lock().is_none()
    }

    pub(crate) fn send(&self, frame: &Frame, fds: impl IntoIterator<Item = Arc<OwnedFd>>) {
        self.queue(frame, fds);
        self.flush();
    }

    /// Fixes a frame's place in the order, without a system call. It goes with the next `flush`.
    pub(crate) fn queue(&self, frame: &Frame, fds: impl IntoIterator<Item = Arc<OwnedFd>>) {
        self.push(Outgoing::Packet(Packet::new(frame, fds.into_iter().collect())));
    }

    /// Queues the end of a link, of which the receiver has not read `unread` messages.
    pub(crate) fn queue_close(&self, link: LinkId, unread: u64) {
        self.push(Outgoing::Close { link, unread });
    }

    /// Queues the removal of a dma-buf. One that is still in the outbox is dropped instead, so that a
    /// stopped peer does not keep its descriptors open.
    pub(crate) fn queue_dma_buf_removal(&self, link: LinkId, offset: u64) {
        self.push(Outgoing::RemoveDmaBuf { link, offset });
    }

    fn push(&self, outgoing: Outgoing) {
        self.unsent.fetch_add(1, Relaxed);
        self.queued.push(outgoing.into());
    }

    /// Sends what fits, or leaves that to a thread that is sending already. A full socket is no
    /// failure, since the kernel tells the node's thread when it has room.
    pub(crate) fn flush(&self) {
        if self.sending.request() {
            self.sending.serve(|| self.send_outbox());
        }
    }

    /// Like `flush`, but gives a thread that is sending already the time to send this too.
    pub(crate) fn flush_now(&self) {
        self.flush();
        let deadline = Deadline::after(FLUSH_TIMEOUT);
        while self.sending.is_busy() && !deadline.passed() {
            thread::sleep(Duration::from_micros(20));
        }
    }

    fn send_outbox(&self) {
        let (mut outbox, socket) = (lock(&self.outbox), self.socket());
        let mut failure = None;
        loop {
            // One at a time, so that a link is given up only if the socket is really full.
            while let Some(Packet { bytes, fds, .. }) = outbox.front().filter(|_| failure.is_none())
            {
                let send = |socket: &Arc<Socket>| match fds.is_empty() {
                    true => socket.send(bytes, fds),
                    false => in_flight::pass(|| socket.send(bytes, fds)),
                };
                match socket.as_ref().map(send) {
                    // If the peer is gone, reading will show that.
                    None
                    | Some(Ok(()))
                    | Some(Err(Errno::PIPE | Errno::CONNRESET | Errno::NOTCONN)) => {}
                    Some(Err(Errno::MSGSIZE)) => self.report_oversized(),
                    Some(Err(errno)) => {
                        failure = Some(errno);
                        break;
                    }
                }
                outbox.pop_front();
                self.unsent.fetch_sub(1, Relaxed);
                *self.failure.lock() = None;
            }
            let packet = match self.queued.pop().map(|boxed| *boxed) {
                Some(Outgoing::Packet(packet)) => packet,
                Some(Outgoing::Close { link, unread }) => self.end_link(&mut outbox, link, unread),
                Some(Outgoing::RemoveDmaBuf { link, offset }) => {
                    let is_it =
                        |it: &Packet| (it.link, it.segment) == (Some((link, false)), Some(offset));
                    if let Some(index) = outbox.iter().rposition(is_it) {
                        outbox.remove(index);
                        self.unsent.fetch_sub(2, Relaxed);
                        continue;
                    }
                    Packet::new(&Frame::SegmentRemoved { link, offset }, Vec::new())
                }
                None => break,
            };
            outbox.push_back(packet);
        }
        self.is_congested.store(!outbox.is_empty(), Relaxed);
        self.note_failure(failure.filter(|&errno| errno != Errno::AGAIN));
    }

    /// The packet that ends a link.
    ///
    /// A link that is still in the outbox keeps its descriptors open and its pool alive. So that a
    /// stopped peer cannot use up ours, those of a long backlog are given up, and counted as lost.
    fn end_link(&self, outbox: &mut VecDeque<Packet>, link: LinkId, unread: u64) -> Packet {
        let before = outbox.len();
        let is_unsent = outbox.iter().any(|packet| packet.link == Some((link, true)));
        if !is_unsent || (unread > 0 && before <= BACKLOG) {
            return Packet::new(&Frame::Closed(link), Vec::new());
        }
        outbox.retain(|packet| packet.link.is_none_or(|(other, _)| other != link));
        self.unsent.fetch_sub(before - outbox.len(), Relaxed);
        Packet::new(&Frame::Lost { link, messages: unread }, Vec::new())
    }

    fn report_oversized(&self) {
        let error =
            crate::Error::invalid("a packet for it is too long; raise `net.core.wmem_default`");
        self.incoming.push(Incoming::Refused(self.peer().name, error).into());
        self.node_event.notify();
    }

    /// The kernel has no event for the end of a shortage, so the node's thread has to try again.
    fn note_failure(&self, errno: Option<Errno>) {
        let now = errno.map(|errno| (errno, Instant::now()));
        let mut failure = self.failure.lock();
        let is_new = failure.is_none() && now.is_some();
        *failure = now.map(|(errno, now)| (errno, failure.map_or(now, |(_, since)| since)));
        drop(failure);
        if is_new {
            self.node_event.notify();
        }
    }

    pub(crate) fn is_flushed(&self) -> bool {
        self.unsent.load(Relaxed) == 0
    }

    /// Whether the peer has yet to read some packet.
    pub(crate) fn has_unread(&self) -> bool {
        !self.is_flushed() || self.socket().is_some_and(|socket| socket.has_unread())
    }

    /// Whether the socket has had no room for some packet that is still waiting.
    pub(crate) fn is_congested(&self) -> bool {
        self.is_congested.load(Relaxed)
    }

    /// The shortage that keeps back the next packet, and for how long it has without any
    /// descriptor leaving this process.
    pub(crate) fn failure(&self) -> Option<(Errno, Duration)> {
        let failure = *self.failure.lock();
        failure.map(|(errno, since)| (errno, since.elapsed().min(in_flight::idle_time())))
    }
}
