//! Reading and writing image files.

use std::fs::{self, File};
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use hazcat::{Encoding, Image, Loan};
use hazcat_examples::scene;
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};

/// What the camera sees: `file`, scaled if there is a `size`, or else the generated scene.
pub fn load(file: Option<&Path>, size: Option<(u32, u32)>) -> Result<RgbImage> {
    let Some(file) = file else {
        let (width, height) = size.unwrap_or((1920, 1080));
        let pixels = scene::generate(width, height);
        return RgbImage::from_raw(width, height, pixels).context("the scene has the wrong size");
    };
    let image = decode(file).with_context(|| format!("cannot read {file:?} as a PNG or JPEG"))?;
    Ok(match size {
        Some((width, height)) => imageops::resize(&image, width, height, FilterType::Triangle),
        None => image,
    })
}

/// Goes by the contents rather than the name, turns photographs upright, and drops any alpha.
fn decode(file: &Path) -> Result<RgbImage> {
    let reader = ImageReader::open(file)?.with_guessed_format()?;
    let mut decoder = reader.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes()).context("it has too many pixels")?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}

/// Finds out before the run whether `save` can work, and leaves an existing file as it is.
pub fn check_destination(file: &Path) -> Result<()> {
    if ImageFormat::from_path(file).is_ok_and(|format| format != ImageFormat::Png) {
        bail!("the result is a PNG, so {file:?} should end in .png");
    }
    let existed = file.symlink_metadata().is_ok();
    let probe = File::options().append(true).create(true).open(file);
    probe.with_context(|| format!("cannot write {file:?} (choose another --out)"))?;
    if !existed {
        fs::remove_file(file).ok(); // Another run may have been first.
    }
    Ok(())
}

pub fn save(frame: &Loan<Image>, file: &Path) -> Result<()> {
    let info = frame.info();
    ensure!(info.encoding == Encoding::RGB8, "expected rgb8, got {:?}", info.encoding);
    let rows = frame.data().chunks(info.step.max(1) as usize);
    let pixels = rows.flat_map(|row| row.iter().take(3 * info.width as usize)).copied().collect();
    let image = RgbImage::from_raw(info.width, info.height, pixels).context("a frame is short")?;

    let mut png = Cursor::new(Vec::new());
    image.write_to(&mut png, ImageFormat::Png)?;
    fs::write(file, png.into_inner()).with_context(|| format!("cannot write {file:?}"))
}
