//! Images, with the encodings of ROS's `sensor_msgs/Image`.

use std::{fmt, hash::Hash, str::FromStr};

use arrayvec::{ArrayString, ArrayVec};
use serde::{Deserialize, Serialize};

use super::{Info, Kind, MessageType, check_len, narrow, put, take};
use crate::{Error, Result, limits};

/// An image: an [`ImageInfo`], and bytes.
///
/// ```
/// use hazcat::{Encoding, Image, ImageInfo};
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
///
/// let mut frames = node.publisher::<Image>("/camera/image").build()?;
/// let padded = frames.loan_with(ImageInfo::new(3, 2, Encoding::RGB8).with_step(16))?;
/// assert_eq!(padded.data().len(), 32);
///
/// // An encoding that Hazcat does not know is carried as it is, at any length.
/// let mut jpeg = frames.loan_sized(ImageInfo::new(640, 480, "jpeg".parse()?), 1 << 20)?;
/// jpeg.truncate(41_873);
/// frames.publish(jpeg)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub enum Image {}

/// How an image's bytes are arranged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImageInfo {
    /// Pixels in a row.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// Bytes from one row to the next, padding included.
    pub step: u32,
    /// What a pixel is.
    pub encoding: Encoding,
    /// Whether channels of several bytes have the highest first.
    pub big_endian: bool,
    /// Empty, unless the planes are not where the encoding would put them.
    planes: Planes,
}

type Planes = ArrayVec<Plane, 4>;

/// Where one plane of an image lies in the body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plane {
    /// Its first byte.
    pub offset: u64,
    /// Bytes from one row to the next.
    pub step: u32,
    /// Rows.
    pub rows: u32,
}

impl Plane {
    /// So many rows, from this offset on.
    pub const fn new(offset: u64, step: u32, rows: u32) -> Self {
        Self { offset, step, rows }
    }
}

impl ImageInfo {
    /// An image without padding, in this machine's byte order. With an unknown encoding, the step
    /// is zero.
    pub fn new(width: u32, height: u32, encoding: Encoding) -> Self {
        let step = width.saturating_mul(encoding.format().map_or(0, |(pixel, _)| pixel));
        let big_endian = cfg!(target_endian = "big");
        Self { width, height, step, encoding, big_endian, planes: Planes::new() }
    }

    /// The same with padded rows.
    #[must_use]
    pub fn with_step(self, step: u32) -> Self {
        Self { step, ..self }
    }

    /// The same with planes in places of their own, as hardware decoders leave them.
    ///
    /// # Errors
    ///
    /// Unless there are one to four.
    pub fn with_planes(self, planes: &[Plane]) -> Result<Self> {
        limits::check("the planes of an image", planes.len(), 1, self.planes.capacity())?;
        Ok(Self { step: planes[0].step, planes: planes.iter().copied().collect(), ..self })
    }

    /// The planes that were given, or else the encoding's, one after another. An unknown encoding
    /// has none of its own.
    pub fn planes(&self) -> impl ExactSizeIterator<Item = Plane> + use<> {
        if self.planes.is_empty() { self.packed(self.step) } else { self.planes.clone() }
            .into_iter()
    }

    /// The encoding's planes, if the first has this step. Sizes saturate, and so fail `check`.
    fn packed(&self, step: u32) -> Planes {
        let half = self.height.div_ceil(2);
        let chroma: &[(u32, u32)] = match self.encoding.format() {
            None => return Planes::new(),
            Some((_, Chroma::Inline)) => &[],
            Some((_, Chroma::Paired420)) => &[(step.saturating_add(step % 2), half)],
            Some((_, Chroma::Paired444)) => &[(step.saturating_mul(2), self.height)],
            Some((_, Chroma::Apart420)) => &[(step.div_ceil(2), half); 2],
        };
        let mut end = 0u64;
        let place = |&(step, rows): &(u32, u32)| {
            let offset = end;
            end = end.saturating_add(u64::from(step) * u64::from(rows));
            Plane { offset, step, rows }
        };
        [(step, self.height)].iter().chain(chroma).map(place).collect()
    }

    /// The bytes that the planes cover, once they are seen to suit the encoding.
    fn extent(&self) -> Result<usize> {
        let Self { width, height, encoding, .. } = self;
        if let Some(first) = self.planes.first().filter(|first| first.step != self.step) {
            return Err(Error::invalid(format!(
                "the step is {}, but the first plane's is {}; set it with `with_planes` alone",
                self.step, first.step
            )));
        }
        if let Some((pixel, _)) = encoding.format() {
            let row = u64::from(*width) * u64::from(pixel);
            if u64::from(self.step) < row {
                return Err(Error::invalid(format!(
                    "a row of {width} {encoding} pixels has {row} bytes, but the step is {}",
                    self.step
                )));
            }
            let least = self.packed(row as u32);
            let suits = |(plane, least): (Plane, &Plane)| {
                plane.step >= least.step && plane.rows >= least.rows
            };
            if self.planes().len() != least.len() || !self.planes().zip(&least).all(suits) {
                return Err(Error::invalid(format!(
                    "{width}x{height} {encoding} needs planes at least as large as {least:?}"
                )));
            }
        }
        let end = |plane: Plane| {
            u128::from(plane.offset) + u128::from(plane.step) * u128::from(plane.rows)
        };
        narrow(self.planes().map(end).max().unwrap_or(0))
    }
}

