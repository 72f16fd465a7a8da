//! Publishes a V4L2 camera as [`Image`](hazcat::Image)s, without a copy where its driver allows.
//! `hazcat camera` runs this.
//!
//! ```no_run
//! use std::time::Duration;
//! use hazcat_v4l2::{Camera, Event};
//!
//! let node = hazcat::Node::new("camera")?;
//! let mut camera = Camera::builder("/dev/video0").size(1280, 720).format("yuyv").build(&node)?;
//! loop {
//!     match camera.next_event(Duration::MAX)? {
//!         Some(Event::Started { mode, .. }) => println!("{mode}"),
//!         Some(Event::Lost { error, .. }) => println!("{error}"),
//!         _ => {}
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod camera;
mod device;
mod error;
mod formats;
mod layout;
mod listing;
mod settings;
mod stamp;
mod stream;
mod sys;

pub use {
    camera::{Camera, Event},
    error::{Error, Result},
    formats::Formats,
    settings::{CameraBuilder, Route},
    stream::{Counts, Mode},
};
