//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

/// Sends frames from a camera through two bilateral filters to a sink, each in its own process.
#[derive(Parser)]
#[command(name = "pipeline")]
pub struct Args {
    /// Run only this role. Start the other three in any order [default: start all four]
    pub role: Option<Role>,

    /// The prefix of that role's topics, which keeps runs apart
    #[arg(default_value = "/pipeline")]
    pub namespace: String,

    /// Camera: a PNG or JPEG to send [default: a generated scene]
    #[arg(long, value_name = "FILE")]
    pub image: Option<PathBuf>,

    /// Camera: the size of a frame [default: the image's own, or 1920x1080]
    #[arg(long, value_name = "WxH", value_parser = size)]
    pub size: Option<(u32, u32)>,

    /// Camera: how many frames to time, after a few that warm up [default: 100, or 20 from 1920x1080 up]
    #[arg(long, value_name = "N", value_parser = frames)]
    pub frames: Option<u32>,

    /// Filters: where to run
    #[arg(long, default_value = "auto")]
    pub device: Device,

    /// Sink: where to write the last frame, as a PNG
    #[arg(long, value_name = "FILE", default_value = "pipeline.png")]
    pub out: PathBuf,

    /// Sink: print the results as one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Role {
    Camera,
    Filter1,
    Filter2,
    Sink,
    /// Only for `--device served`
    Server,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Camera => "camera",
            Self::Filter1 => "filter1",
            Self::Filter2 => "filter2",
            Self::Sink => "sink",
            Self::Server => "server",
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Device {
    /// The GPU if there is one, else the CPU
    Auto,
    /// A threaded loop on host memory
    Cpu,
    /// A simulated device with memory of its own
    Sim,
    /// The first CUDA device
    Cuda,
    /// Through an accelerator server, which has the GPU if there is one
    Served,
}

impl Args {
    /// The full name of one of this run's topics.
    pub fn topic(&self, name: &str) -> String {
        match self.namespace.trim_matches('/') {
            "" => format!("/{name}"),
            namespace => format!("/{namespace}/{name}"),
        }
    }
}

fn size(text: &str) -> Result<(u32, u32), &'static str> {
    let side = |text: &str| text.parse().ok().filter(|side| (1..=16_384).contains(side));
    text.split_once(['x', 'X'])
        .and_then(|(width, height)| side(width).zip(side(height)))
        .ok_or("expected a width and a height from 1 to 16384, such as 3840x2160")
}

fn frames(text: &str) -> Result<u32, String> {
    let frames = text.parse().ok().filter(|&frames| frames > 0);
    frames.ok_or_else(|| format!("expected a whole number from 1 to {}", u32::MAX))
}
