//! An accelerator server for one run. `hazcat serve` is the same for a whole robot.

use anyhow::Result;
use hazcat::Node;
use hazcat::paam::{Gpu, Operand, Sequential, Server};
use hazcat_examples::{Shape, filter};

use crate::topics::{self, Seen};
use crate::{args::Args, say};

pub fn run(args: &Args) -> Result<()> {
    let node = Node::new("server")?;
    let mut seen = node.subscriber::<Seen>(&args.topic(topics::SEEN)).build()?;
    let server = Server::builder(&node).name(args.topic(topics::SERVER));
    let _server = match Gpu::open(0) {
        Ok(gpu) => server.accelerator("gpu", gpu),
        Err(why) => {
            say("server", format!("no GPU to use, so a thread stands in: {why}"));
            server.accelerator("cpu", Sequential::new(0)?.operation(filter::KERNEL, on_cpu))
        }
    }
    .start()?;
    while topics::next(&mut seen)?.is_some() {}
    Ok(())
}

fn on_cpu(operands: &mut [Operand<'_>]) {
    let [Operand::Read(src), Operand::Write(dst), Operand::Read(shape)] = operands else {
        panic!("these are not the filter's arguments");
    };
    let [width, height, step] = [0, 1, 2].map(|at| u32::from_ne_bytes(shape.as_chunks().0[at]));
    filter::cpu(src, dst, &Shape { width, height, step });
}
