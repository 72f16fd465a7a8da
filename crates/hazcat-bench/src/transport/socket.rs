//! A Unix stream socket: what two programs use when they use no library. It copies twice.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::{Receiver, Sender, Topic, Transport, Wait};
use crate::env::Env;

/// Waits for the topic's only subscriber to [`connect`].
pub fn accept(env: &Env, topic: &Topic) -> Result<UnixStream> {
    ensure!(topic.subscribers == 1, "this contender serves one subscriber only");
    let path = env.directory.join(&topic.name);
    let listener = UnixListener::bind(&path).with_context(|| format!("cannot bind {path:?}"))?;
    Ok(listener.accept()?.0)
}

/// Waits for the topic's publisher to [`accept`].
pub fn connect(env: &Env, topic: &Topic) -> Result<UnixStream> {
    loop {
        match UnixStream::connect(env.directory.join(&topic.name)) {
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                std::thread::sleep(Duration::from_millis(1));
            }
            result => return Ok(result?),
        }
    }
}

pub struct Socket<S = UnixStream> {
    stream: S,
    message: Vec<u8>,
}

impl Transport for Socket {
    type Sender = Self;
    type Receiver = Socket<BufReader<UnixStream>>;

    fn sender(env: &Env, topic: &Topic) -> Result<Self> {
        let stream = accept(env, topic)?;
        // The kernel grants as much of this as it allows.
        rustix::net::sockopt::set_socket_send_buffer_size(&stream, 32 << 20)?;
        Ok(Self { stream, message: vec![0; topic.bytes] })
    }

    fn receiver(env: &Env, topic: &Topic) -> Result<Self::Receiver> {
        let stream = connect(env, topic)?;
        stream.set_nonblocking(topic.wait == Wait::Spin)?;
        // Small messages that have queued up come in one call; large ones bypass the buffer.
        let capacity = if topic.depth > 1 { 64 << 10 } else { 1 };
        let stream = BufReader::with_capacity(capacity, stream);
        Ok(Socket { stream, message: vec![0; topic.bytes] })
    }
}

impl Sender for Socket {
    fn send(&mut self, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        fill(&mut self.message)?;
        Ok(self.stream.write_all(&self.message)?)
    }
}

impl Receiver for Socket<BufReader<UnixStream>> {
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let mut done = 0;
        while done < self.message.len() {
            match self.stream.read(&mut self.message[done..]) {
                Ok(0) => bail!("the sender closed the socket"),
                Ok(more) => done += more,
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error.into()),
            }
        }
        read(&self.message)
    }
}
