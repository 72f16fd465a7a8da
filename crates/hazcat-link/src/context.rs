//! The state that sending to one far machine shares with receiving from it, and reports to the user.

use std::{
    collections::HashMap,
    fmt::Display,
    sync::Arc,
    time::{Duration, Instant},
};

use hazcat::{Node, Selector};

use crate::{
    lane::{CONTROL, Job, Outbox},
    settings::Settings,
    wire::{Frame, Lane},
};

/// The least time between two reports on one name.
const REPORTS: Duration = Duration::from_secs(10);
/// The most names that it reports on in that time.
const REPORTED_NAMES: usize = 64;

/// What a selector wakes a far machine's thread for.
#[derive(Clone, PartialEq)]
pub(crate) enum Key {
    Inbox,
    Graph,
    Topic(Arc<str>),
    /// The mirror of this far server.
    Server(u64),
    /// The client of this local server.
    Client(u64),
}

/// What both directions use.
pub(crate) struct Context {
    pub(crate) settings: Arc<Settings>,
    pub(crate) node: Node,
    /// The far machine's name.
    pub(crate) machine: String,
    pub(crate) selector: Selector<Key>,
    pub(crate) lanes: [Outbox; 2],
    /// When each name was last reported on.
    reported: HashMap<String, Instant>,
    /// Messages of each topic that were not sent, and have yet to be reported.
    skipped: HashMap<String, u64>,
}

impl Context {
    pub(crate) fn new(
        settings: Arc<Settings>,
        node: Node,
        selector: Selector<Key>,
        lanes: [Outbox; 2],
    ) -> Self {
        let (machine, reported, skipped) = <_>::default();
        Self { settings, node, machine, selector, lanes, reported, skipped }
    }

    pub(crate) fn lane(&self, lane: Lane) -> &Outbox {
        &self.lanes[lane as usize]
    }

    pub(crate) fn tell(&self, frame: Frame) {
        self.lane(Lane::Small).push(CONTROL, Job::Frame(frame));
    }

    pub(crate) fn new_node(&self, name: &str, ros_domain: Option<u32>) -> hazcat::Result<Node> {
        let builder =
            Node::builder(name).use_global_settings(false).directory(self.node.directory());
        builder.ros_domain(ros_domain.or(self.node.ros_domain())).build()
    }

    /// Tells the user of a problem with a topic or a service, unless it has just done so. Returns
    /// whether it did.
    fn try_report(&mut self, name: &str, problem: impl Display) -> bool {
        self.reported.retain(|_, when| when.elapsed() < REPORTS);
        let is_due = self.reported.len() < REPORTED_NAMES && !self.reported.contains_key(name);
        if is_due {
            self.reported.insert(name.into(), Instant::now());
            let gap = if name.is_empty() { "" } else { ", " };
            (self.settings.report)(format!("{}{gap}{name}: {problem}", self.machine));
        }
        is_due
    }

    pub(crate) fn report(&mut self, name: &str, problem: impl Display) {
        self.try_report(name, problem);
    }

    pub(crate) fn report_too_large(&mut self, name: &str, len: u64) {
        let cure = "raise --max-size on both machines";
        self.report(name, format_args!("a message of {len} bytes is not sent; {cure}"));
    }

    pub(crate) fn count_skipped(&mut self, topic: &str, count: u64) {
        if count > 0 {
            *self.skipped.entry(topic.into()).or_default() += count;
        }
    }

    pub(crate) fn report_skipped(&mut self) {
        let mut skipped = std::mem::take(&mut self.skipped);
        let cure = "since the network is too slow for all; set a --rate, or send less";
        skipped.retain(|topic, count| {
            !self.try_report(topic, format_args!("{count} messages were skipped, {cure}"))
        });
        self.skipped = skipped;
    }
}
