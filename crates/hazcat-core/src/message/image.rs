//! Images, with the encodings of ROS's `sensor_msgs/Image`.

use arrayvec::ArrayVec;
use serde::{Deserialize, Serialize};

use super::{Encoding, Info, Kind, MessageType, check_len, encoding::Chroma, narrow, put, take};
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
        let step = width.saturating_mul(encoding.format.map_or(0, |(pixel, _)| pixel));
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
        let chroma: &[(u32, u32)] = match self.encoding.format {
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
    #[inline]
    fn extent(&self) -> Result<usize> {
        match self.encoding.format {
            Some((pixel, Chroma::Inline))
                if self.planes.is_empty()
                    && u64::from(self.width) * u64::from(pixel) <= u64::from(self.step) =>
            {
                Ok(self.step as usize * self.height as usize)
            }
            _ => self.extent_of_planes(),
        }
    }

    /// `extent` for any image: one of several planes, of an unknown encoding, or that is wrong.
    fn extent_of_planes(&self) -> Result<usize> {
        let Self { width, height, encoding, .. } = self;
        if let Some(first) = self.planes.first().filter(|first| first.step != self.step) {
            return Err(Error::invalid(format!(
                "the step is {}, but the first plane's is {}; set it with `with_planes` alone",
                self.step, first.step
            )));
        }
        if let Some((pixel, _)) = encoding.format {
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

/// Whether its planes were given by [`ImageInfo::with_planes`].
#[inline]
pub fn has_own_planes(info: &ImageInfo) -> bool {
    !info.planes.is_empty()
}

impl Kind for Image {
    type Info = ImageInfo;
    type Element = u8;

    fn message_type() -> MessageType {
        MessageType::new::<Self>("hazcat/Image")
    }

    #[inline]
    fn len(info: &ImageInfo) -> Result<usize> {
        if info.encoding.format.is_none() && info.planes.is_empty() {
            let name = &info.encoding;
            return Err(Error::invalid(format!("the size of {name} is unknown; use `loan_sized`")));
        }
        info.extent()
    }

    #[inline]
    fn check(info: &ImageInfo, len: usize) -> Result<()> {
        let ImageInfo { width, height, step, encoding, .. } = info;
        check_len(format_args!("{width}x{height} {encoding}, step {step},"), info.extent()?, len)
    }
}

impl Info for ImageInfo {
    fn layout() -> String {
        "ImageInfo 1".into()
    }

    #[inline]
    fn encode(&self, out: &mut Vec<u8>) {
        let Self { width, height, step, encoding, big_endian, planes } = self;
        put(&(width, height, step, encoding.name(), big_endian, planes), out);
    }

    fn decode(mut bytes: &[u8]) -> Result<Self> {
        let (width, height, step, name, big_endian, planes) = take(&mut bytes)?;
        Ok(Self { width, height, step, encoding: str::parse(name)?, big_endian, planes })
    }

    fn decode_over(&mut self, mut bytes: &[u8]) -> Result<()> {
        let (width, height, step, name, big_endian, planes) = take(&mut bytes)?;
        let is_same = self.encoding.name() == name;
        let encoding = if is_same { self.encoding.clone() } else { str::parse(name)? };
        *self = Self { width, height, step, encoding, big_endian, planes };
        Ok(())
    }
}
