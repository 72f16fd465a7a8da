//! Pixel formats: their names here, and the list of what a device has.

use std::fmt;

use crate::sys;

/// The name of a pixel format in [`Encoding`](hazcat::Encoding).
pub(crate) fn encoding_of(fourcc: [u8; 4]) -> String {
    let name = match &fourcc {
        b"GREY" => "mono8",
        b"Y16 " => "mono16",
        b"Z16 " => "16UC1",
        b"RGB3" => "rgb8",
        b"BGR3" => "bgr8",
        b"AB24" => "rgba8",
        b"AR24" => "bgra8",
        b"NM12" => "nv12",
        b"NM21" => "nv21",
        b"NM16" => "nv16",
        b"NM61" => "nv61",
        b"YU12" | b"YM12" => "yuv420",
        b"RGGB" => "bayer_rggb8",
        b"BA81" => "bayer_bggr8",
        b"GBRG" => "bayer_gbrg8",
        b"GRBG" => "bayer_grbg8",
        b"RG16" => "bayer_rggb16",
        b"BYR2" => "bayer_bggr16",
        b"GB16" => "bayer_gbrg16",
        b"GR16" => "bayer_grbg16",
        b"MJPG" | b"JPEG" => "jpeg",
        // Such as YUYV, UYVY, NV12 and H264.
        _ => return name_of(fourcc).to_lowercase(),
    };
    name.into()
}

/// A format's four characters. The highest bit marks the big-endian form of another.
pub(crate) fn name_of(mut fourcc: [u8; 4]) -> String {
    let suffix = if fourcc[3] & 0x80 == 0 { "" } else { "-BE" };
    fourcc[3] &= 0x7f;
    format!("{}{suffix}", fourcc.trim_ascii_end().escape_ascii())
}

/// The format that a user means: by its four characters, or else the first with that encoding.
pub(crate) fn find<'a>(
    all: &'a [sys::FormatDescription],
    wanted: &str,
) -> Option<&'a sys::FormatDescription> {
    let wanted = wanted.trim();
    let wanted = if wanted.eq_ignore_ascii_case("mjpeg") { "jpeg" } else { wanted };
    let named = |name: fn(_) -> String| {
        all.iter().find(|it| name(it.pixel_format).eq_ignore_ascii_case(wanted))
    };
    let exact = all.iter().find(|it| name_of(it.pixel_format) == wanted);
    exact.or_else(|| named(name_of)).or_else(|| named(encoding_of))
}

/// A rate as people write it, such as 29.97.
pub(crate) fn rounded(rate: f64) -> f64 {
    (rate * 100.0).round() / 100.0
}

/// The formats, sizes and rates of a device, to show to its user.
#[derive(Debug)]
pub struct Formats(
    /// The names of formats, and the sizes that they have in common.
    pub(crate) Vec<(Vec<String>, Vec<String>)>,
);

impl fmt::Display for Formats {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().flat_map(|(names, sizes)| {
            let sizes = sizes.iter().map(|size| format!("    {size}"));
            names.chunks(8).map(|some| some.join(", ")).chain(sizes)
        });
        out.write_str(&Vec::from_iter(lines).join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_is_found_by_either_name_in_any_case() {
        let all = [*b"NM12", *b"NV12", *b"MJPG", *b"Y16\xa0", *b"Y16 ", *b"YM12"]
            .map(|pixel_format| sys::FormatDescription { pixel_format, ..<_>::default() });
        for (wanted, index) in [
            ("nv12", 1),
            ("nm12", 0),
            ("MJPEG", 2),
            ("jpeg", 2),
            ("Y16 ", 4),
            ("mono16", 4),
            ("y16-be", 3),
            ("yuv420", 5),
        ] {
            assert_eq!(
                find(&all, wanted).unwrap().pixel_format,
                all[index].pixel_format,
                "{wanted}"
            );
        }
        assert!(find(&all, "yuyv").is_none());
    }
}
