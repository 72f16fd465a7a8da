//! The view of a list that is not of numbers.

use std::{fmt, iter::FusedIterator, ops::Range};

use super::{
    cdr::{Fault, Reader},
    field::{Bounds, Field},
};

/// A view of an array or a vector of strings, bools or records: an iterator over their views.
///
/// Items differ in length, so it goes through them in order. A clone starts where this one is.
pub struct Sequence<'a, T: Field> {
    from: Reader<'a>,
    /// What has the items in place of `from`, in a message that is not CDR.
    source: Option<&'a dyn Source<T>>,
    indices: Range<usize>,
}

/// Has the items of a [`Sequence`] in some form of its own.
pub trait Source<T: Field>: Sync {
    /// `index` is below the sequence's length.
    fn item(&self, index: usize) -> T::View<'_>;
}

impl<'a, T: Field> Sequence<'a, T> {
    /// Checks the next `len` items of a message, and passes them.
    #[doc(hidden)]
    #[inline]
    pub fn check(len: usize, bounds: &Bounds, from: &mut Reader<'a>) -> Result<Self, Fault> {
        let start = *from;
        (0..len).try_for_each(|_| T::view(bounds, from).map(drop))?;
        Ok(Self { from: start, source: None, indices: 0..len })
    }

    #[doc(hidden)]
    pub fn of(source: &'a dyn Source<T>, len: usize) -> Self {
        Self { from: Reader::EMPTY, source: Some(source), indices: 0..len }
    }

    /// Whether it has no more items.
    pub fn is_empty(&self) -> bool {
        self.indices.is_empty()
    }
}

impl<'a, T: Field> Iterator for Sequence<'a, T> {
    type Item = T::View<'a>;

    #[inline]
    fn next(&mut self) -> Option<T::View<'a>> {
        let index = self.indices.next()?;
        match self.source {
            Some(source) => Some(source.item(index)),
            // It has been checked, so only a publisher that writes to it still can make this fail.
            None => T::view(Bounds::NONE, &mut self.from).inspect_err(|_| self.indices = 0..0).ok(),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.indices.size_hint()
    }
}

impl<T: Field> ExactSizeIterator for Sequence<'_, T> {}
impl<T: Field> FusedIterator for Sequence<'_, T> {}

impl<T: Field> Clone for Sequence<'_, T> {
    fn clone(&self) -> Self {
        Self { indices: self.indices.clone(), ..*self }
    }
}

impl<'a, T: Field<View<'a>: fmt::Debug>> fmt::Debug for Sequence<'a, T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.clone()).finish()
    }
}
