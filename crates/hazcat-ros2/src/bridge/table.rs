//! The routes that a bridge runs, kept in step with the nodes that need them.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use hazcat::{
    __internal::marks::{BRIDGED, OFFERED},
    EndpointStatus, InfoOnly, MessageType, Role, Subscriber, Survey, Tags, Untyped,
};
use hazcat_cdr::serialized_type;

use super::rules::{Direction, Rules, Settings, Sort};
use crate::{
    Result,
    codec::Typing,
    gateway::{Gateway, ROS_TAG, lock},
    rcl::Side,
    route::{Audience, Exporter, Importer, Plan, Route, Sources, Terms, service},
};

/// The name of every bridge's Hazcat node.
pub(super) const NODE: &str = "hazcat_ros2";

/// A name in Hazcat, and `In` or `Out`.
type Key = (Sort, String, Direction);
/// An endpoint that links with nothing, and is there only to be seen.
type Sign = Subscriber<Untyped, InfoOnly>;
type Endpoints<'a> = BTreeMap<&'a str, Vec<&'a EndpointStatus>>;

pub(super) struct Table {
    lanes: BTreeMap<Key, Lane>,
    /// For each ROS topic that would be carried in if a node subscribed, so that tools can find it.
    offers: BTreeMap<(String, String), Sign>,
    gateway: Arc<Gateway>,
    /// For the topics that have other names in ROS, from when there is one.
    renaming: OnceCell<Arc<Gateway>>,
    ros_name: String,
    namespace: String,
    rules: Rules,
}

/// One topic or service in one direction, which this bridge carries or is about to.
struct Lane {
    /// With no route if that could not start. It is tried again only when the type changes.
    running: Option<(Need, Option<Route>)>,
    /// The type that a route which began without one has given its topic.
    adopted: Need,
    sources: Arc<Mutex<Sources>>,
    /// Tells other bridges so, lest two carry the same messages.
    claim: Sign,
}

/// The Hazcat type of a topic, if it has one yet, or of a service's requests.
type Need = Option<MessageType>;

/// For the endpoints of routes, which so never take each other's messages.
fn route_tags() -> Tags {
    Tags::new().with(ROS_TAG).ignore(ROS_TAG)
}

fn sign_tags() -> Tags {
    route_tags().require("ros2-nobody")
}

/// The topic and the tag of a lane's claim.
fn claim_of((sort, name, way): &Key) -> (String, &'static str) {
    let topic = if *sort == Sort::Topic { name.clone() } else { format!("{name}/_bridged") };
    (topic, BRIDGED[usize::from(*way != Direction::In)])
}

/// Those that a route serves.
fn served<'a>(endpoints: &[&'a EndpointStatus], role: Role) -> Vec<&'a EndpointStatus> {
    let tags = route_tags();
    endpoints.iter().copied().filter(|it| it.role == role && it.tags.matches(&tags)).collect()
}

impl Table {
    pub(super) fn new(gateway: Arc<Gateway>, ros_name: String, rules: Rules) -> Result<Self> {
        let namespace = gateway.ros.namespace_of(&ros_name)?;
        let (lanes, offers, renaming) = <_>::default();
        Ok(Self { lanes, offers, gateway, renaming, ros_name, namespace, rules })
    }

    /// Ends every route, and returns how many messages of each topic were lost.
    pub(super) fn end(mut self) -> BTreeMap<String, u64> {
        self.lanes.clear();
        let gateways = [&self.gateway].into_iter().chain(self.renaming.get());
        gateways.flat_map(|gateway| std::mem::take(&mut *lock(&gateway.losses))).collect()
    }

    /// Returns false if something failed that is worth trying again.
    pub(super) fn follow(&mut self, survey: hazcat::Result<Survey>) -> bool {
        let followed = survey.map_err(Into::into).and_then(|survey| self.try_follow(&survey));
        followed.inspect_err(|error| self.gateway.report("any topic", error)).unwrap_or(false)
    }

    fn try_follow(&mut self, survey: &Survey) -> Result<bool> {
        let mut topics = Endpoints::new();
        for endpoint in survey.nodes.iter().flat_map(|node| &node.endpoints) {
            topics.entry(&endpoint.topic).or_default().push(endpoint);
        }
        let mut needs = self.topic_needs(&topics);
        needs.extend(self.service_needs(survey)?);
        self.lanes.retain(|key, _| needs.contains_key(key));
        let mut is_whole = true;
        for (key, need) in needs {
            let lane = self.lanes.remove(&key);
            match self.tend(lane, &key, need, &topics) {
                Ok(lane) => self.lanes.extend(lane.map(|lane| (key, lane))),
                Err(error) => {
                    self.gateway.report(&key.1, error);
                    is_whole = false;
                }
            }
        }
        self.offer().map(|()| is_whole)
    }

