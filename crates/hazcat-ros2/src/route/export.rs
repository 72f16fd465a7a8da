//! From Hazcat to ROS.
//!
//! ROS publishers are always there to be found. The Hazcat subscriber that feeds them is there
//! exactly while a stranger subscribes. So until then nothing is downloaded or serialised, and a
//! Hazcat publisher that sees it can count on being heard.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use hazcat::{Header, Info, InfoOnly, Kind, Role, Subscriber, Tensor, TensorInfo, Untyped};
use hazcat_cdr::Mapping;
use r2r::QosProfile;

use super::{Carrier, Plan, Terms, depth, drain, is_latched};
use crate::{
    Result,
    codec::{Codec, Typing},
    gateway::lock,
    rcl::{self, MessageSupport, Peer, Side},
};

/// The longest wait for DDS to pair with a subscription that it has announced.
const PAIRING: Duration = Duration::from_millis(100);
/// The longest wait, at a publisher's end, for reliable subscriptions to get its last messages.
const LINGER: Duration = Duration::from_secs(1);
/// The least depth of a bridge's queues, so that a burst outlasts the waking of its thread.
const LEAST_DEPTH: usize = 100;

/// What a bridge and its route tell each other.
#[derive(Default)]
pub(crate) struct Sources {
    /// The Hazcat publishers.
    pub(crate) publishers: BTreeMap<u64, Terms>,
    /// Whether the route subscribes to them. It never begins to while there is none, so it can be
    /// ended safely if there is none and this is false.
    pub(crate) is_tapped: bool,
}

/// Which ROS publisher a message goes to. In a bridge, a latched Hazcat publisher has one of its own,
/// so that others do not push its history out. All the rest share `None`.
type Key = Option<u64>;

pub(crate) struct Exporter {
    /// `None` while the ROS type is not known.
    codec: Option<Codec>,
    outlets: BTreeMap<Key, Outlet>,
    /// `None` for the route of one r2r publisher.
    sources: Option<Arc<Mutex<Sources>>>,
    /// Those of each source that has been seen, and of the latest.
    terms: (BTreeMap<u64, Terms>, Terms),
    /// Those of the right type.
    strangers: Vec<Peer>,
    /// Takes the first tensor's info, to learn its data type. Until then a peer's type is a guess.
    scout: Option<Subscriber<Untyped, InfoOnly>>,
    /// With how many of its missed messages have been counted.
    tap: Option<(Subscriber<Untyped>, u64)>,
    buffer: Vec<u8>,
    /// How many strangers are served. SeqCst: who reads a count then finds `tap` linked.
    served: Arc<AtomicUsize>,
    plan: Plan,
}

struct Outlet {
    publisher: rcl::Publisher,
    qos: QosProfile,
    is_used: bool,
    /// How many strangers it has waited to be paired with.
    paired: usize,
}

impl Outlet {
    /// The graph hears of a subscription a moment before the publisher does.
    fn pair(&mut self, strangers: &[Peer], plan: &Plan) -> Result<()> {
        let agrees = |peer: &&Peer| plan.qos_agrees("subscription", &self.qos, &peer.qos);
        let (count, end) = (strangers.iter().filter(agrees).count(), Instant::now() + PAIRING);
        if count > self.paired {
            // It is paired with its neighbours' subscriptions too.
            let mut all = plan.gateway.ros.peers(&plan.ros_topic, Side::Subscriptions)?;
            all.retain(|peer| rcl::qos_conflict(&self.qos, &peer.qos).is_none());
            while all.len() > self.publisher.matched()? && Instant::now() < end {
                thread::sleep(Duration::from_millis(1));
            }
        }
        self.paired = count;
        Ok(())
    }
}

impl Exporter {
    pub(crate) fn new(
        plan: Plan,
        served: Arc<AtomicUsize>,
        sources: Option<Arc<Mutex<Sources>>>,
    ) -> Result<Self> {
        let codec = match &plan.typing {
            Typing::Known(codec) => Some(codec.clone()),
            Typing::Hazcat(known) if *known != Tensor::message_type() => {
                Some(Codec::installed(Mapping::of_hazcat(known)?)?)
            }
            _ => None,
        };
        let (outlets, terms, strangers, scout, tap, buffer) = <_>::default();
        let mut new =
            Self { codec, outlets, sources, terms, strangers, scout, tap, buffer, served, plan };
        if new.codec.is_none() {
            new.scout = Some(new.subscriber().info_only().build()?);
        }
        Ok(new)
    }

