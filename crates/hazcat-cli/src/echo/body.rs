//! The info and body of each kind of message, as values.

use anyhow::{Context, Result, ensure};
use hazcat::{
    DataType, Image, ImageInfo, Info, Kind, MessageType, PointCloud2, PointCloud2Info, PointField,
    Tensor, TensorInfo,
};
use hazcat_cdr::{Layout, Shape, serialized_type};

use super::{ros, value::Value};

type Fields<'a> = Vec<(&'static str, Value<'a>)>;

/// Lists have at most `limit` items. What makes no sense as its type is shown as bytes, and why.
pub fn describe<'a>(
    of: &MessageType,
    info: &'a [u8],
    body: Option<&'a [u8]>,
    limit: usize,
) -> Fields<'a> {
    decode(of, info, body, limit).unwrap_or_else(|error| {
        let mut fields = vec![("error", Value::Text(format!("{error:#}"))), ("info", bytes(info))];
        fields.extend(body.map(|body| ("data", bytes(body))));
        fields
    })
}

fn decode<'a>(
    of: &MessageType,
    info: &'a [u8],
    body: Option<&'a [u8]>,
    limit: usize,
) -> Result<Fields<'a>> {
    let (info, data) = if *of == Image::message_type() {
        (Some(image_info(&Info::decode(info)?)), body.map(bytes))
    } else if *of == PointCloud2::message_type() {
        let info = PointCloud2Info::decode(info)?;
        (Some(cloud_info(&info)), body.map(|body| points(&info, body, limit)).transpose()?)
    } else if *of == Tensor::message_type() {
        let info = TensorInfo::decode(info)?;
        (Some(tensor_info(&info)), body.map(|body| Value::Numbers(info.data_type(), body.into())))
    } else if let Some(("ros2msg", schema)) = of.schema()
        && *of == serialized_type(of.name())
    {
        (None, body.map(|body| ros::decode(of.name(), schema, body, limit)).transpose()?)
    } else {
        let info = match Layout::parse(of.info_layout()) {
            Some(layout) if layout.size() == info.len() => Some(one(&layout, info, limit)),
            _ => (!info.is_empty()).then(|| bytes(info)),
        };
        let layout = Layout::of_elements(of);
        let data = body.map(|body| match of.is_single() && body.len() == layout.size() {
            true => one(&layout, body, limit),
            false => many(&layout, body, limit),
        });
        (info, data)
    };
    let body = body.filter(|body| *of == <[u8]>::message_type() && body.len() / 64 < limit);
    let text = body.and_then(|body| str::from_utf8(body).ok()).map(Value::from);
    let fields = [("info", info), ("data", data), ("text", text)];
    Ok(fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

fn bytes(bytes: &[u8]) -> Value<'_> {
    Value::Numbers(DataType::U8, bytes.into())
}

/// `bytes` has the layout's size.
fn one<'a>(layout: &Layout, mut bytes: &'a [u8], limit: usize) -> Value<'a> {
    match layout.shape() {
        Shape::Number(data_type) => Value::number(*data_type, bytes),
        Shape::Array(element, _) => many(element, bytes, limit),
        Shape::Struct(_, fields) => Value::record(fields.iter().map(|(name, field)| {
            let own;
            (own, bytes) = bytes.split_at(field.size());
            (&**name, one(field, own, limit))
        })),
        _ => self::bytes(bytes),
    }
}

fn many<'a>(element: &Layout, bytes: &'a [u8], limit: usize) -> Value<'a> {
    if let Shape::Number(data_type) = element.shape() {
        return Value::Numbers(*data_type, bytes.into());
    }
    Value::list(bytes.chunks_exact(element.size().max(1)).map(|it| one(element, it, limit)), limit)
}

fn data_type(data_type: DataType) -> Value<'static> {
    Value::Text(format!("{data_type:?}").to_lowercase())
}

fn image_info(info: &ImageInfo) -> Value<'static> {
    let mut fields = vec![
        ("width", info.width.into()),
        ("height", info.height.into()),
        ("encoding", info.encoding.name().into()),
        ("step", info.step.into()),
        ("big_endian", Value::Bool(info.big_endian)),
    ];
    if info.planes().len() > 1 || info.planes().any(|plane| plane.offset > 0) {
        let planes = info.planes().map(|it| {
            let (offset, step, rows) = (it.offset.into(), it.step.into(), it.rows.into());
            Value::record([("offset", offset), ("step", step), ("rows", rows)])
        });
        fields.push(("planes", Value::list(planes, usize::MAX)));
    }
    Value::record(fields)
}

fn cloud_info(info: &PointCloud2Info) -> Value<'static> {
    let field = |field: &PointField| {
        Value::record([
            ("name", field.name.as_str().into()),
            ("offset", field.offset.into()),
            ("type", data_type(field.data_type)),
            ("count", field.count.into()),
        ])
    };
    Value::record([
        ("width", info.width.into()),
        ("height", info.height.into()),
        ("point_step", info.point_step.into()),
        ("row_step", info.row_step.into()),
        ("big_endian", Value::Bool(info.big_endian)),
        ("dense", Value::Bool(info.dense)),
        ("fields", Value::list(info.fields.iter().map(field), usize::MAX)),
    ])
}

fn points(info: &PointCloud2Info, body: &[u8], limit: usize) -> Result<Value<'static>> {
    PointCloud2::check(info, body.len())?;
    let (width, height) = (info.width as usize, info.height as usize);
    let count = width.checked_mul(height).context("it has too many points")?;
    ensure!(count <= body.len(), "its points have no bytes");
    let point = |index: usize| {
        let start =
            index / width * info.row_step as usize + index % width * info.point_step as usize;
        Value::record(info.fields.iter().map(|field| {
            // `check` saw that each field lies within its point.
            let (size, count) = (field.data_type.size(), field.count.max(1) as usize);
            let mut values = body[start + field.offset as usize..][..size * count].to_vec();
            if info.big_endian != cfg!(target_endian = "big") {
                values.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            }
            match count {
                1 => (&*field.name, Value::number(field.data_type, &values)),
                _ => (&*field.name, Value::Numbers(field.data_type, values.into())),
            }
        }))
    };
    Ok(Value::list((0..count).map(point), limit))
}

fn tensor_info(info: &TensorInfo) -> Value<'static> {
    let list = |all: &[usize]| Value::list(all.iter().map(|&it| (it as u64).into()), usize::MAX);
    Value::record([
        ("type", data_type(info.data_type())),
        ("shape", list(info.shape())),
        ("strides", list(info.strides())),
    ])
}