impl Kind for Image {
    type Info = ImageInfo;
    type Element = u8;

    fn message_type() -> MessageType {
        MessageType::new::<Self>("hazcat/Image")
    }

    fn len(info: &ImageInfo) -> Result<usize> {
        if info.planes().len() == 0 {
            let name = &info.encoding;
            return Err(Error::invalid(format!("the size of {name} is unknown; use `loan_sized`")));
        }
        info.extent()
    }

    fn check(info: &ImageInfo, len: usize) -> Result<()> {
        let ImageInfo { width, height, step, encoding, .. } = info;
        check_len(format_args!("{width}x{height} {encoding}, step {step},"), info.extent()?, len)
    }
}

impl Info for ImageInfo {
    fn layout() -> String {
        "ImageInfo 1".into()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let Self { width, height, step, encoding, big_endian, planes } = self;
        put(&(width, height, step, encoding.name(), big_endian, planes), out);
    }

    fn decode(mut bytes: &[u8]) -> Result<Self> {
        let (width, height, step, name, big_endian, planes) = take(&mut bytes)?;
        Ok(Self { width, height, step, encoding: Encoding::from_str(name)?, big_endian, planes })
    }
}

/// The name of a pixel format. Any name can be [parsed](FromStr), and arrives unchanged.
///
/// Hazcat knows the sizes of the constants here, of ROS's other names (`bayer_rggb8`, `uyvy`,
/// `nv24`, ...), of `yuv420` and `i420`, and of OpenCV's (`16UC1`, `32FC3`, ...).
#[derive(Clone)]
pub struct Encoding(Name);

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a box would put the heap on the real-time path")]
enum Name {
    Constant(&'static str),
    Parsed(ArrayString<{ limits::NAME }>),
}

/// Where colour is kept.
#[derive(Clone, Copy)]
enum Chroma {
    Inline,
    Paired420,
    Paired444,
    Apart420,
}

impl Encoding {
    /// Red, green and blue, a byte each.
    pub const RGB8: Self = Self(Name::Constant("rgb8"));
    /// Blue, green and red, a byte each.
    pub const BGR8: Self = Self(Name::Constant("bgr8"));
    /// Red, green, blue and alpha, a byte each.
    pub const RGBA8: Self = Self(Name::Constant("rgba8"));
    /// Blue, green, red and alpha, a byte each.
    pub const BGRA8: Self = Self(Name::Constant("bgra8"));
    /// Grey, in one byte.
    pub const MONO8: Self = Self(Name::Constant("mono8"));
    /// Grey, in two bytes.
    pub const MONO16: Self = Self(Name::Constant("mono16"));
    /// A plane of brightness, then one of colour pairs at half the size.
    pub const NV12: Self = Self(Name::Constant("nv12"));

    /// The name.
    pub fn name(&self) -> &str {
        match &self.0 {
            Name::Constant(name) => name,
            Name::Parsed(name) => name,
        }
    }

    /// The bytes of a pixel in the first plane, and what follows that plane.
    fn format(&self) -> Option<(u32, Chroma)> {
        let pixel = match self.name() {
            "nv12" | "nv21" => return Some((1, Chroma::Paired420)),
            "nv24" => return Some((1, Chroma::Paired444)),
            "yuv420" | "i420" => return Some((1, Chroma::Apart420)),
            "mono8" | "bayer_rggb8" | "bayer_bggr8" | "bayer_gbrg8" | "bayer_grbg8" => 1,
            "mono16" | "bayer_rggb16" | "bayer_bggr16" | "bayer_gbrg16" | "bayer_grbg16" => 2,
            "uyvy" | "yuyv" | "yuv422" | "yuv422_yuy2" => 2,
            "rgb8" | "bgr8" => 3,
            "rgba8" | "bgra8" => 4,
            "rgb16" | "bgr16" => 6,
            "rgba16" | "bgra16" => 8,
            opencv => {
                let (depth, channels) = opencv.split_once('C')?;
                let bytes = match depth {
                    "8U" | "8S" => 1,
                    "16U" | "16S" | "16F" => 2,
                    "32S" | "32F" => 4,
                    "64F" => 8,
                    _ => return None,
                };
                bytes * u32::from(channels.parse::<u16>().ok()?)
            }
        };
        Some((pixel, Chroma::Inline))
    }
}

impl FromStr for Encoding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        limits::check("the bytes of an encoding's name", name.len(), 0, limits::NAME)?;
        let mut text = ArrayString::new();
        text.push_str(name);
        Ok(Self(Name::Parsed(text)))
    }
}

impl PartialEq for Encoding {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Encoding {}

impl Hash for Encoding {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().escape_debug().fmt(out)
    }
}

impl fmt::Debug for Encoding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.name(), out)
    }
}
