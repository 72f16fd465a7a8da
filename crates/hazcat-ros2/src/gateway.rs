//! A process's presence on both sides: a Hazcat node and a ROS node.
//!
//! Gateways that share a Hazcat directory are *neighbours*, and exchange messages as loans. So each
//! must ignore the others in ROS. To be known, a gateway subscribes to a hidden Hazcat topic that is
//! named after its DDS participant, before it makes any ROS endpoint.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

use r2r::QosProfile;

use crate::{
    Result,
    bell::Bell,
    rcl::{self, Gid, GraphWatch, MessageSupport, Participant, Peer, Side},
};

/// Marks the Hazcat endpoints that deal with ROS by themselves, which a bridge leaves alone.
pub(crate) const ROS_TAG: &str = "ros2";

pub(crate) struct Gateway {
    _graph: GraphWatch,
    pub(crate) ros: Arc<rcl::Node>,
    /// After `ros`, so that the gateway is known for as long as it is there.
    sign: Option<hazcat::Subscriber<u8>>,
    pub(crate) hazcat: hazcat::Node,
    neighbours: Mutex<HashMap<Participant, bool>>,
    bells: Arc<Mutex<Vec<Weak<Bell>>>>,
    reporter: Arc<Reporter>,
    /// How many messages of each topic have been lost.
    pub(crate) losses: Mutex<BTreeMap<String, u64>>,
}

struct Reporter {
    said: Mutex<HashSet<String>>,
    say: Box<dyn Fn(&str) + Send + Sync>,
}

/// No lock here guards anything that a panic could leave half done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Text that no other call, in any process, will give.
pub(crate) fn unique() -> String {
    r2r::uuid::Uuid::new_v4().simple().to_string()[..12].into()
}

/// A Hazcat node in this process's ROS domain. Unlike a native node's, that is 0 by default.
pub(crate) fn hazcat_node(name: &str) -> Result<hazcat::Node> {
    // ROS has resolved its names.
    let builder = hazcat::Node::builder(name).use_global_settings(false);
    let is_chosen = std::env::var_os("ROS_DOMAIN_ID").is_some_and(|id| !id.is_empty());
    Ok(if is_chosen { builder } else { builder.ros_domain(0) }.build()?)
}

fn sign_topic(participant: Participant) -> String {
    participant.iter().fold("/_ros2/p".into(), |name, byte| format!("{name}{byte:02x}"))
}

impl Gateway {
    /// `name` and `namespace` are its ROS node's. `say` is told of each problem once. One that is not
    /// `neighbourly` is a stranger to all, as it must be if its topics have other names in ROS.
    pub(crate) fn open(
        hazcat: hazcat::Node,
        (name, namespace): (&str, &str),
        neighbourly: bool,
        say: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let ros = Arc::new(rcl::Node::new(name, namespace)?);
        // Only a publisher can be asked for its identity.
        let support = MessageSupport::load("builtin_interfaces/msg/Time")?;
        let probe = rcl::Publisher::new(&ros, "/_hazcat/probe", support, &QosProfile::default())?;
        let participant = probe.gid()?.participant();
        let sign = neighbourly.then(|| hazcat.subscriber(&sign_topic(participant)).build());
        let sign = sign.transpose()?;

        let bells = Arc::<Mutex<Vec<Weak<Bell>>>>::default();
        let reporter = Arc::new(Reporter { said: Mutex::default(), say: Box::new(say) });
        let (to_ring, to_tell) = (bells.clone(), reporter.clone());
        let _graph = GraphWatch::start(&ros, move |outcome| match outcome {
            Ok(()) => lock(&to_ring)
                .retain(|bell| bell.upgrade().inspect(|bell| bell.ring_for_graph()).is_some()),
            Err(error) => (to_tell.say)(&error.to_string()),
        })?;
        let neighbours = Mutex::new([(participant, true)].into());
        Ok(Arc::new(Self {
            _graph,
            ros,
            sign,
            hazcat,
            neighbours,
            bells,
            reporter,
            losses: Mutex::default(),
        }))
    }

    /// A bell that rings whenever the ROS graph changes.
    pub(crate) fn new_bell(&self) -> Result<Arc<Bell>> {
        let bell = Arc::new(Bell::new()?);
        lock(&self.bells).push(Arc::downgrade(&bell));
        Ok(bell)
    }

    /// Whether a ROS endpoint is a neighbour's, or this gateway's own.
    ///
    /// The answer is kept, since a neighbour's last messages may be taken after it has left.
    pub(crate) fn is_neighbour(&self, endpoint: Gid) -> Result<bool> {
        let participant = endpoint.participant();
        if let Some(&known) = lock(&self.neighbours).get(&participant) {
            return Ok(known);
        }
        if self.sign.is_none() {
            return Ok(false);
        }
        let caller = self.hazcat.publisher::<u8>(&sign_topic(participant)).build()?;
        // A neighbour that has long been stopped may be unable to link, and is then refused.
        let is_there = caller.subscriber_count() > 0 || !caller.status().refused.is_empty();
        Ok(*lock(&self.neighbours).entry(participant).or_insert(is_there))
    }

    /// The ROS endpoints of a topic that can be reached only through ROS.
    pub(crate) fn strangers(&self, topic: &str, side: Side) -> Result<Vec<Peer>> {
        let mut strangers = Vec::new();
        for peer in self.ros.peers(topic, side)? {
            // rmw_hazcat lists native endpoints too, which are of no context.
            if peer.gid.participant() != [0; 12] && !self.is_neighbour(peer.gid)? {
                strangers.push(peer);
            }
        }
        Ok(strangers)
    }

    /// Counts lost messages. With a `cause`, it reports them each time that they grow tenfold.
    pub(crate) fn count_losses(&self, topic: &str, count: u64, cause: Option<&str>) {
        if count == 0 {
            return;
        }
        let mut losses = lock(&self.losses);
        let total = losses.entry(topic.into()).or_default();
        *total = total.saturating_add(count);
        if let Some(cause) = cause {
            let problem = format_args!("lost so far: {total}, since {cause}");
            self.report_first(topic, &format!("lost {}", total.ilog10()), problem);
        }
    }

    /// Reports a problem of a topic, unless that was done before.
    pub(crate) fn report(&self, topic: &str, problem: impl Display) {
        let problem = problem.to_string();
        self.report_first(topic, &problem, &problem);
    }

    /// Reports only the first problem of its `sort`, for those whose words differ each time.
    pub(crate) fn report_first(&self, topic: &str, sort: &str, problem: impl Display) {
        if lock(&self.reporter.said).insert(format!("{topic} {sort}")) {
            (self.reporter.say)(&format!("{topic}: {problem}"));
        }
    }
}
