//! Messages whose bodies lie in dma-bufs, and in no pool.
//!
//! A buffer is one more segment to its readers, at offsets beyond any pool's. Its messages have no
//! block, so the publisher asks the ring whether it has let go of their positions.

use std::{os::fd::OwnedFd, sync::Arc};

use super::{
    Draft, Extras, Sender,
    memory::Blocks,
    publish::Prepared,
    setup::{LinkEnd, Table},
};
use crate::{
    Result,
    os::now_ns,
    pool::Extent,
    queue::{Effort, Entry},
    wire::{Features, Frame, PoolKind},
};

/// A buffer's offsets and files.
pub(super) type Registered = (Extent, Vec<Arc<OwnedFd>>);

impl Table {
    pub(super) fn do_all_take_dma_bufs(&self) -> bool {
        self.links.iter().all(|link| link.features.contains(Features::DMA_BUFS))
    }
}

impl LinkEnd {
    fn maps_dma_bufs(&self) -> bool {
        self.wants_bodies && self.features.contains(Features::DMA_BUFS)
    }

    pub(super) fn queue_dma_buf(&self, (extent, files): &Registered) {
        if self.maps_dma_bufs() && !self.has_left() {
            let frame = Frame::Segment { link: self.id, pool: PoolKind::Bodies, extent: *extent };
            self.connection.queue(&frame, files.clone());
        }
    }
}

impl Sender {
    /// Sends a buffer to every reader, now and later. Its offsets have never been used.
    pub(crate) fn add_dma_buf(&self, extent: Extent, files: Vec<Arc<OwnedFd>>) {
        let (buffer, mut table) = ((extent, files), self.main.table.lock());
        table.links.iter().for_each(|link| link.queue_dma_buf(&buffer));
        table.dma_bufs.push(buffer);
        drop(table);
        self.main.flush_now();
    }

    /// Has readers unmap a buffer that no entry names.
    pub(crate) fn remove_dma_buf(&self, offset: u64) {
        let mut table = self.main.table.lock();
        let removed = table.dma_bufs.extract_if(.., |(extent, _)| extent.offset == offset).next();
        for link in table.links.iter().filter(|link| link.maps_dma_bufs()) {
            link.connection.queue_dma_buf_removal(link.id, offset);
        }
        drop((table, removed));
        self.main.flush();
    }

    /// Publishes these offsets with the header and metadata of an empty draft, and returns the
    /// message's position. It does nothing if some reader cannot take a dma-buf.
    pub(crate) fn publish_dma_buf(
        self: &Arc<Self>,
        draft: &mut Draft,
        body: Extent,
    ) -> Result<Option<u64>> {
        let mut prepared = Prepared { metadata: None, download: None };
        let published = now_ns();
        let mut state = self
            .prepare(draft, &mut prepared)
            .inspect_err(|_| self.update(|state| state.release(&mut prepared)))?;
        // A reader joins under this lock, and without history it starts behind this message.
        if !state.do_all_take_dma_bufs || !body.offset.is_multiple_of(self.align as u64) {
            state.release(&mut prepared);
            return Ok(None);
        }
        let entry = self.number(&state, draft, (prepared.metadata, published), Extras::default());
        let entry = Entry { body: body.offset, len: body.len, ..entry };
        let position = state.main.writer.claimed();
        state.main.publish(&entry, Blocks::new(None, prepared.metadata));
        self.unlock(state);
        Ok(Some(position))
    }

    /// Forgets those of the positions that no reader holds, or can still take.
    pub(crate) fn forget_released<'a>(
        self: &Arc<Self>,
        positions: impl Iterator<Item = &'a mut Option<u64>>,
    ) {
        self.update(|state| {
            state.main.reclaim(Effort::Complete);
            positions.for_each(|it| _ = it.take_if(|position| !state.main.writer.keeps(*position)));
        });
    }
}
