//! What a record can have as a field, and how numbers and bools do that.

use super::{
    cdr::{Fault, Reader, Writer, cut_short, end_of},
    describe::Definitions,
};
use crate::{Number, as_bytes, as_bytes_mut, schema::Element};

/// A type that a [`Record`](crate::Record) can have as a field. Do not implement it by hand: its
/// hidden items may change.
///
/// | Field | In a `.msg` file | In a [view](crate::Loan::view) |
/// |---|---|---|
/// | `bool`, `u8` to `i64`, `f32`, `f64` | `bool`, `uint8` to `int64`, `float32`, `float64` | The value |
/// | `String` | `string` | `&str` |
/// | [`WideString`](crate::WideString) | `wstring` | Something that has `Display` |
/// | A record | That type | Its view |
/// | A struct that derives [`Message`](crate::Message) and `Clone` | A type of that name | The value |
/// | `[T; N]`, `Vec<T>` of any of those | `T[N]`, `T[]` | `&[T]` for numbers, else a [`Sequence`](crate::Sequence) |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a field of a record",
    note = "use bools, sized numbers, strings, other records, plain structs, and arrays or vectors of them"
)]
pub trait Field: Sized + 'static {
    /// What a view has for it.
    type View<'a>: Clone;

    /// The fewest bytes that it takes, which is at least one.
    #[doc(hidden)]
    const LEAST: usize;
    /// The widest number that its view borrows.
    #[doc(hidden)]
    const VIEW_ALIGN: usize;
    /// Whether it is a `std_msgs/Header`.
    #[doc(hidden)]
    const IS_HEADER: bool = false;

    /// Its type as a `.msg` file says it. The records that it uses are added to `definitions`.
    #[doc(hidden)]
    fn describe(bounds: &Bounds, definitions: &mut Definitions) -> String;

    /// A value to read over.
    #[doc(hidden)]
    fn blank() -> Self;

    /// Checks its bounds, and returns where it ends if it follows what ends at `end`.
    #[doc(hidden)]
    fn measure(&self, bounds: &Bounds, end: usize) -> Result<usize, Fault>;

    #[doc(hidden)]
    fn write(&self, out: &mut Writer<'_>);

    #[doc(hidden)]
    fn read(&mut self, bounds: &Bounds, from: &mut Reader<'_>) -> Result<(), Fault>;

    #[doc(hidden)]
    fn view<'a>(bounds: &Bounds, from: &mut Reader<'a>) -> Result<Self::View<'a>, Fault>;
}

/// What a field's attribute says of it.
#[derive(Debug)]
pub struct Bounds {
    /// The field's name, for errors.
    pub field: &'static str,
    /// The most items of a vector.
    pub items: Option<usize>,
    /// The most bytes of each string.
    pub text: Option<usize>,
    /// Whether its `u8` is ROS's `byte`.
    pub is_byte: bool,
}

impl Bounds {
    /// For what is no field.
    pub const NONE: &Self = &Self { field: "", items: None, text: None, is_byte: false };

    /// Fails if `len` is above a bound, or too much for CDR to count.
    #[inline(always)]
    pub(super) fn check(&self, len: usize, bound: Option<usize>) -> Result<(), Fault> {
        let most = bound.unwrap_or(u32::MAX as usize - 1);
        if len <= most { Ok(()) } else { Err(too_long(self.field, len, most)) }
    }
}

#[cold]
fn too_long(field: &str, len: usize, most: usize) -> Fault {
    Fault::new(format_args!("the field `{field}` has a length of {len}, and may have {most}"))
}

/// A field of which there can be arrays and vectors. Numbers do in bulk what others do one by one.
#[diagnostic::on_unimplemented(
    message = "a record cannot have an array or a vector of `{Self}`",
    note = "ROS has no lists of lists, so put the inner one in a record or a plain struct"
)]
pub trait Item: Field {
    /// What a view has for a list of them.
    type List<'a>: Clone;

    /// The widest number that the view of a list borrows.
    const LIST_ALIGN: usize = Self::VIEW_ALIGN;

    /// As [`Field::measure`].
    #[inline(always)]
    fn measure_all(items: &[Self], bounds: &Bounds, end: usize) -> Result<usize, Fault> {
        items.iter().try_fold(end, |end, item| item.measure(bounds, end))
    }

    /// As [`Field::write`].
    #[inline(always)]
    fn write_all(items: &[Self], out: &mut Writer<'_>) {
        for item in items {
            item.write(out);
        }
    }

    /// As [`Field::read`].
    #[inline(always)]
    fn read_all(items: &mut [Self], bounds: &Bounds, from: &mut Reader<'_>) -> Result<(), Fault> {
        items.iter_mut().try_for_each(|item| item.read(bounds, from))
    }