    fn depth(&self) -> usize {
        depth(&self.plan.qos).max(if self.sources.is_some() { LEAST_DEPTH } else { 0 })
    }

    fn subscriber(&self) -> hazcat::SubscriberBuilder<Untyped> {
        let Plan { gateway, topic, qos, tags, period, .. } = &self.plan;
        let history = self.terms.0.values().map(|it| it.history).max().unwrap_or(0);
        // Under a rate limit, the newest message is the one to send.
        let depth = if period.is_zero() { self.depth().max(history) } else { 1 };
        let builder = gateway.hazcat.subscriber(topic).tags(tags.clone()).depth(depth);
        let builder = if self.plan.shares_topic() { builder.coexist() } else { builder };
        if is_latched(qos) || self.sources.is_some() { builder } else { builder.skip_history() }
    }

    /// Makes the outlet if there is none yet.
    fn advertise(&mut self, key: Key) -> Result<()> {
        let Some(codec) = self.codec.as_ref().filter(|_| !self.outlets.contains_key(&key)) else {
            return Ok(());
        };
        let Plan { gateway, ros_topic, qos, .. } = &self.plan;
        let qos = match key.and_then(|id| self.terms.0.get(&id)) {
            // DDS keeps as many to send again as it keeps for latecomers.
            Some(it) => qos
                .clone()
                .transient_local()
                .keep_last(it.history.max(depth(qos)))
                .lifespan(it.lifespan),
            None if self.sources.is_some() => qos.clone().keep_last(self.depth()),
            None => qos.clone(),
        };
        let support = MessageSupport::load(codec.ros_type())?;
        let publisher = rcl::Publisher::new(&gateway.ros, ros_topic, support, &qos)?;
        let outlet =
            self.outlets.entry(key).or_insert(Outlet { publisher, qos, is_used: false, paired: 0 });
        outlet.pair(&self.strangers, &self.plan)
    }

    /// The outlet for a publisher's messages, which may come before the bridge has heard of it.
    fn key_of(&mut self, publisher: u64) -> Result<Key> {
        if self.sources.is_none() {
            return Ok(None);
        }
        let (known, latest) = &mut self.terms;
        if let Entry::Vacant(entry) = known.entry(publisher) {
            let survey = self.plan.gateway.hazcat.watch()?.survey()?;
            let mut endpoints = survey.endpoints(&self.plan.topic).map(|(_, it)| it);
            let found = endpoints.find(|it| it.role == Role::Publisher && it.id == publisher);
            // One that has ended already is taken to be like the last.
            *latest = found.map_or(*latest, Terms::of_hazcat);
            entry.insert(*latest);
        }
        Ok((known[&publisher].history > 0).then_some(publisher))
    }

    /// Has an outlet for each source. Returns whether there is any source.
    fn follow_sources(&mut self) -> Result<bool> {
        let Some(sources) = &self.sources else { return self.advertise(None).map(|()| true) };
        let living = lock(sources).publishers.clone();
        let is_gone = |id: &u64| !living.contains_key(id);
        let mut gone = Vec::from_iter(self.terms.0.keys().copied().filter(is_gone));
        if !gone.is_empty() {
            // What they sent before they left. The bridge may also have yet to hear of one.
            let survey = self.plan.gateway.hazcat.watch()?.survey()?;
            gone.retain(|id| !survey.endpoints(&self.plan.topic).any(|(_, it)| it.id == *id));
            drain(self);
        }
        for id in gone {
            self.terms.0.remove(&id);
            self.outlets.remove(&Some(id)).inspect(|outlet| outlet.publisher.linger(LINGER));
        }
        for (&id, &terms) in &living {
            self.terms.0.insert(id, terms);
            self.terms.1 = terms;
            self.advertise((terms.history > 0).then_some(id))?;
        }
        Ok(!living.is_empty())
    }

    /// Says whether it is to subscribe, and returns whether it may.
    fn set_tapped(&self, is_wanted: bool) -> bool {
        self.sources.as_ref().map_or(is_wanted, |sources| {
            let sources = &mut *lock(sources);
            sources.is_tapped = is_wanted && (sources.is_tapped || !sources.publishers.is_empty());
            sources.is_tapped
        })
    }