    fn topic_needs(&self, topics: &Endpoints<'_>) -> BTreeMap<Key, Need> {
        let mut needs = BTreeMap::new();
        for (&topic, endpoints) in topics {
            let types = endpoints.iter().filter_map(|it| it.message_type.as_ref());
            let need = types.max_by_key(|it| it.schema().is_some()).cloned();
            let key = |way| (Sort::Topic, topic.to_owned(), way);
            let is_ruled = |way| self.rules.find(Sort::Topic, topic, way).is_some();
            if is_ruled(Direction::In) && !served(endpoints, Role::Subscriber).is_empty() {
                needs.insert(key(Direction::In), need.clone());
            }
            let (publishers, lane) =
                (served(endpoints, Role::Publisher), self.lanes.get(&key(Direction::Out)));
            // A publisher that comes next may see the route's subscriber, and count on it at once.
            let is_tapped = lane.is_some_and(|lane| lane.follow_sources(&publishers));
            if is_ruled(Direction::Out) && !publishers.is_empty() {
                needs.insert(key(Direction::Out), need);
            } else if let Some((need, _)) =
                lane.and_then(|it| it.running.as_ref()).filter(|_| is_tapped)
            {
                needs.insert(key(Direction::Out), need.clone());
            }
        }
        needs
    }

    fn service_needs(&self, survey: &Survey) -> Result<BTreeMap<Key, Need>> {
        let natives = survey.nodes.iter().filter(|node| node.name.trim_start_matches('/') != NODE);
        let servers = natives.flat_map(|node| &node.endpoints).filter(|it| it.is_server());
        let servers = BTreeMap::from_iter(
            servers.filter_map(|it| Some((it.service()?, it.message_type.clone()))),
        );
        let mut needs = BTreeMap::new();
        for (name, ros_type) in self.gateway.ros.names(true)? {
            let is_ruled = self.rules.find(Sort::Service, &name, Direction::In).is_some();
            if is_ruled && !servers.contains_key(&*name) && self.gateway.ros.has_server(&name)? {
                let request = serialized_type(&format!("{ros_type}_Request"));
                needs.insert((Sort::Service, name, Direction::In), Some(request));
            }
        }
        for (name, request) in servers {
            if self.rules.find(Sort::Service, name, Direction::Out).is_some() {
                needs.insert((Sort::Service, name.into(), Direction::Out), request);
            }
        }
        Ok(needs)
    }

    /// Shows the ROS topics that fit a rule to Hazcat's tools.
    fn offer(&mut self) -> Result<()> {
        let mut offered = BTreeSet::new();
        for (ros_topic, ros_type) in self.gateway.ros.names(false)? {
            let within = ros_topic.strip_prefix(&self.namespace).filter(|it| it.starts_with('/'));
            for topic in within.into_iter().chain([&*ros_topic]) {
                if let Some(settings) = self.rules.find(Sort::Topic, topic, Direction::In)
                    && self.ros_topic(topic, settings).is_ok_and(|it| it == ros_topic)
                    && !self.gateway.strangers(&ros_topic, Side::Publishers)?.is_empty()
                {
                    offered.insert((topic.to_owned(), ros_type.clone()));
                }
            }
        }
        self.offers.retain(|key, _| offered.remove(key));
        for (topic, ros_type) in offered {
            let sign = self.gateway.hazcat.subscriber(&topic).info_only().tags(sign_tags());
            match sign.attribute(OFFERED, &ros_type).build() {
                Ok(sign) => _ = self.offers.insert((topic, ros_type), sign),
                Err(error) => self.gateway.report(&topic, error),
            }
        }
        Ok(())
    }

