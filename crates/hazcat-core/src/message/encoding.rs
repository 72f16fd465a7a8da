//! The names of pixel formats, and the sizes that they imply.

use std::{fmt, hash::Hash, str::FromStr, sync::Arc};

use arrayvec::ArrayString;

use super::DataType::{self, F16, F32, F64, I8, I16, I32, U8, U16};
use crate::{Error, Result, limits};

/// The name of a pixel format. Any name can be [parsed](FromStr), and arrives unchanged.
///
/// Hazcat knows the sizes of the constants here, of ROS's other names (`bayer_rggb8`, `uyvy`,
/// `nv24`, ...), of `yuv420` and `i420`, and of OpenCV's (`16UC1`, `32FC3`, ...).
#[derive(Clone)]
pub struct Encoding {
    name: Name,
    /// Looked up once, since every image is checked against it. `None` if the name is unknown.
    pub(super) format: Option<Format>,
}

/// It is small, because it moves with every loan.
#[derive(Clone)]
enum Name {
    Constant(&'static str),
    Short(ArrayString<24>),
    /// Longer than any name in use.
    Long(Arc<str>),
}

/// The bytes of a pixel in the first plane, and what follows that plane.
type Format = (u32, Chroma);

/// Where colour is kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Chroma {
    Inline,
    Paired420,
    Paired444,
    Apart420,
}

impl Encoding {
    /// Red, green and blue, a byte each.
    pub const RGB8: Self = Self::constant("rgb8", (3, Chroma::Inline));
    /// Blue, green and red, a byte each.
    pub const BGR8: Self = Self::constant("bgr8", (3, Chroma::Inline));
    /// Red, green, blue and alpha, a byte each.
    pub const RGBA8: Self = Self::constant("rgba8", (4, Chroma::Inline));
    /// Blue, green, red and alpha, a byte each.
    pub const BGRA8: Self = Self::constant("bgra8", (4, Chroma::Inline));
    /// Grey, in one byte.
    pub const MONO8: Self = Self::constant("mono8", (1, Chroma::Inline));
    /// Grey, in two bytes.
    pub const MONO16: Self = Self::constant("mono16", (2, Chroma::Inline));
    /// A plane of brightness, then one of colour pairs at half the size.
    pub const NV12: Self = Self::constant("nv12", (1, Chroma::Paired420));

    const fn constant(name: &'static str, format: Format) -> Self {
        Self { name: Name::Constant(name), format: Some(format) }
    }

    /// The name.
    #[inline]
    pub fn name(&self) -> &str {
        match &self.name {
            Name::Constant(name) => name,
            Name::Short(name) => name,
            Name::Long(name) => name,
        }
    }

    /// The type and the number of a pixel's channels in the first plane, if the name is known.
    ///
    /// ```
    /// use hazcat::{DataType, Encoding};
    ///
    /// assert_eq!(Encoding::RGB8.channels(), Some((DataType::U8, 3)));
    /// assert_eq!("32FC1".parse::<Encoding>()?.channels(), Some((DataType::F32, 1)));
    /// # Ok::<(), hazcat::Error>(())
    /// ```
    pub fn channels(&self) -> Option<(DataType, u32)> {
        Self::pixel_of(self.name()).map(|(data_type, channels, _)| (data_type, channels))
    }

    fn format_of(name: &str) -> Option<Format> {
        let (data_type, channels, chroma) = Self::pixel_of(name)?;
        Some((data_type.size() as u32 * channels, chroma))
    }

    fn pixel_of(name: &str) -> Option<(DataType, u32, Chroma)> {
        let (data_type, channels) = match name {
            "nv12" | "nv21" => return Some((U8, 1, Chroma::Paired420)),
            "nv24" => return Some((U8, 1, Chroma::Paired444)),
            "yuv420" | "i420" => return Some((U8, 1, Chroma::Apart420)),
            "mono8" | "bayer_rggb8" | "bayer_bggr8" | "bayer_gbrg8" | "bayer_grbg8" => (U8, 1),
            "mono16" | "bayer_rggb16" | "bayer_bggr16" | "bayer_gbrg16" | "bayer_grbg16" => {
                (U16, 1)
            }
            "uyvy" | "yuyv" | "yuv422" | "yuv422_yuy2" => (U8, 2),
            "rgb8" | "bgr8" => (U8, 3),
            "rgba8" | "bgra8" => (U8, 4),
            "rgb16" | "bgr16" => (U16, 3),
            "rgba16" | "bgra16" => (U16, 4),
            opencv => {
                let (depth, channels) = opencv.split_once('C')?;
                let data_type = match depth {
                    "8U" => U8,
                    "8S" => I8,
                    "16U" => U16,
                    "16S" => I16,
                    "16F" => F16,
                    "32S" => I32,
                    "32F" => F32,
                    "64F" => F64,
                    _ => return None,
                };
                (data_type, channels.parse::<u16>().ok()?.into())
            }
        };
        Some((data_type, channels, Chroma::Inline))
    }
}

impl FromStr for Encoding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        limits::check("the bytes of an encoding's name", name.len(), 0, limits::NAME)?;
        let format = Self::format_of(name);
        let name = ArrayString::from(name).map_or_else(|_| Name::Long(name.into()), Name::Short);
        Ok(Self { name, format })
    }
}

impl PartialEq for Encoding {
    #[inline]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constants_have_the_formats_of_their_names() {
        use Encoding as E;
        for constant in [E::RGB8, E::BGR8, E::RGBA8, E::BGRA8, E::MONO8, E::MONO16, E::NV12] {
            assert_eq!(constant.format, Encoding::format_of(constant.name()), "{constant}");
        }
    }
}
