//! The info of images, clouds and tensors, as C structs.

use std::{cell::RefCell, ffi::c_char, mem::MaybeUninit, sync::Arc};

use hazcat::{
    DataType, Encoding, ImageInfo, Info, Kind, Plane, PointCloud2Info, PointField, TensorInfo,
};

use crate::{
    arguments::{give, given, list, text, utf8},
    status::{Failure, Result, guarded, hazcat_status},
};

/// The room for a name, with its final zero.
pub const HAZCAT_NAME_SIZE: usize = 256;
/// The most planes of an image.
pub const HAZCAT_MAX_PLANES: usize = 4;
/// The most dimensions of a tensor.
pub const HAZCAT_MAX_RANK: usize = 8;

/// A type of number: one of the `HAZCAT_U8` to `HAZCAT_BOOL` that follow.
pub type hazcat_data_type = u32;
pub const HAZCAT_U8: hazcat_data_type = 1;
pub const HAZCAT_I8: hazcat_data_type = 2;
pub const HAZCAT_U16: hazcat_data_type = 3;
pub const HAZCAT_I16: hazcat_data_type = 4;
pub const HAZCAT_U32: hazcat_data_type = 5;
pub const HAZCAT_I32: hazcat_data_type = 6;
pub const HAZCAT_U64: hazcat_data_type = 7;
pub const HAZCAT_I64: hazcat_data_type = 8;
pub const HAZCAT_F16: hazcat_data_type = 9;
pub const HAZCAT_BF16: hazcat_data_type = 10;
pub const HAZCAT_F32: hazcat_data_type = 11;
pub const HAZCAT_F64: hazcat_data_type = 12;
/// A byte that is true unless it is zero. Only tensors have it.
pub const HAZCAT_BOOL: hazcat_data_type = 13;

const DATA_TYPES: [(hazcat_data_type, DataType); 12] = [
    (HAZCAT_U8, DataType::U8),
    (HAZCAT_I8, DataType::I8),
    (HAZCAT_U16, DataType::U16),
    (HAZCAT_I16, DataType::I16),
    (HAZCAT_U32, DataType::U32),
    (HAZCAT_I32, DataType::I32),
    (HAZCAT_U64, DataType::U64),
    (HAZCAT_I64, DataType::I64),
    (HAZCAT_F16, DataType::F16),
    (HAZCAT_BF16, DataType::Bf16),
    (HAZCAT_F32, DataType::F32),
    (HAZCAT_F64, DataType::F64),
];

fn data_type_of(code: hazcat_data_type) -> Result<DataType> {
    let known = DATA_TYPES.iter().find(|(known, _)| *known == code).map(|(_, it)| *it);
    known.ok_or_else(|| {
        Failure::invalid(format!("{code} is no type of number; give such as HAZCAT_F32"))
    })
}

fn code_of(data_type: DataType) -> hazcat_data_type {
    DATA_TYPES.iter().find(|(_, known)| *known == data_type).map_or(0, |(code, _)| *code)
}

/// The text in a field of a struct. What follows its zero byte need not be initialised.
///
/// # Safety
///
/// `field` is readable up to its first zero byte, or else to its end.
#[inline]
pub(crate) unsafe fn name_in<'a>(
    field: *const [c_char; HAZCAT_NAME_SIZE],
    what: &str,
) -> Result<&'a str> {
    let start = field.cast::<u8>();
    // SAFETY: the caller's promise.
    let Some(len) = (0..HAZCAT_NAME_SIZE).find(|&at| unsafe { *start.add(at) } == 0) else {
        return Err(Failure::invalid(format!(
            "`{what}` has no final zero; give at most 255 bytes"
        )));
    };
    // SAFETY: those bytes have just been read.
    utf8(unsafe { list(start, len, what) }?, what)
}

#[inline]
pub(crate) fn name_field(name: &str, what: &str) -> Result<[c_char; HAZCAT_NAME_SIZE]> {
    let mut field = [0; HAZCAT_NAME_SIZE];
    if name.len() >= HAZCAT_NAME_SIZE {
        return Err(Failure::invalid(format!(
            "`{what}` is too long for C; publish at most 255 bytes"
        )));
    }
    field.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as c_char);
    Ok(field)
}

/// An untyped endpoint checks no info, so each that is received is checked here.
#[inline]
pub(crate) fn decode<K: Kind>(bytes: &[u8], size: usize) -> Result<K::Info> {
    let info = Info::decode(bytes)?;
    K::check(&info, size)?;
    Ok(info)
}

/// One plane of an image.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct hazcat_plane {
    /// Bytes from the start of the body.
    pub offset: u64,
    /// Bytes from one row to the next.
    pub step: u32,
    pub rows: u32,
}

