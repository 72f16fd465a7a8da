//! `sensor_msgs/PointCloud2`, after its header.

use hazcat_core::{
    __internal::{mend_cloud, point_field_code, point_field_type},
    Kind, PointCloud2, PointCloud2Info, PointField, Result,
};

use crate::stream::{Reader, Writer};

pub(crate) fn write(info: &PointCloud2Info, body: &[u8], out: &mut Writer<'_>) -> Result<()> {
    PointCloud2::check(info, body.len())?;
    out.u32(info.height);
    out.u32(info.width);
    out.count(info.fields.len())?;
    for field @ PointField { name, offset, count, .. } in &*info.fields {
        out.text(name)?;
        out.u32(*offset);
        out.u8(point_field_code(field)?);
        out.u32(*count);
    }
    out.u8(info.big_endian.into());
    out.u32(info.point_step);
    out.u32(info.row_step);
    out.bytes(body)?;
    out.u8(info.dense.into());
    Ok(())
}

/// Also tells whether the step of its rows had to be corrected.
pub(crate) fn read<'a>(from: &mut Reader<'a>) -> Result<(PointCloud2Info, &'a [u8], bool)> {
    let (height, width) = (from.number::<u32>()?, from.number::<u32>()?);
    let fields = (0..from.count()?).map(|_| read_field(from)).collect::<Result<Vec<_>>>()?;
    let mut info = PointCloud2Info::new(width, 0, fields);
    info.height = height;
    info.big_endian = from.number::<u8>()? != 0;
    (info.point_step, info.row_step) = (from.number::<u32>()?, from.number::<u32>()?);
    let body = from.bytes()?;
    info.dense = from.number::<u8>()? != 0;
    let is_mended = mend_cloud(&mut info, body.len());
    PointCloud2::check(&info, body.len()).map(|()| (info, body, is_mended))
}

fn read_field(from: &mut Reader<'_>) -> Result<PointField> {
    let (name, offset, code) = (from.text()?, from.number::<u32>()?, from.number::<u8>()?);
    let data_type = point_field_type(name, code)?;
    Ok(PointField::new(name, offset, data_type).with_count(from.number::<u32>()?))
}
