//! Tells one machine of this one's endpoints, and sends it the topics that it wants.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use hazcat::{
    __internal::marks::{CARRIER, LINKED},
    Loan, Subscriber, Tags, Untyped, monotonic_now,
};

use crate::{
    context::{Context, Key},
    graph::{Endpoints, Graph},
    lane::{CONTROL, Job},
    settings::Direction,
    wire::{Endpoint, Frame, Lane, Role, Target},
};

/// Enough to ride out a burst. A publisher keeps as many messages while a link is stopped.
const DEPTH: usize = 256;
/// Room for all that may wait in a lane.
const HOLDS: usize = 16_384;

/// The tags of the endpoints through which a link takes part for a far machine.
pub(crate) fn carrier_tags() -> Tags {
    Tags::new().with(LINKED).with(CARRIER).ignore(LINKED)
}

#[derive(Default)]
pub(crate) struct Export {
    /// What the far machine has been told.
    announced: Endpoints,
    attributes: HashMap<u64, BTreeMap<String, String>>,
    /// Publishers that have left, whose last messages may have yet to be taken.
    leaving: Vec<u64>,
    topics: HashMap<Arc<str>, Topic>,
    publishers: HashMap<u64, Outgoing>,
}

/// A topic that the far machine wants.
struct Topic {
    subscriber: Subscriber<Untyped>,
    /// When it was asked for, on the clock of headers.
    since: Duration,
    period: Duration,
    /// How many of the subscriber's misses have been reported.
    missed: u64,
}

/// A publisher whose messages cross.
struct Outgoing {
    endpoint: Arc<Endpoint>,
    /// The lanes that have been opened for it. It uses the last, so that its order is kept.
    lanes: Vec<Lane>,
    behind_until: Option<Instant>,
    /// For a rate limit: when its next message may go, and the newest that waits for that.
    due: Instant,
    held: Option<(Target, Loan<Untyped>)>,
}

impl Export {
    pub(crate) fn announced(&self, id: u64) -> Option<&Endpoint> {
        self.announced.get(&id).map(|it| &**it)
    }

    /// Tells the far machine what has changed here.
    pub(crate) fn announce(&mut self, graph: &mut Graph, context: &Context) {
        let now = graph.endpoints(&context.settings);
        let is_gone = |id: &u64| !now.contains_key(id);
        for (id, gone) in Vec::from_iter(self.announced.extract_if(.., |id, _| is_gone(id))) {
            if self.topics.contains_key(&*gone.name) && matches!(gone.role, Role::Publisher { .. })
            {
                self.leaving.push(id);
                self.publishers.entry(id).or_insert_with(|| Outgoing::new(gone));
            } else {
                context.tell(Frame::Withdraw { endpoint: id });
            }
        }
        let mut grown = HashSet::new();
        for new in now.values().filter(|it| !self.announced.contains_key(&it.id)) {
            context.tell(Frame::Announce(Box::new((**new).clone())));
            grown.insert(new.node.id);
        }
        let nodes = HashSet::<u64>::from_iter(now.values().map(|it| it.node.id));
        // The far machine has a node only while that has endpoints, so it may have just made it anew.
        self.attributes.retain(|node, _| nodes.contains(node) && !grown.contains(node));
        for node in nodes {
            let attributes = graph.attributes(node).cloned().unwrap_or_default();
            if *self.attributes.entry(node).or_default() != attributes {
                context.tell(Frame::NodeAttributes { node, attributes: attributes.clone() });
                self.attributes.insert(node, attributes);
            }
        }
        self.announced = now;
    }

    /// Subscribes to exactly these topics, as far as they may cross. Each has its period there.
    pub(crate) fn follow(&mut self, wanted: &HashMap<&str, Duration>, context: &mut Context) {
        self.topics.retain(|name, _| wanted.contains_key(&**name));
        for (&name, &theirs) in wanted {
            let Some(ours) = (context.settings.rule)(name, Direction::Export) else { continue };
            let period = ours.max(theirs);
            if let Some(topic) = self.topics.get_mut(name) {
                topic.period = period;
                continue;
            }
            let (name, since) = (Arc::<str>::from(name), monotonic_now());
            let builder = context.node.subscriber(&name).tags(carrier_tags()).depth(DEPTH);
            let made = builder.hold_limit(HOLDS).link_timeout(Duration::ZERO).build();
            let made = made.and_then(|mut subscriber| {
                context.selector.add(Key::Topic(name.clone()), &mut subscriber).map(|()| subscriber)
            });
            match made {
                Ok(subscriber) => {
                    _ = self.topics.insert(name, Topic { subscriber, since, period, missed: 0 })
                }
                Err(error) => context.report(&name, format_args!("cannot send it: {error}")),
            }
        }
        let is_unwanted = |it: &Outgoing| !self.topics.contains_key(&*it.endpoint.name);
        for (id, outgoing) in self.publishers.extract_if(|_, it| is_unwanted(it)) {
            outgoing.lanes.iter().for_each(|&lane| {
                context.lane(lane).push(id, Job::Frame(Frame::Close { publisher: id }));
            });
        }
    }

