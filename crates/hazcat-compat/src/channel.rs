//! The socket over which the driver commands a peer.
//!
//! A peer reports that it is ready. For each command it then reports that it has started, and
//! sends an answer when it is done. Only this crate's own types are sent, so that both builds
//! encode them alike.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
};

use serde::{Serialize, de::DeserializeOwned};

pub struct Channel(pub UnixStream);

impl Channel {
    pub fn send(&mut self, value: &impl Serialize) -> io::Result<()> {
        let bytes = postcard::to_allocvec(value).map_err(io::Error::other)?;
        self.0.write_all(&[&bytes.len().to_le_bytes()[..], &bytes].concat())
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut len = [0; size_of::<usize>()];
        self.0.read_exact(&mut len)?;
        let mut bytes = vec![0; usize::from_le_bytes(len)];
        self.0.read_exact(&mut bytes)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }

    /// The peer's side: runs commands until the driver closes the socket.
    pub fn serve<C: DeserializeOwned, A: Serialize>(mut self, mut run: impl FnMut(C) -> A) {
        self.send(&()).unwrap();
        loop {
            let command = match self.receive() {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return,
                command => command.unwrap(),
            };
            self.send(&()).unwrap();
            self.send(&run(command)).unwrap();
        }
    }
}