/// The size and format of an image, as in ROS 2.
#[repr(C)]
pub struct hazcat_image_info {
    pub width: u32,
    pub height: u32,
    /// Bytes from one row to the next. For a loan, zero means rows without padding.
    pub step: u32,
    pub big_endian: bool,
    /// Zero unless the planes lie in an unusual way. `hazcat_image_planes` gives them in any case.
    pub plane_count: usize,
    pub planes: [hazcat_plane; HAZCAT_MAX_PLANES],
    /// Such as `rgb8`, `16UC1`, `nv12` or `jpeg`.
    pub encoding: [c_char; HAZCAT_NAME_SIZE],
}

impl hazcat_image_info {
    /// # Safety
    ///
    /// It is an info whose unused planes, and the rest of whose encoding, need not be initialised.
    #[inline]
    pub(crate) unsafe fn read(from: *const Self) -> Result<ImageInfo> {
        // SAFETY: the caller's promise. Each field is read by itself.
        unsafe {
            let encoding = name_in(&raw const (*from).encoding, "encoding")?.parse()?;
            let mut info = ImageInfo::new((*from).width, (*from).height, encoding);
            info.big_endian = (*from).big_endian;
            match ((*from).plane_count, (*from).step) {
                (0, 0) => Ok(info),
                (0, step) => Ok(info.with_step(step)),
                (count @ ..=HAZCAT_MAX_PLANES, _) => {
                    let mut planes = [Plane::new(0, 0, 0); HAZCAT_MAX_PLANES];
                    let given =
                        list::<hazcat_plane>((&raw const (*from).planes).cast(), count, "")?;
                    for (to, from) in planes.iter_mut().zip(given) {
                        *to = Plane::new(from.offset, from.step, from.rows);
                    }
                    Ok(info.with_planes(&planes[..count])?)
                }
                (count, _) => {
                    Err(Failure::invalid(format!("{count} planes are too many; give at most 4")))
                }
            }
        }
    }

    #[inline]
    pub(crate) fn of(info: &ImageInfo) -> Result<Self> {
        let (plane_count, planes) =
            if hazcat::__internal::has_own_planes(info) { planes_of(info) } else { <_>::default() };
        let ImageInfo { width, height, step, big_endian, .. } = *info;
        let encoding = name_field(info.encoding.name(), "encoding")?;
        Ok(Self { width, height, step, big_endian, plane_count, planes, encoding })
    }
}

fn planes_of(info: &ImageInfo) -> (usize, [hazcat_plane; HAZCAT_MAX_PLANES]) {
    let mut planes = [hazcat_plane::default(); HAZCAT_MAX_PLANES];
    for (to, Plane { offset, step, rows, .. }) in planes.iter_mut().zip(info.planes()) {
        *to = hazcat_plane { offset, step, rows };
    }
    (info.planes().len(), planes)
}

/// Writes an image's planes, and how many it has. A compressed image has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_image_planes(
    info: *const hazcat_image_info,
    planes: Option<&mut MaybeUninit<[hazcat_plane; HAZCAT_MAX_PLANES]>>,
    count: Option<&mut MaybeUninit<usize>>,
) -> hazcat_status {
    guarded(|| {
        let info = given((!info.is_null()).then_some(info), "info")?;
        // SAFETY: see the crate.
        let found = planes_of(&unsafe { hazcat_image_info::read(info) }?);
        given(count, "count")?.write(found.0);
        given(planes, "planes")?.write(found.1);
        Ok(())
    })
}

/// What a pixel of an image's first plane is made of.
#[repr(C)]
pub struct hazcat_channels {
    pub data_type: hazcat_data_type,
    pub count: u32,
}

/// The channels of an encoding. It fails for one that is compressed or unknown.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_encoding_channels(
    encoding: *const c_char,
    out: Option<&mut MaybeUninit<hazcat_channels>>,
) -> hazcat_status {
    give(out, || {
        // SAFETY: see the crate.
        let encoding: Encoding = unsafe { text(encoding, "encoding") }?.parse()?;
        let (data_type, count) = encoding.channels().ok_or_else(|| {
            Failure::invalid(format!("the pixels of {encoding:?} are unknown; use its bytes"))
        })?;
        Ok(hazcat_channels { data_type: code_of(data_type), count })
    })
}

/// The type and shape of a tensor.
#[repr(C)]
pub struct hazcat_tensor_info {
    pub data_type: hazcat_data_type,
    pub rank: usize,
    pub shape: [usize; HAZCAT_MAX_RANK],
    /// In elements. For a loan, all zero means row-major without gaps.
    pub strides: [usize; HAZCAT_MAX_RANK],
}

