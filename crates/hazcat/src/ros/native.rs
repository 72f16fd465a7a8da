//! The records that travel in one of Hazcat's own forms when they are a topic's type.

use std::{borrow::Cow, cell::RefCell, marker::PhantomData, sync::Arc};

use super::{
    builtin_interfaces::Time,
    sensor_msgs::{Image, PointCloud2, PointField},
    std_msgs::{self, Header},
};
use crate::{
    __internal::{Source, copy_for_view, packed_pixels, point_field_code, point_field_type},
    Error, ImageInfo, Kind, Loan, LoanMut, MessageType, Number, PointCloud2Info, Record, Result,
    Sendable, Sequence, View,
    domain::CpuRead,
    schema::Element,
};

const NANOSECONDS: i64 = 1_000_000_000;
/// How many lists of a cloud's fields a thread keeps for its next `send`.
const KEPT_FIELD_LISTS: usize = 8;

/// Makes a record the same kind of message as another type.
macro_rules! same_kind {
    ($record:ty, $native:ty, $message_type:expr) => {
        impl Kind for $record {
            type Info = <$native as Kind>::Info;
            type Element = <$native as Kind>::Element;

            fn message_type() -> MessageType {
                $message_type
            }

            fn len(info: &Self::Info) -> Result<usize> {
                <$native as Kind>::len(info)
            }

            #[inline]
            fn check(info: &Self::Info, len: usize) -> Result<()> {
                <$native>::check(info, len)
            }
        }
    };
}

/// A number's type with the schema of its record, by which a recorder gives it ROS's name.
fn number_type<N: Number>() -> MessageType {
    let schema = format!("{} data\n", Element::Number(N::DATA_TYPE));
    N::message_type().with_schema("ros2msg", &schema).expect("it is far shorter than the limit")
}

macro_rules! numbers {
    ($($record:ident: $number:ty),*) => {$(
        same_kind!(std_msgs::$record, $number, number_type::<$number>());

        impl Sendable for std_msgs::$record {
            #[inline]
            fn fill<D: CpuRead>(
                &self,
                lend: impl FnOnce((), usize) -> Result<LoanMut<Self, D>>,
            ) -> Result<LoanMut<Self, D>> {
                let mut loan = lend((), 1)?;
                loan.data_mut()[0] = self.data;
                Ok(loan)
            }
        }

        impl Record for std_msgs::$record {
            #[inline]
            fn read_from<D: CpuRead>(&mut self, message: &Loan<Self, D>) -> Result<()> {
                Self::view_of(message).map(|view| self.data = view.data)
            }

            #[inline]
            fn view_of<D: CpuRead>(message: &Loan<Self, D>) -> Result<View<'_, Self>> {
                Ok(View::<Self> { data: message.data()[0], __loan: PhantomData })
            }
        }
    )*};
}

numbers!(UInt8: u8, Int8: i8, UInt16: u16, Int16: i16, UInt32: u32, Int32: i32);
numbers!(UInt64: u64, Int64: i64, Float32: f32, Float64: f64);
same_kind!(Image, crate::Image, crate::Image::message_type());
same_kind!(PointCloud2, crate::PointCloud2, crate::PointCloud2::message_type());

/// Gives a loan a record's header and bytes.
fn filled<T: Kind<Element = u8>, D: CpuRead>(
    mut loan: LoanMut<T, D>,
    Header { stamp, frame_id }: &Header,
    data: &[u8],
) -> Result<LoanMut<T, D>> {
    loan.header_mut().set_stamp(i64::from(stamp.sec) * NANOSECONDS + i64::from(stamp.nanosec));
    loan.header_mut().set_frame_id(frame_id)?;
    loan.data_mut().copy_from_slice(data);
    Ok(loan)
}

fn view_header(header: &crate::Header) -> Result<View<'_, Header>> {
    let stamp = header.stamp();
    let sec = i32::try_from(stamp.div_euclid(NANOSECONDS)).map_err(|_| {
        Error::invalid(format!("the stamp {stamp} is beyond ROS's 68 years of nanoseconds"))
    })?;
    let nanosec = stamp.rem_euclid(NANOSECONDS) as u32;
    let stamp = View::<Time> { sec, nanosec, __loan: PhantomData };
    Ok(View::<Header> { stamp, frame_id: header.frame_id(), __loan: PhantomData })
}

fn read_header(header: &mut Header, view: &View<'_, Header>) {
    header.stamp = Time { sec: view.stamp.sec, nanosec: view.stamp.nanosec };
    view.frame_id.clone_into(&mut header.frame_id);
}

impl Sendable for Image {
    fn fill<D: CpuRead>(
        &self,
        lend: impl FnOnce(ImageInfo, usize) -> Result<LoanMut<Self, D>>,
    ) -> Result<LoanMut<Self, D>> {
        let info = ImageInfo::new(self.width, self.height, self.encoding.parse()?);
        let mut info = info.with_step(self.step);
        info.big_endian = self.is_bigendian != 0;
        filled(lend(info, self.data.len())?, &self.header, &self.data)
    }
}

