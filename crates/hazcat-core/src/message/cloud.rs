//! Point clouds, arranged as in ROS's `sensor_msgs/PointCloud2`.

use std::{marker::PhantomData, ops::Range, sync::Arc};

use super::{DataType, Info, Kind, MessageType, Number, as_bytes, check_len, narrow, put, take};
use crate::{Error, Result};

/// A point cloud: a [`PointCloud2Info`], and bytes.
///
/// ```
/// use hazcat::{DataType, PointCloud2, PointCloud2Info, PointField};
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
///
/// let fields = [PointField::new("x", 0, DataType::F32), PointField::new("ring", 4, DataType::U8)];
/// let mut clouds = node.publisher::<PointCloud2>("/lidar").build()?;
/// let mut cloud = clouds.loan_with(PointCloud2Info::new(1000, 5, fields))?;
/// cloud.info().accessor::<f32>("x")?.set(cloud.data_mut(), 1, 2.5)?;
/// cloud.truncate_points(2);
///
/// let x: Vec<f32> = cloud.info().values("x", cloud.data())?.collect();
/// assert_eq!(x, [0.0, 2.5]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub enum PointCloud2 {}

/// How a cloud's bytes are arranged. Cloning it does not touch the heap.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PointCloud2Info {
    /// Points in a row.
    pub width: u32,
    /// Rows: one, unless the cloud is organised like an image.
    pub height: u32,
    /// Bytes from one point to the next.
    pub point_step: u32,
    /// Bytes from one row to the next.
    pub row_step: u32,
    /// Whether values have their highest byte first.
    pub big_endian: bool,
    /// Whether every point is valid.
    pub dense: bool,
    /// What a point has.
    pub fields: Arc<[PointField]>,
}

/// One field of a point. It need not be aligned.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PointField {
    /// Such as `x` or `intensity`.
    pub name: String,
    /// Bytes from the start of the point.
    pub offset: u32,
    /// The type of its values.
    pub data_type: DataType,
    /// How many values.
    pub count: u32,
}

impl PointField {
    /// A field of one value.
    pub fn new(name: impl Into<String>, offset: u32, data_type: DataType) -> Self {
        Self { name: name.into(), offset, data_type, count: 1 }
    }

    /// The same with so many values.
    #[must_use]
    pub fn with_count(self, count: u32) -> Self {
        Self { count, ..self }
    }

    fn parts(&self) -> (&str, u32, DataType, u32) {
        (&self.name, self.offset, self.data_type, self.count)
    }
}

impl PointCloud2Info {
    /// One row of `points`, in this machine's byte order, some of which may be invalid.
    pub fn new(points: u32, point_step: u32, fields: impl Into<Arc<[PointField]>>) -> Self {
        Self {
            width: points,
            height: 1,
            point_step,
            row_step: points.saturating_mul(point_step),
            big_endian: cfg!(target_endian = "big"),
            dense: false,
            fields: fields.into(),
        }
    }

    /// The first value of the field `name`, for each point in the body `data`, row by row.
    ///
    /// # Errors
    ///
    /// If there is no such field of type `N`, or `data` is too short.
    pub fn values<'a, N: Number>(
        &self,
        name: &str,
        data: &'a [u8],
    ) -> Result<impl Iterator<Item = N> + use<'a, N>> {
        PointCloud2::check(self, data.len())?;
        let field = self.accessor(name)?;
        Ok((0..field.points).map_while(move |point| field.get(data, point)))
    }

    /// A way to read and write the field `name` of any point.
    ///
    /// # Errors
    ///
    /// If there is no such field of type `N`, or the fields do not fit their steps.
    pub fn accessor<N: Number>(&self, name: &str) -> Result<FieldAccessor<N>> {
        PointCloud2::len(self)?;
        let wanted = N::DATA_TYPE;
        let field = self.fields.iter().find(|f| f.name == name && f.data_type == wanted);
        let field = field.ok_or_else(|| {
            let known: Vec<_> = self.fields.iter().map(|f| (&f.name, f.data_type)).collect();
            Error::invalid(format!("the cloud has no {wanted:?} field {name:?}, only {known:?}"))
        })?;
        Ok(FieldAccessor {
            points: self.points(),
            width: self.width as usize,
            point_step: self.point_step as usize,
            row_step: self.row_step as usize,
            offset: field.offset as usize,
            values: field.count.max(1) as usize,
            big_endian: self.big_endian,
            _number: PhantomData,
        })
    }

    /// The points in all rows.
    pub fn points(&self) -> usize {
        self.width as usize * self.height as usize
    }
}

