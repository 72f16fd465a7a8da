//! Images and point clouds, which travel as Hazcat's own kinds with `data` as their body.
//!
//! ROS allows what those kinds cannot say, such as a long frame id or an unknown type of field. Then
//! the native info comes as close as it can, and is followed by the exact fields in CDR. Native
//! subscribers ignore what follows an info.

use std::borrow::Cow;

use hazcat::{
    __internal::{mend_cloud, mend_image, packed_pixels, point_field_code, point_field_type},
    Encoding, Header, Image, ImageInfo, Info, Kind, PointCloud2Info, PointField,
};

use super::cdr::{Reader, Sink};
use crate::error::Result;

const SECOND: i64 = 1_000_000_000;
const ANY: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sensor {
    Image,
    Cloud,
}

/// All of such a message but its `data`.
#[derive(PartialEq)]
pub(super) struct Fields {
    sec: i32,
    nanosec: u32,
    frame_id: Vec<u8>,
    height: u32,
    width: u32,
    shape: Shape,
}

#[derive(PartialEq)]
enum Shape {
    Image { encoding: Vec<u8>, big_endian: u8, step: u32 },
    Cloud { columns: Vec<Column>, big_endian: bool, point_step: u32, row_step: u32, dense: bool },
}

/// A `sensor_msgs/PointField`.
#[derive(PartialEq)]
struct Column {
    name: Vec<u8>,
    offset: u32,
    code: u8,
    count: u32,
}

