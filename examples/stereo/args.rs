//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum, value_parser};

/// Makes point clouds from two cameras' views of a generated scene, in four processes.
#[derive(Parser)]
#[command(name = "stereo")]
pub struct Args {
    /// Run only this role. Start the other three in any order [default: start all four]
    pub role: Option<Role>,

    /// The prefix of that role's topics, which keeps runs apart
    #[arg(default_value = "/stereo")]
    pub namespace: String,

    /// Cameras: the pixels in a row. A frame is three quarters as high
    #[arg(long, default_value = "320", value_parser = value_parser!(u32).range(64..=4096))]
    pub width: u32,

    /// Cameras: how many frames to take, of which each loses a few
    #[arg(long, value_name = "N", default_value = "30", value_parser = value_parser!(u32).range(1..))]
    pub frames: u32,

    /// Depth: where to run
    #[arg(long, default_value = "auto")]
    pub device: Device,

    /// Viewer: where to write the last cloud, as PLY
    #[arg(long, value_name = "FILE", default_value = "stereo.ply")]
    pub out: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Role {
    Left,
    Right,
    Depth,
    Viewer,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Device {
    /// The GPU if there is one, else the CPU
    Auto,
    /// A loop on host memory
    Cpu,
    /// A simulated device with memory of its own
    Sim,
    /// The first CUDA device
    Cuda,
}

impl Args {
    /// The full name of one of this run's topics.
    pub fn topic(&self, name: &str) -> String {
        format!("{}/{name}", self.namespace.trim_end_matches('/'))
    }
}
