//! Tags, by which the endpoints of one topic choose among each other.

use serde::{Deserialize, Serialize};

use crate::{Result, limits};

/// Marks a server's endpoints, so that a tool that listens is not taken for one.
pub(crate) const SERVER: &str = "server";

/// What an endpoint is marked with, and what it asks of its peers' marks.
///
/// A publisher and a subscriber link only if each accepts the other. Without tags, all do. Bridges
/// use them to keep from taking their own messages back.
///
/// ```
/// use hazcat::Tags;
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
///
/// let replay = node.publisher::<f32>("/speed").tags(Tags::new().with("replayed")).build()?;
/// let live = node.subscriber::<f32>("/speed").tags(Tags::new().ignore("replayed")).build()?;
/// assert_eq!((replay.subscriber_count(), live.publisher_count()), (0, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tags {
    own: Vec<String>,
    required: Vec<String>,
    ignored: Vec<String>,
}

impl Tags {
    /// No tags, and no conditions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Marks the endpoint itself.
    #[must_use]
    pub fn with(mut self, tag: impl Into<String>) -> Self {
        self.own.push(tag.into());
        self
    }

    /// Accepts only peers that are marked so.
    #[must_use]
    pub fn require(mut self, tag: impl Into<String>) -> Self {
        self.required.push(tag.into());
        self
    }

    /// Accepts no peer that is marked so.
    #[must_use]
    pub fn ignore(mut self, tag: impl Into<String>) -> Self {
        self.ignored.push(tag.into());
        self
    }

    /// Whether the endpoint itself is marked so.
    pub fn has(&self, tag: &str) -> bool {
        self.own.iter().any(|own| own == tag)
    }

    /// Whether a publisher and a subscriber with these would link.
    pub fn matches(&self, other: &Self) -> bool {
        self.accepts(other) && other.accepts(self)
    }

    fn accepts(&self, peer: &Self) -> bool {
        self.required.iter().all(|tag| peer.has(tag))
            && !self.ignored.iter().any(|tag| peer.has(tag))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let mut all = self.own.iter().chain(&self.required).chain(&self.ignored);
        limits::check("the tags of an endpoint", all.clone().count(), 0, limits::TAGS)?;
        all.try_for_each(|tag| limits::check("the bytes of a tag", tag.len(), 1, limits::NAME))
    }
}
