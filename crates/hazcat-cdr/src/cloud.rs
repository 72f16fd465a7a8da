//! `sensor_msgs/PointCloud2`, after its header.

use hazcat_core::{DataType, Error, Kind, PointCloud2, PointCloud2Info, PointField, Result};

use crate::stream::{Reader, Writer};

/// The types of `sensor_msgs/PointField`, which numbers them from 1.
const FIELD_TYPES: [DataType; 8] = {
    use DataType::{F32, F64, I8, I16, I32, U8, U16, U32};
    [I8, U8, I16, U16, I32, U32, F32, F64]
};

pub(crate) fn write(info: &PointCloud2Info, body: &[u8], out: &mut Writer<'_>) -> Result<()> {
    PointCloud2::check(info, body.len())?;
    out.u32(info.height);
    out.u32(info.width);
    out.count(info.fields.len())?;
    for PointField { name, offset, data_type, count, .. } in &*info.fields {
        let index = FIELD_TYPES.iter().position(|known| known == data_type).ok_or_else(|| {
            Error::invalid(format!(
                "the field {name:?} is {data_type:?}; ROS's clouds need one of {FIELD_TYPES:?}"
            ))
        })?;
        out.text(name)?;
        out.u32(*offset);
        out.u8(index as u8 + 1);
        out.u32(*count);
    }
    out.u8(info.big_endian.into());
    out.u32(info.point_step);
    out.u32(info.row_step);
    out.bytes(body)?;
    out.u8(info.dense.into());
    Ok(())
}

pub(crate) fn read<'a>(from: &mut Reader<'a>) -> Result<(PointCloud2Info, &'a [u8])> {
    let (height, width) = (from.u32()?, from.u32()?);
    let fields = (0..from.count()?).map(|_| read_field(from)).collect::<Result<Vec<_>>>()?;
    let mut info = PointCloud2Info::new(width, 0, fields);
    info.height = height;
    info.big_endian = from.u8()? != 0;
    (info.point_step, info.row_step) = (from.u32()?, from.u32()?);
    let body = from.bytes()?;
    info.dense = from.u8()? != 0;
    PointCloud2::check(&info, body.len()).map(|()| (info, body))
}

fn read_field(from: &mut Reader<'_>) -> Result<PointField> {
    let (name, offset, code) = (from.text()?, from.u32()?, from.u8()?);
    let data_type = *FIELD_TYPES.get(usize::from(code).wrapping_sub(1)).ok_or_else(|| {
        Error::invalid(format!("the field {name:?} has the type {code}, where 1 to 8 are known"))
    })?;
    Ok(PointField::new(name, offset, data_type).with_count(from.u32()?))
}
