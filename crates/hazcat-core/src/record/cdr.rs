//! Plain CDR: four bytes that give the byte order, then values, each aligned to its own size.
//!
//! Alignment counts from the end of those four bytes. An empty sequence has no padding.

use std::borrow::Cow;

use crate::{Error, Header, Number, as_bytes, message::ros::PREAMBLE};

const IS_LITTLE_ENDIAN: bool = cfg!(target_endian = "little");

/// An [`Error`] that is small enough to be returned in a register.
#[derive(Debug)]
pub struct Fault(Box<Error>);

impl Fault {
    #[cold]
    pub(super) fn new(reason: impl ToString) -> Self {
        Error::invalid(reason).into()
    }
}

impl From<Error> for Fault {
    #[cold]
    fn from(error: Error) -> Self {
        Self(Box::new(error))
    }
}

impl From<Fault> for Error {
    #[cold]
    fn from(fault: Fault) -> Self {
        *fault.0
    }
}

/// Where so many values of `size` bytes end, if they follow what ends at `end`.
#[inline(always)]
pub(super) fn end_of(end: usize, count: usize, size: usize) -> usize {
    if count == 0 { end } else { align(end, size) + count * size }
}

/// `size` is a power of two.
#[inline(always)]
fn align(at: usize, size: usize) -> usize {
    (at + size - 1) & !(size - 1)
}

/// Writes a message into exactly the room that was measured for it, in this machine's byte order.
#[derive(Debug)]
pub struct Writer<'a> {
    bytes: &'a mut [u8],
    at: usize,
}

impl<'a> Writer<'a> {
    #[inline(always)]
    pub(super) fn new(message: &'a mut [u8]) -> Self {
        let (preamble, bytes) = message.split_at_mut(PREAMBLE);
        preamble.copy_from_slice(&[0, IS_LITTLE_ENDIAN.into(), 0, 0]);
        Self { bytes, at: 0 }
    }

    /// Writes one or more values of `size` bytes.
    #[inline(always)]
    pub(super) fn values(&mut self, values: &[u8], size: usize) {
        // The loan holds an earlier message, which must not show through the padding.
        while self.at & (size - 1) != 0 {
            self.bytes[self.at] = 0;
            self.at += 1;
        }
        self.bytes[self.at..][..values.len()].copy_from_slice(values);
        self.at += values.len();
    }

    #[inline(always)]
    pub(super) fn number<N: Number>(&mut self, value: N) {
        self.values(as_bytes(&[value]), size_of::<N>());
    }
}

/// Takes a message apart. Each call fails if the message is too short for it.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
    is_big_endian: bool,
}

impl<'a> Reader<'a> {
    pub(super) const EMPTY: Self = Self { bytes: &[], at: 0, is_big_endian: false };

    /// Starts at a message's first value.
    #[inline(always)]
    pub fn new(message: &'a [u8]) -> Result<Self, Fault> {
        match message {
            [0, order @ (0 | 1), _, _, bytes @ ..] => {
                Ok(Self { bytes, at: 0, is_big_endian: *order == 0 })
            }
            _ => Err(Fault::new("the message does not start as plain CDR does")),
        }
    }

    #[inline(always)]
    pub(super) fn is_native(&self) -> bool {
        self.is_big_endian != IS_LITTLE_ENDIAN
    }

    /// Whether numbers of up to `align` bytes can be borrowed from it.
    #[inline(always)]
    pub(super) fn can_lend(&self, align: usize) -> bool {
        align == 1 || (self.is_native() && self.bytes.as_ptr().addr().is_multiple_of(align))
    }

    /// How many bytes are left.
    #[inline(always)]
    pub fn remaining(&self) -> usize {
        self.bytes.len() - self.at
    }

    /// So many values of `size` bytes, a power of two, as they lie in the message.
    #[inline(always)]
    pub fn values(&mut self, count: usize, size: usize) -> Result<&'a [u8], Fault> {
        let start = if count == 0 { self.at } else { align(self.at, size) };
        let values = self.bytes.get(start..).and_then(|rest| rest.get(..count.checked_mul(size)?));
        let values = values.ok_or_else(cut_short)?;
        self.at = start + values.len();
        Ok(values)
    }

    /// What `values` gave, in this machine's byte order.
    pub fn native(&self, values: &'a [u8], size: usize) -> Cow<'a, [u8]> {
        let mut values = Cow::from(values);
        if !self.is_native() {
            self.make_native(values.to_mut(), size);
        }
        values
    }

    /// The same, for a copy of them.
    #[inline(always)]
    pub(super) fn make_native(&self, values: &mut [u8], size: usize) {
        if size > 1 && !self.is_native() {
            values.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
    }

    /// One number.
    #[inline(always)]
    pub fn number<N: Number>(&mut self) -> Result<N, Fault> {
        Ok(N::from_bytes(self.values(1, size_of::<N>())?, self.is_big_endian))
    }

    /// The length of a sequence.
    #[inline(always)]
    pub fn count(&mut self) -> Result<usize, Fault> {
        self.number::<u32>().map(|count| count as usize)
    }

    /// A sequence of bytes.
    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8], Fault> {
        let count = self.count()?;
        self.values(count, 1)
    }

    /// A string.
    #[inline(always)]
    pub fn text(&mut self) -> Result<&'a str, Fault> {
        let bytes = self.bytes()?;
        let bytes = bytes.strip_suffix(&[0]).unwrap_or(bytes);
        if bytes.is_ascii() {
            // SAFETY: ASCII is UTF-8. For the short names of robots, this check is the faster.
            return Ok(unsafe { str::from_utf8_unchecked(bytes) });
        }
        str::from_utf8(bytes).map_err(|_| Fault::new("a string in the message is not UTF-8"))
    }

    /// A wide string, which has each UTF-16 code unit in four bytes.
    pub fn wide_text(
        &mut self,
    ) -> Result<impl Iterator<Item = Result<char, Fault>> + use<'a>, Fault> {
        let (count, is_big_endian) = (self.count()?, self.is_big_endian);
        let unit = move |&bytes: &[u8; 4]| match is_big_endian {
            true => u32::from_be_bytes(bytes) as u16,
            false => u32::from_le_bytes(bytes) as u16,
        };
        let chars = char::decode_utf16(self.values(count, 4)?.as_chunks().0.iter().map(unit));
        Ok(chars.map(|it| it.map_err(|_| Fault::new("a wide string in the message is not UTF-16"))))
    }

    /// A `std_msgs/Header`, as the stamp and frame id of `header`.
    #[inline]
    pub fn header(&mut self, header: &mut Header) -> Result<(), Fault> {
        let seconds = i64::from(self.number::<i32>()?);
        header.set_stamp(seconds * 1_000_000_000 + i64::from(self.number::<u32>()?));
        Ok(header.set_frame_id(self.text()?)?)
    }

    /// Gives `header` the stamp and frame id at the start of a record, as far as it can have them.
    /// A frame id that is longer than 255 bytes stays in the record alone.
    #[inline]
    pub fn copy_header(message: &[u8], header: &mut Header) {
        let _ = Reader::new(message).and_then(|mut from| from.header(header));
    }
}

#[cold]
pub(super) fn cut_short() -> Fault {
    Fault::new("the message is cut short")
}
