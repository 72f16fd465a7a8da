//! The info of images, clouds and tensors, to and from tuples. Types of numbers have NumPy's names.

use hazcat::{
    DataType, Image, ImageInfo, Info, Kind, PointCloud2, PointCloud2Info, PointField, Tensor,
    TensorInfo,
};
use pyo3::prelude::*;

use crate::error::{Failure, Result};

const BOOL: &str = "bool";
const NAMES: [(DataType, &str); 12] = [
    (DataType::U8, "uint8"),
    (DataType::I8, "int8"),
    (DataType::U16, "uint16"),
    (DataType::I16, "int16"),
    (DataType::U32, "uint32"),
    (DataType::I32, "int32"),
    (DataType::U64, "uint64"),
    (DataType::I64, "int64"),
    (DataType::F16, "float16"),
    (DataType::Bf16, "bfloat16"),
    (DataType::F32, "float32"),
    (DataType::F64, "float64"),
];

pub fn name_of(data_type: DataType) -> &'static str {
    NAMES.iter().find(|(known, _)| *known == data_type).map_or("uint8", |(_, name)| name)
}

pub fn data_type_of(name: &str) -> Result<DataType> {
    NAMES.iter().find(|(_, known)| *known == name).map(|(data_type, _)| *data_type).ok_or_else(
        || {
            let known = NAMES.map(|(_, name)| name).join(", ");
            Failure::invalid(format!(
                "a message cannot have {name} here; convert it to one of {known}"
            ))
        },
    )
}

/// Encoded info, and the length of a body for it.
type Extent = (Vec<u8>, usize);

/// An untyped endpoint checks no info, so all that is sent is checked here.
fn encode<K: Kind>(info: &K::Info, len: Option<usize>) -> Result<Extent> {
    let (mut bytes, len) = (Vec::new(), len.map_or_else(|| K::len(info), Ok)?);
    K::check(info, len)?;
    info.encode(&mut bytes);
    Ok((bytes, len))
}

/// Likewise for all that is received.
fn decode<K: Kind>(bytes: &[u8], len: usize) -> Result<K::Info> {
    let info = Info::decode(bytes)?;
    K::check(&info, len)?;
    Ok(info)
}

#[pyfunction]
pub fn encode_image(
    width: u32,
    height: u32,
    encoding: &str,
    step: Option<u32>,
    len: Option<usize>,
) -> Result<Extent> {
    let info = ImageInfo::new(width, height, encoding.parse()?);
    if len.is_none() && info.encoding.channels().is_none() {
        let cure = "check its spelling, as in \"rgb8\", or give the bytes as `size`";
        return Err(Failure::invalid(format!("the size of {encoding:?} is unknown; {cure}")));
    }
    let step = step.unwrap_or(info.step);
    encode::<Image>(&info.with_step(step), len)
}

/// The width, height, encoding, step and whether it is big-endian; the type and number of channels,
/// if they are known; and each plane's offset, step and rows.
type ImageParts =
    ((u32, u32, String, u32, bool), Option<(&'static str, u32)>, Vec<(u64, u32, u32)>);

#[pyfunction]
pub fn decode_image(bytes: &[u8], len: usize) -> Result<ImageParts> {
    let info = decode::<Image>(bytes, len)?;
    Ok((
        (info.width, info.height, info.encoding.name().into(), info.step, info.big_endian),
        info.encoding.channels().map(|(data_type, channels)| (name_of(data_type), channels)),
        info.planes().map(|plane| (plane.offset, plane.step, plane.rows)).collect(),
    ))
}

/// The width, height, point step and row step; whether it is big-endian, and dense; and each field's
/// name, offset, type and count.
type CloudParts = ([u32; 4], bool, bool, Vec<(String, u32, String, u32)>);

#[pyfunction]
pub fn encode_cloud(parts: CloudParts) -> Result<Extent> {
    let ([width, height, point_step, row_step], big_endian, dense, fields) = parts;
    let field = |(name, offset, data_type, count): (String, u32, String, u32)| {
        Ok(PointField::new(name, offset, data_type_of(&data_type)?).with_count(count))
    };
    let fields = fields.into_iter().map(field).collect::<Result<Vec<_>>>()?;
    let mut info = PointCloud2Info::new(width, point_step, fields);
    (info.height, info.row_step, info.big_endian, info.dense) =
        (height, row_step, big_endian, dense);
    encode::<PointCloud2>(&info, None)
}

#[pyfunction]
pub fn decode_cloud(bytes: &[u8], len: usize) -> Result<CloudParts> {
    let info = decode::<PointCloud2>(bytes, len)?;
    let field =
        |it: &PointField| (it.name.clone(), it.offset, name_of(it.data_type).into(), it.count);
    let sizes = [info.width, info.height, info.point_step, info.row_step];
    Ok((sizes, info.big_endian, info.dense, info.fields.iter().map(field).collect()))
}

#[pyfunction]
pub fn encode_tensor(data_type: &str, shape: Vec<usize>) -> Result<Extent> {
    let info = match data_type {
        BOOL => TensorInfo::of_bools(&shape),
        name => TensorInfo::new(data_type_of(name)?, &shape),
    };
    encode::<Tensor>(&info?, None)
}

/// The type, the shape, and the strides in elements.
#[pyfunction]
pub fn decode_tensor(bytes: &[u8], len: usize) -> Result<(&'static str, Vec<usize>, Vec<usize>)> {
    let info = decode::<Tensor>(bytes, len)?;
    let name = if info.is_bool() { BOOL } else { name_of(info.data_type()) };
    Ok((name, info.shape().into(), info.strides().into()))
}
