//! What the nodes in this directory tell of themselves.

use hazcat::{EndpointStatus, Refusal, Survey};

use super::{
    Level::{self, Problem, Warning},
    Report,
};
use crate::{
    output::{self, escape, plural},
    services::{Service, services},
    topics::{Peer, Topic, is_sign, meet, topics, total},
};

/// For a publisher that may be running where nothing here can find it.
const START_OR_JOIN: &str = "start its publisher. If that runs already, a container needs this \
    HAZCAT_DIR mounted, a ROS node RMW_IMPLEMENTATION=rmw_hazcat, and another machine `hazcat link`";

pub fn check(survey: &Survey, wanted: Option<&str>, report: &mut Report) {
    let all = topics(survey, true);
    let topic = all.iter().find(|topic| Some(topic.name) == wanted);
    let ours = survey.version;
    let others = survey.nodes.len().saturating_sub(1) as u64;
    report.ok(
        "nodes",
        format!("{} and {} here", plural(others, "node"), plural(all.len() as u64, "topic")),
    );
    for node in &survey.nodes {
        let name = &node.name;
        let is_wanted = |it: &EndpointStatus| Some(&*it.topic) == wanted || it.service() == wanted;
        let is_concerned = wanted.is_none() || node.endpoints.iter().any(is_wanted);
        if let Some(theirs) = node.version.filter(|&theirs| theirs != ours) {
            let message = format!(
                "node {name:?} has format version {theirs}, and this program version {ours}"
            );
            report.add(
                Problem,
                "version",
                message,
                "build all programs with one release of Hazcat",
            );
        } else if !node.answered && is_concerned {
            let message =
                format!("node {name:?} is alive but does not answer: it is stopped, or starved");
            report.add(
                Problem,
                "stopped",
                message,
                "resume it with `fg`, `kill -CONT` or its debugger",
            );
        }
        if is_concerned {
            node.refused.iter().for_each(|it| refusal(name, it, Warning, report));
        }
    }
    let mut services = services(survey, true);
    services.retain(|service| wanted.is_none_or(|name| name == service.name));
    let level = if wanted.is_some() { Problem } else { Warning };
    services.iter().for_each(|service| check_service(service, &all, level, report));
    match (wanted, topic) {
        (None, _) => {
            let plain = all.iter().filter(|topic| topic.service().is_none());
            plain.for_each(|topic| check_topic(topic, &all, Warning, report));
        }
        (_, None) if !services.is_empty() => {}
        (_, Some(topic)) => check_topic(topic, &all, Problem, report),
        (Some(name), None) => {
            let cure = format!("{START_OR_JOIN}. `hazcat list` shows the topics that there are");
            report.add(Problem, "no-topic", format!("nobody uses {name} here"), cure);
            near_misses(name, all.iter(), Problem, report);
        }
    }
}

/// `level` is how much it matters that the service has no server.
fn check_service(service: &Service<'_>, all: &[Topic<'_>], level: Level, report: &mut Report) {
    let (Service { name, servers, clients, .. }, before) = (service, report.findings.len());
    let parts = all.iter().filter(|topic| topic.service() == Some(name));
    for peer @ (node, endpoint) in parts.flat_map(Topic::peers) {
        let level = if servers.is_empty() || clients.is_empty() { Problem } else { Warning };
        endpoint.refused.iter().for_each(|it| refusal(&node.name, it, level, report));
        check_holds(peer, name, report);
    }
    if servers.is_empty() {
        let cure = "start it; `hazcat services` shows the services that there are";
        report.add(level, "no-server", format!("{name} has no server here"), cure);
    } else if level == Problem && report.findings.len() == before {
        let (clients, calls) =
            (plural(clients.len() as u64, "client"), plural(service.calls(), "call"));
        let servers = if let [_] = servers[..] {
            "a server".into()
        } else {
            plural(servers.len() as u64, "server")
        };
        report.ok("service", format!("{name} has {servers} and {clients}, and has had {calls}"));
    }
}

/// Returns whether it has found that an endpoint can take no more.
fn check_holds((node, it): Peer<'_>, name: &str, report: &mut Report) -> bool {
    let is_full = it.holds >= it.hold_limit;
    if is_full {
        let (who, limit) = (&node.name, it.hold_limit);
        let message = format!("node {who:?} holds all {limit} loans that it may of {name}");
        report.add(Problem, "holds", message, "drop loans sooner, or raise its `hold_limit`");
    }
    is_full
}

