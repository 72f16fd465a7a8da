//! News of an endpoint's links, for programs that want to know who is there.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use crate::{
    Error, Result, limits,
    os::{Lock, event::Event, fork::Origin},
};

/// A queue of what happens to the links of the endpoints that were
/// [given it](crate::PublisherBuilder::link_events). Clones are the same queue.
///
/// It can be a member of a [`Selector`](crate::Selector), and its descriptor is readable while it
/// has an event.
///
/// ```
/// use hazcat::{LinkChange, LinkEvents};
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
///
/// let events = LinkEvents::new()?;
/// let speed = node.publisher::<f32>("/speed").link_events(&events).build()?;
/// let gauge = node.subscriber::<f32>("/speed").attribute("unit", "m/s").build()?;
///
/// let event = events.try_recv()?.unwrap();
/// assert_eq!((event.endpoint, event.peer), (speed.id(), gauge.id()));
/// assert!(matches!(event.change, LinkChange::Made { attributes, .. } if attributes["unit"] == "m/s"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct LinkEvents {
    queue: Arc<Lock<Queue>>,
    pub(crate) event: Event,
    /// A selector lets go of it when no clone and no endpoint has this.
    pub(crate) life: Arc<()>,
    origin: Origin,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<LinkEvent>,
    missed: u64,
}

/// What happened between an endpoint and one peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkEvent {
    /// The [identity](crate::Publisher::id) of the endpoint that was given the queue.
    pub endpoint: u64,
    /// That of its peer.
    pub peer: u64,
    /// The name of the peer's node.
    pub node: String,
    /// What happened.
    pub change: LinkChange,
}

/// The kinds of [`LinkEvent`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkChange {
    /// Messages pass between the two from now on.
    #[non_exhaustive]
    Made {
        /// The peer's [attributes](crate::PublisherBuilder::attribute).
        attributes: BTreeMap<String, String>,
    },
    /// The peer of a link that was made has left or died. What it published can still be read.
    Ended,
    /// The two are not linked. This is told once for each peer. Peers that are kept apart by
    /// [tags](crate::Tags) or ROS domains are not refused: they never meet.
    #[non_exhaustive]
    Refused {
        /// Why, to match on.
        cause: RefusalCause,
        /// Why, in words.
        reason: String,
    },
}

/// Why two endpoints are not linked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefusalCause {
    /// Their types differ.
    Type,
    /// The attribute with this key is not as the other
    /// [requires](crate::PublisherBuilder::require_attribute).
    Attribute(String),
    /// Making the link failed. It is tried again, so it may yet be made.
    Failure,
}

impl RefusalCause {
    pub(crate) fn of(error: &Error) -> Self {
        if matches!(error, Error::TypeMismatch { .. }) { Self::Type } else { Self::Failure }
    }
}

impl LinkEvents {
    /// An empty queue.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors.
    pub fn new() -> Result<Self> {
        let (queue, life) = <_>::default();
        Ok(Self { queue, event: Event::new()?, life, origin: Origin::here() })
    }

    /// The oldest event, if there is one.
    ///
    /// # Errors
    ///
    /// If it was inherited through `fork`.
    pub fn try_recv(&self) -> Result<Option<LinkEvent>> {
        if self.origin.is_inherited() {
            return Err(Error::Forked);
        }
        let event = self.queue.lock().events.pop_front();
        if self.is_empty() {
            self.event.clear();
            // An event that came just now may have had its notification cleared.
            if !self.is_empty() {
                self.event.notify();
            }
        }
        Ok(event)
    }

    /// How many events were dropped, oldest first, since [`limits::LINK_EVENTS`] were unread.
    pub fn missed(&self) -> u64 {
        if self.origin.is_inherited() { 0 } else { self.queue.lock().missed }
    }

    fn is_empty(&self) -> bool {
        self.queue.lock().events.is_empty()
    }
}

impl AsFd for LinkEvents {
    /// A descriptor for `poll`, `epoll` or any event loop. Do not read from it.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl fmt::Debug for LinkEvents {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("LinkEvents").finish_non_exhaustive()
    }
}

/// One endpoint's way to its queue, if it has one.
#[derive(Default)]
pub(crate) struct Reporter {
    queue: Option<(LinkEvents, u64)>,
    /// The latest peers whose refusal has been told.
    refused: Lock<VecDeque<u64>>,
}

impl Reporter {
    pub(crate) fn new(events: Option<LinkEvents>, endpoint: u64) -> Self {
        Self { queue: events.map(|events| (events, endpoint)), refused: Lock::default() }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.queue.is_some()
    }

    /// Fixes an event's place in the order, without a system call. `notify` must follow.
    pub(crate) fn queue(&self, peer: u64, node: &str, change: impl FnOnce() -> LinkChange) {
        let Some((events, endpoint)) = &self.queue else { return };
        let event = LinkEvent { endpoint: *endpoint, peer, node: node.into(), change: change() };
        let mut queue = events.queue.lock();
        if queue.events.len() == limits::LINK_EVENTS {
            queue.events.pop_front();
            queue.missed += 1;
        }
        queue.events.push_back(event);
    }

    pub(crate) fn notify(&self) {
        if let Some((events, _)) = self.queue.as_ref().filter(|(events, _)| !events.is_empty()) {
            events.event.notify();
        }
    }

    /// Both sides may find a refusal, and find it again, so all but the first are dropped.
    pub(crate) fn refuse(&self, peer: u64, node: &str, cause: RefusalCause, reason: String) {
        let mut refused = self.refused.lock();
        if !self.is_on() || refused.contains(&peer) {
            return;
        }
        refused.truncate(limits::ENDPOINTS - 1);
        refused.push_front(peer);
        drop(refused);
        self.queue(peer, node, || LinkChange::Refused { cause, reason });
        self.notify();
    }
}
