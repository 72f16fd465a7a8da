//! The info and body of each kind of message, as values.

use anyhow::{Context, Result, anyhow, ensure};
use hazcat::{
    DataType, Image, ImageInfo, Info, Kind, MessageType, PointCloud2, PointCloud2Info, PointField,
    Tensor, TensorInfo,
};
use hazcat_cdr::{DynamicType, Layout, Value};

/// Named values, and how many items of a long `data` were left out.
type Fields<'a> = (Vec<(&'static str, Value<'a>)>, usize);

/// Decodes the messages of one type.
pub struct Decoder {
    of: MessageType,
    body: hazcat::Result<DynamicType>,
    info: Option<Layout>,
}

impl Decoder {
    pub fn new(of: &MessageType) -> Self {
        Self { of: of.clone(), body: DynamicType::new(of), info: Layout::parse(of.info_layout()) }
    }

    pub fn is_for(&self, of: &MessageType) -> bool {
        self.of == *of && self.of.schema() == of.schema()
    }

    /// Of a list of structs or points, only `limit` are decoded. What makes no sense as its type is
    /// shown as bytes, and why.
    pub fn describe<'a>(
        &'a self,
        info: &'a [u8],
        body: Option<&'a [u8]>,
        limit: usize,
    ) -> Fields<'a> {
        self.decode(info, body, limit).unwrap_or_else(|error| {
            let mut fields = vec![("error", format!("{error:#}").into()), ("info", bytes(info))];
            fields.extend(body.map(|body| ("data", bytes(body))));
            (fields, 0)
        })
    }

    fn decode<'a>(
        &'a self,
        info: &'a [u8],
        body: Option<&'a [u8]>,
        limit: usize,
    ) -> Result<Fields<'a>> {
        let (of, mut left_out) = (&self.of, 0);
        let (info, data) = if *of == Image::message_type() {
            (Some(image_info(&Info::decode(info)?)), body.map(bytes))
        } else if *of == PointCloud2::message_type() {
            let info = PointCloud2Info::decode(info)?;
            left_out = info.points().saturating_sub(limit);
            (Some(cloud_info(&info)), body.map(|body| points(&info, body, limit)).transpose()?)
        } else if *of == Tensor::message_type() {
            let info = TensorInfo::decode(info)?;
            (
                Some(tensor_info(&info)),
                body.map(|body| Value::Numbers(info.data_type(), body.into())),
            )
        } else {
            let info = match self.info.as_ref().and_then(|layout| layout.decode(info).ok()) {
                None => (!info.is_empty()).then(|| bytes(info)),
                decoded => decoded,
            };
            let decode = |mut body: &'a [u8]| {
                // A record's elements are bytes, so it is never cut.
                let size = of.element_size();
                if size > 1 && Layout::of_elements(of).size() == size {
                    left_out = (body.len() / size).saturating_sub(limit);
                    body = &body[..body.len() - left_out * size];
                }
                let dynamic = self.body.as_ref().map_err(|error| anyhow!("{error}"))?;
                anyhow::Ok(dynamic.decode(body)?)
            };
            (info, body.map(decode).transpose()?)
        };
        let body = body.filter(|body| *of == <[u8]>::message_type() && body.len() / 64 < limit);
        let text = body.and_then(|body| str::from_utf8(body).ok()).map(Value::from);
        let fields = [("info", info), ("data", data), ("text", text)];
        Ok((fields.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(), left_out))
    }
}

fn bytes(bytes: &[u8]) -> Value<'_> {
    Value::Numbers(DataType::U8, bytes.into())
}

fn data_type(data_type: DataType) -> Value<'static> {
    format!("{data_type:?}").to_lowercase().into()
}

fn image_info(info: &ImageInfo) -> Value<'static> {
    let mut fields = vec![
        ("width", info.width.into()),
        ("height", info.height.into()),
        ("encoding", info.encoding.name().to_owned().into()),
        ("step", info.step.into()),
        ("big_endian", Value::Bool(info.big_endian)),
    ];
    if info.planes().len() > 1 || info.planes().any(|plane| plane.offset > 0) {
        let planes = info.planes().map(|it| {
            let (offset, step, rows) = (it.offset.into(), it.step.into(), it.rows.into());
            Value::record([("offset", offset), ("step", step), ("rows", rows)])
        });
        fields.push(("planes", Value::List(planes.collect())));
    }
    Value::record(fields)
}

fn cloud_info(info: &PointCloud2Info) -> Value<'static> {
    let field = |field: &PointField| {
        Value::record([
            ("name", field.name.clone().into()),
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
        ("fields", Value::List(info.fields.iter().map(field).collect())),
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
        let fields = info.fields.iter().map(|field| {
            // `check` saw that each field lies within its point.
            let (size, count) = (field.data_type.size(), field.count.max(1) as usize);
            let mut values = body[start + field.offset as usize..][..size * count].to_vec();
            if info.big_endian != cfg!(target_endian = "big") {
                values.chunks_exact_mut(size).for_each(<[u8]>::reverse);
            }
            let one = Value::numbers(field.data_type, &values).next().filter(|_| count == 1);
            (
                field.name.clone().into(),
                one.unwrap_or(Value::Numbers(field.data_type, values.into())),
            )
        });
        Value::Record(fields.collect())
    };
    Ok(Value::List((0..count.min(limit)).map(point).collect()))
}

fn tensor_info(info: &TensorInfo) -> Value<'static> {
    let list = |all: &[usize]| Value::List(all.iter().map(|&it| (it as u64).into()).collect());
    Value::record([
        ("type", data_type(info.data_type())),
        ("shape", list(info.shape())),
        ("strides", list(info.strides())),
    ])
}
