//! Nodes: how a process takes part.

mod admission;
pub(crate) mod directory;
mod discovery;
mod endpoint;
mod event_loop;
mod frames;
mod inotify;
pub(crate) mod listing;
mod ros_domain;
pub(crate) mod router;
mod survey;
mod watcher;

use std::{
    any::Any,
    collections::HashMap,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

pub(crate) use endpoint::{Endpoint, Registered};
pub(crate) use event_loop::wake_all_endpoints;
pub use watcher::Watcher;

use self::{directory::Directory, event_loop::EventLoop, router::Router};
use crate::{
    Domain, Host, Result, Survey,
    domain::{
        DomainId,
        fence_thread::{Device, FenceThread},
    },
    handoff::NodeThread,
    name::check_name,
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

/// The node's place in the directory. Loans keep its thread running for longer than this lives.
pub(crate) struct NodeInner {
    event_loop: Arc<EventLoop>,
    pub(crate) fence_threads: Mutex<HashMap<DomainId, Weak<FenceThread>>>,
    pub(crate) sleep_pages: Arc<SleepPages>,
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
    /// The outer `None` leaves it to the environment.
    ros_domain: Option<Option<u32>>,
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

    /// Its ROS domain, or `None` to be in all of them. Nodes of different ROS domains neither meet
    /// nor conflict. The default is `$ROS_DOMAIN_ID`, or `None` if that is not set.
    pub fn ros_domain(mut self, id: impl Into<Option<u32>>) -> Self {
        self.ros_domain = Some(id.into());
        self
    }

    /// Starts the node.
    ///
    /// # Errors
    ///
    /// If the name breaks ROS 2's rules, the directory cannot be used, or `ROS_DOMAIN_ID` is not a
    /// number.
    pub fn build(self) -> Result<Node> {
        check_name(&self.name)?;
        let origin = Origin::here();
        let ros_domain = self.ros_domain.map_or_else(ros_domain::from_environment, Ok)?;
        let greeting = Greeting { version: VERSION, node: os::random_id()?, name: self.name };
        let router = Router::new(greeting, ros_domain, Directory::choose(self.directory)?)?;
        let event_loop = Arc::new(EventLoop::start(router)?);
        event_loop.router().listen()?;
        let (fence_threads, sleep_pages) = <_>::default();
        let node = Node(Arc::new(Local::new(NodeInner { event_loop, fence_threads, sleep_pages })));
        // A shutdown that began meanwhile has ended its thread.
        origin.check().map(|()| node)
    }
}

impl Node {
    /// Starts a node in the default directory. See [`NodeBuilder::build`].
    pub fn new(name: &str) -> Result<Self> {
        Self::builder(name).build()
    }

    /// Settings for a node. The name is for people to read, and need not be unique.
    pub fn builder(name: &str) -> NodeBuilder {
        NodeBuilder { name: name.into(), directory: None, ros_domain: None }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.router().greeting.name
    }

    /// The directory in which it meets others.
    pub fn directory(&self) -> &Path {
        &self.router().directory.path
    }

    /// Its [ROS domain](NodeBuilder::ros_domain), or `None` if it is in all of them.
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

    /// Follows the endpoints that this node can meet, as they come and go.
    pub fn watch(&self) -> Result<Watcher> {
        self.0.origin.check()?;
        Watcher::new(self.clone())
    }

    pub(crate) fn id(&self) -> Result<u64> {
        self.0.origin.check().map(|()| self.router().greeting.node)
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
        Ok(Some(Device { domain: domain.clone(), fence_thread }))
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