impl Record for Image {
    fn read_from<D: CpuRead>(&mut self, message: &Loan<Self, D>) -> Result<()> {
        let view = Self::view_of(message)?;
        read_header(&mut self.header, &view.header);
        (self.height, self.width) = (view.height, view.width);
        (self.is_bigendian, self.step) = (view.is_bigendian, view.step);
        view.encoding.clone_into(&mut self.encoding);
        view.data.clone_into(&mut self.data);
        Ok(())
    }

    fn view_of<D: CpuRead>(message: &Loan<Self, D>) -> Result<View<'_, Self>> {
        let info = message.info();
        Ok(View::<Self> {
            header: view_header(message.header())?,
            height: info.height,
            width: info.width,
            encoding: info.encoding.name(),
            is_bigendian: info.big_endian.into(),
            step: info.step,
            data: match packed_pixels(info, message.data())? {
                Cow::Borrowed(pixels) => pixels,
                Cow::Owned(pixels) => copy_for_view(message, &pixels)?,
            },
            __loan: PhantomData,
        })
    }
}

/// A cloud's fields in Hazcat's form. Those that were sent lately need no heap.
fn native_fields(fields: &[PointField]) -> Result<Arc<[crate::PointField]>> {
    thread_local! {
        static LATEST: RefCell<Vec<Arc<[crate::PointField]>>> = const { RefCell::new(Vec::new()) };
    }
    let is_same = |(ros, own): (&PointField, &crate::PointField)| {
        (&ros.name, ros.offset, ros.count) == (&own.name, own.offset, own.count)
            && point_field_code(own).is_ok_and(|code| code == ros.datatype)
    };
    let convert = |PointField { name, offset, datatype, count }: &PointField| {
        Ok(crate::PointField::new(name, *offset, point_field_type(name, *datatype)?)
            .with_count(*count))
    };
    LATEST.with_borrow_mut(|latest| {
        let suits =
            |own: &&Arc<[_]>| own.len() == fields.len() && fields.iter().zip(&***own).all(is_same);
        if let Some(known) = latest.iter().find(suits) {
            return Ok(known.clone());
        }
        let new: Arc<[_]> = fields.iter().map(convert).collect::<Result<_>>()?;
        latest.truncate(KEPT_FIELD_LISTS - 1);
        latest.insert(0, new.clone());
        Ok(new)
    })
}

impl Sendable for PointCloud2 {
    fn fill<D: CpuRead>(
        &self,
        lend: impl FnOnce(PointCloud2Info, usize) -> Result<LoanMut<Self, D>>,
    ) -> Result<LoanMut<Self, D>> {
        let mut info =
            PointCloud2Info::new(self.width, self.point_step, native_fields(&self.fields)?);
        (info.height, info.row_step) = (self.height, self.row_step);
        (info.big_endian, info.dense) = (self.is_bigendian, self.is_dense);
        filled(lend(info, self.data.len())?, &self.header, &self.data)
    }
}

impl Source<PointField> for PointCloud2Info {
    fn item(&self, index: usize) -> View<'_, PointField> {
        let field = &self.fields[index];
        View::<PointField> {
            name: &field.name,
            offset: field.offset,
            // `view_of` has seen that each has one.
            datatype: point_field_code(field).unwrap_or(0),
            count: field.count,
            __loan: PhantomData,
        }
    }
}

impl Record for PointCloud2 {
    fn read_from<D: CpuRead>(&mut self, message: &Loan<Self, D>) -> Result<()> {
        let view = Self::view_of(message)?;
        read_header(&mut self.header, &view.header);
        (self.height, self.width) = (view.height, view.width);
        (self.point_step, self.row_step) = (view.point_step, view.row_step);
        (self.is_bigendian, self.is_dense) = (view.is_bigendian, view.is_dense);
        view.data.clone_into(&mut self.data);
        self.fields.resize_with(view.fields.len(), PointField::default);
        for (field, view) in self.fields.iter_mut().zip(view.fields) {
            view.name.clone_into(&mut field.name);
            (field.offset, field.datatype, field.count) = (view.offset, view.datatype, view.count);
        }
        Ok(())
    }

    fn view_of<D: CpuRead>(message: &Loan<Self, D>) -> Result<View<'_, Self>> {
        let info = message.info();
        info.fields.iter().try_for_each(|field| point_field_code(field).map(drop))?;
        Ok(View::<Self> {
            header: view_header(message.header())?,
            height: info.height,
            width: info.width,
            fields: Sequence::of(info, info.fields.len()),
            is_bigendian: info.big_endian,
            point_step: info.point_step,
            row_step: info.row_step,
            data: message.data(),
            is_dense: info.dense,
            __loan: PhantomData,
        })
    }
}
