//! Nodes: how a process takes part.

mod admission;
pub(crate) mod directory;
mod discovery;
mod endpoint;
mod event_loop;
mod file_events;
mod frames;
mod inotify;
pub(crate) mod journal;
pub(crate) mod listing;
mod pacing;
mod refusal;
pub(crate) mod router;
mod survey;
mod watcher;

use std::{
    any::Any,
    collections::HashMap,
    fmt,
    path::Path,
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

pub(crate) use endpoint::{Endpoint, Registered};
pub(crate) use event_loop::wake_all_endpoints;
pub use watcher::{Change, Watcher};

use self::{directory::Directory, event_loop::EventLoop, router::Router};
use crate::{
    Clock, Domain, Host, Result, Survey,
    domain::{
        DomainId,
        fence_thread::{Device, FenceThread},
    },
    handoff::NodeThread,
    name::{NameOf, Names},
    os::{
        self,
        event::Deadline,
        exit,
        fork::{Local, Origin},
        lock,
    },
    send::SleepPages,
    wire::{Greeting, VERSION},
};

/// The longest wait for a peer that may be stopped: in `build` for it to take a connection or to
/// link, and in a node's drop for a full socket to take the last frames.
pub(crate) const PEER_TIMEOUT: Duration = Duration::from_secs(1);

/// A named participant, which makes publishers and subscribers.
///
/// Nodes that use the same [directory](crate::NodeBuilder::directory) find each other, in any order and
/// with no daemon. A node has one socket there and one background thread, which sleeps unless
/// peers come or go. Clones are the same node, and it lasts as long as any of its endpoints.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # unsafe { std::env::set_var("HAZCAT_DIR", directory.path()) };
/// let node = hazcat::Node::new("camera")?;
/// let frames = node.publisher::<hazcat::Image>("camera/image").build()?;
/// assert_eq!(node.survey()?.topics(), ["/camera/image"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Node(pub(crate) Arc<Local<NodeInner>>, Clock);

/// The node's place in the directory. Loans keep its thread running for longer than this lives.
pub(crate) struct NodeInner {
    event_loop: Arc<EventLoop>,
    names: Names,
    pub(crate) fence_threads: Mutex<HashMap<DomainId, Weak<FenceThread>>>,
    pub(crate) sleep_pages: Arc<SleepPages>,
}

impl Node {
    /// Starts a node with a real clock.
    pub(crate) fn start(
        names: Names,
        ros_domain: Option<u32>,
        directory: Directory,
    ) -> Result<Self> {
        let origin = Origin::here();
        let greeting =
            Greeting { version: VERSION, node: os::random_id()?, name: names.node.clone() };
        let event_loop = Arc::new(EventLoop::start(Router::new(greeting, ros_domain, directory)?)?);
        event_loop.router().listen().inspect_err(|_| event_loop.router().withdraw())?;
        let (fence_threads, sleep_pages) = <_>::default();
        let inner = NodeInner { event_loop, names, fence_threads, sleep_pages };
        let node = Self(Arc::new(Local::new(inner)), Clock::REAL);
        // A shutdown that began meanwhile has ended its thread.
        origin.check().map(|()| node)
    }

    pub(crate) fn with_clock(self, clock: Clock) -> Self {
        Self(self.0, clock)
    }

    /// Its name, which starts with its [namespace](crate::NodeBuilder::namespace) if it has one.
    pub fn name(&self) -> &str {
        &self.router().greeting.name
    }

    /// Its [namespace](crate::NodeBuilder::namespace), which is `/` if it has none.
    pub fn namespace(&self) -> &str {
        self.0.names.namespace()
    }

    /// The full name that a topic has for this node, by the rules of ROS 2.
    ///
    /// `a/b` is within the node's namespace, and `~/a` within the node's own name. `{node}` and `{ns}`
    /// stand for those two. Then the first [remapping](crate::NodeBuilder::remap) that fits applies.
    ///
    /// # Errors
    ///
    /// If the name is not valid.
    pub fn resolve(&self, topic: &str) -> Result<String> {
        self.0.names.resolve(topic, NameOf::Topic)
    }

    pub(crate) fn resolve_service(&self, service: &str) -> Result<String> {
        self.0.names.resolve(service, NameOf::Service)
    }

    /// Its clock, for stamps and timers.
    pub fn clock(&self) -> &Clock {
        &self.1
    }

    /// The directory in which it meets others.
    pub fn directory(&self) -> &Path {
        &self.router().directory.path
    }

    /// Its [ROS domain](crate::NodeBuilder::ros_domain), or `None` if it is in all of them.
    pub fn ros_domain(&self) -> Option<u32> {
        self.router().ros_domain
    }

    /// Lists every node in the directory, of any ROS domain, with its endpoints and their counters.
    ///
    /// No publisher or subscriber is held up. It takes a second if some node is stopped.
    pub fn survey(&self) -> Result<Survey> {
        self.0.origin.check()?;
        survey::survey(&self.router().directory, &self.router().greeting)
    }

    /// Describes the node to [watchers](Watcher) and [surveys](Self::survey): sets the value of a
    /// key or, with `None`, removes it. Keys that start with `hazcat.` are Hazcat's own.
    ///
    /// # Errors
    ///
    /// If all keys and values would have over [`limits::NODE_ATTRIBUTES`](crate::limits::NODE_ATTRIBUTES)
    /// bytes, or the directory cannot be written. Nothing has changed then.
    pub fn set_attribute<'a>(&self, key: &str, value: impl Into<Option<&'a str>>) -> Result<()> {
        self.0.origin.check()?;
        let value = value.into();
        self.router().write_journal(|journal| journal.set_attribute(key, value))
    }

    /// Follows the nodes and endpoints that this node can meet, as they come and go.
    pub fn watch(&self) -> Result<Watcher> {
        self.0.origin.check()?;
        Watcher::new(self.clone())
    }

    /// Its identity, which no other node has had.
    pub fn id(&self) -> u64 {
        self.router().greeting.node
    }

    pub(crate) fn router(&self) -> &Router {
        self.0.event_loop.router()
    }

    pub(crate) fn node_thread(&self) -> Arc<dyn NodeThread> {
        self.0.event_loop.clone()
    }

    /// The domain with its fence thread, unless it is the host's and needs none.
    pub(crate) fn device(&self, domain: &Arc<dyn Domain>) -> Result<Option<Device>> {
        if (&**domain as &dyn Any).is::<Host>() {
            return Ok(None);
        }
        exit::guard((&**domain as &dyn Any).type_id());
        let id = domain.id();
        let mut fence_threads = lock(&self.0.fence_threads);
        let known = fence_threads.entry(id).or_default();
        let fence_thread =
            known.upgrade().map_or_else(|| FenceThread::start().map(Arc::new), Ok)?;
        *known = Arc::downgrade(&fence_thread);
        Ok(Some(Device {
            domain: domain.clone(),
            fence_thread,
            directory: self.directory().into(),
        }))
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut node = out.debug_struct("Node");
        node.field("name", &self.name()).field("directory", &self.directory()).finish()
    }
}

impl Drop for NodeInner {
    fn drop(&mut self) {
        self.event_loop.router().withdraw();
        // The process may be about to exit, and a link that is still in an outbox would be lost.
        let deadline = Deadline::after(PEER_TIMEOUT);
        while !self.event_loop.router().flush() && !deadline.passed() {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
