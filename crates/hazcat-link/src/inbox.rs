//! Packets from one machine, on their way from Zenoh's threads to that machine's own.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
    mpsc,
};

use anyhow::Result;
use hazcat::Guard;
use zenoh::bytes::ZBytes;

/// The most bytes that may wait. A packet that is dropped for that shows by its number.
const BACKLOG: usize = 64 << 20;
/// What a waiting packet counts for beside its bytes.
const OVERHEAD: usize = 256;
/// A packet keeps Zenoh's buffers of this size, so a shorter one is copied out.
const BUFFER: usize = 64 << 10;

pub(crate) struct Postbox {
    packets: mpsc::Sender<ZBytes>,
    /// Only a limit, which orders nothing.
    bytes: Arc<AtomicUsize>,
    bell: Guard,
}

pub(crate) struct Inbox {
    packets: mpsc::Receiver<ZBytes>,
    bytes: Arc<AtomicUsize>,
    /// Is raised for each packet, and when the postbox has been dropped.
    pub(crate) bell: Guard,
}

pub(crate) fn new() -> Result<(Postbox, Inbox)> {
    let ((sender, packets), bytes, bell) = (mpsc::channel(), Arc::default(), Guard::new()?);
    let postbox = Postbox { packets: sender, bytes: Arc::clone(&bytes), bell: bell.clone() };
    Ok((postbox, Inbox { packets, bytes, bell }))
}

impl Postbox {
    /// It never waits, since Zenoh's threads serve every machine.
    pub(crate) fn post(&self, packet: &ZBytes) {
        if self.bytes.load(Relaxed) < BACKLOG {
            self.bytes.fetch_add(packet.len() + OVERHEAD, Relaxed);
            let is_short = packet.len() < BUFFER;
            let own = if is_short { packet.to_bytes().into_owned().into() } else { packet.clone() };
            let _ = self.packets.send(own);
            self.bell.trigger();
        }
    }
}

impl Drop for Postbox {
    fn drop(&mut self) {
        self.packets = mpsc::channel().0;
        self.bell.trigger();
    }
}

impl Inbox {
    pub(crate) fn take(&self) -> Result<ZBytes, mpsc::TryRecvError> {
        let packet = self.packets.try_recv()?;
        self.bytes.fetch_sub(packet.len() + OVERHEAD, Relaxed);
        Ok(packet)
    }
}
