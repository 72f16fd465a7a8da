//! What happened in an interval: the change in the nodes' own counters, and a sample of latencies.

use std::{
    collections::{BTreeMap, HashMap},
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::Result;
use hazcat::{InfoOnly, Node, Role, Subscriber, Survey, Tags, Untyped, monotonic_now};
use serde::Serialize;

use crate::{
    interrupt::Interrupt,
    output,
    topics::{MONITOR, Peer, Topic, topics},
};

/// A topic's latency is taken at most once in this time, so its publisher seldom has us to wake.
const SLOT: Duration = Duration::from_millis(50);

#[derive(Default, Serialize)]
pub struct Sample {
    pub topics: Vec<TopicSample>,
}

#[derive(Serialize)]
pub struct TopicSample {
    pub topic: String,
    pub latency_s: Latency,
    pub endpoints: Vec<EndpointSample>,
}

/// The time from `publish` until a sleeping subscriber has the message.
#[derive(Serialize)]
pub struct Latency {
    pub p50: Option<f64>,
}

#[derive(Serialize)]
pub struct EndpointSample {
    pub node: String,
    pub answered: bool,
    pub publishes: bool,
    pub domain: String,
    /// `None` until it has answered twice.
    pub rate_hz: Option<f64>,
    pub copies_per_s: Option<f64>,
    pub missed: u64,
    pub pool_used: u64,
    pub pool_size: u64,
    pub holds: usize,
    pub hold_limit: usize,
}

pub struct Sampler {
    node: Node,
    all: bool,
    probes: BTreeMap<String, Probe>,
    /// Each endpoint's messages and copies at the last survey, and when that began.
    before: HashMap<u64, [u64; 2]>,
    surveyed: Instant,
}

struct Probe {
    input: Subscriber<Untyped, InfoOnly>,
    latencies: Vec<Duration>,
}

impl Sampler {
    pub fn new(all: bool) -> Result<Self> {
        let (node, surveyed) = (crate::node("hazcat_top")?, Instant::now());
        let mut new = Self { node, all, probes: BTreeMap::new(), before: HashMap::new(), surveyed };
        new.survey().map(|_| new)
    }

    /// `None` after Ctrl-C.
    pub fn sample(&mut self, interval: Duration, interrupt: &Interrupt) -> Result<Option<Sample>> {
        let end = Instant::now() + interval;
        while Instant::now() < end {
            self.probe(end.min(Instant::now() + SLOT), interrupt)?;
            if interrupt.has_come() {
                return Ok(None);
            }
        }
        self.survey().map(Some)
    }

    /// Times the first message that each topic publishes from now until `end`.
    fn probe(&mut self, end: Instant, interrupt: &Interrupt) -> Result<()> {
        let (start, mut waiting) = (monotonic_now(), self.probes.values_mut().collect::<Vec<_>>());
        while Instant::now() < end && !interrupt.has_come() {
            let ready = interrupt.wait(waiting.iter().map(|it| it.input.as_fd()), Some(end))?;
            let mut ready = ready.into_iter();
            waiting.retain_mut(|probe| {
                match ready.next().filter(|&it| it).map(|_| probe.input.try_recv()) {
                    Some(Ok(Some(message))) if message.header().published() >= start => {
                        probe.latencies.push(message.header().age());
                        false
                    }
                    Some(Err(_)) => false,
                    _ => true,
                }
            });
        }
        Ok(())
    }

    fn survey(&mut self) -> Result<Sample> {
        let seconds = std::mem::replace(&mut self.surveyed, Instant::now()).elapsed().as_secs_f64();
        let survey = crate::topics::survey(&self.node)?;
        let before = std::mem::replace(&mut self.before, counters(&survey));
        let endpoint = |(node, it): Peer<'_>| {
            let rate = |index: usize| {
                let [now, then] = [self.before.get(&it.id)?, before.get(&it.id)?];
                Some(now[index].saturating_sub(then[index]) as f64 / seconds)
            };
            EndpointSample {
                node: node.name.clone(),
                answered: node.answered,
                publishes: it.role == Role::Publisher,
                domain: output::domain(it.domain),
                rate_hz: rate(0),
                copies_per_s: rate(1),
                missed: it.missed.total(),
                pool_used: it.pool_used,
                pool_size: it.pool_size,
                holds: it.holds,
                hold_limit: it.hold_limit,
            }
        };
        let (mut old, mut sample) = (std::mem::take(&mut self.probes), Sample::default());
        for topic in topics(&survey, self.all) {
            let probe = old.remove(topic.name).filter(|_| !topic.publishers.is_empty());
            let mut probe = probe.or_else(|| Probe::new(&self.node, &topic));
            sample.topics.push(TopicSample {
                topic: topic.name.into(),
                latency_s: Latency { p50: probe.as_mut().and_then(Probe::take_median) },
                endpoints: topic.peers().map(endpoint).collect(),
            });
            self.probes.extend(probe.map(|probe| (topic.name.into(), probe)));
        }
        Ok(sample)
    }
}

fn counters(survey: &Survey) -> HashMap<u64, [u64; 2]> {
    let endpoints = survey.nodes.iter().filter(|it| it.answered).flat_map(|it| &it.endpoints);
    endpoints.map(|it| (it.id, [it.messages, it.copies.total()])).collect()
}

impl Probe {
    /// `None` if nobody publishes, or the topic is full. A stopped publisher would hold it up.
    fn new(node: &Node, topic: &Topic<'_>) -> Option<Self> {
        if topic.publishers.is_empty() || topic.publishers.iter().any(|(node, _)| !node.answered) {
            return None;
        }
        let input = node.subscriber(topic.name).info_only().depth(1).skip_history();
        let input = input.tags(Tags::new().with(MONITOR)).build().ok()?;
        Some(Self { input, latencies: Vec::new() })
    }

    fn take_median(&mut self) -> Option<f64> {
        let mut latencies = std::mem::take(&mut self.latencies);
        latencies.sort_unstable();
        latencies.get(latencies.len() / 2).map(Duration::as_secs_f64)
    }
}
