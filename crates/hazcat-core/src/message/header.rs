//! What every message carries.

use std::time::Duration;

use arrayvec::ArrayString;

use crate::{Result, limits, monotonic_now};

/// The stamp and frame id that the user gives a message, and what `publish` adds to them.
///
/// It owns no heap memory, so copying one to the next message is real-time:
/// `*output.header_mut() = input.header().clone()`.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut out = node.publisher::<f32>("/range").build()?;
/// let mut input = node.subscriber::<f32>("/range").build()?;
/// let mut range = out.loan()?;
/// range.header_mut().set_stamp(1_000_000);
/// range.header_mut().set_frame_id("sonar")?;
/// out.publish(range)?;
/// assert_eq!(input.recv()?.header().frame_id(), "sonar");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    stamp: i64,
    publisher: u64,
    sequence: u64,
    published: u64,
    frame_id: ArrayString<{ limits::NAME }>,
}

impl Header {
    /// When the data was measured, in nanoseconds on the user's own clock. Zero unless set.
    #[inline]
    pub fn stamp(&self) -> i64 {
        self.stamp
    }

    /// Sets the [stamp](Self::stamp).
    #[inline]
    pub fn set_stamp(&mut self, nanoseconds: i64) {
        self.stamp = nanoseconds;
    }

    /// The frame of reference that the data is in. Empty unless set.
    #[inline]
    pub fn frame_id(&self) -> &str {
        &self.frame_id
    }

    /// Sets the [frame id](Self::frame_id).
    ///
    /// # Errors
    ///
    /// If it is longer than [`limits::NAME`].
    #[inline]
    pub fn set_frame_id(&mut self, frame_id: &str) -> Result<()> {
        limits::check("the bytes of a frame id", frame_id.len(), 0, limits::NAME)?;
        self.frame_id.clear();
        self.frame_id.push_str(frame_id);
        Ok(())
    }

    /// The [identity](crate::EndpointStatus::id) of the publisher, which a restart changes.
    #[inline]
    pub fn publisher(&self) -> u64 {
        self.publisher
    }

    /// How many messages that publisher published before this one.
    #[inline]
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// When `publish` was called, on the clock of [`monotonic_now`].
    #[inline]
    pub fn published(&self) -> Duration {
        Duration::from_nanos(self.published)
    }

    /// The time since `publish` was called.
    pub fn age(&self) -> Duration {
        monotonic_now().saturating_sub(self.published())
    }

    #[inline]
    pub(crate) fn published_ns(&self) -> u64 {
        self.published
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.frame_id.clear();
        self.set_from_entry([0; 4]);
    }

    /// Takes the stamp, publisher, sequence and time of publishing.
    #[inline]
    pub(crate) fn set_from_entry(&mut self, [stamp, publisher, sequence, published]: [u64; 4]) {
        self.stamp = stamp as i64;
        self.publisher = publisher;
        self.sequence = sequence;
        self.published = published;
    }
}
