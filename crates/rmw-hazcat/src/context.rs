//! A ROS context is one Hazcat node, and its ROS nodes are attributes of that.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use hazcat::Tags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    error::{Result, invalid, warn},
    graph::{Graph, keys},
    listener::ListenerThread,
    lock,
    message::support::TypeName,
    qos::Qos,
    wait::GuardCondition,
};

/// How many contexts there are. It is locked while the last one ends Hazcat's threads.
static CONTEXTS: Mutex<usize> = Mutex::new(0);

/// Counts a context while it lives.
struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        let mut contexts = lock(&CONTEXTS);
        *contexts -= 1;
        if *contexts == 0
            && let Err(error) = hazcat::threads::shutdown(Duration::from_secs(5))
        {
            warn(error);
        }
    }
}

/// Each endpoint takes descriptors, so a container of many nodes needs more than the usual 1,024.
fn allow_more_descriptors() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(1 << 16);
    if current.is_some_and(|current| current < wanted) {
        // If this is forbidden, running out later gives an error that names the limit.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

pub(crate) struct Context {
    ros_domain: u32,
    enclave: String,
    /// Relaxed: it guards no memory.
    is_shut_down: AtomicBool,
    /// How many ROS nodes it has ever had. Relaxed: it only keeps their keys apart.
    nodes: AtomicU64,
    /// Made with the first ROS node, whose name it takes.
    graph: Mutex<Option<Arc<Graph>>>,
    listeners: Arc<ListenerThread>,
    /// Declared last, so that the Hazcat node has left by then.
    _counted: Counted,
}

impl Context {
    /// One that `is_alone` meets no other ROS context.
    pub(crate) fn new(ros_domain: u32, enclave: &str, is_alone: bool) -> Self {
        *lock(&CONTEXTS) += 1;
        allow_more_descriptors();
        let private = || RandomState::new().hash_one(()) as u32 | 1 << 31;
        let (is_shut_down, nodes, graph, listeners) = <_>::default();
        let ros_domain = if is_alone { private() } else { ros_domain };
        Self {
            ros_domain,
            enclave: enclave.into(),
            is_shut_down,
            nodes,
            graph,
            listeners,
            _counted: Counted,
        }
    }

    pub(crate) fn shut_down(&self) {
        self.is_shut_down.store(true, Relaxed);
    }

    pub(crate) fn is_shut_down(&self) -> bool {
        self.is_shut_down.load(Relaxed)
    }

    fn graph(&self, name: &str) -> Result<Arc<Graph>> {
        let mut graph = lock(&self.graph);
        if let Some(graph) = &*graph {
            return Ok(graph.clone());
        }
        let name = if name.len() <= hazcat::limits::NAME { name } else { "ros" };
        // ROS has resolved its names.
        let node = hazcat::Node::builder(name)
            .use_global_settings(false)
            .ros_domain(self.ros_domain)
            .build()?;
        node.set_attribute(keys::ENCLAVE, &*self.enclave)?;
        Ok(graph.insert(Arc::new(Graph::new(node)?)).clone())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.listeners.stop();
    }
}

pub(crate) struct Node {
    pub(crate) graph: Arc<Graph>,
    /// Triggered when the graph changes.
    pub(crate) graph_guard: Arc<GuardCondition>,
    full_name: String,
    /// That of the attribute with its name.
    key: String,
    context: Arc<Context>,
}

impl Node {
    pub(crate) fn new(context: Arc<Context>, name: &str, namespace: &str) -> Result<Self> {
        if context.is_shut_down() {
            return Err(invalid("the context has been shut down"));
        }
        let full_name = keys::full_name(name, namespace);
        let graph = context.graph(&full_name)?;
        let key = format!("{}{}", keys::NODES, context.nodes.fetch_add(1, Relaxed));
        graph.node.set_attribute(&key, &*full_name)?;
        Ok(Self { graph_guard: graph.new_guard(), graph, full_name, key, context })
    }

    pub(crate) fn hazcat(&self) -> &hazcat::Node {
        &self.graph.node
    }

    pub(crate) fn listeners(&self) -> Arc<ListenerThread> {
        self.context.listeners.clone()
    }

    /// What an endpoint of this node says of itself.
    pub(crate) fn attributes(
        &self,
        of: &TypeName,
        qos: &Qos,
    ) -> impl Iterator<Item = (&'static str, String)> {
        let own = [
            (keys::NODE, self.full_name.clone()),
            (keys::CONTEXT, self.hazcat().id().to_string()),
            (keys::TYPE, of.name.clone()),
        ];
        let policies = qos.attributes().map(|(key, value)| (key, value.to_string()));
        own.into_iter().chain(of.hash.clone().map(|hash| (keys::HASH, hash))).chain(policies)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Err(error) = self.hazcat().set_attribute(&self.key, None) {
            warn(format_args!("{} stays in the graph: {error}", self.full_name));
        }
    }
}

/// Those of every publisher and subscription.
pub(crate) fn tags() -> Tags {
    Tags::new().ignore(hazcat::__internal::marks::CONVERTED)
}
