//! Publishes frames in host memory. It never loads CUDA, wherever the filters run.

use anyhow::{Context, Result};
use hazcat::{Encoding, Image, ImageInfo, Node};

use crate::topics::{self, Plan, Seen};
use crate::{args::Args, picture, say};

const WARM_UP: u64 = 3;

pub fn run(args: &Args) -> Result<()> {
    let picture = picture::load(args.image.as_deref(), args.size)?;
    let info = ImageInfo::new(picture.width(), picture.height(), Encoding::RGB8);

    let node = Node::new("camera")?;
    let mut frames = node.publisher::<Image>(&args.topic(topics::RAW)).history(1).build()?;
    let mut plans = node.publisher::<Plan>(&args.topic(topics::PLAN)).history(1).build()?;
    let mut seen = node.subscriber::<Seen>(&args.topic(topics::SEEN)).build()?;

    // A CPU takes a tenth of a second over a large frame.
    let is_large = info.width as usize * info.height as usize >= 1920 * 1080;
    let timed = u64::from(args.frames.unwrap_or(if is_large { 20 } else { 100 }));
    let mut plan = plans.loan()?;
    *plan = Plan { warm_up: WARM_UP, timed };
    plans.publish(plan)?;
    say("camera", format!("sending {}x{} frames", info.width, info.height));

    for _ in 0..WARM_UP + timed {
        let mut frame = frames.loan_with(info.clone())?;
        // A real driver would have the sensor write here.
        frame.data_mut().copy_from_slice(&picture);
        frame.header_mut().set_stamp(hazcat::monotonic_now().as_nanos().try_into()?);
        frames.publish(frame)?;

        topics::next(&mut seen)?.context("the sink left before the last frame")?;
    }
    Ok(())
}
