//! Writing plain CDR into a buffer that grows. Hazcat's core has the reader.

pub(crate) use hazcat_core::__internal::Reader;
use hazcat_core::{__internal::PREAMBLE, Error, Header, Result};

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
