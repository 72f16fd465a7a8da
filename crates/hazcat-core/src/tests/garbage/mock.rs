//! A peer that sends whatever it is told to a real node in a temporary directory.

use std::{fs, io, os::fd::OwnedFd, sync::Arc, time::Duration};

use proptest::prelude::*;
use rustix::{
    event::{PollFd, PollFlags},
    fs::{MemfdFlags, ftruncate, memfd_create},
};
use tempfile::TempDir;

use super::{Damage, damage, frame, mostly};
use crate::{
    Node,
    os::{
        event::{Deadline, Event, wait_any},
        memory::{self, Peers},
        socket::{Received, Socket},
    },
    wire::{self, Frame, Greeting, LinkId},
};

/// How long anything may take before it counts as a hang.
pub(super) const HANG: Duration = Duration::from_secs(30);
/// Frames are generated about this link, and sent about the real one.
pub(super) const PLACEHOLDER: LinkId = LinkId { sender: u64::MAX - 99, receiver: u64::MAX - 98 };

pub(super) fn node() -> (Node, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (Node::builder("real").directory(&directory).build().unwrap(), directory)
}

pub(super) struct Mock {
    socket: Socket,
    pub(super) link: LinkId,
    /// What the node has sent, but for the answers to `settle`.
    pub(super) received: Vec<(Frame, Vec<OwnedFd>)>,
    buffer: Vec<u8>,
}

impl Mock {
    /// Connects to the one node in a directory, and says nothing yet.
    pub(super) fn connect(node: &Node, link: LinkId) -> Self {
        let files = fs::read_dir(node.directory()).unwrap();
        let mut names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        let name = names.find(|name| name.ends_with(".sock")).unwrap();
        let socket = Socket::connect(node.directory(), &name).unwrap();
        Self { socket, link, received: Vec::new(), buffer: vec![0; wire::MAX_PACKET] }
    }

    pub(super) fn greeting() -> Vec<u8> {
        Greeting { version: wire::VERSION, node: 1, name: "mock".into() }.encode()
    }

    pub(super) fn greet(node: &Node, link: LinkId) -> Self {
        let mock = Self::connect(node, link);
        mock.post(&Self::greeting(), &[]);
        mock
    }

    pub(super) fn post(&self, bytes: &[u8], fds: &[Arc<OwnedFd>]) {
        // An empty packet reads as the end of the file.
        if !bytes.is_empty() {
            self.socket.send(bytes, fds).unwrap();
        }
    }

    pub(super) fn send(&mut self, frame: &Frame, fds: &[Arc<OwnedFd>]) {
        self.post(&frame.encode(), fds);
        self.settle();
    }

    pub(super) fn send_packet(&mut self, Packet { frame, damage, descriptors }: &Packet) {
        let mut bytes = frame.clone();
        let ids =
            [(PLACEHOLDER.sender, self.link.sender), (PLACEHOLDER.receiver, self.link.receiver)];
        for (from, to) in ids.map(|(from, to)| (wire::encode(&from), wire::encode(&to))) {
            if let Some(at) = bytes.windows(from.len()).position(|window| window == from) {
                bytes.splice(at..at + from.len(), to);
            }
        }
        let bytes = damage.iter().fold(bytes, |bytes, damage| damage.to(bytes));
        let event = Event::new().unwrap().0;
        let fds: Vec<_> = descriptors.iter().filter_map(|kind| kind.or(&event)).collect();
        self.post(&bytes, &fds);
        self.settle();
    }

    /// Waits until the node's thread has handled all that was sent, which shows that it lives. A
    /// request for a sender that does not exist is declined, in its turn.
    pub(super) fn settle(&mut self) {
        const NOBODY: u64 = 0x5e77_1ed0_5e77_1ed0;
        let receiver = Box::new(super::from_subscriber::honest(1, false));
        self.post(&wire::encode(&Frame::Subscribe { sender: NOBODY, receiver }), &[]);
        let deadline = Deadline::after(HANG);
        loop {
            match self.socket.receive(&mut self.buffer).unwrap() {
                Received::Packet(len, _) if Greeting::decode(&self.buffer[..len]).is_ok() => {}
                Received::Packet(len, fds) => {
                    match Frame::decode(&self.buffer[..len]).unwrap().unwrap() {
                        Frame::Capabilities { .. } => {}
                        Frame::Declined { link: LinkId { sender: NOBODY, .. }, .. } => return,
                        frame => self.received.push((frame, fds)),
                    }
                }
                Received::Nothing => {
                    assert!(!deadline.passed(), "the node's thread does not answer");
                    wait_any(&mut [PollFd::new(&self.socket, PollFlags::IN)], deadline).unwrap();
                }
                Received::EndOfFile => panic!("the node closed a connection that may carry holds"),
            }
        }
    }
}

/// Any frame, perhaps damaged, with any descriptors.
#[derive(Clone, Debug)]
pub(super) struct Packet {
    frame: Vec<u8>,
    damage: Option<Damage>,
    descriptors: Vec<Descriptor>,
}

pub(super) fn packet() -> impl Strategy<Value = Packet> {
    let descriptors = prop::collection::vec(descriptor(), 0..=4);
    (frame(PLACEHOLDER), prop::option::of(damage()), descriptors)
        .prop_map(|(frame, damage, descriptors)| Packet { frame, damage, descriptors })
}

/// What is sent where a frame calls for a descriptor.
#[derive(Clone, Copy, Debug)]
pub(super) enum Descriptor {
    Proper,
    Missing,
    Empty,
    Unsealed,
    Pipe,
    Event,
}

pub(super) fn descriptor() -> impl Strategy<Value = Descriptor> {
    use Descriptor::*;
    mostly(Proper, prop::sample::select(&[Missing, Empty, Unsealed, Pipe, Event][..]))
}

impl Descriptor {
    pub(super) fn or(self, proper: &Arc<OwnedFd>) -> Option<Arc<OwnedFd>> {
        Some(match self {
            Self::Proper => proper.clone(),
            Self::Missing => return None,
            // Sealed, and so mapped if its length is not checked; reading it would be a SIGBUS.
            Self::Empty => Arc::new(memory::create("garbage", 0, 0, Peers::Write).unwrap().1),
            Self::Unsealed => {
                let fd = memfd_create("garbage", MemfdFlags::CLOEXEC).unwrap();
                ftruncate(&fd, 1 << 20).unwrap();
                Arc::new(fd)
            }
            Self::Pipe => Arc::new(io::pipe().unwrap().1.into()),
            Self::Event => Event::new().unwrap().0,
        })
    }
}
