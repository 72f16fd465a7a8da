//! Nodes: how a process takes part.

pub(crate) mod directory;
mod discovery;
mod event_loop;
mod inotify;
pub(crate) mod listing;
pub(crate) mod router;
mod survey;
mod watcher;

use std::{
    any::Any,
    collections::HashMap,
    fmt,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

pub(crate) use router::Endpoint;
pub use watcher::Watcher;

use self::{directory::Directory, event_loop::EventLoop, router::Router};
use crate::{
    Domain, Host, Result, Survey,
    domain::{
        DomainId,
        fence_thread::{Device, FenceThread},
    },
    name::check_name,
    os::{self, event::Deadline, fork::Local, lock},
    recv::NodeThread,
    wire::{Greeting, VERSION},
};

/// The longest wait for a peer that may be stopped: in a subscriber's `build` for a publisher to
/// link, and in a node's drop for a full socket to take the last frames.
pub(crate) const PEER_TIMEOUT: Duration = Duration::from_secs(1);

/// A named participant, which makes publishers and subscribers.
///
/// Nodes that use the same [directory](NodeBuilder::directory) find each other, in any order and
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
pub struct Node(pub(crate) Arc<Local<NodeInner>>);

/// The node's place in the directory. Loans keep the event_loop alive for longer than this.
pub(crate) struct NodeInner {
    greeting: Greeting,
    directory: Directory,
    pub(crate) event_loop: Arc<EventLoop>,
    pub(crate) fence_threads: Mutex<HashMap<DomainId, Weak<FenceThread>>>,
}

/// Settings for a [`Node`].
///
/// ```
/// let directory = tempfile::tempdir()?;
/// let node = hazcat::Node::builder("test").directory(&directory).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct NodeBuilder {
    name: String,
    directory: Option<PathBuf>,
}

impl NodeBuilder {
    /// Where nodes meet. The default is `$HAZCAT_DIR`, or else `/tmp/hazcat-<uid>`.
    ///
    /// It is made if it is missing, for this user alone. To share it between users, make it first,
    /// with a group that has them all and mode 2770.
    pub fn directory(mut self, path: impl AsRef<Path>) -> Self {
        self.directory = Some(path.as_ref().into());
        self
    }

    /// Starts the node.
    ///
    /// # Errors
    ///
    /// If the name breaks ROS 2's rules, or the directory cannot be used.
    pub fn build(self) -> Result<Node> {
        check_name(&self.name)?;
        let greeting = Greeting { version: VERSION, node: os::random_id()?, name: self.name };
        let directory = Directory::choose(self.directory)?;
        let event_loop =
            Arc::new(EventLoop::start(Router::new(greeting.clone(), directory.clone())?)?);
        event_loop.router().listen()?;
        let presence =
            NodeInner { greeting, directory, event_loop, fence_threads: Mutex::default() };
        Ok(Node(Arc::new(Local::new(presence))))
    }
}

impl Node {
    /// Starts a node in the default directory. See [`NodeBuilder::build`].
    pub fn new(name: &str) -> Result<Self> {
        Self::builder(name).build()
    }

    /// Settings for a node. The name is for people to read, and need not be unique.
    pub fn builder(name: &str) -> NodeBuilder {
        NodeBuilder { name: name.into(), directory: None }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.greeting.name
    }

    /// The directory in which it meets others.
    pub fn directory(&self) -> &Path {
        &self.0.directory.path
    }

    /// Lists every node in the directory, with its endpoints and their counters.
    ///
    /// No publisher or subscriber is held up. It takes a second if some node is stopped.
    pub fn survey(&self) -> Result<Survey> {
        self.0.origin.check()?;
        survey::survey(&self.0.directory, &self.0.greeting)
    }

    /// Follows the directory's endpoints as they come and go.
    pub fn watch(&self) -> Result<Watcher> {
        self.0.origin.check()?;
        Watcher::new(self.clone())
    }

    pub(crate) fn id(&self) -> Result<u64> {
        self.0.origin.check().map(|()| self.0.greeting.node)
    }

    pub(crate) fn node_thread(&self) -> Arc<dyn NodeThread> {
        self.0.event_loop.clone()
    }

    /// The domain with its completion thread, unless it is the host's and needs none.
    pub(crate) fn device(&self, domain: &Arc<dyn Domain>) -> Result<Option<Device>> {
        if (&**domain as &dyn Any).is::<Host>() {
            return Ok(None);
        }
        crate::domain::exit::guard(&**domain);
        let mut fence_threads = lock(&self.0.fence_threads);
        let known = fence_threads.entry(domain.id()).or_default();
        let fence_thread =
            known.upgrade().map_or_else(|| FenceThread::start().map(Arc::new), Ok)?;
        *known = Arc::downgrade(&fence_thread);
        Ok(Some(Device { domain: domain.clone(), fence_thread }))
    }

    /// Registers an endpoint, and sets about its links.
    pub(crate) fn join(&self, endpoint: Endpoint) -> Result<Registered> {
        let registered = Registered { endpoint, node: self.clone() };
        let joined = self.0.event_loop.router().join(&registered.endpoint);
        joined.map(|()| registered)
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
        while !self.event_loop.router().is_flushed() && !deadline.passed() {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// An endpoint's place on its topic, which it leaves when this is dropped.
pub(crate) struct Registered {
    endpoint: Endpoint,
    node: Node,
}

impl Deref for Registered {
    type Target = Endpoint;
    #[inline]
    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // First, so that no new link comes after the others are ended.
        self.node.0.event_loop.router().leave(&self.endpoint);
        self.endpoint.sender.iter().for_each(|sender| sender.close());
        self.endpoint.incoming.iter().for_each(|incoming| incoming.leave());
    }
}
