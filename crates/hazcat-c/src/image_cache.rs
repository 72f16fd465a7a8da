//! The last few infos of images that a thread has lent or read. A camera's frames all have one, and
//! converting it would take longer than sending a frame does.

use std::{cell::RefCell, ffi::c_char};

use crate::info::hazcat_image_info;

/// The room for an encoding with its final zero, and for an encoded info. Longer ones are not kept.
const NAME: usize = 24;
const ENCODED: usize = 48;
/// How many it keeps, for a thread that has several cameras.
const KEPT: usize = 4;

/// An info whose planes lie as usual, in both of its forms.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    /// The width, the height, the step and whether it is big-endian.
    numbers: [u32; 4],
    name: [c_char; NAME],
    encoded: [u8; ENCODED],
    /// Zero in an unused entry.
    encoded_len: usize,
    /// The size that a loan was asked for, or that a message had.
    asked: usize,
    /// The size that such a loan gets.
    pub(crate) size: usize,
}

pub(crate) struct Cache(RefCell<[Entry; KEPT]>);

thread_local! {
    pub(crate) static LENT: Cache = const { Cache::new() };
    pub(crate) static READ: Cache = const { Cache::new() };
}

impl Entry {
    #[inline(always)]
    pub(crate) fn encoded(&self) -> &[u8] {
        &self.encoded[..self.encoded_len]
    }

    /// # Safety
    ///
    /// As for [`hazcat_image_info::read`].
    #[inline(always)]
    unsafe fn is(&self, info: *const hazcat_image_info) -> bool {
        // SAFETY: the caller's promise. No byte is read after a zero, or after one that differs.
        unsafe {
            let ([width, height, step, big_endian], name) =
                (self.numbers, &raw const (*info).encoding);
            let end = (0..NAME).find(|&at| self.name[at] == 0 || (*name)[at] != self.name[at]);
            (*info).width == width
                && (*info).height == height
                && (*info).step == step
                && u32::from((*info).big_endian) == big_endian
                && (*info).plane_count == 0
                && end.is_some_and(|at| (*name)[at] == self.name[at])
        }
    }

    /// Writes all that a reader may use.
    ///
    /// # Safety
    ///
    /// `out` may be written.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, out: *mut hazcat_image_info) {
        let [width, height, step, big_endian] = self.numbers;
        // SAFETY: the caller's promise.
        unsafe {
            ((*out).width, (*out).height, (*out).step) = (width, height, step);
            ((*out).big_endian, (*out).plane_count) = (big_endian != 0, 0);
            (&raw mut (*out).encoding).cast::<[c_char; NAME]>().write(self.name);
        }
    }
}

impl Cache {
    const fn new() -> Self {
        let unused = Entry {
            numbers: [0; 4],
            name: [0; NAME],
            encoded: [0; ENCODED],
            encoded_len: 0,
            asked: 0,
            size: 0,
        };
        Self(RefCell::new([unused; KEPT]))
    }

    /// The entry for a loan of this info and size.
    ///
    /// # Safety
    ///
    /// As for [`hazcat_image_info::read`].
    #[inline(always)]
    pub(crate) unsafe fn by_info(
        &self,
        info: *const hazcat_image_info,
        asked: usize,
    ) -> Option<Entry> {
        // SAFETY: the caller's promise.
        let is_it = |it: &&Entry| it.encoded_len > 0 && it.asked == asked && unsafe { it.is(info) };
        self.0.borrow().iter().find(is_it).copied()
    }

    /// Calls `found` with the entry for a message with this encoded info and size, if there is one.
    #[inline(always)]
    pub(crate) fn by_bytes(&self, encoded: &[u8], size: usize, found: impl FnOnce(&Entry)) -> bool {
        // For so few bytes, a loop is quicker than a call of `memcmp`.
        let is_same = |it: &Entry| it.encoded.iter().zip(encoded).all(|(ours, its)| ours == its);
        let len = if encoded.is_empty() { usize::MAX } else { encoded.len() };
        let is_it = |it: &&Entry| it.encoded_len == len && it.asked == size && is_same(it);
        self.0.borrow().iter().find(is_it).map(found).is_some()
    }

    /// Keeps an info that has been checked against its size. `step` is as the caller has it.
    pub(crate) fn keep(
        &self,
        (info, step): (&hazcat::ImageInfo, u32),
        encoded: &[u8],
        [asked, size]: [usize; 2],
    ) {
        let name = info.encoding.name();
        if hazcat::__internal::has_own_planes(info) || name.len() >= NAME || encoded.len() > ENCODED
        {
            return;
        }
        let entries = &mut *self.0.borrow_mut();
        entries.rotate_right(1);
        entries[0] = Entry {
            numbers: [info.width, info.height, step, info.big_endian.into()],
            name: std::array::from_fn(|at| name.as_bytes().get(at).map_or(0, |&it| it as c_char)),
            encoded: std::array::from_fn(|at| encoded.get(at).copied().unwrap_or(0)),
            encoded_len: encoded.len(),
            asked,
            size,
        };
    }
}
