//! A lender, which publishes images on `/topic`, and the worker that fills them in two parts.

use hazcat::{Error, Image, Node};
use serde::{Deserialize, Serialize};

use super::FOREVER;
use crate::{
    channel::Channel,
    content::{Content, pattern},
    memory::Memory,
    peer::Command,
};

const TEAM: &str = "/team";
const WORKER: &str = "worker";

/// Lends the image with this number and length. It is published if the round succeeds, and
/// otherwise the answer is the worker's reason.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lend(pub u64, pub usize);

impl Command for Lend {
    type Answer = Result<(), String>;
}

pub fn lender<D: Memory>(node: &Node, domain: &D, channel: Channel) {
    let publisher = node.publisher::<Image>("/topic").domain(domain).lendable();
    let mut publisher = publisher.build().unwrap();
    let mut lender = node.lender::<Image>(TEAM, [WORKER]).unwrap();
    lender.wait_for_workers(FOREVER).unwrap();
    channel.serve(|Lend(number, len)| {
        let mut loan = Image::loan(&mut publisher, len);
        loan.header_mut().set_stamp(number as i64);
        loan.header_mut().set_frame_id(&Image::frame_id(number)).unwrap();
        let parts = [(WORKER, len / 3..len), (WORKER, 0..len / 3)];
        match lender.lend(loan, parts).unwrap().wait(FOREVER) {
            Ok(loan) => publisher.publish(loan).unwrap(),
            Err(Error::Worker { worker, reason, .. }) if worker == WORKER => return Err(reason),
            Err(error) => panic!("{error}"),
        }
        Ok(())
    });
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerCommand {
    /// Fills both parts of the image with this number and length.
    Fill(u64, usize),
    /// Takes both parts, and drops them unfinished.
    Abandon,
}

impl Command for WorkerCommand {
    type Answer = ();
}

pub fn worker<D: Memory>(node: &Node, domain: &D, channel: Channel) {
    let mut worker = node.worker::<Image>(TEAM, WORKER).domain(domain).build().unwrap();
    channel.serve(|command| {
        for _ in 0..2 {
            let mut part = worker.recv().unwrap();
            if let WorkerCommand::Fill(number, len) = command {
                assert_eq!(part.loan.header().stamp(), number as i64);
                assert_eq!(part.loan.header().frame_id(), Image::frame_id(number));
                assert_eq!(part.info, <Image as Content>::info(len));
                domain.write(&mut part.loan, pattern(number, len)[part.range.clone()].to_vec());
                part.finish();
            }
        }
    });
}