    /// Stops serving. History that DDS has kept would go stale from now on, so it goes too.
    fn rest(&mut self) -> Result<()> {
        self.served.store(0, SeqCst);
        self.set_tapped(false);
        (self.tap, self.buffer) = (None, Vec::new());
        let stale = self.outlets.extract_if(.., |_, it| it.is_used && is_latched(&it.qos));
        Vec::from_iter(stale.map(|(key, _)| key))
            .into_iter()
            .try_for_each(|key| self.advertise(key))
    }
}

impl Carrier for Exporter {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn follow_graph(&mut self) -> Result<()> {
        let plan = &self.plan;
        self.strangers = plan.gateway.strangers(&plan.ros_topic, Side::Subscriptions)?;
        if self.codec.is_none() {
            self.codec =
                self.strangers.iter().find_map(|peer| plan.typing.with_peer(&peer.ros_type).ok());
        }
        let Some(codec) = &self.codec else { return Ok(()) };
        let refuse =
            |error: &_| plan.report(format_args!("a ROS subscription gets nothing: {error}"));
        self.strangers.retain(|peer| codec.expect(&peer.ros_type).inspect_err(refuse).is_ok());
        let has_sources = self.follow_sources()?;
        for outlet in self.outlets.values_mut() {
            outlet.pair(&self.strangers, &self.plan)?;
        }
        // Between two sources there is no telling what the next will offer.
        let served = match has_sources {
            true => self.outlets.values().map(|outlet| outlet.paired).max().unwrap_or(0),
            false => self.strangers.len(),
        };
        if !self.set_tapped(served > 0) {
            return self.rest();
        }
        if self.tap.is_none() {
            self.tap = Some((self.subscriber().build()?, 0));
        }
        self.served.store(served, SeqCst);
        Ok(())
    }

    fn carry(&mut self) -> Result<Option<bool>> {
        if let Some(scout) = &mut self.scout {
            let Some(first) = scout.try_recv()? else { return Ok(None) };
            let mapping = Mapping::of_tensor(TensorInfo::decode(first.info())?.data_type())?;
            self.scout = None;
            if self.codec.as_ref().is_none_or(|it| it.ros_type() != mapping.ros_type()) {
                // First, since a node cannot have one topic with two types.
                self.outlets.clear();
                self.rest()?;
                self.codec = Some(Codec::Mapped(mapping));
            }
            return self.follow_graph().map(|()| Some(false));
        }
        let Some((tap, counted)) = &mut self.tap else { return Ok(None) };
        let message = tap.try_recv()?;
        let Plan { gateway, ros_topic, period, .. } = &self.plan;
        let is_bridge = self.sources.is_some();
        if is_bridge && period.is_zero() {
            let missed = tap.missed() - std::mem::replace(counted, tap.missed());
            let cause =
                "they expired, or came faster than DDS took them; raise --depth, or set a --rate";
            gateway.count_losses(ros_topic, missed, Some(cause));
        }
        let (Some(message), Some(codec)) = (message, &self.codec) else { return Ok(None) };
        if is_bridge && loses_header(codec, message.header()) {
            let problem = format_args!(
                "{} has no stamp and no frame id, so those are lost; \
                 between Hazcat's machines, `hazcat link` keeps them",
                codec.ros_type()
            );
            gateway.report_first(ros_topic, "header", problem);
        }
        codec.serialize(&message, &mut self.buffer)?;
        let publisher = message.header().publisher();
        // Before DDS takes its time, so that the publisher can have the memory back.
        drop(message);
        let key = self.key_of(publisher)?;
        self.advertise(key)?;
        let Some(outlet) = self.outlets.get_mut(&key) else { return Ok(Some(false)) };
        outlet.is_used = true;
        outlet.publisher.publish(&self.buffer).map(|()| Some(true))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.scout.as_ref().map(AsFd::as_fd).or(self.tap.as_ref().map(|(tap, _)| tap.as_fd()))
    }

    fn finish(mut self) {
        drain(&mut self);
        // Now, so that no publisher takes it for an audience meanwhile.
        self.tap = None;
        self.outlets.values().for_each(|outlet| outlet.publisher.linger(LINGER));
    }
}

/// ROS's numbers and arrays have no header.
fn loses_header(codec: &Codec, header: &Header) -> bool {
    (header.stamp() != 0 || !header.frame_id().is_empty())
        && codec.ros_type().strip_prefix("std_msgs/msg/").is_some_and(|name| name != "Header")
}
