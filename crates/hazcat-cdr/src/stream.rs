//! Plain CDR: four bytes that give the byte order, then values, each aligned to its own size.

use std::borrow::Cow;

use hazcat_core::{Error, Header, Result};

const PREAMBLE: usize = 4;
const IS_LITTLE_ENDIAN: bool = cfg!(target_endian = "little");
const NANOSECONDS: i64 = 1_000_000_000;

pub(crate) struct Writer<'a>(&'a mut Vec<u8>);

impl<'a> Writer<'a> {
    /// Starts a message in place of what `out` has.
    pub(crate) fn new(out: &'a mut Vec<u8>) -> Self {
        out.clear();
        out.extend([0, IS_LITTLE_ENDIAN.into(), 0, 0]);
        Self(out)
    }

    /// The buffer, ready for values of `size` bytes.
    pub(crate) fn aligned(&mut self, size: usize) -> &mut Vec<u8> {
        self.0.resize(PREAMBLE + (self.0.len() - PREAMBLE).next_multiple_of(size), 0);
        self.0
    }

    pub(crate) fn u8(&mut self, value: u8) {
        self.0.push(value);
    }

    pub(crate) fn u32(&mut self, value: u32) {
        self.aligned(4).extend(value.to_ne_bytes());
    }

    pub(crate) fn count(&mut self, count: usize) -> Result<()> {
        let count = u32::try_from(count).map_err(|_| {
            Error::invalid(format!("ROS counts in 32 bits, so not to {count}; send it in parts"))
        })?;
        self.u32(count);
        Ok(())
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.count(bytes.len())?;
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    pub(crate) fn text(&mut self, text: &str) -> Result<()> {
        self.count(text.len() + 1)?;
        self.0.extend(text.bytes().chain([0]));
        Ok(())
    }

    /// A `std_msgs/Header`.
    pub(crate) fn header(&mut self, header: &Header) -> Result<()> {
        let stamp = header.stamp();
        let seconds = i32::try_from(stamp.div_euclid(NANOSECONDS)).map_err(|_| {
            Error::invalid(format!("the stamp {stamp} is beyond ROS's 68 years of nanoseconds"))
        })?;
        self.u32(seconds.cast_unsigned());
        self.u32(stamp.rem_euclid(NANOSECONDS) as u32);
        self.text(header.frame_id())
    }
}

/// Takes a CDR message apart. Each call fails if the message is too short for it.
#[derive(Debug)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    is_native: bool,
}

impl<'a> Reader<'a> {
    /// Starts at a message's first value.
    pub fn new(message: &'a [u8]) -> Result<Self> {
        match message {
            [0, order @ (0 | 1), _, _, bytes @ ..] => {
                Ok(Self { bytes, at: 0, is_native: (*order == 1) == IS_LITTLE_ENDIAN })
            }
            _ => Err(Error::invalid("the message does not start as plain CDR does")),
        }
    }

    /// So many values of `size` bytes, as they lie in the message.
    pub fn values(&mut self, count: usize, size: usize) -> Result<&'a [u8]> {
        let start = if count == 0 { self.at } else { self.at.next_multiple_of(size) };
        let values = self.bytes.get(start..).and_then(|rest| rest.get(..count.checked_mul(size)?));
        let values = values.ok_or_else(|| Error::invalid("the message is cut short"))?;
        self.at = start + values.len();
        Ok(values)
    }

    /// What `values` gave, in this machine's byte order.
    pub fn native(&self, values: &'a [u8], size: usize) -> Cow<'a, [u8]> {
        let mut values = Cow::from(values);
        if !self.is_native && size > 1 {
            values.to_mut().chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        values
    }

    pub(crate) fn u8(&mut self) -> Result<u8> {
        Ok(self.values(1, 1)?[0])
    }

    pub(crate) fn u32(&mut self) -> Result<u32> {
        let (value, mut bytes) = (self.values(1, 4)?, [0; 4]);
        bytes.copy_from_slice(&self.native(value, 4));
        Ok(u32::from_ne_bytes(bytes))
    }

    /// The length of a sequence.
    pub fn count(&mut self) -> Result<usize> {
        self.u32().map(|count| count as usize)
    }

    pub(crate) fn bytes(&mut self) -> Result<&'a [u8]> {
        let count = self.count()?;
        self.values(count, 1)
    }

    /// A string.
    pub fn text(&mut self) -> Result<&'a str> {
        let bytes = self.bytes()?;
        str::from_utf8(bytes.strip_suffix(&[0]).unwrap_or(bytes))
            .map_err(|_| Error::invalid("a string in the message is not UTF-8"))
    }

    /// A `std_msgs/Header`.
    pub(crate) fn header(&mut self) -> Result<Header> {
        let mut header = Header::default();
        let seconds = i64::from(self.u32()?.cast_signed());
        header.set_stamp(seconds * NANOSECONDS + i64::from(self.u32()?));
        header.set_frame_id(self.text()?)?;
        Ok(header)
    }
}
