//! The contenders for messages in host memory, behind one interface.
//!
//! The benchmarks are generic over [`Transport`], so each contender is compiled into the same
//! loop with no dynamic call in it.

pub mod bare;
pub mod hazcat;
pub mod hazcat_image;
pub mod iceoryx;
pub mod iceoryx_image;
mod image;
pub mod socket;

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::env::Env;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Contender {
    Hazcat,
    /// Hazcat, in workers that were built with the released library.
    Released,
    Iceoryx,
    Socket,
    Bare,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hazcat => "Hazcat",
            Self::Released => "released Hazcat",
            Self::Iceoryx => "iceoryx2",
            Self::Socket => "Unix socket",
            Self::Bare => "bare floor",
        }
    }
}

/// What kind of message carries the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Form {
    /// An array whose size is known when compiling, with no header.
    Array,
    /// For Hazcat a slice. The peers keep their arrays, with which they are fastest.
    Slice,
    /// An image with a stamp and a frame id.
    Image,
    /// The same image, which Hazcat sends and receives as `Untyped`.
    Untyped,
}

/// How a receiver waits for a message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wait {
    Spin,
    Sleep,
}

/// One publisher's stream of equal-sized messages.
#[derive(Clone, Serialize, Deserialize)]
pub struct Topic {
    pub name: String,
    pub bytes: usize,
    pub subscribers: usize,
    /// How many messages may wait for each subscriber.
    pub depth: usize,
    /// Whether a full queue makes the publisher wait. If not, the oldest message gives way.
    pub lossless: bool,
    pub wait: Wait,
    /// The most messages that exist at once, if the benchmark knows of fewer than the queues hold.
    pub most_alive: Option<usize>,
}

impl Topic {
    /// A topic with one subscriber and one message in flight.
    pub fn new(name: String, bytes: usize, wait: Wait) -> Self {
        Self { name, bytes, subscribers: 1, depth: 1, lossless: false, wait, most_alive: None }
    }
}

/// Opening one end may wait for the other, so all workers open their topics in the same order.
pub trait Transport: 'static {
    type Sender: Sender;
    type Receiver: Receiver;

    fn sender(env: &Env, topic: &Topic) -> Result<Self::Sender>;
    fn receiver(env: &Env, topic: &Topic) -> Result<Self::Receiver>;
}

pub trait Sender: 'static {
    /// Gets a buffer, lets `fill` write it in place, and publishes it.
    fn send(&mut self, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()>;
}

pub trait Receiver: 'static {
    /// Waits for the next message, lets `read` see it in place, and releases it.
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> Result<()>) -> Result<()>;
}

/// A transport that can sleep on several topics at once.
pub trait Multiplex: Transport {
    /// Runs `handler` until it is done. There is at least one receiver.
    fn listen(receivers: &mut [Self::Receiver], handler: &mut impl Handler) -> Result<()>;
}

pub trait Handler {
    /// Does what is due, and says how long it may be until the next call, or `None` when done.
    fn tick(&mut self) -> Result<Option<Duration>>;
    fn message(&mut self, receiver: usize, bytes: &[u8]) -> Result<()>;
}
