//! `hazcat pub`.

use std::{
    fs,
    path::PathBuf,
    time::{Instant, SystemTime},
};

use anyhow::{Context, Result};
use hazcat::{Header, Image, Info, Kind};

use crate::{interrupt::Interrupt, options, outlet, picture};

/// Publish an image file, a file's bytes or text, again and again
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat pub /camera/image --image photo.png --rate 30 --domain cuda
  hazcat pub /chatter --text hello --count 1 --wait-for-subscribers")]
pub struct Args {
    #[arg(value_parser = options::topic)]
    topic: String,
    #[command(flatten)]
    content: Content,
    /// Messages a second
    #[arg(short, long, value_name = "HZ", default_value = "1", value_parser = options::positive)]
    rate: f64,
    /// Stop after so many messages
    #[arg(short = 'n', long, value_name = "N", value_parser = options::count)]
    count: Option<u64>,
    /// The header's frame id
    #[arg(long)]
    frame_id: Option<String>,
    #[command(flatten)]
    outlet: outlet::Options,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Content {
    /// A PNG or JPEG, to publish as an `Image`
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Any file, to publish as `[u8]`
    #[arg(long)]
    file: Option<PathBuf>,
    /// Text, to publish as `[u8]`
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (mut header, mut info) = (Header::default(), Vec::new());
        header.set_frame_id(&self.frame_id.unwrap_or_default())?;
        let (message_type, body) = match self.content {
            Content { image: Some(file), .. } => {
                let (image, pixels) = picture::load(&file)
                    .with_context(|| format!("cannot read {file:?} as a PNG or JPEG"))?;
                image.encode(&mut info);
                (Image::message_type(), pixels)
            }
            Content { file: Some(file), .. } => {
                let bytes = fs::read(&file).with_context(|| format!("cannot read {file:?}"))?;
                (<[u8]>::message_type(), bytes)
            }
            Content { text, .. } => (<[u8]>::message_type(), text.unwrap_or_default().into()),
        };

        let interrupt = Interrupt::catch()?;
        let stage = self.outlet.open("hazcat_pub")?;
        let mut outlet = stage.outlet(&self.topic, &message_type)?;
        stage.await_subscribers(vec![&outlet], &interrupt)?;
        let (mut start, mut since) = (Instant::now(), 0.0);
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            // After a stop, it goes on at its rate and does not catch up in a burst.
            if start.elapsed().as_secs_f64() > since / self.rate + 1.0 {
                (start, since) = (Instant::now(), 0.0);
            }
            interrupt.sleep_until(start, since / self.rate)?;
            header.set_stamp(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as i64);
            outlet.send((header.clone(), info.clone(), &body), &interrupt)?;
            since += 1.0;
        }
        Ok(())
    }
}
