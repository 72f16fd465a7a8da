//! Reads a topology in the JSON format of iRobot's ros2-performance.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::bench::read_text;

/// Every message starts with the time at which it was sent and its number.
pub const HEADER: usize = 16;
const MAX_NODES: usize = 256;
const MAX_BODY: usize = 256 << 20;

#[derive(Deserialize)]
#[serde(expecting = "an object with a list of \"nodes\"")]
struct File {
    nodes: Vec<NodeEntry>,
}

#[derive(Deserialize)]
struct NodeEntry {
    node_name: String,
    #[serde(default)]
    publishers: Vec<PublisherEntry>,
    #[serde(default)]
    subscribers: Vec<SubscriberEntry>,
    // What ros2-performance can also do. Ignoring it would measure another system.
    number: Option<u64>,
    #[serde(default)]
    clients: Vec<serde::de::IgnoredAny>,
    #[serde(default)]
    servers: Vec<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct PublisherEntry {
    topic_name: String,
    msg_type: String,
    msg_size: Option<usize>,
    period_ms: Option<f64>,
    freq_hz: Option<f64>,
}

#[derive(Deserialize)]
struct SubscriberEntry {
    topic_name: String,
    msg_type: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    /// The node that publishes it.
    pub from: usize,
    /// The nodes that subscribe to it.
    pub to: Vec<usize>,
    /// With the header.
    pub bytes: usize,
    pub period: Duration,
}

#[derive(Debug, PartialEq)]
pub struct Topology {
    pub nodes: Vec<String>,
    pub streams: Vec<Stream>,
}

impl PublisherEntry {
    /// The body's size, which the type's name gives: `stamped4_int32`, `stamped250kb`, ...
    fn body(&self) -> Result<usize> {
        if self.msg_type == "stamped_vector" {
            return self.msg_size.context("a stamped_vector needs a \"msg_size\"");
        }
        let size = self.msg_type.strip_prefix("stamped").and_then(|rest| {
            let (count, unit) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
            let count: usize = if count.is_empty() { 1 } else { count.parse().ok()? };
            count.checked_mul(match unit {
                "b" => 1,
                "kb" => 1 << 10,
                "mb" => 1 << 20,
                "_int32" | "_float32" => 4,
                "_int64" | "_float64" => 8,
                _ => return None,
            })
        });
        size.with_context(|| {
            format!("unknown type {:?}; use stamped_vector with a \"msg_size\"", self.msg_type)
        })
    }

