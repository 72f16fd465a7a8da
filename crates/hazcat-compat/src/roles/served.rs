//! An accelerator server, and a client that filters `/topic` into `/filtered` on it.

use std::time::Duration;

use hazcat::{
    Node,
    paam::{
        LaunchConfig, Operand, Sequential, Served, Server,
        admission::{Callback, Chain},
    },
};
use serde::{Deserialize, Serialize};

use super::FOREVER;
use crate::{channel::Channel, content::pattern, peer::Command};

/// The filter turns message `number` into message `number + ADDED`.
pub const ADDED: u64 = 7;

/// Answers whether the server is running.
#[derive(Debug, Serialize, Deserialize)]
pub struct IsRunning;

impl Command for IsRunning {
    type Answer = bool;
}

pub fn server(node: &Node, channel: Channel) {
    let accelerator = Sequential::new(0).unwrap().operation("add", |operands| {
        let [Operand::Read(from), Operand::Write(to), Operand::Read([added])] = operands else {
            panic!("the launch has other arguments: {operands:?}");
        };
        for (to, from) in to.iter_mut().zip(*from) {
            *to = from.wrapping_add(*added);
        }
    });
    let server = Server::builder(node).accelerator("cpu", accelerator).start().unwrap();
    channel.serve(|IsRunning| server.is_running());
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FilterCommand {
    /// Filters the message with this number and length.
    Filter(u64, usize),
    /// Checks that the server has counted this many launches for its chain.
    ExpectLaunches(u64),
    /// Checks that calls fail, and say that the server is gone.
    ExpectNoServer,
}

impl Command for FilterCommand {
    type Answer = ();
}

pub fn filter(node: &Node, channel: Channel) {
    let second = Duration::from_secs(1);
    let chain = Chain::new("filter", 1, 50 * second, [Callback::new(second, [10 * second])]);
    let served = Served::builder(node).chain(chain).timeout(FOREVER).connect().unwrap();
    let add = served.operation("add").unwrap();
    let unknown = served.operation("unknown").unwrap_err().to_string();
    assert!(unknown.contains("\"add\""), "{unknown}");
    let input = node.subscriber::<[u8]>("/topic").domain(&served).link_timeout(FOREVER);
    let mut input = input.build().unwrap();
    let mut output = node.publisher::<[u8]>("/filtered").domain(&served).build().unwrap();
    channel.serve(|command| match command {
        FilterCommand::Filter(number, len) => {
            let (from, mut bytes) = (input.recv().unwrap(), vec![0; len]);
            served.read(&from, &mut bytes).unwrap();
            assert!(bytes == pattern(number, len), "message {number} has a wrong body");
            let mut to = output.loan_slice(len).unwrap();
            to.header_mut().set_stamp((number + ADDED) as i64);
            let launch = served.launch_builder(&add).arg(&from).arg(&mut to).value(&(ADDED as u8));
            // SAFETY: the operation reads its first loan, and writes only its second.
            unsafe { launch.launch(LaunchConfig::for_num_elems(len as u32)) }.unwrap();
            output.publish(to).unwrap();
        }
        FilterCommand::ExpectLaunches(count) => {
            served.synchronize().unwrap();
            let chains = served.chains().unwrap();
            let [chain] = &chains[..] else { panic!("the server lists {chains:?}") };
            assert_eq!((&*chain.bound.name, chain.bound.deadline), ("filter", 50 * second));
            assert_eq!((chain.requests, chain.demoted), (count, false));
        }
        FilterCommand::ExpectNoServer => {
            let error = served.chains().unwrap_err().to_string();
            assert!(error.contains("connect again"), "{error}");
        }
    });
}
