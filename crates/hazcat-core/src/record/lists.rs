//! Arrays and vectors as fields.

use super::{
    cdr::{Fault, Reader, Writer, cut_short, end_of},
    describe::Definitions,
    field::{Bounds, Field, Item},
};
use crate::schema::Count;

impl<T: Item, const N: usize> Field for [T; N] {
    type View<'a> = T::List<'a>;
    const LEAST: usize = {
        assert!(N > 0, "a record cannot have an array of no items");
        N * T::LEAST
    };
    const VIEW_ALIGN: usize = T::LIST_ALIGN;

    fn describe(bounds: &Bounds, definitions: &mut Definitions) -> String {
        format!("{}{}", T::describe(bounds, definitions), Count::Array(N))
    }

    #[inline]
    fn blank() -> Self {
        std::array::from_fn(|_| T::blank())
    }

    #[inline(always)]
    fn measure(&self, bounds: &Bounds, end: usize) -> Result<usize, Fault> {
        T::measure_all(self, bounds, end)
    }

    #[inline(always)]
    fn write(&self, out: &mut Writer<'_>) {
        T::write_all(self, out);
    }

    #[inline(always)]
    fn read(&mut self, bounds: &Bounds, from: &mut Reader<'_>) -> Result<(), Fault> {
        T::read_all(self, bounds, from)
    }

    #[inline(always)]
    fn view<'a>(bounds: &Bounds, from: &mut Reader<'a>) -> Result<T::List<'a>, Fault> {
        T::view_all(N, bounds, from)
    }
}

/// The length of a sequence, if the message is long enough for it. So a damaged one takes neither
/// memory nor time.
#[inline(always)]
fn read_len<T: Item>(bounds: &Bounds, from: &mut Reader<'_>) -> Result<usize, Fault> {
    let len = from.count()?;
    if len.saturating_mul(T::LEAST) > from.remaining() {
        return Err(cut_short());
    }
    bounds.check(len, bounds.items).map(|()| len)
}

impl<T: Item> Field for Vec<T> {
    type View<'a> = T::List<'a>;
    const LEAST: usize = 4;
    const VIEW_ALIGN: usize = T::LIST_ALIGN;

    fn describe(bounds: &Bounds, definitions: &mut Definitions) -> String {
        format!("{}{}", T::describe(bounds, definitions), Count::Sequence(bounds.items))
    }

    #[inline(always)]
    fn blank() -> Self {
        Self::new()
    }

    #[inline(always)]
    fn measure(&self, bounds: &Bounds, end: usize) -> Result<usize, Fault> {
        bounds.check(self.len(), bounds.items)?;
        T::measure_all(self, bounds, end_of(end, 1, 4))
    }

    #[inline(always)]
    fn write(&self, out: &mut Writer<'_>) {
        out.number(self.len() as u32);
        T::write_all(self, out);
    }

    #[inline(always)]
    fn read(&mut self, bounds: &Bounds, from: &mut Reader<'_>) -> Result<(), Fault> {
        let len = read_len::<T>(bounds, from)?;
        if len != self.len() {
            self.resize_with(len, T::blank);
        }
        T::read_all(self, bounds, from)
    }

    #[inline(always)]
    fn view<'a>(bounds: &Bounds, from: &mut Reader<'a>) -> Result<T::List<'a>, Fault> {
        T::view_all(read_len::<T>(bounds, from)?, bounds, from)
    }
}
