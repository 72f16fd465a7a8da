//! Receives frames in host memory, times them and saves the last. It never loads CUDA.

use std::time::Duration;

use anyhow::{Context, Result};
use hazcat::{Image, Node};
use indicatif::{ProgressBar, ProgressFinish};

use crate::topics::{self, Plan, Seen};
use crate::{args::Args, picture, report::Report, say};

pub fn run(args: &Args) -> Result<()> {
    picture::check_destination(&args.out)?;

    let node = Node::new("sink")?;
    let mut frames = node.subscriber::<Image>(&args.topic(topics::TWICE)).build()?;
    let mut plans = node.subscriber::<Plan>(&args.topic(topics::PLAN)).build()?;
    let mut handoffs = node.subscriber::<u64>(&args.topic(topics::HANDOFF)).build()?;
    let mut seen = node.publisher::<Seen>(&args.topic(topics::SEEN)).history(1).build()?;
    say("sink", "waiting for frames");

    let Plan { warm_up, timed } = *topics::next(&mut plans)?.context("the camera left")?;
    let progress = ProgressBar::new(timed).with_finish(ProgressFinish::AndClear);
    let (mut latencies, mut shares) = (Vec::new(), Vec::new());

    for count in 1..=warm_up + timed {
        let frame = topics::next(&mut frames)?.context("the frames stopped before the last")?;
        let (now, mut hops) = (hazcat::monotonic_now(), vec![frame.header().age()]);
        while let Some(nanoseconds) = handoffs.try_recv()? {
            hops.push(Duration::from_nanos(*nanoseconds));
        }
        let taken = Duration::from_nanos(frame.header().stamp().try_into()?);
        if count == warm_up {
            say("sink", format!("timing {timed} frames"));
        } else if count > warm_up {
            latencies.push(now.saturating_sub(taken));
            shares.extend((hops.len() == 3).then(|| hops.iter().sum::<Duration>()));
            progress.inc(1);
        }

        // The others leave once the last frame is confirmed, and their counters go with them.
        if count == warm_up + timed {
            progress.finish_and_clear();
            let report = Report::new(args, &node.survey()?, count, [&mut latencies, &mut shares])?;
            picture::save(&frame, &args.out)?;
            report.print(args)?;
        }

        drop(frame);
        let mut confirmation = seen.loan()?;
        confirmation.frames = count;
        seen.publish(confirmation)?;
    }
    Ok(())
}
