//! Depth from two cameras, across four processes.
//!
//! ```text
//!        calibration (latched)
//!       ┌──────────────────────┐
//!       │   left               ▼     points
//!  left ┴──────────────────▶ depth ──────────▶ viewer
//!  right ──────────────────▶ device            host, on tokio
//!   host    right
//! ```
//!
//! The cameras' stamps differ a little, and each loses some frames. `depth` pairs them by stamp, so
//! a frame without a partner is never uploaded. A cloud has a point for each pixel that matched,
//! and only those are downloaded.
//!
//! Run it with `cargo run --release --example stereo`. The roles are in `camera.rs`, `depth.rs`
//! and `viewer.rs`.

mod args;
mod camera;
mod depth;
#[path = "../launch.rs"]
mod launch;
mod matching;
mod scene;
mod topics;
mod viewer;

use std::process::ExitCode;

use args::{Args, Role};
use camera::Side;
use clap::Parser;

fn main() -> ExitCode {
    let args = Args::parse();
    let result = match args.role {
        None => launch::run("stereo", ["left", "right", "depth", "viewer"]),
        Some(Role::Left) => camera::run(&args, Side::Left),
        Some(Role::Right) => camera::run(&args, Side::Right),
        Some(Role::Depth) => depth::run(&args),
        Some(Role::Viewer) => viewer::run(&args),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("stereo: error: {error:#}");
    ExitCode::FAILURE
}
