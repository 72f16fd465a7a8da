//! `sensor_msgs/Image`, after its header.

use hazcat_core::{Image, ImageInfo, Kind, Result};

use crate::stream::{Reader, Writer};

pub(crate) fn write(info: &ImageInfo, body: &[u8], out: &mut Writer<'_>) -> Result<()> {
    Image::check(info, body.len())?;
    out.u32(info.height);
    out.u32(info.width);
    out.text(info.encoding.name())?;
    out.u8(info.big_endian.into());
    out.u32(info.step);

    // ROS has one step, and each plane right after the last.
    let usual = ImageInfo::new(info.width, info.height, info.encoding.clone()).with_step(info.step);
    if usual.planes().len() == 0 || usual.planes().eq(info.planes()) {
        return out.bytes(body);
    }
    out.count(Image::len(&usual)?)?;
    let out = out.aligned(1);
    for (from, to) in info.planes().zip(usual.planes()) {
        for row in 0..to.rows as usize {
            // `check` saw that each plane has these rows, within the body.
            let start = from.offset as usize + row * from.step as usize;
            let end = out.len() + to.step as usize;
            out.extend_from_slice(&body[start..][..from.step.min(to.step) as usize]);
            out.resize(end, 0);
        }
    }
    Ok(())
}

pub(crate) fn read<'a>(from: &mut Reader<'a>) -> Result<(ImageInfo, &'a [u8])> {
    let (height, width) = (from.u32()?, from.u32()?);
    let mut info = ImageInfo::new(width, height, from.text()?.parse()?);
    info.big_endian = from.u8()? != 0;
    info.step = from.u32()?;
    let body = from.bytes()?;
    Image::check(&info, body.len()).map(|()| (info, body))
}
