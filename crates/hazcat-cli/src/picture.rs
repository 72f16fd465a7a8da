//! Images to and from files.

use std::{fs, io::Cursor, path::Path};

use anyhow::{Context, Result, bail, ensure};
use hazcat::{Image, ImageInfo, Kind};
use image::{
    ColorType, DynamicImage, ImageDecoder, ImageEncoder, ImageFormat, ImageReader, Limits,
    codecs::png::PngEncoder,
};

use crate::output::notice;

/// What both a PNG and an `Image` can hold.
const ENCODINGS: [(&str, ColorType); 6] = [
    ("mono8", ColorType::L8),
    ("mono16", ColorType::L16),
    ("rgb8", ColorType::Rgb8),
    ("rgb16", ColorType::Rgb16),
    ("rgba8", ColorType::Rgba8),
    ("rgba16", ColorType::Rgba16),
];

/// Goes by the contents rather than the name, and turns photographs upright.
pub fn load(file: &Path) -> Result<(ImageInfo, Vec<u8>)> {
    let bytes = fs::read(file)?;
    let reader = ImageReader::new(Cursor::new(&bytes)).with_guessed_format()?;
    // The decoder would make up the pixels that are missing.
    let is_cut = reader.format() == Some(ImageFormat::Jpeg) && !is_whole_jpeg(&bytes);
    ensure!(!is_cut, "it is cut short; copy it again");
    let mut decoder = reader.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes()).context("it has too many pixels")?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    let (encoding, image) = match ENCODINGS.iter().find(|(_, colour)| *colour == image.color()) {
        Some((encoding, _)) => (*encoding, image),
        None => ("rgba8", image.into_rgba8().into()),
    };
    Ok((ImageInfo::new(image.width(), image.height(), encoding.parse()?), image.into_bytes()))
}

/// Whether the pixels are followed by the marker that ends a JPEG. A thumbnail before them has one
/// of its own, so the segments up to there are stepped over by their lengths.
fn is_whole_jpeg(mut bytes: &[u8]) -> bool {
    const START_OF_IMAGE: u8 = 0xd8;
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    loop {
        let step = match *bytes {
            [0xff, START_OF_SCAN, ..] => return bytes.windows(2).any(|it| it == END_OF_IMAGE),
            [0xff, START_OF_IMAGE, ..] => 2,
            [0xff, 1..=0xfe, high, low, ..] => 2 + usize::from(u16::from_be_bytes([high, low])),
            // Padding.
            [_, ..] => 1,
            [] => return false,
        };
        bytes = bytes.get(step..).unwrap_or_default();
    }
}

pub fn save(info: &ImageInfo, body: &[u8], file: &Path) -> Result<()> {
    Image::check(info, body.len())?;
    ensure!(info.width > 0 && info.height > 0, "a PNG cannot be empty");
    let name = match info.encoding.name() {
        "8UC1" => "mono8",
        "16UC1" => "mono16",
        "8UC3" => "bgr8",
        "8UC4" => "bgra8",
        name if name.starts_with("bayer_") && name.ends_with('8') => "mono8",
        name if name.starts_with("bayer_") => "mono16",
        name => name,
    };
    let ordered = name.replace("bgr", "rgb");
    let colour = ENCODINGS.iter().find(|(known, _)| *known == ordered);
    let (pixels, colour) = match (colour, info.planes().len()) {
        _ if ["32FC1", "64FC1"].contains(&name) => (millimetres(info, body), ColorType::L16),
        (Some(&(_, colour)), 1) => (packed(info, body, colour, name != ordered)?, colour),
        _ => (from_yuv(info, body)?, ColorType::Rgb8),
    };
    let mut png = Cursor::new(Vec::new());
    PngEncoder::new(&mut png).write_image(&pixels, info.width, info.height, colour.into())?;
    Ok(fs::write(file, png.into_inner())?)
}

