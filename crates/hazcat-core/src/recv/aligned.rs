//! A hold's private copy of a record, for a view that cannot borrow from the loan itself.

use std::{
    mem,
    sync::{Mutex, OnceLock},
};

use crate::{Result, as_bytes, as_bytes_mut, message::ros::PREAMBLE, os::lock};

#[derive(Default)]
pub(crate) struct AlignedCopy {
    copy: OnceLock<Room>,
    /// The memory of the last message's copy. It is locked while a copy is made.
    spare: Mutex<Room>,
}

/// Bytes whose fifth is aligned to eight, as the first field of a CDR message should be.
#[derive(Default)]
pub(crate) struct Room {
    words: Vec<u64>,
    len: usize,
}

impl Room {
    pub(crate) fn resize(&mut self, len: usize) -> &mut [u8] {
        self.len = len;
        self.words.resize((PREAMBLE + len).div_ceil(8), 0);
        &mut as_bytes_mut(&mut self.words)[PREAMBLE..][..len]
    }
}

impl AlignedCopy {
    /// The copy, which `fill` makes unless that has been done for this message.
    pub(crate) fn get_or_fill(&self, fill: impl FnOnce(&mut Room) -> Result<()>) -> Result<&[u8]> {
        let mut spare = lock(&self.spare);
        if self.copy.get().is_none() {
            fill(&mut spare)?;
        }
        let Room { words, len } = self.copy.get_or_init(|| mem::take(&mut spare));
        Ok(&as_bytes(words)[PREAMBLE..][..*len])
    }

    /// Makes it ready for another message.
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        if let Some(room) = self.copy.take() {
            self.spare = Mutex::new(room);
        }
    }
}
