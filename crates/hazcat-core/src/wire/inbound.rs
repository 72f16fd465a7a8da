//! The reading side of a connection.
//!
//! The node's thread reads it. So does a subscriber that needs a segment which is still in the
//! socket. Either only sorts what it reads, and leaves the handling to the node's thread.

use std::{
    collections::HashMap,
    os::fd::OwnedFd,
    sync::{Arc, MutexGuard, Weak},
};

use rustix::io::Errno;

use super::{Arrivals, Connection, Features, Frame, Greeting, LinkId, LinkOffer, PacketBuffer};
use crate::{
    Error, Result,
    os::{lock, socket::Received, try_lock},
};

/// The most packets to read in one go, so that a peer that never stops sending holds up nobody.
const MOST_PACKETS: usize = 4096;
/// How many packets a subscriber reads ahead of the node's thread. Each may keep descriptors open.
const MOST_UNHANDLED: usize = 16;

/// The node at the other end.
#[derive(Clone, Default)]
pub(crate) struct Peer {
    pub(crate) node: u64,
    pub(crate) name: Arc<str>,
    pub(crate) features: Features,
}

/// What the node's thread has to handle.
pub(crate) enum Incoming {
    Greeted,
    /// Something that could not be used, with the name of the node that sent it if that is known.
    Refused(Arc<str>, Error),
    Link(Box<LinkOffer>, Vec<OwnedFd>, Arc<Arrivals>),
    /// A link's [`Arrivals`] have a new or a removed segment.
    Segments(LinkId),
    /// They have a new descriptor.
    Descriptor(LinkId),
    Frame(Frame, Vec<OwnedFd>),
    EndOfFile,
}

/// How a read ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Progress {
    /// There may be more.
    Read,
    /// There is nothing more for now.
    Drained,
    /// Another thread is reading, or has yet to handle what was read.
    Busy,
    /// The next packet is still in the socket, for want of descriptors or memory.
    Failed(Errno),
}

#[derive(Default)]
pub(super) struct Inbound {
    stage: Stage,
    links: HashMap<LinkId, Weak<Arrivals>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Ungreeted,
    Greeted,
    /// Nothing that it sends is understood. It is kept open all the same, as it may carry holds.
    Refused,
    Ended,
}

impl Connection {
    /// Reads one packet, for the node's thread.
    pub(crate) fn read(&self, buffer: &mut [u8]) -> Progress {
        self.read_packet(&mut lock(&self.inbound), buffer)
    }

    /// Reads until `has_come`, unless the node's thread is reading or has to catch up first.
    pub(crate) fn try_read_until(&self, has_come: impl Fn() -> bool) -> Progress {
        let Some(inbound) = try_lock(&self.inbound) else { return Progress::Busy };
        match self.read_with(inbound, || has_come() || self.incoming.len() >= MOST_UNHANDLED) {
            Progress::Read if !has_come() => Progress::Busy,
            progress => progress,
        }
    }

    /// Like `try_read_until`, but waits for its turn.
    pub(crate) fn read_until(&self, has_come: impl Fn() -> bool) -> Progress {
        self.read_with(lock(&self.inbound), has_come)
    }

    fn read_with(
        &self,
        mut inbound: MutexGuard<'_, Inbound>,
        has_come: impl Fn() -> bool,
    ) -> Progress {
        let (mut buffer, mut progress) = (PacketBuffer::default(), Progress::Read);
        for _ in 0..MOST_PACKETS {
            if progress != Progress::Read || has_come() {
                break;
            }
            progress =
                buffer.get().map_or_else(Progress::Failed, |it| self.read_packet(&mut inbound, it));
        }
        drop(inbound);
        if !self.incoming.is_empty() {
            self.node_event.notify();
        }
        progress
    }

    fn read_packet(&self, inbound: &mut Inbound, buffer: &mut [u8]) -> Progress {
        let Some(socket) = self.socket().filter(|_| inbound.stage != Stage::Ended) else {
            return Progress::Drained;
        };
        let incoming = match socket.receive(buffer) {
            Ok(Received::Packet(len, fds)) => self.sort(inbound, &buffer[..len], fds),
            Ok(Received::Nothing) => return Progress::Drained,
            Ok(Received::EndOfFile) => {
                inbound.stage = Stage::Ended;
                Ok(Some(Incoming::EndOfFile))
            }
            Err(errno) => return Progress::Failed(errno),
        };
        let refuse = |error| Some(Incoming::Refused(self.peer().name, error));
        if let Some(incoming) = incoming.unwrap_or_else(refuse) {
            self.incoming.push(incoming.into());
        }
        Progress::Read
    }

    fn sort(
        &self,
        inbound: &mut Inbound,
        bytes: &[u8],
        fds: Vec<OwnedFd>,
    ) -> Result<Option<Incoming>> {
        match inbound.stage {
            Stage::Ungreeted => {
                inbound.stage = Stage::Refused;
                let greeting = Greeting::decode(bytes)?;
                let (node, name) = (greeting.node, greeting.name.as_str().into());
                *self.peer.lock() = Peer { node, name, features: Features::NONE };
                greeting.check_version()?;
                inbound.stage = Stage::Greeted;
                Ok(Some(Incoming::Greeted))
            }
            Stage::Greeted => {
                Frame::decode(bytes)?.map_or(Ok(None), |frame| self.sort_frame(inbound, frame, fds))
            }
            Stage::Refused | Stage::Ended => Ok(None),
        }
    }

    fn sort_frame(
        &self,
        Inbound { links, .. }: &mut Inbound,
        frame: Frame,
        mut fds: Vec<OwnedFd>,
    ) -> Result<Option<Incoming>> {
        let lacking = || Error::invalid("it sent a frame without its descriptor");
        let arrivals = |link| links.get(&link).and_then(Weak::upgrade);
        Ok(match frame {
            Frame::Capabilities { features, .. } => {
                self.peer.lock().features = features;
                None
            }
            Frame::Link(offer) => {
                // Only when the table is about to grow, so that a new link takes constant time.
                if links.len() == links.capacity() {
                    links.retain(|_, arrivals| arrivals.strong_count() > 0);
                    links.reserve(links.len());
                }
                let arrivals = Arc::new(Arrivals::new(&offer));
                links.insert(offer.link, Arc::downgrade(&arrivals));
                Some(Incoming::Link(offer, fds, arrivals))
            }
            Frame::Segment { link, pool, extent } => {
                fds.first().ok_or_else(lacking)?;
                let added = arrivals(link).map(|arrivals| arrivals.add_segment(pool, extent, fds));
                added.transpose()?.map(|()| Incoming::Segments(link))
            }
            Frame::SegmentRemoved { link, offset } => arrivals(link).map(|arrivals| {
                arrivals.remove_segment(offset);
                Incoming::Segments(link)
            }),
            Frame::Descriptor { link, sequence } => {
                let fd = fds.pop().ok_or_else(lacking)?;
                arrivals(link).map(|arrivals| {
                    arrivals.add_descriptor(sequence, fd);
                    Incoming::Descriptor(link)
                })
            }
            other => Some(Incoming::Frame(other, fds)),
        })
    }
}
