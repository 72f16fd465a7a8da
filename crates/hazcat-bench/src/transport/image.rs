//! What a camera says about each image, which every contender has to carry and check.

use anyhow::{Result, ensure};
use hazcat::{Encoding, ImageInfo};

/// The fields that are the same for all images of a topic.
///
/// They are values, not constants, so that no contender's copies and checks are compiled away.
pub struct Camera {
    pub frame_id: String,
    pub info: ImageInfo,
}

impl Camera {
    /// One whose RGBA images have so many bytes, and are about square.
    pub fn new(bytes: usize) -> Result<Self> {
        let pixels = bytes / 4;
        let width = 1 << (pixels.max(1).ilog2() / 2);
        ensure!(bytes >= 8 && bytes.is_multiple_of(4 * width), "no image has {bytes} bytes");
        let info = ImageInfo::new(width.try_into()?, (pixels / width).try_into()?, Encoding::RGBA8);
        Ok(Self { frame_id: "camera_color_optical_frame".into(), info })
    }
}

/// An image's stamp is the first word of its body, which ties each header to its own message.
#[inline]
pub fn stamp_of(body: &[u8]) -> i64 {
    body.first_chunk().map_or(0, |word| i64::from_le_bytes(*word))
}

/// The error for a received image whose header is wrong.
pub const DAMAGED: &str = "an image's header was damaged, or is another message's";
