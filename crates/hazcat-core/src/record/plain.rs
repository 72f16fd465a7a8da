//! Plain structs as fields.
//!
//! Such a struct has no padding, but CDR pads before any number that is not aligned in the message.
//! So it is written as its runs of equal numbers.

use std::{mem, slice};

use super::{
    cdr::{Fault, Reader, Writer, end_of},
    describe::Definitions,
    field::{Bounds, Field, one_by_one},
};
use crate::{
    Message, Number, as_bytes, as_bytes_mut,
    schema::{Count, Element},
};

/// A [`Message`] whose numbers are known: a number, an array or a derived struct.
pub trait Plain: Message {
    /// Visits the runs of numbers in `count` of these, with each one's length and size of number.
    fn each_run(count: usize, visit: &mut impl FnMut(usize, usize));

    /// What is inside any arrays, as a `.msg` file says it, and how many there are if in an array.
    fn innermost(definitions: &mut Definitions) -> (String, Option<usize>);

    /// Its type in a `.msg` file, which has no arrays of arrays.
    fn field_type(definitions: &mut Definitions) -> String {
        let (element, len) = Self::innermost(definitions);
        format!("{element}{}", len.map_or(Count::One, Count::Array))
    }
}

/// Marks the structs that derive [`Message`].
pub trait PlainStruct {}

impl<N: Number> Plain for N {
    #[inline(always)]
    fn each_run(count: usize, visit: &mut impl FnMut(usize, usize)) {
        visit(count, size_of::<N>());
    }

    fn innermost(_: &mut Definitions) -> (String, Option<usize>) {
        (Element::Number(N::DATA_TYPE).to_string(), None)
    }
}

impl<T: Plain, const N: usize> Plain for [T; N] {
    #[inline(always)]
    fn each_run(count: usize, visit: &mut impl FnMut(usize, usize)) {
        if N > 0 {
            T::each_run(count * N, visit);
        }
    }

    fn innermost(definitions: &mut Definitions) -> (String, Option<usize>) {
        let (element, len) = T::innermost(definitions);
        (element, Some(len.unwrap_or(1) * N))
    }
}

/// A plain struct that a record can have.
pub trait Nestable: PlainStruct + Plain + Clone {}

impl<T: PlainStruct + Plain + Clone> Nestable for T {}

#[diagnostic::do_not_recommend]
impl<T: Nestable> Field for T {
    type View<'a> = T;
    const LEAST: usize = {
        assert!(size_of::<T>() > 0, "a record cannot have a plain struct of no bytes");
        size_of::<T>()
    };
    const VIEW_ALIGN: usize = 1;

    fn describe(_: &Bounds, definitions: &mut Definitions) -> String {
        T::field_type(definitions)
    }

    #[inline(always)]
    fn blank() -> Self {
        // SAFETY: any bytes are a valid `Message`.
        unsafe { mem::zeroed() }
    }

    #[inline(always)]
    fn measure(&self, _: &Bounds, mut end: usize) -> Result<usize, Fault> {
        T::each_run(1, &mut |count, size| end = end_of(end, count, size));
        Ok(end)
    }

    #[inline(always)]
    fn write(&self, out: &mut Writer<'_>) {
        let mut rest = as_bytes(slice::from_ref(self));
        T::each_run(1, &mut |count, size| {
            let run;
            (run, rest) = rest.split_at(count * size);
            out.values(run, size);
        });
    }

    #[inline(always)]
    fn read(&mut self, _: &Bounds, from: &mut Reader<'_>) -> Result<(), Fault> {
        let (mut rest, mut outcome) = (as_bytes_mut(slice::from_mut(self)), Ok(()));
        T::each_run(1, &mut |count, size| {
            let run;
            (run, rest) = mem::take(&mut rest).split_at_mut(count * size);
            match from.values(count, size) {
                Ok(values) => run.copy_from_slice(values),
                Err(fault) => outcome = Err(fault),
            }
            from.make_native(run, size);
        });
        outcome
    }

    #[inline(always)]
    fn view(bounds: &Bounds, from: &mut Reader<'_>) -> Result<T, Fault> {
        let mut value = T::blank();
        value.read(bounds, from).map(|()| value)
    }
}

one_by_one!(T where T: Nestable);
