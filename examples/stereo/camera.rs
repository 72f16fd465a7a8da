//! Publishes one view of the scene in host memory. It never loads CUDA.

use anyhow::Result;
use hazcat::{Encoding, Image, ImageInfo, Node};

use crate::topics::{self, Calibration};
use crate::{args::Args, scene};

/// Nanoseconds from one frame to the next.
const PERIOD: i64 = 33_333_333;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Left,
    Right,
}

pub fn run(args: &Args, side: Side) -> Result<()> {
    let width = args.width;
    let rig = Calibration { width, height: width * 3 / 4, focal: width as f32, baseline: 0.2 };
    // Each camera loses every so many frames, and its stamps lag by up to 2 ms.
    let (name, offset, loses, lag) = match side {
        Side::Left => (topics::LEFT, 0.0, 7, 100_000),
        Side::Right => (topics::RIGHT, rig.baseline, 4, 500_000),
    };
    let node = Node::new(name)?;

    // History latches it: `depth` gets it whenever it starts, for as long as this publisher lives.
    let latch = || -> Result<_> {
        let topic = args.topic(topics::CALIBRATION);
        let mut latch = node.publisher::<Calibration>(&topic).history(1).build()?;
        let mut calibration = latch.loan()?;
        *calibration = rig;
        latch.publish(calibration)?;
        Ok(latch)
    };
    let _latch = (side == Side::Left).then(latch).transpose()?;

    let mut frames =
        node.publisher::<Image>(&args.topic(name)).lossless(topics::PATIENCE).build()?;
    topics::await_subscriber(&frames);
    for number in (0..args.frames).filter(|number| number % loses != loses - 1) {
        let mut frame = frames.loan_with(ImageInfo::new(rig.width, rig.height, Encoding::MONO8))?;
        scene::render(frame.data_mut(), &rig, offset, number);
        frame.header_mut().set_stamp(i64::from(number) * PERIOD + i64::from(number % 5) * lag);
        frame.header_mut().set_frame_id(name)?;
        frames.publish(frame)?;
    }
    Ok(())
}
