//! Quality of service: ROS's profiles, and the attributes by which Hazcat matches them.

pub(crate) mod compatible;

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use hazcat::limits;

use crate::{
    error::{Result, invalid},
    ros::{
        rmw_qos_durability_policy_e as Durability, rmw_qos_history_policy_e as History,
        rmw_qos_liveliness_policy_e as Liveliness, rmw_qos_policy_kind_e as Policy,
        rmw_qos_profile_t, rmw_qos_reliability_policy_e as Reliability, rmw_time_t,
    },
};

pub(crate) const NEVER: Duration = Duration::from_nanos(i64::MAX as u64);
/// A duration that stands for the best that peers allow. Humble has no such value.
const BEST: Duration = Duration::from_nanos(i64::MAX as u64 - 1);
const DEFAULT_DEPTH: usize = 10;

const KEEPS_ALL: &str = "ros.keep_all";
const DEPTH: &str = "ros.depth";
const RELIABLE: &str = "ros.reliable";
const DURABLE: &str = "ros.transient_local";
const MANUAL: &str = "ros.manual_liveliness";
const DEADLINE: &str = "ros.deadline_ns";
/// Hazcat's own, so that a lifespan holds between ROS nodes and native ones too.
const LIFESPAN: &str = hazcat::__internal::marks::LIFESPAN;
const LEASE: &str = "ros.lease_ns";

/// A profile in which nothing is left to the middleware.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Qos {
    pub(crate) keeps_all: bool,
    pub(crate) depth: usize,
    pub(crate) is_reliable: bool,
    pub(crate) is_durable: bool,
    /// Whether only publishing and asserting show that a publisher is alive.
    pub(crate) is_manual: bool,
    pub(crate) deadline: Duration,
    pub(crate) lifespan: Duration,
    pub(crate) lease: Duration,
    avoids_conventions: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Publisher,
    Subscription,
    Service,
}

/// What a profile says of a policy that is on or off.
#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Is(bool),
    Default,
    Best,
    Unknown,
}

/// Reliability, durability and manual liveliness.
fn choices(profile: &rmw_qos_profile_t) -> [Choice; 3] {
    [
        match profile.reliability {
            Reliability::RMW_QOS_POLICY_RELIABILITY_RELIABLE => Choice::Is(true),
            Reliability::RMW_QOS_POLICY_RELIABILITY_BEST_EFFORT => Choice::Is(false),
            Reliability::RMW_QOS_POLICY_RELIABILITY_SYSTEM_DEFAULT => Choice::Default,
            #[cfg(not(ros = "humble"))]
            Reliability::RMW_QOS_POLICY_RELIABILITY_BEST_AVAILABLE => Choice::Best,
            _ => Choice::Unknown,
        },
        match profile.durability {
            Durability::RMW_QOS_POLICY_DURABILITY_TRANSIENT_LOCAL => Choice::Is(true),
            Durability::RMW_QOS_POLICY_DURABILITY_VOLATILE => Choice::Is(false),
            Durability::RMW_QOS_POLICY_DURABILITY_SYSTEM_DEFAULT => Choice::Default,
            #[cfg(not(ros = "humble"))]
            Durability::RMW_QOS_POLICY_DURABILITY_BEST_AVAILABLE => Choice::Best,
            _ => Choice::Unknown,
        },
        match profile.liveliness {
            Liveliness::RMW_QOS_POLICY_LIVELINESS_MANUAL_BY_TOPIC => Choice::Is(true),
            Liveliness::RMW_QOS_POLICY_LIVELINESS_AUTOMATIC => Choice::Is(false),
            Liveliness::RMW_QOS_POLICY_LIVELINESS_SYSTEM_DEFAULT => Choice::Default,
            #[cfg(not(ros = "humble"))]
            Liveliness::RMW_QOS_POLICY_LIVELINESS_BEST_AVAILABLE => Choice::Best,
            _ => Choice::Unknown,
        },
    ]
}

/// ROS's time as a duration, at most [`NEVER`].
pub(crate) fn duration(time: rmw_time_t) -> Duration {
    Duration::from_secs(time.sec).saturating_add(Duration::from_nanos(time.nsec)).min(NEVER)
}

