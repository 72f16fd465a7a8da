//! A connection between two nodes. Its end of file is the only sign that the other has died.

use std::{
    collections::VecDeque,
    os::fd::OwnedFd,
    sync::{
        Arc, Mutex,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};

use crate::{
    os::{event::Event, lock, socket::Socket},
    wire::{self, Frame, Greeting, LinkId},
};

/// Any thread may send, and none ever waits: what the socket has no room for stays in an outbox.
pub(crate) struct Connection {
    /// Its key in the node's router.
    pub(crate) token: u64,
    pub(crate) socket: Socket,
    outbox: Mutex<VecDeque<Packet>>,
    /// Asks the node's thread to flush again later, when the kernel gives no event for that.
    retry: Event,
}

struct Packet {
    bytes: Vec<u8>,
    fds: Vec<Arc<OwnedFd>>,
    /// The link that it offers (true) or adds a segment to.
    link: Option<(LinkId, bool)>,
    /// When a shortage first kept it back.
    held_up: Option<Instant>,
}

/// Packets in an outbox beyond which its peer is taken to be stopped, and not just busy.
const BACKLOG: usize = 128;

impl Connection {
    pub(crate) fn new(token: u64, socket: Socket, greeting: &Greeting, retry: Event) -> Self {
        let connection = Self { token, socket, outbox: Mutex::default(), retry };
        connection.post(greeting.encode(), Vec::new(), None);
        connection
    }

    pub(crate) fn send(&self, frame: &Frame, fds: impl IntoIterator<Item = Arc<OwnedFd>>) {
        let link = match frame {
            Frame::Link(offer) => Some((offer.link, true)),
            Frame::Segment { link, .. } | Frame::Descriptor { link, .. } => Some((*link, false)),
            _ => None,
        };
        self.post(wire::encode(frame), fds.into_iter().collect(), link);
    }

    /// Ends a link, of which the receiver has not read `unread` messages.
    ///
    /// A link that is still in the outbox keeps its descriptors open and its pool alive. So that a
    /// stopped peer cannot use up ours, those of a long backlog are given up, and counted as lost.
    pub(crate) fn close_link(&self, link: LinkId, unread: u64) {
        let mut outbox = lock(&self.outbox);
        let unsent = outbox.iter().any(|packet| packet.link == Some((link, true)));
        let give_up = unsent && (unread == 0 || outbox.len() > BACKLOG);
        if give_up {
            outbox.retain(|packet| packet.link.is_none_or(|(other, _)| other != link));
        }
        drop(outbox);
        let lost = Frame::Lost { link, messages: unread };
        self.send(&if give_up { lost } else { Frame::Closed(link) }, []);
    }

    fn post(&self, bytes: Vec<u8>, fds: Vec<Arc<OwnedFd>>, link: Option<(LinkId, bool)>) {
        lock(&self.outbox).push_back(Packet { bytes, fds, link, held_up: None });
        if self.flush().is_err() {
            self.retry.notify();
        }
    }

    /// Sends what fits. A full socket is no error, since the kernel says when it has room.
    pub(crate) fn flush(&self) -> Result<(), Errno> {
        let mut outbox = lock(&self.outbox);
        while let Some(Packet { bytes, fds, held_up, .. }) = outbox.front_mut() {
            match up_to_hard_limit(|| self.socket.send(bytes, fds)) {
                Err(Errno::AGAIN) => break,
                // The peer is gone, as reading will show.
                Ok(()) | Err(Errno::PIPE | Errno::CONNRESET | Errno::NOTCONN) => {}
                Err(Errno::MSGSIZE) => tracing::error!("a packet exceeds `net.core.wmem_default`"),
                Err(shortage) => {
                    held_up.get_or_insert_with(Instant::now);
                    return Err(shortage);
                }
            }
            outbox.pop_front();
        }
        Ok(())
    }

    pub(crate) fn is_flushed(&self) -> bool {
        lock(&self.outbox).is_empty()
    }

    /// How long a shortage has kept back the next packet.
    pub(crate) fn held_up(&self) -> Duration {
        let since = lock(&self.outbox).front().and_then(|packet| packet.held_up);
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

/// Sends, if need be with the soft limit of open files lifted for that one call.
///
/// Linux holds the descriptors that *all* of a user's processes have in flight against the sender's
/// soft limit, commonly 1,024. Those sent to a stopped process stay in flight, so without this a
/// few hundred links to it would keep every other process from linking. The limit is put back since
/// programs that use `select` rely on it.
fn up_to_hard_limit(send: impl Fn() -> Result<(), Errno>) -> Result<(), Errno> {
    // Not a mutex, which a fork could leave locked. Whoever finds it taken tries again later.
    // Acquire pairs with the Release below, so that no thread takes the lifted limit for the usual.
    static LIFTED: AtomicBool = AtomicBool::new(false);
    let mut outcome = send();
    if outcome == Err(Errno::TOOMANYREFS) && !LIFTED.swap(true, Acquire) {
        let usual = getrlimit(Resource::Nofile);
        let lifted = Rlimit { current: usual.maximum, ..usual };
        if lifted != usual && setrlimit(Resource::Nofile, lifted).is_ok() {
            outcome = send();
            // Unless the program has set a limit of its own meanwhile. Lowering cannot fail.
            if getrlimit(Resource::Nofile) == lifted {
                let _ = setrlimit(Resource::Nofile, usual);
            }
        }
        LIFTED.store(false, Release);
    }
    outcome
}
