//! `sensor_msgs/Image`, after its header.

use hazcat_core::{__internal, Image, ImageInfo, Kind, Result};

use crate::stream::{Reader, Writer};

pub(crate) fn write(info: &ImageInfo, body: &[u8], out: &mut Writer<'_>) -> Result<()> {
    Image::check(info, body.len())?;
    out.u32(info.height);
    out.u32(info.width);
    out.text(info.encoding.name())?;
    out.u8(info.big_endian.into());
    out.u32(info.step);
    out.bytes(&__internal::packed_pixels(info, body)?)
}

/// Also tells whether the step had to be corrected.
pub(crate) fn read<'a>(from: &mut Reader<'a>) -> Result<(ImageInfo, &'a [u8], bool)> {
    let (height, width) = (from.number::<u32>()?, from.number::<u32>()?);
    let mut info = ImageInfo::new(width, height, from.text()?.parse()?);
    info.big_endian = from.number::<u8>()? != 0;
    info.step = from.number::<u32>()?;
    let body = from.bytes()?;
    let is_mended = __internal::mend_image(&mut info, body.len());
    Image::check(&info, body.len()).map(|()| (info, body, is_mended))
}
