//! A survey arranged by service, and `hazcat services`.

use std::collections::BTreeMap;

use anyhow::Result;
use hazcat::{MessageType, Survey};
use serde_json::{Value, json};

use crate::{
    output,
    topics::{Peer, is_hidden, label, others, peer_json, total},
};

#[derive(Default)]
pub struct Service<'a> {
    pub name: &'a str,
    /// By their subscribers of requests.
    pub servers: Vec<Peer<'a>>,
    /// By their publishers of requests.
    pub clients: Vec<Peer<'a>>,
    pub request: Option<&'a MessageType>,
    pub response: Option<&'a MessageType>,
}

/// The services in order of their names, with the hidden ones if `all`.
pub fn services(survey: &Survey, all: bool) -> Vec<Service<'_>> {
    let mut services = BTreeMap::new();
    for node in &survey.nodes {
        for endpoint in &node.endpoints {
            let Some(name) = endpoint.service() else { continue };
            let service = services.entry(name).or_insert(Service { name, ..<_>::default() });
            if !endpoint.topic.ends_with("/_request") {
                service.response = service.response.or(endpoint.message_type.as_ref());
                continue;
            }
            service.request = service.request.or(endpoint.message_type.as_ref());
            service.clients.extend(endpoint.is_client().then_some((node, endpoint)));
            service.servers.extend(endpoint.is_server().then_some((node, endpoint)));
        }
    }
    let is_used = |it: &Service<'_>| !it.servers.is_empty() || !it.clients.is_empty();
    services.into_values().filter(|it| is_used(it) && (all || !is_hidden(it.name))).collect()
}

impl Service<'_> {
    /// The requests that its living servers have taken.
    pub fn calls(&self) -> u64 {
        total(&self.servers, |it| it.messages)
    }

    /// The names of the request's type and of the response's.
    pub fn type_names(&self) -> [&str; 2] {
        [self.request, self.response].map(|it| it.map_or("-", MessageType::name))
    }

    pub fn json(&self) -> Value {
        let list = |peers: &[Peer<'_>]| Vec::from_iter(peers.iter().copied().map(peer_json));
        json!({
            "service": self.name,
            "request": self.request.map(MessageType::name),
            "response": self.response.map(MessageType::name),
            "calls": self.calls(),
            "servers": list(&self.servers),
            "clients": list(&self.clients),
        })
    }
}

/// List the services, with their types, servers and clients
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat services
  hazcat services --json | jq -r '.[].service'")]
pub struct Args {
    /// Include hidden services, in whose names a part starts with `_`
    #[arg(short, long)]
    all: bool,
    /// Print JSON, with all that `info` tells of each service
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let survey = others(&crate::node("hazcat_services")?)?;
        let services = services(&survey, self.all);
        if self.json {
            return output::print_json(&services.iter().map(Service::json).collect::<Vec<_>>());
        }
        let head =
            ["SERVICE", "REQUEST", "RESPONSE", "SERVER", "CLIENTS", "CALLS"].map(String::from);
        let row = |service: &Service<'_>| {
            let [request, response] = service.type_names();
            let servers = Vec::from_iter(service.servers.iter().map(|(node, _)| label(node)));
            [
                service.name.into(),
                request.into(),
                response.into(),
                if servers.is_empty() { "-".into() } else { servers.join(", ") },
                service.clients.len().to_string(),
                service.calls().to_string(),
            ]
        };
        output::print(output::table([head].into_iter().chain(services.iter().map(row))))
    }
}