/// Depths in metres, as ROS has them in 16 bits: zero where there is none, or it is out of range.
fn millimetres(info: &ImageInfo, body: &[u8]) -> Vec<u8> {
    notice("saving depths as 16-bit millimetres, with 0 for none or for over 65 m");
    let size = if info.encoding.name() == "32FC1" { 4 } else { 8 };
    let metres = |bytes: &[u8]| {
        let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
        let bits = match info.big_endian {
            true => bytes.iter().fold(0, append),
            false => bytes.iter().rev().fold(0, append),
        };
        if size == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    };
    let first = info.planes().next().map_or(0, |plane| plane.offset as usize);
    let rows = body[first..].chunks(info.step as usize).take(info.height as usize);
    let depths = rows.flat_map(|row| row.chunks(size).take(info.width as usize)).map(metres);
    let rounded = depths.map(|metres| u16::try_from((metres * 1e3).round() as i64).unwrap_or(0));
    rounded.flat_map(u16::to_ne_bytes).collect()
}

/// Without padding, red first, and in this machine's byte order.
fn packed(info: &ImageInfo, body: &[u8], colour: ColorType, is_bgr: bool) -> Result<Vec<u8>> {
    let pixel = usize::from(colour.bytes_per_pixel());
    let channel = pixel / usize::from(colour.channel_count());
    let (row, mut pixels) = (info.width as usize * pixel, Vec::new());
    for plane in info.planes() {
        for y in 0..info.height as usize {
            let start = plane.offset as usize + y * plane.step as usize;
            pixels.extend_from_slice(body.get(start..start + row).context("a row is short")?);
        }
    }
    if is_bgr {
        for pixel in pixels.chunks_exact_mut(pixel) {
            (0..channel).for_each(|byte| pixel.swap(byte, 2 * channel + byte));
        }
    }
    if info.big_endian != cfg!(target_endian = "big") {
        pixels.chunks_exact_mut(channel).for_each(<[u8]>::reverse);
    }
    Ok(pixels)
}

/// By BT.601 with limited range, as OpenCV converts.
fn from_yuv(info: &ImageInfo, body: &[u8]) -> Result<Vec<u8>> {
    /// For a pixel's column and row: the plane, byte and row of each of Y, U and V.
    type Places = fn(usize, usize) -> [(usize, usize, usize); 3];
    let places: Places = match info.encoding.name() {
        "nv12" => |x, y| [(0, x, y), (1, x & !1, y / 2), (1, x | 1, y / 2)],
        "nv21" => |x, y| [(0, x, y), (1, x | 1, y / 2), (1, x & !1, y / 2)],
        "nv24" => |x, y| [(0, x, y), (1, 2 * x, y), (1, 2 * x + 1, y)],
        "yuv420" | "i420" => |x, y| [(0, x, y), (1, x / 2, y / 2), (2, x / 2, y / 2)],
        "yuyv" | "yuv422_yuy2" => |x, y| [2 * x, x / 2 * 4 + 1, x / 2 * 4 + 3].map(|at| (0, at, y)),
        "uyvy" | "yuv422" => |x, y| [2 * x + 1, x / 2 * 4, x / 2 * 4 + 2].map(|at| (0, at, y)),
        _ => bail!("a PNG cannot hold {}; `--json` prints its bytes", info.encoding),
    };
    let (planes, mut pixels) = (info.planes().collect::<Vec<_>>(), Vec::new());
    for row in 0..info.height as usize {
        for column in 0..info.width as usize {
            let [y, u, v] = places(column, row).map(|(plane, byte, row)| {
                let at = planes[plane].offset as usize + row * planes[plane].step as usize + byte;
                // The last pixel of an odd row has only half of its colour.
                f32::from(body.get(at).copied().unwrap_or(128))
            });
            let (y, u, v) = (1.164 * (y - 16.0), u - 128.0, v - 128.0);
            let rgb = [y + 1.596 * v, y - 0.392 * u - 0.813 * v, y + 2.017 * u];
            pixels.extend(rgb.map(|value| value.round() as u8));
        }
    }
    Ok(pixels)
}