    fn stream(&self, from: usize) -> Result<Stream> {
        let body = self.body()?;
        ensure!(body <= MAX_BODY, "a message may have at most {MAX_BODY} bytes");
        let milliseconds = match (self.period_ms, self.freq_hz) {
            (Some(period), None) => period,
            (None, Some(frequency)) => 1e3 / frequency,
            _ => bail!("give either \"period_ms\" or \"freq_hz\""),
        };
        ensure!((1.0..=3.6e6).contains(&milliseconds), "the period must be from 1 ms to an hour");
        let period = Duration::from_secs_f64(milliseconds / 1e3);
        Ok(Stream { from, to: Vec::new(), bytes: HEADER + body, period })
    }
}

impl Topology {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?).with_context(|| format!("{path:?} is not a usable topology"))
    }

    fn parse(text: &str) -> Result<Self> {
        let File { nodes } = serde_json::from_str(text)?;
        ensure!(nodes.len() <= MAX_NODES, "it has over {MAX_NODES} nodes, and each is a process");
        let mut topics: Vec<(&PublisherEntry, Stream)> = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            let name = &node.node_name;
            ensure!(
                node.number.is_none_or(|n| n == 1),
                "node {name:?} has a \"number\"; list each copy"
            );
            let services = node.clients.len() + node.servers.len();
            ensure!(
                services == 0,
                "node {name:?} has clients or servers; only topics are measured"
            );
            for entry in &node.publishers {
                let topic = &entry.topic_name;
                let taken = topics.iter().any(|(other, _)| other.topic_name == *topic);
                ensure!(!taken, "topic {topic:?} has two publishers; give each its own topic");
                topics.push((
                    entry,
                    entry.stream(index).with_context(|| format!("topic {topic:?}"))?,
                ));
            }
        }
        for (index, NodeEntry { node_name, subscribers, .. }) in nodes.iter().enumerate() {
            for SubscriberEntry { topic_name, msg_type } in subscribers {
                let what = format!("node {node_name:?} subscribes to {topic_name:?}");
                let topic = topics.iter_mut().find(|(entry, _)| entry.topic_name == *topic_name);
                let (entry, stream) =
                    topic.with_context(|| format!("{what}, which nobody publishes"))?;
                let published = &entry.msg_type;
                ensure!(published == msg_type, "{what} as {msg_type:?}, but it is a {published:?}");
                ensure!(!stream.to.contains(&index), "{what} twice");
                stream.to.push(index);
            }
        }
        let streams: Vec<_> = topics.into_iter().map(|(_, stream)| stream).collect();
        ensure!(
            streams.iter().any(|stream| !stream.to.is_empty()),
            "no node subscribes to anything"
        );
        Ok(Self { nodes: nodes.into_iter().map(|node| node.node_name).collect(), streams })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(publisher: &str, subscribed: &str) -> Result<Topology> {
        Topology::parse(&format!(
            r#"{{"nodes": [
                {{"node_name": "a", "publishers": [{{"topic_name": "t", {publisher}}}]}},
                {{"node_name": "b", "subscribers": [{{"topic_name": "t", "msg_type": "{subscribed}"}}]}}
            ]}}"#
        ))
    }

    #[test]
    fn a_types_name_gives_its_size() {
        for (kind, body) in [
            ("stamped_int64", 8),
            ("stamped9_float32", 36),
            ("stamped100b", 100),
            ("stamped250kb", 256_000),
            ("stamped4mb", 4 << 20),
            ("stamped_vector", 7),
        ] {
            let topology =
                pair(&format!(r#""msg_type": "{kind}", "msg_size": 7, "freq_hz": 50"#), kind);
            let period = Duration::from_millis(20);
            let expected = Stream { from: 0, to: vec![1], bytes: HEADER + body, period };
            assert_eq!(topology.unwrap().streams, [expected]);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (publisher, cause) in [
            (r#""msg_type": "image", "period_ms": 5"#, "unknown type \"image\""),
            (r#""msg_type": "stamped_vector", "period_ms": 5"#, "msg_size"),
            (r#""msg_type": "stamped999mb", "period_ms": 5"#, "at most"),
            (r#""msg_type": "stamped1kb""#, "period_ms"),
            (r#""msg_type": "stamped1kb", "period_ms": 0"#, "from 1 ms"),
            (r#""msg_type": "stamped1kb", "freq_hz": 0"#, "from 1 ms"),
            (r#""msg_type": "stamped2kb", "period_ms": 5"#, "but it is a \"stamped2kb\""),
            (r#""period_ms": 5"#, "missing field `msg_type` at line 2"),
        ] {
            let error = format!("{:#}", pair(publisher, "stamped1kb").unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
        let topic = r#"{"topic_name": "t", "msg_type": "stamped1b", "period_ms": 5}"#;
        for (fields, cause) in [
            (format!(r#""subscribers": [{topic}]"#), "nobody publishes"),
            (format!(r#""publishers": [{topic}]"#), "no node subscribes"),
            (format!(r#""publishers": [{topic}, {topic}]"#), "two publishers"),
            (format!(r#""publishers": [{topic}], "subscribers": [{topic}, {topic}]"#), "twice"),
            (r#""number": 3"#.into(), "list each copy"),
            (r#""servers": [{}]"#.into(), "only topics"),
        ] {
            let text = format!(r#"{{"nodes": [{{"node_name": "a", {fields}}}]}}"#);
            let error = format!("{:#}", Topology::parse(&text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
