//! A peer that watches the others, and crowds a topic.

use hazcat::{Error, Node};
use rustix::event::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

use crate::{channel::Channel, peer::Command};

/// Whether this is the build of this tree.
const IS_CURRENT: bool = cfg!(feature = "current");

#[derive(Debug, Serialize, Deserialize)]
pub enum GraphCommand {
    /// Sleeps on its watcher until that lists so many endpoints.
    AwaitEndpoints(usize),
    /// Adds so many subscribers, or all that its build lets it. Answers how many it has.
    Subscribe(usize),
    /// Answers the most endpoints that its build lets a topic have.
    TellLimit,
    Unsubscribe,
    Publish,
    /// Sends a message once it has so many subscribers.
    SendTo(usize),
    /// Takes a message from each subscriber.
    Receive,
}

impl Command for GraphCommand {
    type Answer = usize;
}

pub fn play(node: &Node, channel: Channel) {
    let (mut watcher, mut inputs, mut output) = (node.watch().unwrap(), Vec::new(), None);
    channel.serve(|command| {
        match command {
            GraphCommand::AwaitEndpoints(count) => {
                while watcher.survey().unwrap().endpoints("/t").count() != count {
                    poll(&mut [PollFd::new(&watcher, PollFlags::IN)], None).unwrap();
                }
            }
            GraphCommand::Subscribe(count) => {
                for _ in 0..count {
                    match node.subscriber::<u64>("/t").build() {
                        Err(Error::Limit { .. }) if !IS_CURRENT => break,
                        built => inputs.push(built.unwrap()),
                    }
                }
            }
            GraphCommand::TellLimit => return hazcat::limits::ENDPOINTS,
            GraphCommand::Unsubscribe => inputs.clear(),
            GraphCommand::Publish => output = Some(node.publisher::<u64>("/t").build().unwrap()),
            GraphCommand::SendTo(count) => {
                let output = output.as_mut().unwrap();
                crate::peer::eventually("all are linked", || output.subscriber_count() == count);
                let mut loan = output.loan().unwrap();
                *loan = 7;
                output.publish(loan).unwrap();
            }
            GraphCommand::Receive => {
                inputs.iter_mut().for_each(|input| assert_eq!(*input.recv().unwrap(), 7));
            }
        }
        inputs.len()
    });
}
