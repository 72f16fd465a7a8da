//! `hazcat nodes`.

use anyhow::Result;
use hazcat::{NodeStatus, Role};
use serde_json::json;

use crate::{
    output,
    services::{Service, services},
    topics::{Peer, is_hidden, label, others},
};

/// List the nodes, with their processes and what they use
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat nodes
  hazcat nodes --json | jq '.[] | {node, pid, publishes}'")]
pub struct Args {
    /// Also show each node's attributes
    #[arg(short, long)]
    attributes: bool,
    /// Print JSON, with the names of each node's topics and services
    #[arg(long)]
    json: bool,
}

/// The names of what a node publishes, subscribes to, serves and calls.
fn uses<'a>(node: &'a NodeStatus, services: &[Service<'a>]) -> [Vec<&'a str>; 4] {
    let topics = |role| {
        let own = node.endpoints.iter().filter(|it| it.role == role && !is_hidden(&it.topic));
        own.map(|it| &*it.topic).collect()
    };
    let is_among = |peers: &[Peer<'_>]| peers.iter().any(|(it, _)| std::ptr::eq(*it, node));
    [
        topics(Role::Publisher),
        topics(Role::Subscriber),
        services.iter().filter(|it| is_among(&it.servers)).map(|it| it.name).collect(),
        services.iter().filter(|it| is_among(&it.clients)).map(|it| it.name).collect(),
    ]
}

impl Args {
    pub fn run(self) -> Result<()> {
        let survey = others(&crate::node("hazcat_nodes")?)?;
        let services = services(&survey, false);
        if self.json {
            let describe = |node| {
                let [publishes, subscribes, serves, calls] = uses(node, &services);
                json!({
                    "node": node.name, "id": format!("{:016x}", node.id), "pid": node.pid,
                    "answered": node.answered, "ros_domain": node.ros_domain, "attributes": node.attributes,
                    "publishes": publishes, "subscribes": subscribes, "serves": serves, "calls": calls,
                })
            };
            return output::print_json(&survey.nodes.iter().map(describe).collect::<Vec<_>>());
        }
        let head =
            ["NODE", "PID", "ID", "PUBS", "SUBS", "SERVERS", "CLIENTS", "STATE"].map(String::from);
        let row = |node: &NodeStatus| {
            let [pubs, subs, servers, clients] =
                uses(node, &services).map(|it| it.len().to_string());
            let pid = node.pid.map_or("-".into(), |pid| pid.to_string());
            let state = if node.answered { "running" } else { "silent" }.into();
            [
                node.name.clone(),
                pid,
                format!("{:016x}", node.id),
                pubs,
                subs,
                servers,
                clients,
                state,
            ]
        };
        let mut text = output::table([head].into_iter().chain(survey.nodes.iter().map(row)));
        for node in
            survey.nodes.iter().filter(|node| self.attributes && !node.attributes.is_empty())
        {
            let rows =
                node.attributes.iter().map(|(key, value)| [format!("  {key}"), value.clone()]);
            text += &format!("\n\n{}\n{}", output::escape(&label(node)), output::table(rows));
        }
        output::print(text)
    }
}
