//! A connection between two nodes. Its end of file is the only sign that the other has died.

use std::{
    collections::VecDeque,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
};

use rustix::io::Errno;

use super::wire::{self, Frame, Greeting};
use crate::os::{bell::Bell, lock, socket::Socket};

/// Any thread may send, and none ever waits: what the socket has no room for stays in an outbox.
pub(crate) struct Connection {
    /// Its key in the node's switchboard.
    pub(crate) token: u64,
    pub(crate) socket: Socket,
    outbox: Mutex<VecDeque<Packet>>,
    /// Asks the node's thread to flush again later, when the kernel gives no event for that.
    retry: Bell,
}

struct Packet {
    bytes: Vec<u8>,
    fds: Vec<Arc<OwnedFd>>,
}

impl Connection {
    pub(crate) fn new(token: u64, socket: Socket, greeting: &Greeting, retry: Bell) -> Self {
        let connection = Self { token, socket, outbox: Mutex::default(), retry };
        connection.post(Packet { bytes: greeting.encode(), fds: Vec::new() });
        connection
    }

    pub(crate) fn send(&self, frame: &Frame, fds: impl IntoIterator<Item = Arc<OwnedFd>>) {
        self.post(Packet { bytes: wire::encode(frame), fds: fds.into_iter().collect() });
    }

    fn post(&self, packet: Packet) {
        lock(&self.outbox).push_back(packet);
        if self.flush().is_err() {
            self.retry.ring();
        }
    }

    /// Sends what fits. A full socket is no error, since the kernel says when it has room.
    pub(crate) fn flush(&self) -> Result<(), Errno> {
        let mut outbox = lock(&self.outbox);
        while let Some(Packet { bytes, fds }) = outbox.front() {
            match self.socket.send(bytes, fds) {
                Err(Errno::AGAIN) => break,
                // The peer is gone, as reading will show.
                Ok(()) | Err(Errno::PIPE | Errno::CONNRESET | Errno::NOTCONN) => {}
                Err(Errno::MSGSIZE) => tracing::error!("a packet exceeds `net.core.wmem_default`"),
                Err(shortage) => return Err(shortage),
            }
            outbox.pop_front();
        }
        Ok(())
    }

    pub(crate) fn is_flushed(&self) -> bool {
        lock(&self.outbox).is_empty()
    }
}
