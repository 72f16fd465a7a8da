//! Where ROS's images and clouds differ from Hazcat's.

use std::borrow::Cow;

use super::{DataType, Image, ImageInfo, Kind, PointField};
use crate::{Error, Result};

/// The types of `sensor_msgs/PointField`, which numbers them from 1.
const FIELD_TYPES: [DataType; 8] = {
    use DataType::{F32, F64, I8, I16, I32, U8, U16, U32};
    [I8, U8, I16, U16, I32, U32, F32, F64]
};

/// The number by which ROS knows a field's type.
pub fn point_field_code(PointField { name, data_type, .. }: &PointField) -> Result<u8> {
    let index = FIELD_TYPES.iter().position(|known| known == data_type).ok_or_else(|| {
        Error::invalid(format!(
            "the field {name:?} is {data_type:?}; ROS's clouds need one of {FIELD_TYPES:?}"
        ))
    })?;
    Ok(index as u8 + 1)
}

/// The type that such a number stands for, in the field `name`.
pub fn point_field_type(name: &str, code: u8) -> Result<DataType> {
    FIELD_TYPES.get(usize::from(code).wrapping_sub(1)).copied().ok_or_else(|| {
        Error::invalid(format!("the field {name:?} has the type {code}, where 1 to 8 are known"))
    })
}

/// An image's bytes as ROS has them: with one step, and each plane right after the last. They are
/// copied only if they lie otherwise. `info` suits `body`.
pub fn packed_pixels<'a>(info: &ImageInfo, body: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    let usual = ImageInfo::new(info.width, info.height, info.encoding.clone()).with_step(info.step);
    if usual.planes().len() == 0 || usual.planes().eq(info.planes()) {
        return Ok(body.into());
    }
    let mut out = Vec::with_capacity(Image::len(&usual)?);
    for (from, to) in info.planes().zip(usual.planes()) {
        for row in 0..to.rows as usize {
            let start = from.offset as usize + row * from.step as usize;
            let end = out.len() + to.step as usize;
            out.extend_from_slice(&body[start..][..from.step.min(to.step) as usize]);
            out.resize(end, 0);
        }
    }
    Ok(out.into())
}
