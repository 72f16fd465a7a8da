//! What messages contain. All of it follows from a message's number and length, so that a receiver
//! can verify it.

use std::fmt::Debug;

use hazcat::{
    Encoding, Image, ImageInfo, Info, Kind, Loan, LoanMut, Message, MessageType, Publisher,
};
use serde::{Deserialize, Serialize};

use crate::memory::Memory;

/// The bytes of message `number`. Adding `n` to each byte gives those of `number + n`.
pub fn pattern(number: u64, len: usize) -> Vec<u8> {
    // A prime period, so that bytes read from a wrong page or block differ.
    let period = Vec::from_iter((0..251u8).map(|index| index.wrapping_add(number as u8)));
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

/// Which `Content` a topic has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum KindName {
    Pose,
    Bytes,
    Image,
    Cdr,
}

pub trait Content: Kind<Element: Copy + PartialEq, Info: Debug + PartialEq> {
    fn info(len: usize) -> Self::Info;

    fn elements(number: u64, len: usize) -> Vec<Self::Element>;

    fn frame_id(_number: u64) -> String {
        String::new()
    }

    fn loan<D: Memory>(publisher: &mut Publisher<Self, D>, len: usize) -> LoanMut<Self, D>;
}

/// Sets the header and the body of a loan for message `number`.
pub fn fill<T: Content + ?Sized, D: Memory>(domain: &D, loan: &mut LoanMut<T, D>, number: u64) {
    loan.header_mut().set_stamp(number as i64);
    loan.header_mut().set_frame_id(&T::frame_id(number)).unwrap();
    let elements = T::elements(number, loan.len());
    domain.write(loan, elements);
}

/// Panics unless the header, the info and the body are those of message `number`.
pub fn verify<T: Content + ?Sized, D: Memory>(
    domain: &D,
    loan: &Loan<T, D>,
    number: u64,
    len: usize,
) {
    assert_eq!(loan.header().stamp(), number as i64, "another message came");
    assert_eq!(loan.header().frame_id(), T::frame_id(number));
    assert_eq!(*loan.info(), T::info(len));
    assert!(domain.read(loan) == T::elements(number, len), "message {number} has a wrong body");
}

/// A plain struct, which has one size whatever length is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Message)]
#[repr(C)]
pub struct Pose {
    pub position: [f64; 3],
    pub number: u64,
}

impl Pose {
    pub fn numbered(number: u64) -> Self {
        Self { position: [0.5, -1.0, 1e9].map(|scale| scale * (number + 1) as f64), number }
    }
}

impl Content for Pose {
    fn info(_len: usize) {}

    fn elements(number: u64, _len: usize) -> Vec<Self> {
        vec![Self::numbered(number)]
    }

    fn loan<D: Memory>(publisher: &mut Publisher<Self, D>, _len: usize) -> LoanMut<Self, D> {
        publisher.loan().unwrap()
    }
}

impl Content for [u8] {
    fn info(_len: usize) {}

    fn elements(number: u64, len: usize) -> Vec<u8> {
        pattern(number, len)
    }

    fn loan<D: Memory>(publisher: &mut Publisher<Self, D>, len: usize) -> LoanMut<Self, D> {
        publisher.loan_slice(len).unwrap()
    }
}

/// Its length must be a multiple of a row, which has 4 pixels of 3 bytes.
impl Content for Image {
    fn info(len: usize) -> ImageInfo {
        ImageInfo::new(4, len as u32 / 12, Encoding::RGB8)
    }

    fn elements(number: u64, len: usize) -> Vec<u8> {
        pattern(number, len)
    }

    /// It repeats and then changes, since a library may treat an unchanged one specially.
    fn frame_id(number: u64) -> String {
        format!("camera_{}", number / 3)
    }

    fn loan<D: Memory>(publisher: &mut Publisher<Self, D>, len: usize) -> LoanMut<Self, D> {
        publisher.loan_with(<Self as Content>::info(len)).unwrap()
    }
}

/// A serialised ROS message. The released build has the type of `hazcat_ros2::Cdr<M>`. This tree's has
/// a record's, and so shifts its bodies while no released subscriber is linked.
pub struct Cdr;

#[derive(Clone, Debug, PartialEq)]
pub struct Serialized;

impl Info for Serialized {
    fn layout() -> String {
        "CDR".into()
    }

    fn encode(&self, _out: &mut Vec<u8>) {}

    fn decode(_bytes: &[u8]) -> hazcat::Result<Self> {
        Ok(Self)
    }
}

impl Kind for Cdr {
    type Info = Serialized;
    type Element = u8;

    #[cfg(feature = "current")]
    fn message_type() -> MessageType {
        hazcat::schema::Schema::parse("acme_msgs/msg/Blob", "uint8[] data").unwrap().message_type()
    }

    #[cfg(not(feature = "current"))]
    fn message_type() -> MessageType {
        MessageType::new::<Self>("acme_msgs/msg/Blob")
    }
}

impl Content for Cdr {
    fn info(_len: usize) -> Serialized {
        Serialized
    }

    fn elements(number: u64, len: usize) -> Vec<u8> {
        [&[0, 1, 0, 0], &(len as u32 - 8).to_le_bytes(), &*pattern(number, len - 8)].concat()
    }

    fn loan<D: Memory>(publisher: &mut Publisher<Self, D>, len: usize) -> LoanMut<Self, D> {
        publisher.loan_sized(Serialized, len).unwrap()
    }
}
