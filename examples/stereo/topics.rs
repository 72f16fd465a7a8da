//! All that the roles have in common.
//!
//! Frames and clouds are lossless, and nobody starts before it has a listener. So the roles can
//! start in any order, and the slowest sets the pace.

use std::{thread, time::Duration};

use hazcat::{Kind, Publisher};

/// One latched [`Calibration`], from the left camera.
pub const CALIBRATION: &str = "calibration";
/// Rectified `mono8` images.
pub const LEFT: &str = "left";
/// The same from the right camera.
pub const RIGHT: &str = "right";
/// Point clouds in the left camera's frame: x to the right, y down and z ahead, in metres.
pub const POINTS: &str = "points";

/// How long a publisher waits for a subscriber that takes nothing.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Two like cameras side by side, with their axes through the middle of the image.
#[derive(Clone, Copy, hazcat::Message)]
#[repr(C)]
pub struct Calibration {
    pub width: u32,
    pub height: u32,
    /// In pixels.
    pub focal: f32,
    /// Metres from the left camera to the right.
    pub baseline: f32,
}

pub fn await_subscriber<T: Kind + ?Sized, D>(publisher: &Publisher<T, D>) {
    while publisher.subscriber_count() == 0 {
        thread::sleep(Duration::from_millis(5));
    }
}
