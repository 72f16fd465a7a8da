//! The routes that a bridge runs, kept in step with the Hazcat nodes that need them.

use std::{cell::OnceCell, collections::BTreeMap, sync::Arc};

use hazcat::{EndpointStatus, InfoOnly, MessageType, Role, Subscriber, Survey, Tags, Untyped};

use super::rules::{Direction, Rules, Settings};
use crate::{
    Result,
    codec::Typing,
    gateway::{Gateway, ROS_TAG},
    route::{Audience, Exporter, Importer, Plan, Route},
};

/// A topic, and `In` or `Out`.
type Key = (String, Direction);

pub(super) struct Table {
    lanes: BTreeMap<Key, Lane>,
    gateway: Arc<Gateway>,
    /// For the topics that have other names in ROS, from when there is one.
    renaming: OnceCell<Arc<Gateway>>,
    ros_name: String,
    rules: Rules,
}

/// One topic in one direction, which this bridge carries or is about to.
struct Lane {
    /// With no route if that could not start. It is tried again only when the need changes.
    running: Option<(Need, Option<Route>)>,
    /// Tells other bridges so, lest two carry the same messages. It links with nothing.
    claim: Subscriber<Untyped, InfoOnly>,
}

/// What the Hazcat nodes on a topic call for.
#[derive(PartialEq)]
struct Need {
    message_type: Option<MessageType>,
    is_latched: bool,
}

/// For the endpoints of routes, which so never take each other's messages.
fn route_tags() -> Tags {
    Tags::new().with(ROS_TAG).ignore(ROS_TAG)
}

fn claim_tag(way: Direction) -> &'static str {
    if way == Direction::In { "ros2-bridged-in" } else { "ros2-bridged-out" }
}

impl Need {
    fn of(endpoints: &[&EndpointStatus], way: Direction) -> Option<Self> {
        let role = if way == Direction::In { Role::Subscriber } else { Role::Publisher };
        let tags = route_tags();
        let mut served = endpoints.iter().filter(|it| it.role == role && it.tags.matches(&tags));
        served.clone().next()?;
        let types = endpoints.iter().filter_map(|it| it.message_type.as_ref());
        Some(Self {
            message_type: types.max_by_key(|it| it.schema().is_some()).cloned(),
            is_latched: role == Role::Publisher && served.any(|publisher| publisher.depth > 0),
        })
    }
}

impl Table {
    pub(super) fn new(gateway: Arc<Gateway>, ros_name: String, rules: Rules) -> Self {
        Self { lanes: BTreeMap::new(), gateway, renaming: OnceCell::new(), ros_name, rules }
    }

    /// Returns false if something failed that is worth trying again.
    pub(super) fn follow(&mut self, survey: hazcat::Result<Survey>) -> bool {
        let survey = survey.inspect_err(|error| self.gateway.report("any topic", error));
        let Ok(survey) = survey else { return false };
        let mut is_whole = true;
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        for endpoint in survey.nodes.iter().flat_map(|node| &node.endpoints) {
            topics.entry(&endpoint.topic).or_default().push(endpoint);
        }
        let mut old = std::mem::take(&mut self.lanes);
        for (topic, endpoints) in topics {
            for way in [Direction::In, Direction::Out] {
                let key = (topic.clone(), way);
                if let Some(settings) = self.rules.find(topic, way)
                    && let Some(need) = Need::of(&endpoints, way)
                {
                    match self.tend(old.remove(&key), &key, need, settings, &endpoints) {
                        Ok(lane) => self.lanes.extend(lane.map(|lane| (key, lane))),
                        Err(error) => {
                            self.gateway.report(topic, error);
                            is_whole = false;
                        }
                    }
                }
            }
        }
        is_whole
    }

    /// The lane as it is to be now, if it is this bridge's.
    fn tend(
        &self,
        lane: Option<Lane>,
        key @ (topic, way): &Key,
        need: Need,
        settings: &Settings,
        endpoints: &[&EndpointStatus],
    ) -> Result<Option<Lane>> {
        let ours = lane.as_ref().map(|lane| lane.claim.status().id);
        let claims = endpoints.iter().filter(|it| it.tags.has(claim_tag(*way)));
        let rival = claims.map(|claim| claim.id).filter(|&id| Some(id) != ours).min();
        let (Some(mut lane), Some(ours)) = (lane, ours) else {
            if rival.is_some() {
                self.gateway
                    .report(topic, "another bridge on this machine carries it; this one stands by");
                return Ok(None);
            }
            // The claim is a change, so there will be another survey, which shows any rival's.
            let tags = route_tags().with(claim_tag(*way)).require("ros2-nobody");
            let claim = self.gateway.hazcat.subscriber(topic).info_only().tags(tags).build()?;
            return Ok(Some(Lane { running: None, claim }));
        };
        match (&mut lane.running, rival) {
            // Of two that claimed at once, and have not begun, the one with the higher id gives way.
            (None, Some(rival)) => return Ok((ours < rival).then_some(lane)),
            (Some((old, _)), _) if *old == need => return Ok(Some(lane)),
            // The topic has got its type from this very route's publishers.
            (Some((old @ Need { message_type: None, .. }, Some(_))), _)
                if endpoints
                    .iter()
                    .any(|it| it.role == Role::Publisher && it.tags == route_tags()) =>
            {
                *old = need;
                return Ok(Some(lane));
            }
            _ => lane.running = None,
        }
        let route = self.start(key, &need, settings).inspect_err(|error| {
            let cure = "to give a struct a ROS type, make it a record, or publish it from an r2r node with `Convert`";
            let is_struct = need
                .message_type
                .as_ref()
                .is_some_and(|known| known.element_layout().contains('{'));
            let cure = if is_struct { format!("; {cure}") } else { String::new() };
            self.gateway.report(topic, format_args!("it is not bridged: {error}{cure}"));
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

    fn start(&self, (topic, way): &Key, need: &Need, settings: &Settings) -> Result<Route> {
        let qos = settings.qos.clone();
        let ros_topic = self.gateway.ros.resolve(topic, (&self.ros_name, "/"))?;
        let plan = Plan {
            gateway: if ros_topic == *topic { self.gateway.clone() } else { self.renaming()? },
            topic: topic.clone(),
            ros_topic,
            typing: need.message_type.clone().map_or(Typing::Open, Typing::Hazcat),
            qos: if need.is_latched { qos.transient_local() } else { qos },
            tags: route_tags(),
            period: settings.period,
        };
        match way {
            Direction::In => {
                Route::start(plan, |plan, bell| Ok(Importer::new(plan, Audience::All, bell)))
            }
            _ => Route::start(plan, |plan, _| Exporter::new(plan, Arc::default())),
        }
    }
}