/// In a profile, zero is the default, which is never.
fn period(time: rmw_time_t) -> Duration {
    Some(duration(time)).filter(|it| !it.is_zero()).unwrap_or(NEVER)
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

impl Qos {
    /// `peers` gives the profiles on the topic's other side. It is asked only if the profile wants
    /// the best available, which is then chosen by the rules in `rmw/qos_profiles.h`.
    pub(crate) fn new(
        profile: &rmw_qos_profile_t,
        side: Side,
        peers: impl FnOnce() -> Result<Vec<Self>>,
    ) -> Result<Self> {
        let keeps_all = profile.history == History::RMW_QOS_POLICY_HISTORY_KEEP_ALL;
        let others = [
            History::RMW_QOS_POLICY_HISTORY_KEEP_LAST,
            History::RMW_QOS_POLICY_HISTORY_SYSTEM_DEFAULT,
        ];
        let all @ [reliability, durability, liveliness] = choices(profile);
        if all.contains(&Choice::Unknown) || !(keeps_all || others.contains(&profile.history)) {
            return Err(invalid("the QoS has a policy that is unknown; give each a value"));
        }
        let times @ [deadline, lease] =
            [profile.deadline, profile.liveliness_lease_duration].map(period);
        let wants_best = all.contains(&Choice::Best) || times.contains(&BEST);
        let peers = if wants_best { peers()? } else { Vec::new() };
        let choose = |choice, default, best| match choice {
            Choice::Is(chosen) => chosen,
            Choice::Best => best,
            _ => default,
        };
        let all_offer = |has: fn(&Self) -> bool| side == Side::Publisher || peers.iter().all(has);
        let best_time = |chosen, of: fn(&Self) -> Duration| match side {
            _ if chosen != BEST => chosen,
            Side::Subscription => peers.iter().map(of).max().unwrap_or(NEVER),
            _ => peers.iter().map(of).min().unwrap_or(NEVER),
        };
        let is_manual_best = match side {
            Side::Subscription => !peers.is_empty() && all_offer(|it| it.is_manual),
            _ => peers.iter().any(|it| it.is_manual),
        };
        Ok(Self {
            keeps_all,
            depth: match profile.depth {
                _ if keeps_all => limits::DEPTH,
                0 => DEFAULT_DEPTH,
                depth => depth.min(limits::DEPTH),
            },
            // As in DDS, a subscription's default is the one that matches every publisher.
            is_reliable: choose(
                reliability,
                side != Side::Subscription,
                all_offer(|it| it.is_reliable),
            ),
            is_durable: choose(
                durability,
                false,
                side != Side::Service && all_offer(|it| it.is_durable),
            ),
            is_manual: choose(liveliness, false, is_manual_best),
            deadline: best_time(deadline, |it| it.deadline),
            lifespan: period(profile.lifespan),
            lease: best_time(lease, |it| it.lease),
            avoids_conventions: profile.avoid_ros_namespace_conventions,
        })
    }

    /// That of an endpoint with these attributes. A native one has none, and counts as reliable.
    pub(crate) fn of_peer(attributes: &BTreeMap<String, String>) -> Self {
        let number = |key| attributes.get(key).and_then(|value| value.parse::<u64>().ok());
        let time =
            |key| number(key).filter(|&it| it > 0).map_or(NEVER, Duration::from_nanos).min(NEVER);
        Self {
            keeps_all: number(KEEPS_ALL) == Some(1),
            depth: number(DEPTH).unwrap_or(0) as usize,
            is_reliable: number(RELIABLE) != Some(0),
            is_durable: number(DURABLE) == Some(1),
            is_manual: number(MANUAL) == Some(1),
            deadline: time(DEADLINE),
            lifespan: time(LIFESPAN),
            lease: time(LEASE),
            avoids_conventions: false,
        }
    }

    pub(crate) fn attributes(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        let lifespan = (self.lifespan < NEVER).then(|| (LIFESPAN, nanoseconds(self.lifespan)));
        [
            (KEEPS_ALL, self.keeps_all.into()),
            (DEPTH, self.depth as u64),
            (RELIABLE, self.is_reliable.into()),
            (DURABLE, self.is_durable.into()),
            (MANUAL, self.is_manual.into()),
            (DEADLINE, nanoseconds(self.deadline)),
            (LEASE, nanoseconds(self.lease)),
        ]
        .into_iter()
        .chain(lifespan)
    }

    /// What a subscription with this profile needs its publishers to offer.
    pub(crate) fn requirements(&self) -> [(&'static str, RangeInclusive<u64>); 5] {
        [
            (RELIABLE, self.is_reliable.into()..=1),
            (DURABLE, self.is_durable.into()..=1),
            (DEADLINE, 0..=nanoseconds(self.deadline)),
            (MANUAL, self.is_manual.into()..=1),
            (LEASE, 0..=nanoseconds(self.lease)),
        ]
    }

    /// Whether a publisher waits for a subscription rather than overtake it, if both say so.
    pub(crate) fn is_lossless(&self) -> bool {
        self.keeps_all && self.is_reliable
    }

    /// Whether such a publisher can stop being alive while its process runs.
    pub(crate) fn must_assert(&self) -> bool {
        self.is_manual && self.lease < NEVER
    }

    pub(crate) fn profile(&self) -> rmw_qos_profile_t {
        let time = |it: Duration| rmw_time_t { sec: it.as_secs(), nsec: it.subsec_nanos().into() };
        rmw_qos_profile_t {
            history: match self.keeps_all {
                true => History::RMW_QOS_POLICY_HISTORY_KEEP_ALL,
                false => History::RMW_QOS_POLICY_HISTORY_KEEP_LAST,
            },
            depth: self.depth,
            reliability: match self.is_reliable {
                true => Reliability::RMW_QOS_POLICY_RELIABILITY_RELIABLE,
                false => Reliability::RMW_QOS_POLICY_RELIABILITY_BEST_EFFORT,
            },
            durability: match self.is_durable {
                true => Durability::RMW_QOS_POLICY_DURABILITY_TRANSIENT_LOCAL,
                false => Durability::RMW_QOS_POLICY_DURABILITY_VOLATILE,
            },
            deadline: time(self.deadline),
            lifespan: time(self.lifespan),
            liveliness: match self.is_manual {
                true => Liveliness::RMW_QOS_POLICY_LIVELINESS_MANUAL_BY_TOPIC,
                false => Liveliness::RMW_QOS_POLICY_LIVELINESS_AUTOMATIC,
            },
            liveliness_lease_duration: time(self.lease),
            avoid_ros_namespace_conventions: self.avoids_conventions,
        }
    }
}

/// The policy that an attribute stands for.
pub(crate) fn policy_of(key: &str) -> Policy {
    match key {
        RELIABLE => Policy::RMW_QOS_POLICY_RELIABILITY,
        DURABLE => Policy::RMW_QOS_POLICY_DURABILITY,
        DEADLINE => Policy::RMW_QOS_POLICY_DEADLINE,
        MANUAL | LEASE => Policy::RMW_QOS_POLICY_LIVELINESS,
        _ => Policy::RMW_QOS_POLICY_INVALID,
    }
}
