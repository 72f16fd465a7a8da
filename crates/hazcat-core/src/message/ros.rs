//! Where ROS's messages differ from Hazcat's.

use std::borrow::Cow;

use super::{DataType, Image, ImageInfo, Kind, PointCloud2, PointCloud2Info, PointField};
use crate::{Error, Result};

/// The bytes with which CDR begins, and from whose end it aligns its fields.
pub const PREAMBLE: usize = 4;

/// The types of `sensor_msgs/PointField`, which numbers them from 1.
const FIELD_TYPES: [DataType; 11] = {
    use DataType::{F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    // The last is a bool, which a cloud of Hazcat's has as a byte.
    [I8, U8, I16, U16, I32, U32, F32, F64, I64, U64, U8]
};

/// The number by which ROS knows a field's type.
pub fn point_field_code(PointField { name, data_type, .. }: &PointField) -> Result<u8> {
    let index = FIELD_TYPES.iter().position(|known| known == data_type).ok_or_else(|| {
        Error::invalid(format!(
            "the field {name:?} is {data_type:?}; ROS's clouds have no 16-bit floats, so use F32"
        ))
    })?;
    Ok(index as u8 + 1)
}

/// The type that such a number stands for, in the field `name`.
pub fn point_field_type(name: &str, code: u8) -> Result<DataType> {
    FIELD_TYPES.get(usize::from(code).wrapping_sub(1)).copied().ok_or_else(|| {
        Error::invalid(format!("the field {name:?} has the type {code}, where 1 to 11 are known"))
    })
}

/// The one step with which `rows` of `row` bytes fill a body. Some drivers give a wrong one.
fn evident_step(row: u64, rows: u32, len: usize, given: u32) -> Option<u32> {
    let (rows, len) = (u64::from(rows), len as u64);
    let step = len.checked_div(rows).filter(|&step| step >= row)?;
    // The step may be right, and only the last row lack its padding.
    let may_be_right = u64::from(given) > row && len == u64::from(given) * (rows - 1) + row;
    let step = if rows == 1 { row } else { step };
    (rows == 1 || !may_be_right && (step == row || len % rows == 0))
        .then(|| step.try_into().ok())?
}

/// Corrects a step that does not suit a body of `len` bytes, if that leaves no doubt, and returns
/// whether it did.
pub fn mend_image(info: &mut ImageInfo, len: usize) -> bool {
    if Image::check(info, len).is_ok() {
        return false;
    }
    let packed = ImageInfo::new(info.width, info.height, info.encoding.clone());
    let step = match packed.planes().len() {
        1 => evident_step(packed.step.into(), info.height, len, info.step),
        // ROS counts two bytes a pixel for `nv21`, and some drivers send as many.
        _ => Image::len(&packed).ok().and_then(|whole| {
            let by_ros = info.step == packed.step.saturating_mul(2) && len >= whole;
            (len == whole || by_ros && len == info.step as usize * info.height as usize)
                .then_some(packed.step)
        }),
    };
    let mended = step.map(|step| info.clone().with_step(step));
    mended.filter(|it| Image::check(it, len).is_ok()).map(|it| *info = it).is_some()
}

/// Like `mend_image`, for the step of a cloud's rows.
pub fn mend_cloud(info: &mut PointCloud2Info, len: usize) -> bool {
    if PointCloud2::check(info, len).is_ok() {
        return false;
    }
    let row = u64::from(info.width) * u64::from(info.point_step);
    let step = evident_step(row, info.height, len, info.row_step);
    let mended = step.map(|row_step| PointCloud2Info { row_step, ..info.clone() });
    mended.filter(|it| PointCloud2::check(it, len).is_ok()).map(|it| *info = it).is_some()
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
