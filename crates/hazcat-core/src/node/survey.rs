//! Asks every node in a directory for its counters. Only their background threads take part.

use std::{collections::HashMap, time::Duration};

use rustix::event::{PollFd, PollFlags};

use super::{
    directory::Directory,
    journal::{self, Found, Record},
};
use crate::{
    NodeStatus, Result, Survey,
    counters::Counters,
    os::{
        event::{Deadline, wait_any},
        socket::{Received, Socket, nobody_there},
    },
    wire::{self, Frame, Greeting},
};

/// How long a node has to answer before it is listed as silent.
const PATIENCE: Duration = Duration::from_secs(1);
/// How many nodes are asked at once, each over a descriptor of its own.
const AT_ONCE: usize = 32;

struct Call {
    node: u64,
    socket: Socket,
    /// `None` until its greeting has come.
    status: Option<NodeStatus>,
}

pub(crate) fn survey(directory: &Directory, ours: &Greeting) -> Result<Survey> {
    // No node has this identity, so none will mistake the connection for a way to reach us.
    let hello = Greeting { node: 0, ..ours.clone() }.encode();
    let mut buffer = vec![0; wire::MAX_PACKET];
    let mut nodes = Vec::new();
    let mut silent = HashMap::new();
    for batch in directory.nodes()?.chunks(AT_ONCE) {
        let mut calls = Vec::new();
        for &node in batch {
            match directory.connect(node) {
                Err(error) if nobody_there(&error) => {}
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                    silent.insert(node, NodeStatus { id: node, ..NodeStatus::default() });
                }
                socket => {
                    let socket =
                        socket.map_err(|error| directory.failure("connect to a node", error))?;
                    // If these fail the node is gone, as reading will show.
                    let _ = socket.send(&hello, &[]);
                    let _ = socket.send(&Frame::Survey.encode(), &[]);
                    calls.push(Call { node, socket, status: None });
                }
            }
        }
        let deadline = Deadline::after(PATIENCE);
        while !calls.is_empty() && !deadline.passed() {
            let mut fds: Vec<_> =
                calls.iter().map(|c| PollFd::new(&c.socket, PollFlags::IN)).collect();
            wait_any(&mut fds, deadline)?;
            let ended = calls.extract_if(.., |call| call.read_one(&mut buffer));
            nodes.extend(ended.filter_map(|call| call.status).filter(|status| status.answered));
        }
        silent.extend(calls.into_iter().map(|call| {
            let known = call.known();
            let NodeStatus { name, version, .. } = call.status.unwrap_or_default();
            (call.node, NodeStatus { name, version, ..known })
        }));
    }
    if !silent.is_empty() {
        describe_from_files(directory, &mut silent)?;
    }
    nodes.extend(silent.into_values());
    Ok(Survey::sorted(nodes, wire::VERSION))
}

impl Call {
    /// What is known of the node without a word from it.
    fn known(&self) -> NodeStatus {
        NodeStatus { id: self.node, pid: self.socket.peer_pid(), ..NodeStatus::default() }
    }

    /// Returns whether the call is over.
    fn read_one(&mut self, buffer: &mut [u8]) -> bool {
        let bytes = match self.socket.receive(buffer) {
            Ok(Received::Packet(len, _)) => &buffer[..len],
            Ok(Received::Nothing) | Err(_) => return false,
            Ok(Received::EndOfFile) => return true,
        };
        let Some(status) = &mut self.status else {
            let greeting = Greeting::decode(bytes).map(|peer| (peer.name, Some(peer.version)));
            let (name, version) = greeting.unwrap_or_default();
            self.status = Some(NodeStatus { name, version, ..self.known() });
            return false;
        };
        match Frame::decode(bytes).ok().flatten() {
            Some(Frame::Capabilities { ros_domain, .. }) => status.ros_domain = ros_domain,
            Some(Frame::Endpoint(endpoint)) => status.endpoints.push((*endpoint).into()),
            Some(Frame::Attributes(attributes)) => status.attributes = attributes,
            Some(Frame::Surveyed(refused)) => {
                status.refused = refused.into_iter().map(Into::into).collect();
                status.answered = true;
            }
            _ => {}
        }
        status.answered
    }
}

fn describe_from_files(directory: &Directory, nodes: &mut HashMap<u64, NodeStatus>) -> Result<()> {
    for node in nodes.values_mut() {
        let Ok(Found::Live(file)) = journal::open(&directory.journal_path(node.id)) else {
            continue;
        };
        // What cannot be read is left out, as it is for a node of the first release.
        let _ = journal::read(file, &mut <_>::default(), |record, _| match record {
            Record::Node { name, ros_domain, .. } => {
                (node.name, node.ros_domain) = (name, ros_domain)
            }
            Record::Attribute { key, value: Some(value) } => _ = node.attributes.insert(key, value),
            Record::Attribute { key, value: None } => _ = node.attributes.remove(&key),
            Record::Added | Record::Removed(_) => {}
        });
    }
    for topic in directory.topics()? {
        for listing in directory.list(&topic)? {
            if let Some(node) = nodes.get_mut(&listing.node)
                && let Ok(Some(endpoint)) = directory.read(&topic, &listing)
            {
                node.endpoints.push(endpoint.status(&Counters::default(), 0));
                (node.name, node.ros_domain) = (endpoint.node_name, endpoint.extensions.ros_domain);
            }
        }
    }
    Ok(())
}
