//! The bytes of plain CDR. Offsets count from the end of its four leading bytes.

use crate::error::{Result, failure};

/// Plain CDR in this machine's byte order.
pub(super) const PREAMBLE: [u8; 4] = [0, cfg!(target_endian = "little") as u8, 0, 0];

/// Where CDR is written, or only measured.
pub(super) trait Sink {
    /// Adds values of this size, after the padding that they need if there are any.
    fn put(&mut self, size: usize, bytes: &[u8]);

    #[inline]
    fn number(&mut self, number: u32) {
        self.put(4, &number.to_ne_bytes());
    }

    #[inline]
    fn count(&mut self, count: usize, bound: usize) -> Result {
        let most = bound.min(u32::MAX as usize - 1);
        if count > most {
            return Err(failure(format!(
                "a string or sequence has {count} elements, and may have {most}"
            )));
        }
        self.number(count as u32);
        Ok(())
    }

    #[inline]
    fn text(&mut self, text: &[u8], bound: usize) -> Result {
        if text.len() > bound {
            return Err(failure(format!(
                "a string has {} bytes, and may have {bound}",
                text.len()
            )));
        }
        self.count(text.len() + 1, usize::MAX)?;
        self.put(1, text);
        self.put(1, &[0]);
        Ok(())
    }
}

/// Where values of this size start after `end`. No value is aligned to more than eight bytes.
#[inline]
pub(super) fn aligned(end: usize, size: usize) -> usize {
    let mask = size.min(8) - 1;
    (end + mask) & !mask
}

#[derive(Default)]
pub(super) struct Measure(pub(super) usize);

impl Sink for Measure {
    #[inline]
    fn put(&mut self, size: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.0 = aligned(self.0, size) + bytes.len();
        }
    }
}

/// Writes into bytes that were measured for it.
pub(super) struct Writer<'a> {
    out: &'a mut [u8],
    end: usize,
}

impl<'a> Writer<'a> {
    pub(super) fn new(out: &'a mut [u8]) -> Self {
        Self { out, end: 0 }
    }

    pub(super) fn after_preamble(out: &'a mut [u8]) -> Self {
        let (preamble, rest) = out.split_at_mut(PREAMBLE.len());
        preamble.copy_from_slice(&PREAMBLE);
        Self::new(rest)
    }
}

impl Sink for Writer<'_> {
    #[inline]
    fn put(&mut self, size: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            let start = aligned(self.end, size);
            if start > self.end {
                self.out[self.end..start].fill(0);
            }
            self.end = start + bytes.len();
            self.out[start..self.end].copy_from_slice(bytes);
        }
    }
}

impl Sink for Vec<u8> {
    fn put(&mut self, size: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.resize(aligned(self.len(), size), 0);
            self.extend_from_slice(bytes);
        }
    }
}

pub(super) struct Reader<'a> {
    bytes: &'a [u8],
    end: usize,
    /// Whether the writer had the other byte order.
    pub(super) is_swapped: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, end: 0, is_swapped: false }
    }

    pub(super) fn after_preamble(bytes: &'a [u8]) -> Result<Self> {
        match bytes {
            [0, order @ (0 | 1), _, _, rest @ ..] => {
                Ok(Self { is_swapped: *order != PREAMBLE[1], ..Self::new(rest) })
            }
            _ => Err(failure("the message does not start as plain CDR does")),
        }
    }

    /// So many values of this size, in the writer's byte order.
    #[inline]
    pub(super) fn take(&mut self, size: usize, count: usize) -> Result<&'a [u8]> {
        let start = if count == 0 { self.end } else { aligned(self.end, size) };
        let taken = self.bytes.get(start..).and_then(|rest| rest.get(..size.checked_mul(count)?));
        let taken = taken.ok_or_else(|| failure("the message ends before its last field"))?;
        self.end = start + taken.len();
        Ok(taken)
    }

    pub(super) fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1, 1)?[0])
    }

    #[inline]
    pub(super) fn number(&mut self) -> Result<u32> {
        let bytes = self.take(4, 1)?;
        let number = u32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
        Ok(if self.is_swapped { number.swap_bytes() } else { number })
    }

    /// The length of a sequence whose elements take at least so many bytes each. It is checked
    /// before any memory is set aside for them.
    #[inline]
    pub(super) fn count(&mut self, least: usize, bound: usize) -> Result<usize> {
        let count = self.number()? as usize;
        if count > bound || count.saturating_mul(least) > self.bytes.len() - self.end {
            return Err(failure(format!(
                "a sequence of {count} is too long for its bound or its message"
            )));
        }
        Ok(count)
    }

    #[inline]
    pub(super) fn bytes(&mut self, bound: usize) -> Result<&'a [u8]> {
        let count = self.count(1, bound)?;
        self.take(1, count)
    }

    #[inline]
    pub(super) fn text(&mut self, bound: usize) -> Result<&'a [u8]> {
        match self.bytes(bound.saturating_add(1))? {
            [text @ .., 0] | text @ [] => Ok(text),
            _ => Err(failure("a string does not end in a zero")),
        }
    }
}