    /// As [`Field::view`], for so many.
    fn view_all<'a>(
        len: usize,
        bounds: &Bounds,
        from: &mut Reader<'a>,
    ) -> Result<Self::List<'a>, Fault>;
}

/// Makes a field an [`Item`] whose lists are viewed as a `Sequence`.
macro_rules! one_by_one {
    ($item:ty $(where $T:ident: $bound:path)?) => {
        #[diagnostic::do_not_recommend]
        impl$(<$T: $bound>)? $crate::record::field::Item for $item {
            type List<'a> = $crate::Sequence<'a, Self>;

            #[inline]
            fn view_all<'a>(
                len: usize,
                bounds: &Bounds,
                from: &mut Reader<'a>,
            ) -> Result<Self::List<'a>, Fault> {
                $crate::Sequence::check(len, bounds, from)
            }
        }
    };
}
pub(super) use one_by_one;

impl Field for bool {
    type View<'a> = Self;
    const LEAST: usize = 1;
    const VIEW_ALIGN: usize = 1;

    fn describe(_: &Bounds, _: &mut Definitions) -> String {
        Element::Bool.to_string()
    }

    #[inline(always)]
    fn blank() -> Self {
        false
    }

    #[inline(always)]
    fn measure(&self, _: &Bounds, end: usize) -> Result<usize, Fault> {
        Ok(end + 1)
    }

    #[inline(always)]
    fn write(&self, out: &mut Writer<'_>) {
        out.number(u8::from(*self));
    }

    #[inline(always)]
    fn read(&mut self, bounds: &Bounds, from: &mut Reader<'_>) -> Result<(), Fault> {
        Self::view(bounds, from).map(|value| *self = value)
    }

    #[inline(always)]
    fn view(_: &Bounds, from: &mut Reader<'_>) -> Result<Self, Fault> {
        Ok(from.number::<u8>()? != 0)
    }
}

one_by_one!(bool);

/// Borrows numbers that are aligned and in this machine's byte order.
#[inline(always)]
fn borrow<'a, N: Number>(len: usize, from: &mut Reader<'a>) -> Result<&'a [N], Fault> {
    // SAFETY: any bytes are valid numbers.
    match unsafe { from.values(len, size_of::<N>())?.align_to() } {
        ([], numbers, []) => Ok(numbers),
        // `view` has aligned the message, so this is never reached.
        _ => Err(cut_short()),
    }
}

macro_rules! numbers {
    ($($number:ident),*) => {$(
        impl Field for $number {
            type View<'a> = Self;
            const LEAST: usize = size_of::<Self>();
            const VIEW_ALIGN: usize = 1;

            fn describe(bounds: &Bounds, _: &mut Definitions) -> String {
                let number = Element::Number(Self::DATA_TYPE);
                let is_byte = bounds.is_byte && number == Element::Number(u8::DATA_TYPE);
                if is_byte { Element::Byte } else { number }.to_string()
            }

            #[inline(always)]
            fn blank() -> Self {
                Self::default()
            }

            #[inline(always)]
            fn measure(&self, _: &Bounds, end: usize) -> Result<usize, Fault> {
                Ok(end_of(end, 1, size_of::<Self>()))
            }

            #[inline(always)]
            fn write(&self, out: &mut Writer<'_>) {
                out.number(*self);
            }

            #[inline(always)]
            fn read(&mut self, _: &Bounds, from: &mut Reader<'_>) -> Result<(), Fault> {
                from.number().map(|value| *self = value)
            }

            #[inline(always)]
            fn view(_: &Bounds, from: &mut Reader<'_>) -> Result<Self, Fault> {
                from.number()
            }
        }

        impl Item for $number {
            type List<'a> = &'a [Self];
            const LIST_ALIGN: usize = size_of::<Self>();

            #[inline(always)]
            fn measure_all(items: &[Self], _: &Bounds, end: usize) -> Result<usize, Fault> {
                Ok(end_of(end, items.len(), size_of::<Self>()))
            }

            #[inline(always)]
            fn write_all(items: &[Self], out: &mut Writer<'_>) {
                if !items.is_empty() {
                    out.values(as_bytes(items), size_of::<Self>());
                }
            }

            #[inline(always)]
            fn read_all(items: &mut [Self], _: &Bounds, from: &mut Reader<'_>) -> Result<(), Fault> {
                let (values, bytes) = (from.values(items.len(), size_of::<Self>())?, as_bytes_mut(items));
                bytes.copy_from_slice(values);
                from.make_native(bytes, size_of::<Self>());
                Ok(())
            }

            #[inline(always)]
            fn view_all<'a>(len: usize, _: &Bounds, from: &mut Reader<'a>) -> Result<&'a [Self], Fault> {
                borrow(len, from)
            }
        }
    )*};
}

numbers!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);