impl Fields {
    /// Also returns `data`.
    pub(super) fn read<'a>(sensor: Sensor, from: &mut Reader<'a>) -> Result<(Self, &'a [u8])> {
        let (sec, nanosec, frame_id) =
            (from.number()? as i32, from.number()?, from.text(ANY)?.into());
        let (height, width) = (from.number()?, from.number()?);
        let (shape, data) = if sensor == Sensor::Image {
            let (encoding, big_endian, step) =
                (from.text(ANY)?.into(), from.byte()?, from.number()?);
            (Shape::Image { encoding, big_endian, step }, from.bytes(ANY)?)
        } else {
            let columns = (0..from.count(1, ANY)?).map(|_| {
                let (name, offset) = (from.text(ANY)?.into(), from.number()?);
                Ok(Column { name, offset, code: from.byte()?, count: from.number()? })
            });
            let (columns, big_endian) = (columns.collect::<Result<_>>()?, from.byte()? != 0);
            let (point_step, row_step, data) = (from.number()?, from.number()?, from.bytes(ANY)?);
            (
                Shape::Cloud {
                    columns,
                    big_endian,
                    point_step,
                    row_step,
                    dense: from.byte()? != 0,
                },
                data,
            )
        };
        Ok((Self { sec, nanosec, frame_id, height, width, shape }, data))
    }

    pub(super) fn write(&self, data: &[u8], out: &mut impl Sink) -> Result {
        [self.sec as u32, self.nanosec].into_iter().for_each(|it| out.number(it));
        out.text(&self.frame_id, ANY)?;
        [self.height, self.width].into_iter().for_each(|it| out.number(it));
        let last = match &self.shape {
            Shape::Image { encoding, big_endian, step } => {
                out.text(encoding, ANY)?;
                out.put(1, &[*big_endian]);
                out.number(*step);
                None
            }
            Shape::Cloud { columns, big_endian, point_step, row_step, dense } => {
                out.count(columns.len(), ANY)?;
                for Column { name, offset, code, count } in columns {
                    out.text(name, ANY)?;
                    out.number(*offset);
                    out.put(1, &[*code]);
                    out.number(*count);
                }
                out.put(1, &[u8::from(*big_endian)]);
                [*point_step, *row_step].into_iter().for_each(|it| out.number(it));
                Some(u8::from(*dense))
            }
        };
        out.count(data.len(), ANY)?;
        out.put(1, data);
        out.put(1, last.as_slice());
        Ok(())
    }

    /// The header and the info that stand for it, with a body of `len` bytes. It calls `on_mended`
    /// if it corrects a step.
    pub(super) fn to_native(
        &self,
        len: usize,
        on_mended: impl FnOnce(),
    ) -> Result<(Header, Vec<u8>)> {
        let (mut header, mut info) = (Header::default(), Vec::new());
        header.set_stamp(i64::from(self.sec) * SECOND + i64::from(self.nanosec));
        let frame_id = String::from_utf8_lossy(&self.frame_id);
        header.set_frame_id(&frame_id[..frame_id.floor_char_boundary(hazcat::limits::NAME)])?;
        let shape = match self.shape {
            Shape::Image { ref encoding, big_endian, step } => {
                let encoding = String::from_utf8_lossy(encoding).parse::<Encoding>();
                let encoding = encoding.or_else(|_| "unknown".parse())?;
                let mut image = ImageInfo::new(self.width, self.height, encoding).with_step(step);
                image.big_endian = big_endian != 0;
                mend_image(&mut image, len).then(on_mended);
                image.encode(&mut info);
                Shape::of_image(&image)
            }
            Shape::Cloud { ref columns, big_endian, point_step, row_step, dense } => {
                let fields = Vec::from_iter(columns.iter().filter_map(Column::to_native));
                let mut cloud = PointCloud2Info::new(self.width, point_step, fields);
                (cloud.height, cloud.row_step) = (self.height, row_step);
                (cloud.big_endian, cloud.dense) = (big_endian, dense);
                mend_cloud(&mut cloud, len).then(on_mended);
                cloud.encode(&mut info);
                Shape::of_cloud(&cloud)?
            }
        };
        if Self::new(&header, [self.height, self.width], shape) != *self {
            let mut exact = Vec::new();
            self.write(&[], &mut exact)?;
            info.extend(exact);
        }
        Ok((header, info))
    }

    /// Also returns `data`, which is the body unless that has planes where ROS cannot.
    pub(super) fn from_native<'a>(
        sensor: Sensor,
        (header, info, body): (&Header, &[u8], &'a [u8]),
    ) -> Result<(Self, Cow<'a, [u8]>)> {
        let mut known = Vec::new();
        let (fields, data) = if sensor == Sensor::Image {
            let image = ImageInfo::decode(info)?;
            image.encode(&mut known);
            // A ROS node's image need not fit its body, and is passed on as it is.
            let fits = Image::check(&image, body.len()).is_ok();
            let data = if fits { packed_pixels(&image, body)? } else { body.into() };
            (Self::new(header, [image.height, image.width], Shape::of_image(&image)), data)
        } else {
            let cloud = PointCloud2Info::decode(info)?;
            cloud.encode(&mut known);
            (Self::new(header, [cloud.height, cloud.width], Shape::of_cloud(&cloud)?), body.into())
        };
        match info.get(known.len()..) {
            None | Some([]) => Ok((fields, data)),
            Some(exact) => Ok((Self::read(sensor, &mut Reader::new(exact))?.0, data)),
        }
    }

    fn new(header: &Header, [height, width]: [u32; 2], shape: Shape) -> Self {
        let sec = header.stamp().div_euclid(SECOND).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        let nanosec = header.stamp().rem_euclid(SECOND) as u32;
        Self { sec, nanosec, frame_id: header.frame_id().into(), height, width, shape }
    }
}

impl Shape {
    fn of_image(image: &ImageInfo) -> Self {
        Self::Image {
            encoding: image.encoding.name().into(),
            big_endian: image.big_endian.into(),
            step: image.step,
        }
    }

    fn of_cloud(cloud: &PointCloud2Info) -> Result<Self> {
        let column = |field: &PointField| {
            let PointField { offset, count, .. } = *field;
            Ok(Column {
                name: field.name.clone().into(),
                offset,
                code: point_field_code(field)?,
                count,
            })
        };
        let PointCloud2Info { big_endian, point_step, row_step, dense, .. } = *cloud;
        let columns = cloud.fields.iter().map(column).collect::<Result<_>>()?;
        Ok(Self::Cloud { columns, big_endian, point_step, row_step, dense })
    }
}

impl Column {
    fn to_native(&self) -> Option<PointField> {
        let name = String::from_utf8_lossy(&self.name);
        let data_type = point_field_type(&name, self.code).ok()?;
        Some(PointField::new(name, self.offset, data_type).with_count(self.count))
    }
}