impl hazcat_tensor_info {
    pub(crate) fn read(&self) -> Result<TensorInfo> {
        let Some((shape, strides)) = self.shape.get(..self.rank).zip(self.strides.get(..self.rank))
        else {
            return Err(Failure::invalid(format!(
                "a rank of {} is too high; give at most 8",
                self.rank
            )));
        };
        let info = match self.data_type {
            HAZCAT_BOOL => TensorInfo::of_bools(shape),
            code => TensorInfo::new(data_type_of(code)?, shape),
        }?;
        Ok(if strides.iter().all(|&it| it == 0) { info } else { info.with_strides(strides)? })
    }

    pub(crate) fn of(info: &TensorInfo) -> Self {
        let padded = |from: &[usize]| std::array::from_fn(|at| from.get(at).copied().unwrap_or(0));
        Self {
            data_type: if info.is_bool() { HAZCAT_BOOL } else { code_of(info.data_type()) },
            rank: info.shape().len(),
            shape: padded(info.shape()),
            strides: padded(info.strides()),
        }
    }
}

/// One field of a cloud's points.
#[repr(C)]
pub struct hazcat_point_field {
    /// Bytes from the start of a point.
    pub offset: u32,
    pub data_type: hazcat_data_type,
    /// How many values it has. As in ROS 2, zero counts as one.
    pub count: u32,
    pub name: [c_char; HAZCAT_NAME_SIZE],
}

impl hazcat_point_field {
    pub(crate) fn of(field: &PointField) -> Result<Self> {
        let PointField { offset, data_type, count, .. } = *field;
        Ok(Self {
            offset,
            data_type: code_of(data_type),
            count,
            name: name_field(&field.name, "name")?,
        })
    }

    fn parts(&self) -> Result<(&str, u32, DataType, u32)> {
        // SAFETY: the whole field is readable.
        let name = unsafe { name_in(&self.name, "name") }?;
        Ok((name, self.offset, data_type_of(self.data_type)?, self.count))
    }
}

/// The size and fields of a point cloud, as in ROS 2.
#[repr(C)]
pub struct hazcat_point_cloud2_info {
    pub width: u32,
    /// One, unless the points form a grid.
    pub height: u32,
    /// Bytes from one point to the next.
    pub point_step: u32,
    /// Bytes from one row to the next. For a loan, zero means rows without padding.
    pub row_step: u32,
    pub big_endian: bool,
    /// Whether every point is valid.
    pub dense: bool,
    pub field_count: usize,
    pub fields: *const hazcat_point_field,
}

/// How many lists of fields a thread remembers, so that a loan of a cloud allocates nothing.
const KNOWN_FIELDS: usize = 16;

thread_local! {
    static FIELDS: RefCell<Vec<Arc<[PointField]>>> = RefCell::default();
}

impl hazcat_point_cloud2_info {
    /// # Safety
    ///
    /// `fields` points to `field_count` of them.
    pub(crate) unsafe fn read(&self) -> Result<PointCloud2Info> {
        // SAFETY: the caller's promise.
        let given = unsafe { list(self.fields, self.field_count, "fields") }?;
        let fields = FIELDS.try_with(|known| shared_fields(given, &mut known.borrow_mut()));
        let fields = fields.unwrap_or_else(|_| shared_fields(given, &mut Vec::new()))?;
        let mut info = PointCloud2Info::new(self.width, self.point_step, fields);
        (info.height, info.big_endian, info.dense) = (self.height, self.big_endian, self.dense);
        if self.row_step != 0 {
            info.row_step = self.row_step;
        }
        Ok(info)
    }

    pub(crate) fn of(info: &PointCloud2Info, fields: *const hazcat_point_field) -> Self {
        let PointCloud2Info { width, height, point_step, row_step, big_endian, dense, .. } = *info;
        let field_count = info.fields.len();
        Self { width, height, point_step, row_step, big_endian, dense, field_count, fields }
    }
}

fn shared_fields(
    given: &[hazcat_point_field],
    known: &mut Vec<Arc<[PointField]>>,
) -> Result<Arc<[PointField]>> {
    let is_same = |(ours, theirs): (&PointField, &hazcat_point_field)| {
        theirs.parts().ok() == Some((&ours.name, ours.offset, ours.data_type, ours.count))
    };
    let is_it =
        |it: &&Arc<[PointField]>| it.len() == given.len() && it.iter().zip(given).all(is_same);
    if let Some(fields) = known.iter().find(is_it) {
        return Ok(fields.clone());
    }
    let field = |(name, offset, of, count)| PointField::new(name, offset, of).with_count(count);
    let fields: Arc<[_]> = given.iter().map(|it| it.parts().map(field)).collect::<Result<_>>()?;
    known.truncate(KNOWN_FIELDS - 1);
    known.insert(0, fields.clone());
    Ok(fields)
}
