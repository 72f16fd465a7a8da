//! Following a plan, from a message to CDR and back.

use std::{ptr, slice};

use super::{
    cdr::{Reader, Sink},
    containers::{Sequence, values},
    plan::{Count, Element, Plan, Step},
};
use crate::error::{Result, failure};

impl Plan {
    /// Returns the [body](Count::Body), if it has one.
    ///
    /// # Safety
    ///
    /// `message` is an initialised one of this plan's type, which does not change during `'a`.
    pub(super) unsafe fn write<'a>(
        &self,
        message: *const u8,
        out: &mut impl Sink,
    ) -> Result<&'a [u8]> {
        let mut body = &[][..];
        for Step { offset, element, count } in &self.steps {
            // SAFETY: each step is of the member at its offset.
            unsafe {
                let member = message.add(*offset);
                match count {
                    Count::Fixed(count) => self.write_elements(element, member, *count, out)?,
                    Count::Sequence(sequence) => {
                        self.write_sequence(element, sequence, member, out)?
                    }
                    Count::Body(sequence) => {
                        body = sequence.bytes(member)?;
                        out.number(0);
                    }
                }
            }
        }
        Ok(body)
    }

    /// # Safety
    ///
    /// `member` is that sequence, of such elements.
    unsafe fn write_sequence(
        &self,
        element: &Element,
        sequence: &Sequence,
        member: *const u8,
        out: &mut impl Sink,
    ) -> Result {
        // SAFETY: the caller's promise. It has `len` elements.
        unsafe {
            let len = sequence.len(member)?;
            out.count(len, sequence.bound())?;
            if len == 0 || sequence.is_packed() {
                return (0..len).try_for_each(|it| {
                    sequence.bit(member, it).map(|bit| out.put(1, &[bit.into()]))
                });
            }
            self.write_elements(element, sequence.first(member)?, len, out)
        }
    }

    /// # Safety
    ///
    /// There are `len` such elements from `first` on.
    #[inline]
    unsafe fn write_elements(
        &self,
        element: &Element,
        first: *const u8,
        len: usize,
        out: &mut impl Sink,
    ) -> Result {
        let stride = element.stride(self.language);
        let mut each = (0..len).map(|index| first.wrapping_add(index * stride));
        // SAFETY: the caller's promise. Numbers that lie together have no padding between them.
        unsafe {
            match *element {
                Element::Numbers { size, .. } => {
                    values(first, len * stride).map(|bytes| out.put(size, bytes))
                }
                Element::Bool => values(first, len).map(|bytes| out.put(1, bytes)),
                Element::Text { is_wide: false, bound } => {
                    each.try_for_each(|it| out.text(self.language.text(it)?, bound))
                }
                Element::Text { is_wide: true, bound } => each.try_for_each(|string| {
                    let units = self.language.text::<u16>(string)?;
                    out.count(units.len(), bound)
                        .map(|()| units.iter().for_each(|&it| out.number(it.into())))
                }),
                Element::Struct(ref plan) => each.try_for_each(|it| plan.write(it, out).map(drop)),
            }
        }
    }

    /// After an error the message is still valid, though only some of it has changed.
    ///
    /// # Safety
    ///
    /// `message` is an initialised one of this plan's type, which nothing else uses meanwhile.
    pub(super) unsafe fn read(
        &self,
        message: *mut u8,
        from: &mut Reader<'_>,
        body: &[u8],
    ) -> Result {
        self.steps.iter().try_for_each(|Step { offset, element, count }| {
            // SAFETY: each step is of the member at its offset.
            unsafe {
                let member = message.add(*offset);
                match count {
                    Count::Fixed(count) => self.read_elements(element, member, *count, from),
                    Count::Sequence(sequence) => {
                        self.read_sequence(element, sequence, member, from)
                    }
                    Count::Body(sequence) => {
                        from.count(1, 0).and_then(|_| sequence.set_bytes(member, body))
                    }
                }
            }
        })
    }

    /// # Safety
    ///
    /// `member` is that sequence, of such elements, and is the caller's to change.
    unsafe fn read_sequence(
        &self,
        element: &Element,
        sequence: &Sequence,
        member: *mut u8,
        from: &mut Reader<'_>,
    ) -> Result {
        // SAFETY: the caller's promise. It has `len` elements once it is resized.
        unsafe {
            if let (Element::Numbers { size: 1, .. }, true) = (element, sequence.is_of_numbers()) {
                return sequence.set_bytes(member, from.bytes(sequence.bound())?);
            }
            let len = from.count(element.least(), sequence.bound())?;
            sequence.resize(member, len)?;
            if len == 0 || sequence.is_packed() {
                return (0..len)
                    .try_for_each(|index| sequence.set_bit(member, index, from.byte()? != 0));
            }
            self.read_elements(element, sequence.first(member)?, len, from)
        }
    }

    /// # Safety
    ///
    /// There are `len` such elements from `first` on, which are the caller's to change.
    #[inline]
    unsafe fn read_elements(
        &self,
        element: &Element,
        first: *mut u8,
        len: usize,
        from: &mut Reader<'_>,
    ) -> Result {
        let stride = element.stride(self.language);
        let mut each = (0..len).map(|index| first.wrapping_add(index * stride));
        // SAFETY: the caller's promise. Any bytes are valid numbers, and a `bool` gets only 0 or 1.
        unsafe {
            match *element {
                Element::Numbers { size, count } => from.take(size, count * len).map(|bytes| {
                    ptr::copy_nonoverlapping(bytes.as_ptr(), first, bytes.len());
                    if from.is_swapped {
                        slice::from_raw_parts_mut(first, bytes.len())
                            .chunks_mut(size)
                            .for_each(<[u8]>::reverse);
                    }
                }),
                Element::Bool => from
                    .take(1, len)
                    .map(|bytes| each.zip(bytes).for_each(|(to, &it)| to.write((it != 0).into()))),
                Element::Text { is_wide: false, bound } => {
                    each.try_for_each(|it| self.language.set_text(it, from.text(bound)?))
                }
                Element::Text { is_wide: true, bound } => each
                    .try_for_each(|it| self.language.set_wide_text(it, &wide_text(from, bound)?)),
                Element::Struct(ref plan) => each.try_for_each(|it| plan.read(it, from, &[])),
            }
        }
    }
}

/// Each unit of UTF-16 takes four bytes, as Fast DDS has it.
fn wide_text(from: &mut Reader<'_>, bound: usize) -> Result<Vec<u16>> {
    let count = from.count(4, bound)?;
    (0..count)
        .map(|_| from.number()?.try_into().map_err(|_| failure("a wide string is not UTF-16")))
        .collect()
}
