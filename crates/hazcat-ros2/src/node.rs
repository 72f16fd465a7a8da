//! The extension of r2r's node.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use hazcat::limits::DEPTH;
use hazcat::{Record, Tags};
use r2r::{QosProfile, qos::HistoryPolicy};

use crate::{
    Error, PublisherBuilder, Result, RosKind, SubscriberBuilder,
    codec::Typing,
    gateway::{Gateway, ROS_TAG, lock, unique},
    route::Plan,
};

/// Gives an [`r2r::Node`] publishers and subscribers of loans.
///
/// Topics are named and remapped as the node's other topics are. The endpoints need no spinning of
/// the node, and may outlive it. In the ROS graph they belong to a node beside it, whose name ends
/// in `_hazcat`. Problems with ROS peers go to the node's logger, each once.
///
/// Loans pass between the nodes that have the same `$HAZCAT_DIR`, or none.
///
/// The [crate's page](crate) has an example.
pub trait NodeExt: sealed::Sealed {
    /// Settings for a publisher of `T`.
    fn loan_publisher<T: RosKind + ?Sized>(
        &self,
        topic: &str,
        qos: QosProfile,
    ) -> PublisherBuilder<T>;

    /// Settings for a subscriber to `T`.
    fn loan_subscriber<T: RosKind + ?Sized>(
        &self,
        topic: &str,
        qos: QosProfile,
    ) -> SubscriberBuilder<T>;

    /// Settings for a publisher of a record, such as one of `hazcat::ros`, whose type ROS has too.
    fn record_publisher<T: Record>(&self, topic: &str, qos: QosProfile) -> PublisherBuilder<T>;

    /// Settings for a subscriber to such a record.
    fn record_subscriber<T: Record>(&self, topic: &str, qos: QosProfile) -> SubscriberBuilder<T>;
}

mod sealed {
    pub trait Sealed {}

    impl Sealed for r2r::Node {}
}

impl NodeExt for r2r::Node {
    fn loan_publisher<T: RosKind + ?Sized>(
        &self,
        topic: &str,
        qos: QosProfile,
    ) -> PublisherBuilder<T> {
        PublisherBuilder::new(plan(self, topic, qos, T::typing()))
    }

    fn loan_subscriber<T: RosKind + ?Sized>(
        &self,
        topic: &str,
        qos: QosProfile,
    ) -> SubscriberBuilder<T> {
        SubscriberBuilder::new(plan(self, topic, qos, T::typing()))
    }

    fn record_publisher<T: Record>(&self, topic: &str, qos: QosProfile) -> PublisherBuilder<T> {
        PublisherBuilder::new(plan(self, topic, qos, Typing::Hazcat(T::message_type())))
    }

    fn record_subscriber<T: Record>(&self, topic: &str, qos: QosProfile) -> SubscriberBuilder<T> {
        SubscriberBuilder::new(plan(self, topic, qos, Typing::Hazcat(T::message_type())))
    }
}

/// The route for one endpoint of a user's, and the tags with which that alone links to it.
fn plan(node: &r2r::Node, topic: &str, qos: QosProfile, typing: Typing) -> Result<(Plan, Tags)> {
    let ask = |name: r2r::Result<String>| name.map_err(|error| Error::ros("name the node", error));
    let (name, namespace) = (ask(node.name())?, ask(node.namespace())?);
    let gateway = gateway(&name, &namespace, node.logger())?;
    let topic = gateway.ros.resolve(topic, (&name, &namespace))?;
    if qos.history != HistoryPolicy::KeepAll && qos.depth > DEPTH {
        gateway.report(
            &topic,
            format_args!("a depth of {} is cut to {DEPTH}, Hazcat's most", qos.depth),
        );
    }
    let own = format!("{ROS_TAG}-{}", unique());
    let plan = Plan {
        gateway,
        ros_topic: topic.clone(),
        topic,
        typing,
        qos,
        tags: Tags::new().with(ROS_TAG).require(&own),
        period: Duration::ZERO,
    };
    Ok((plan, Tags::new().with(ROS_TAG).with(own)))
}

/// The gateway of the node with this name, which lasts as long as any of its endpoints.
fn gateway(name: &str, namespace: &str, logger: &str) -> Result<Arc<Gateway>> {
    static OPEN: Mutex<BTreeMap<String, Weak<Gateway>>> = Mutex::new(BTreeMap::new());
    let full_name = format!("{}/{name}", namespace.trim_end_matches('/'));
    let mut open = lock(&OPEN);
    open.retain(|_, gateway| gateway.strong_count() > 0);
    if let Some(gateway) = open.get(&full_name).and_then(Weak::upgrade) {
        return Ok(gateway);
    }
    let logger = logger.to_owned();
    let say = move |problem: &str| r2r::log_warn!(&logger, "{problem}");
    // rmw_hazcat has native nodes in its graph, where a name should be there only once.
    let ending = if crate::rcl::is_on_hazcat() { "_loans" } else { "" };
    let gateway = Gateway::open(
        crate::gateway::hazcat_node(&format!("{full_name}{ending}"))?,
        (&format!("{name}_hazcat"), namespace),
        true,
        say,
    )?;
    open.insert(full_name, Arc::downgrade(&gateway));
    Ok(gateway)
}
