//! What a peer can be. Each role builds its endpoints, and then runs the driver's commands. It
//! verifies all that it receives, and panics if anything is wrong.

pub mod control;
pub mod counters;
pub mod dma_bufs;
pub mod graph;
pub mod lending;
pub mod served;
pub mod service;
pub mod topic;

use std::{io, os::fd::AsFd, process::ExitCode, thread, time::Duration};

use hazcat::{Host, Image, Node, sim::Sim};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use crate::{
    channel::Channel,
    content::{Cdr, KindName, Pose},
    memory::{DomainName, Memory},
};

/// For calls that must be given a time-out. The driver gives up long before it.
const FOREVER: Duration = Duration::from_secs(3600);

#[derive(Debug, Serialize, Deserialize)]
pub enum Role {
    Publisher(topic::Settings),
    DmaBufPublisher(topic::Settings),
    Subscriber(topic::Settings),
    Server,
    Client,
    DescriptorServer,
    DescriptorClient,
    Lender,
    Worker,
    Controller,
    Sensor,
    Actuator,
    AcceleratorServer,
    ServedFilter,
    Graph,
}

/// Plays the role that the driver sends over the standard input.
pub fn play() -> ExitCode {
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    let mut channel = Channel(io::stdin().as_fd().try_clone_to_owned().unwrap().into());
    let (case, role, domain): (String, Role, DomainName) = channel.receive().unwrap();
    // On a thread that is named after the case, so that a panic's message names it.
    let thread = thread::Builder::new().name(case).spawn(move || match domain {
        DomainName::Host => play_in(&Host, role, channel),
        DomainName::Sim => play_in(&Sim::new(0).unwrap(), role, channel),
    });
    if thread.unwrap().join().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn play_in<D: Memory>(domain: &D, role: Role, channel: Channel) {
    let name = match role {
        Role::Publisher(_) => "publisher",
        Role::Subscriber(_) => "subscriber",
        _ => "peer",
    };
    let node = &Node::new(name).unwrap();
    match role {
        Role::Publisher(settings) => match settings.kind {
            KindName::Pose => topic::publisher::<Pose, D>(node, domain, &settings, channel),
            KindName::Bytes => topic::publisher::<[u8], D>(node, domain, &settings, channel),
            KindName::Image => topic::publisher::<Image, D>(node, domain, &settings, channel),
            KindName::Cdr => topic::publisher::<Cdr, D>(node, domain, &settings, channel),
        },
        Role::Subscriber(settings) => match settings.kind {
            KindName::Pose => topic::subscriber::<Pose, D>(node, domain, &settings, channel),
            KindName::Bytes => topic::subscriber::<[u8], D>(node, domain, &settings, channel),
            KindName::Image => topic::subscriber::<Image, D>(node, domain, &settings, channel),
            KindName::Cdr => topic::subscriber::<Cdr, D>(node, domain, &settings, channel),
        },
        Role::DmaBufPublisher(settings) => dma_bufs::publisher(node, &settings, channel),
        Role::Server => service::server(node, domain, channel),
        Role::Client => service::client(node, domain, channel),
        Role::DescriptorServer => service::descriptor_server(node, channel),
        Role::DescriptorClient => service::descriptor_client(node, channel),
        Role::Lender => lending::lender(node, domain, channel),
        Role::Worker => lending::worker(node, domain, channel),
        Role::Controller => control::controller(node, domain, channel),
        Role::Sensor => control::sensor(node, domain, channel),
        Role::Actuator => control::actuator(node, channel),
        Role::AcceleratorServer => served::server(node, channel),
        Role::ServedFilter => served::filter(node, channel),
        Role::Graph => graph::play(node, channel),
    }
}
