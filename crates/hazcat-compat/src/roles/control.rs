//! The three processes of a control loop, which answers a pose with its coordinates doubled.

use hazcat::{
    Error, Host, Node,
    control::{Actuator, Controller, Sensor},
};
use serde::{Deserialize, Serialize};

use super::FOREVER;
use crate::{channel::Channel, content::Pose, memory::Memory, peer::Command};

const LOOP: &str = "/loop";

type Output = [f64; 3];

fn output(input: Pose) -> Output {
    input.position.map(|coordinate| 2.0 * coordinate)
}

/// Sends, or answers, the sample with this number. A sensor answers with the loop's own number for
/// it, and a controller with how many samples it has taken.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sample(pub u64);

impl Command for Sample {
    type Answer = u64;
}

pub fn controller<D: Memory>(node: &Node, domain: &D, channel: Channel) {
    let mut controller = Controller::<Pose, Output>::new(node, LOOP, domain, &Host).unwrap();
    let mut port = controller.port().unwrap();
    channel.serve(|Sample(number)| {
        let input = port.recv().expect("the loop has stopped");
        assert_eq!(input, Pose::numbered(number));
        port.send(&output(input));
        controller.counts().taken
    });
}

pub fn sensor<D: Memory>(node: &Node, domain: &D, channel: Channel) {
    let mut sensor = Sensor::<Pose>::open(node, LOOP, domain, FOREVER).unwrap();
    channel.serve(|Sample(number)| u64::from(sensor.send(&Pose::numbered(number)).unwrap()));
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ActuatorCommand {
    /// Receives the answer to sample `number`, which the loop knows as `sequence`.
    Receive { number: u64, sequence: u64 },
    /// Waits for `NoServer`.
    AwaitEnd,
}

impl Command for ActuatorCommand {
    type Answer = ();
}

pub fn actuator(node: &Node, channel: Channel) {
    let mut actuator = Actuator::<Output>::open(node, LOOP, FOREVER).unwrap();
    channel.serve(|command| {
        let received = actuator.recv_timeout(FOREVER);
        match command {
            ActuatorCommand::Receive { number, sequence } => {
                let expected = (sequence as u32, output(Pose::numbered(number)));
                assert_eq!(received.unwrap(), Some(expected));
            }
            ActuatorCommand::AwaitEnd => {
                assert!(matches!(received, Err(Error::NoServer { .. })), "{received:?}");
            }
        }
    });
}