    /// The lane as it is to be now, if it is this bridge's.
    fn tend(
        &self,
        lane: Option<Lane>,
        key: &Key,
        need: Need,
        topics: &Endpoints<'_>,
    ) -> Result<Option<Lane>> {
        let ((sort, name, _), (topic, tag)) = (key, claim_of(key));
        let endpoints = topics.get(&*topic).map_or(&[][..], Vec::as_slice);
        let ours = lane.as_ref().map(|lane| lane.claim.status().id);
        let claims = endpoints.iter().filter(|it| it.tags.has(tag));
        let rival = claims.map(|claim| claim.id).filter(|&id| Some(id) != ours).min();
        let (Some(mut lane), Some(ours)) = (lane, ours) else {
            if rival.is_some() {
                self.gateway
                    .report(name, "another bridge on this machine carries it; this one stands by");
                return Ok(None);
            }
            // The claim is a change, so there will be another survey, which shows any rival's.
            let claim = self.gateway.hazcat.subscriber(&topic).info_only();
            let claim = claim.tags(sign_tags().with(tag)).build()?;
            return Ok(Some(Lane { running: None, adopted: None, sources: Arc::default(), claim }));
        };
        let is_importing =
            |it: &&EndpointStatus| it.role == Role::Publisher && it.tags == route_tags();
        match (&lane.running, rival) {
            // Of two that claimed at once, and have not begun, the one with the higher id gives way.
            (None, Some(rival)) => return Ok((ours < rival).then_some(lane)),
            (Some((old, _)), _) if *old == need => return Ok(Some(lane)),
            // The topic has got its type from this very route's publishers.
            (Some((None, Some(_))), _)
                if need == lane.adopted || endpoints.iter().any(is_importing) =>
            {
                return Ok(Some(Lane { adopted: need, ..lane }));
            }
            _ => lane.running = None,
        }
        lock(&lane.sources).is_tapped = false;
        let route = self.start(key, &need, &lane.sources).inspect_err(|error| {
            lock(&lane.sources).is_tapped = false;
            let cure = "to give a struct a ROS type, make it a record, or publish it from an r2r node with `Convert`";
            let is_struct = need.as_ref().is_some_and(|known| known.element_layout().contains('{'));
            let cure = if is_struct && *sort == Sort::Topic { format!("; {cure}") } else { String::new() };
            self.gateway.report(name, format_args!("it is not bridged: {error}{cure}"));
        });
        lane.running = Some((need, route.ok()));
        Ok(Some(lane))
    }

    fn renaming(&self) -> Result<Arc<Gateway>> {
        if let Some(gateway) = self.renaming.get() {
            return Ok(gateway.clone());
        }
        let name = format!("{}_renaming", self.ros_name);
        let gateway = Gateway::open(self.gateway.hazcat.clone(), (&name, "/"), false, super::say)?;
        Ok(self.renaming.get_or_init(|| gateway).clone())
    }

    fn ros_topic(&self, topic: &str, settings: &Settings) -> Result<String> {
        let name = if settings.is_relative { &topic[1..] } else { topic };
        self.gateway.ros.resolve(name, (&self.ros_name, &self.namespace))
    }

    fn start(
        &self,
        (sort, name, way): &Key,
        need: &Need,
        sources: &Arc<Mutex<Sources>>,
    ) -> Result<Route> {
        let settings = self.rules.find(*sort, name, *way).expect("only a rule makes a need");
        let ros_topic =
            if *sort == Sort::Topic { self.ros_topic(name, settings)? } else { name.clone() };
        let plan = Plan {
            gateway: if ros_topic == *name { self.gateway.clone() } else { self.renaming()? },
            topic: name.clone(),
            ros_topic,
            typing: need.clone().map_or(Typing::Open, Typing::Hazcat),
            qos: settings.qos.clone(),
            tags: route_tags(),
            period: settings.period,
        };
        match (sort, way) {
            (Sort::Topic, Direction::In) => {
                Route::start(plan, |plan, bell| Ok(Importer::new(plan, Audience::All, bell)))
            }
            (Sort::Topic, _) => Route::start(plan, |plan, _| {
                Exporter::new(plan, Arc::default(), Some(sources.clone()))
            }),
            (Sort::Service, Direction::In) => Route::start(plan, service::Importer::new),
            (Sort::Service, _) => Route::start(plan, service::Exporter::new),
        }
    }
}

impl Lane {
    /// Tells its route of the topic's publishers, and returns whether that subscribes to them.
    fn follow_sources(&self, publishers: &[&EndpointStatus]) -> bool {
        let publishers = publishers.iter().map(|it| (it.id, Terms::of_hazcat(it))).collect();
        let sources = &mut *lock(&self.sources);
        if std::mem::replace(&mut sources.publishers, publishers) != sources.publishers
            && let Some((_, Some(route))) = &self.running
        {
            route.wake();
        }
        sources.is_tapped
    }
}
