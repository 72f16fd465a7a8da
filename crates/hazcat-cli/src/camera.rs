//! `hazcat camera`.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use hazcat_v4l2::{Camera, CameraBuilder, Counts, Event, Formats, Route};

use crate::{interrupt::Interrupt, options, output};

/// How long it waits for a frame before it looks for Ctrl-C.
const WAIT: Duration = Duration::from_millis(100);
/// The least time between two notices of dropped or copied frames.
const NOTICES: Duration = Duration::from_secs(5);

/// Publish a V4L2 camera, without a copy where its driver allows
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat camera /dev/video0 --list
  hazcat camera /dev/video0 --size 1280x720 --format yuyv --rate 30
  hazcat camera /dev/v4l/by-id/usb-front-video-index0 --topic /front/image --frame-id front")]
pub struct Args {
    /// Such as /dev/video0. A name in /dev/v4l/by-id lasts when it is plugged in again
    device: PathBuf,
    /// Print its formats, sizes and rates, and exit
    #[arg(long)]
    list: bool,
    /// Where to publish
    #[arg(long, default_value = "/camera/image", value_parser = options::topic)]
    topic: String,
    /// The size in pixels. This and the next two stay as the device has them unless given
    #[arg(long, value_name = "WIDTHxHEIGHT", value_parser = size)]
    size: Option<(u32, u32)>,
    /// V4L2's name, such as YUYV, NV12 or MJPG, or an encoding, such as rgb8
    #[arg(long, value_name = "NAME")]
    format: Option<String>,
    /// Frames a second
    #[arg(long, value_name = "HZ", value_parser = options::positive)]
    rate: Option<f64>,
    /// The frame id of its images
    #[arg(long, value_name = "NAME", default_value = "camera")]
    frame_id: String,
    /// Use only this route, and not the first that works: loans, dma-bufs or copy
    #[arg(long, value_parser = route)]
    route: Option<Route>,
}

fn size(text: &str) -> Result<(u32, u32), &'static str> {
    let sides = text.split_once(['x', 'X', '×']);
    let sides =
        sides.and_then(|(width, height)| width.trim().parse().ok().zip(height.trim().parse().ok()));
    sides.ok_or("give such as 1280x720")
}

fn route(text: &str) -> Result<Route, &'static str> {
    match text {
        "loans" => Ok(Route::Loans),
        "dma-bufs" => Ok(Route::DmaBufs),
        "copy" => Ok(Route::Copy),
        _ => Err("give loans, dma-bufs or copy"),
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        if self.list {
            return output::print(Formats::of(&self.device)?);
        }
        let builder = Camera::builder(&self.device).topic(&self.topic).frame_id(&self.frame_id);
        let builder =
            self.size.into_iter().fold(builder, |it, (width, height)| it.size(width, height));
        let builder = self.format.iter().fold(builder, |it, name| it.format(name));
        let builder = self.rate.into_iter().fold(builder, CameraBuilder::rate);
        let builder = self.route.into_iter().fold(builder, CameraBuilder::route);
        let interrupt = Interrupt::catch()?;
        let mut camera = builder.build(&crate::node("hazcat_camera")?)?;
        let (mut told, mut next_notice, mut always_copies) =
            (Counts::default(), Instant::now(), false);
        while !interrupt.has_come() {
            match camera.next_event(WAIT)? {
                Some(Event::Started { mode, .. }) => {
                    always_copies = mode.route == Route::Copy;
                    output::notice(format_args!("{}: {mode}", camera.topic()));
                }
                Some(Event::Full { error, .. }) => output::notice(error),
                Some(Event::Lost { error, .. }) => {
                    output::notice(format_args!("waiting, since {error}"))
                }
                _ => {}
            }
            let counts = camera.counts();
            let has_copied = counts.copied > told.copied && !always_copies;
            if next_notice <= Instant::now() && (has_copied || counts.dropped > told.dropped) {
                let cause = "; it copies while subscribers keep most buffers, or cannot map them";
                output::notice(format_args!(
                    "{}{}",
                    summary(counts),
                    if has_copied { cause } else { "" }
                ));
                (told, next_notice) = (counts, Instant::now() + NOTICES);
            }
        }
        output::print(summary(camera.counts()))
    }
}

fn summary(Counts { published, copied, dropped, .. }: Counts) -> String {
    format!("{} published, {copied} copied, {dropped} dropped", output::plural(published, "frame"))
}