/// `level` is how much it matters that the topic is silent.
fn check_topic(topic: &Topic<'_>, all: &[Topic<'_>], level: Level, report: &mut Report) {
    let Topic { name, publishers, subscribers } = topic;
    let is_whole = !publishers.is_empty() && !subscribers.is_empty();
    let (is_named, before) = (level == Problem, report.findings.len());
    for (node, endpoint) in topic.peers() {
        // A refusal stays on record after its cause is mended.
        let level = if is_whole { Warning } else { Problem };
        endpoint.refused.iter().for_each(|it| refusal(&node.name, it, level, report));
    }
    if let Some(ros_type) = topic.offered().filter(|_| subscribers.len() == 1 && !is_whole) {
        let message = format!(
            "ROS has {name} as {ros_type:?}, and the bridge carries it once a node subscribes"
        );
        return report.ok("bridged", message);
    } else if let Some(ros_type) = topic.offered().filter(|_| publishers.is_empty()) {
        let message = format!("ROS has {name} as {ros_type:?}, but the bridge does not carry it");
        report.add(level, "no-publisher", message, "see what the bridge has printed");
    } else if publishers.is_empty() {
        report.add(level, "no-publisher", format!("nobody publishes {name} here"), START_OR_JOIN);
        near_misses(name, all.iter().filter(|it| !it.publishers.is_empty()), level, report);
    } else if subscribers.is_empty() {
        if is_named {
            let message = format!("nobody subscribes to {name} here");
            report.add(Warning, "no-subscriber", message, "start its subscriber");
        }
        near_misses(name, all.iter().filter(|it| it.publishers.is_empty()), level, report);
    }
    let published = total(publishers, |it| it.messages);
    if is_named
        && !publishers.is_empty()
        && published == 0
        && publishers.iter().all(|it| it.0.answered)
    {
        let cure = "see that its publisher calls `publish`, and what that returns";
        report.add(level, "idle", format!("nothing has been published on {name}"), cure);
    }
    for (node, it) in subscribers.iter().filter(|(node, it)| node.answered && !is_sign(it)) {
        let who = format!("node {:?}", node.name);
        if check_holds((node, it), name, report) {
            // That explains whatever it has not taken.
        } else if !publishers.iter().any(|(from, _)| meet(from.ros_domain, node.ros_domain)) {
            // It has no publisher in its ROS domain, which another check reports.
        } else if !publishers.iter().any(|(_, from)| from.tags.matches(&it.tags)) {
            let message = format!("the tags of {who} match those of no publisher of {name}");
            report.add(Warning, "tags", message, "compare them in `hazcat info --json`");
        } else if it.messages == 0 && published > 0 {
            let cure = "see that it calls `recv`; if it came late, give the publisher `history`";
            report.add(Warning, "unread", format!("{who} has taken nothing from {name}"), cure);
        }
        if it.missed.total() > 0 {
            let cure = match it.missed {
                missed if missed.overtaken == missed.total() => "read sooner, or raise its `depth`",
                missed if missed.unreadable > 0 => "see the errors that its `recv` returns",
                _ => "raise the publisher's `pool_limit`, and see what its `publish` returns",
            };
            let missed = plural(it.missed.total(), "message");
            report.add(Warning, "missed", format!("{who} has missed {missed} of {name}"), cure);
        }
    }
    let age = publishers.iter().filter_map(|(_, it)| it.last_message_age).min();
    if let Some(age) = age.filter(|_| is_named && report.findings.len() == before) {
        let (count, age) = (plural(published, "message"), output::time(age));
        report.ok("topic", format!("{name} has had {count}, the last {age} ago"));
    }
}

fn refusal(
    node: &str,
    Refusal { node: peer, reason, .. }: &Refusal,
    level: Level,
    report: &mut Report,
) {
    // The library's errors give the cure after a semicolon, and any layouts on further lines.
    let (first, layouts) = reason.split_once('\n').unwrap_or((reason, ""));
    let (cause, cure) =
        first.split_once("; ").unwrap_or((first, "mend that, and restart the peer"));
    let check = if cause.ends_with("has two types") { "type" } else { "refused" };
    let mut message = format!("node {node:?} refused {peer:?}: {}", escape(cause));
    layouts.lines().for_each(|line| message += &format!("\n{line}"));
    report.add(level, check, message, cure);
}

fn near_misses<'a>(
    name: &str,
    among: impl Iterator<Item = &'a Topic<'a>>,
    level: Level,
    report: &mut Report,
) {
    for other in among.filter(|other| other.name != name && is_near(name, other.name)) {
        let mut pair = [name, other.name];
        pair.sort_unstable();
        let message = format!("{} and {} are nearly the same name", pair[0], pair[1]);
        report.add(
            level,
            "near-miss",
            message,
            "if they are meant to be one topic, spell them alike",
        );
    }
}

/// A slip of the keyboard, another case, or a namespace more.
fn is_near(one: &str, other: &str) -> bool {
    let (one, other) = (one.to_lowercase(), other.to_lowercase());
    let slips = if one.len().min(other.len()) < 8 { 1 } else { 2 };
    one.ends_with(&other) || other.ends_with(&one) || strsim::osa_distance(&one, &other) <= slips
}