/// Reads and writes one field of a cloud's points, at any alignment and in the cloud's byte order.
///
/// It comes from [`PointCloud2Info::accessor`], borrows nothing, and serves every body with that
/// info. Points are numbered row by row.
///
/// ```
/// use hazcat::{DataType, PointCloud2, PointCloud2Info, PointField};
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
///
/// let fields = [PointField::new("ring", 0, DataType::U8), PointField::new("z", 1, DataType::F32)];
/// let info = PointCloud2Info::new(100, 5, fields);
/// let (ring, z) = (info.accessor::<u8>("ring")?, info.accessor::<f32>("z")?);
///
/// let mut cloud = node.publisher::<PointCloud2>("/lidar").build()?.loan_with(info)?;
/// ring.set(cloud.data_mut(), 7, 31)?;
/// z.set(cloud.data_mut(), 7, 1.5)?;
/// assert_eq!(z.get(cloud.data(), 7), Some(1.5));
/// assert_eq!(z.get(cloud.data(), 100), None);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct FieldAccessor<N> {
    points: usize,
    width: usize,
    point_step: usize,
    row_step: usize,
    offset: usize,
    /// The field's values from `offset` on.
    values: usize,
    big_endian: bool,
    _number: PhantomData<N>,
}

impl<N: Number> FieldAccessor<N> {
    /// The value at a point, unless the cloud or the body `data` ends before it.
    #[inline]
    pub fn get(&self, data: &[u8], point: usize) -> Option<N> {
        Some(N::from_bytes(data.get(self.place(point)?)?, self.big_endian))
    }

    /// Sets the value at a point.
    ///
    /// # Errors
    ///
    /// If the cloud or the body `data` ends before it.
    #[inline]
    pub fn set(&self, data: &mut [u8], point: usize, value: N) -> Result<()> {
        let len = data.len();
        let bytes = self.place(point).and_then(|place| data.get_mut(place)).ok_or_else(|| {
            let points = self.points;
            Error::invalid(format!(
                "a cloud of {points} points in {len} bytes has no point {point}"
            ))
        })?;
        bytes.copy_from_slice(as_bytes(&[value]));
        if self.big_endian != cfg!(target_endian = "big") {
            bytes.reverse();
        }
        Ok(())
    }

    /// For a field of [several values](PointField::count), the one `n` after this, if there is one.
    pub fn nth(self, n: usize) -> Option<Self> {
        let values = self.values.checked_sub(n).filter(|&left| left > 0)?;
        Some(Self { offset: self.offset + n * size_of::<N>(), values, ..self })
    }

    /// It cannot overflow, since `PointCloud2::len` found that every field lies within the cloud.
    #[inline]
    fn place(&self, point: usize) -> Option<Range<usize>> {
        (point < self.points).then(|| {
            let (row, column) = (point / self.width, point % self.width);
            let start = row * self.row_step + column * self.point_step + self.offset;
            start..start + size_of::<N>()
        })
    }
}

impl Kind for PointCloud2 {
    type Info = PointCloud2Info;
    type Element = u8;

    fn message_type() -> MessageType {
        MessageType::new::<Self>("hazcat/PointCloud2")
    }

    fn len(info: &PointCloud2Info) -> Result<usize> {
        let PointCloud2Info { width, height, point_step, row_step, .. } = *info;
        if width == 0 || height == 0 {
            return Ok(0);
        }
        if u64::from(width) * u64::from(point_step) > u64::from(row_step) {
            return Err(Error::invalid(format!(
                "{width} points of {point_step} bytes do not fit in a row step of {row_step}"
            )));
        }
        for PointField { name, offset, data_type, count } in &*info.fields {
            // Some drivers give a count of zero for one value.
            let end = u64::from(*offset) + data_type.size() as u64 * u64::from(*count.max(&1));
            if end > u64::from(point_step) {
                return Err(Error::invalid(format!(
                    "the field {name:?} ends at byte {end}, but a point has {point_step}"
                )));
            }
        }
        narrow(u128::from(row_step) * u128::from(height))
    }

    fn check(info: &PointCloud2Info, len: usize) -> Result<()> {
        check_len(format_args!("a cloud of {}x{}", info.width, info.height), Self::len(info)?, len)
    }
}

impl Info for PointCloud2Info {
    fn layout() -> String {
        "PointCloud2Info 1".into()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let Self { width, height, point_step, row_step, big_endian, dense, fields } = self;
        put(&(width, height, point_step, row_step, big_endian, dense, fields.len()), out);
        fields.iter().for_each(|field| put(&field.parts(), out));
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let mut info = Self::new(0, 0, []);
        info.decode_over(bytes).map(|()| info)
    }

    fn decode_over(&mut self, mut bytes: &[u8]) -> Result<()> {
        let count: usize;
        (
            self.width,
            self.height,
            self.point_step,
            self.row_step,
            self.big_endian,
            self.dense,
            count,
        ) = take(&mut bytes)?;
        let mut rest = bytes;
        let same = |field: &PointField| take(&mut rest).ok() == Some(field.parts());
        if count != self.fields.len() || !self.fields.iter().all(same) {
            let field = |_| {
                let (name, offset, data_type, count) = take(&mut bytes)?;
                Ok(PointField { name, offset, data_type, count })
            };
            self.fields = (0..count).map(field).collect::<Result<Vec<_>>>()?.into();
        }
        Ok(())
    }
}