    /// Moves a topic's messages into the lanes. Returns false if it could not take them.
    pub(crate) fn take(&mut self, name: &str, graph: &mut Graph, context: &mut Context) -> bool {
        for _ in 0..DEPTH {
            let Some(topic) = self.topics.get_mut(name) else { break };
            let (found, missed) = (topic.subscriber.try_recv(), topic.subscriber.missed());
            context.count_skipped(name, missed - std::mem::replace(&mut topic.missed, missed));
            let (since, period) = (topic.since, topic.period);
            match found {
                Ok(Some(message)) => self.forward(message, (name, since, period), graph, context),
                Ok(None) => break,
                Err(error) => {
                    context.report(name, format_args!("cannot send a message: {error}"));
                    return false;
                }
            }
        }
        true
    }

    fn forward(
        &mut self,
        message: Loan<Untyped>,
        (topic, since, period): (&str, Duration, Duration),
        graph: &mut Graph,
        context: &mut Context,
    ) {
        let (header, id) = (message.header(), message.header().publisher());
        let is_known =
            |this: &Self| this.publishers.contains_key(&id) || this.announced.contains_key(&id);
        if !is_known(self) && graph.catch_up().unwrap_or(false) {
            self.announce(graph, context);
        }
        if !self.publishers.contains_key(&id) {
            let unseen = || graph.sender_of(&message, topic).map(Arc::new);
            let Some(endpoint) = self.announced.get(&id).cloned().or_else(unseen) else { return };
            self.publishers.insert(id, Outgoing::new(endpoint));
        }
        if message.len() > context.settings.max_size {
            return context.report_too_large(topic, message.len() as u64);
        }
        let is_history = header.published() < since;
        let target = Target::Topic { publisher: id, sequence: header.sequence(), is_history };
        let Some(outgoing) = self.publishers.get_mut(&id) else { return };
        if period.is_zero() || is_history {
            outgoing.send(target, message, context);
        } else {
            outgoing.held = Some((target, message));
            outgoing.release(period, Instant::now(), context);
        }
    }

    /// Sends what a rate limit has held back, and returns when to do so again.
    pub(crate) fn release(&mut self, context: &mut Context) -> Option<Instant> {
        let now = Instant::now();
        let waiting = self.publishers.values_mut().filter(|it| it.held.is_some());
        let release = |it: &mut Outgoing| {
            it.release(self.topics.get(&*it.endpoint.name)?.period, now, context);
            it.held.as_ref().map(|_| it.due)
        };
        waiting.filter_map(release).min()
    }

    /// Sends the last messages of publishers that have left, and then says that they have.
    pub(crate) fn see_off(&mut self, graph: &mut Graph, context: &mut Context, has_looked: bool) {
        // Those that were never announced have left by the next look at the graph, or are in it.
        let unannounced =
            self.publishers.keys().filter(|id| has_looked && !self.announced.contains_key(id));
        let mut leaving = Vec::from_iter(unannounced.copied());
        leaving.append(&mut self.leaving);
        leaving.sort_unstable();
        leaving.dedup();
        for id in leaving {
            if let Some(endpoint) = self.publishers.get(&id).map(|it| it.endpoint.clone()) {
                self.take(&endpoint.name, graph, context);
            }
            let mut outgoing = self.publishers.remove(&id);
            if let Some(outgoing) = &mut outgoing
                && let Some((target, last)) = outgoing.held.take()
            {
                outgoing.send(target, last, context);
            }
            for &lane in outgoing.iter().flat_map(|it| &it.lanes) {
                context.lane(lane).push(id, Job::Frame(Frame::Close { publisher: id }));
            }
            if !self.announced.contains_key(&id) {
                context
                    .lane(Lane::Small)
                    .push(CONTROL, Job::Frame(Frame::Withdraw { endpoint: id }));
            }
        }
    }
}

impl Outgoing {
    fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, lanes: Vec::new(), behind_until: None, due: Instant::now(), held: None }
    }

    fn release(&mut self, period: Duration, now: Instant, context: &mut Context) {
        if let Some((target, message)) = self.held.take_if(|_| self.due <= now) {
            // From when it was due, so that the time taken to wake does not lower the rate.
            self.due = if now < self.due + period / 2 { self.due + period } else { now + period };
            self.send(target, message, context);
        }
    }

    fn send(&mut self, target: Target, message: Loan<Untyped>, context: &mut Context) {
        let id = self.endpoint.id;
        let lane = if self.lanes.contains(&Lane::Bulk) { Lane::Bulk } else { Lane::of(&message) };
        if !self.lanes.contains(&lane) {
            if !self.lanes.is_empty() {
                context.lane(Lane::Small).push(id, Job::Frame(Frame::Moved { publisher: id }));
                context.lane(lane).push(id, Job::Frame(Frame::AwaitMove { publisher: id }));
            }
            self.lanes.push(lane);
            context
                .lane(lane)
                .push(id, Job::Frame(Frame::Open(Box::new((*self.endpoint).clone()))));
        }
        let keep = match self.endpoint.role {
            Role::Publisher { history, .. } => (history as usize).max(1),
            _ => 1,
        };
        let job = (id, Job::Message(target, message));
        let dropped = context.lane(lane).offer(job, keep, &mut self.behind_until);
        context.count_skipped(&self.endpoint.name, dropped);
    }
}
