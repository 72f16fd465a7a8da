//! `hazcat info`.

use anyhow::{Context, Result};
use hazcat::Role;

use crate::{
    options,
    output::{self, bytes, escape, table},
    services::{Service, services},
    topics::{Peer, topics},
};

/// Show the types of a topic or a service, and each endpoint with its counters
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat info /camera/image
  hazcat info /camera/image --json | jq '.subscribers[].missed'")]
pub struct Args {
    #[arg(value_parser = options::topic)]
    topic: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let survey = crate::topics::survey(&crate::node("hazcat_info")?)?;
        let name = &self.topic;
        let topic = topics(&survey, true).into_iter().find(|topic| topic.name == name);
        let service = services(&survey, true).into_iter().find(|service| service.name == name);
        if let Some(service) = service.filter(|_| topic.is_none()) {
            return self.show_service(&service);
        }
        let topic = topic
            .with_context(|| format!("nobody uses {name}; `hazcat doctor {name}` may tell why"))?;
        if self.json {
            return output::print_json(&topic.json());
        }
        let mut rows = vec![("topic", name.clone())];
        if let Some(found) = topic.message_type() {
            let layout = found.element_layout();
            rows.push(("type", found.name().into()));
            rows.push((
                "body",
                if found.is_single() { layout.into() } else { format!("[{layout}]") },
            ));
            rows.push(("info", found.info_layout().into()));
        }
        let rows = rows.into_iter().filter(|(_, value)| !value.is_empty());
        let head = table(rows.map(|(key, value)| [key.into(), value]));
        let peers = topic.peers().map(|peer| describe(peer, ["publisher", "subscriber"]));
        output::print([head].into_iter().chain(peers).collect::<Vec<_>>().join("\n\n"))
    }

    fn show_service(&self, service: &Service<'_>) -> Result<()> {
        if self.json {
            return output::print_json(&service.json());
        }
        let [request, response] = service.type_names();
        let rows = [["service", service.name], ["request", request], ["response", response]];
        let head = table(rows.map(|row| row.map(String::from)));
        let peers = service.servers.iter().chain(&service.clients);
        let peers = peers.map(|&peer| describe(peer, ["client", "server"]));
        output::print([head].into_iter().chain(peers).collect::<Vec<_>>().join("\n\n"))
    }
}

/// `roles` are what to call a publisher and a subscriber.
fn describe((node, it): Peer<'_>, roles: [&str; 2]) -> String {
    let publishes = it.role == Role::Publisher;
    let (role, depth) = if publishes { (roles[0], "history") } else { (roles[1], "depth") };
    let place = if it.info_only { "info only".into() } else { output::domain(it.domain) };
    let lossless = if it.lossless { ", lossless" } else { "" };
    let title = format!("{role} {} ({place}, {depth} {}{lossless})", escape(&node.name), it.depth);
    if !node.answered {
        return title + "\n  It does not answer, and may be stopped.";
    }
    let age = it.last_message_age.map(|age| format!(", the last {} ago", output::time(age)));
    let causes = |total: u64, parts: [(u64, String); 3]| {
        let parts = parts.iter().filter(|(count, _)| *count > 0);
        let parts: Vec<_> = parts.map(|(count, what)| format!("{count} {what}")).collect();
        if total == 0 { "0".into() } else { parts.join(", ") }
    };
    let (missed, copies) = (it.missed, it.copies);
    let missed_by = [
        (missed.overtaken, "overtaken".into()),
        (missed.withdrawn, "withdrawn".into()),
        (missed.unreadable, "unreadable".into()),
    ];
    let copied = [
        (copies.uploads, "uploaded", copies.upload_bytes),
        (copies.downloads, "downloaded", copies.download_bytes),
        (copies.direct, "between devices", copies.direct_bytes),
    ];
    let copied =
        copied.map(|(count, how, size)| (count, format!("{how} ({})", bytes(size as f64))));
    let mut rows = vec![
        ("messages", format!("{}{}", it.messages, age.unwrap_or_default())),
        ("missed", causes(missed.total(), missed_by)),
        ("copies", causes(copies.total(), copied)),
    ];
    if !publishes {
        rows.push(("holds", format!("{} of {}", it.holds, it.hold_limit)));
    }
    if it.pool_size > 0 {
        let [used, size] = [it.pool_used, it.pool_size].map(|count| bytes(count as f64));
        rows.push(("pool", format!("{used} of {size}")));
    }
    if it.pending_fences > 0 {
        rows.push(("pending", format!("{} waiting for the device", it.pending_fences)));
    }
    rows.extend(it.attributes.iter().map(|(key, value)| ("attribute", format!("{key} = {value}"))));
    rows.extend(it.refused.iter().map(|it| ("refused", format!("{}: {}", it.node, it.reason))));
    title + "\n" + &table(rows.into_iter().map(|(key, value)| [format!("  {key}"), value]))
}
