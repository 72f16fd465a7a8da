//! A message that is lent out for writing.

use std::{mem, ptr, sync::Arc};

use super::{
    CustomAllocator, Eviction, Owner, QueueId, Sender, State, memory::Blocks, publish::Prepared,
    queue::LARGE,
};
use crate::{
    Header, Info, Result,
    domain::{Body, host::pointer},
    limits,
    pool::Allocation,
    queue::Effort,
    wire::PoolKind,
};

/// It is boxed, so that a loan is cheap to move.
pub(crate) struct Draft {
    pub(crate) header: Header,
    pub(crate) body: Body,
    /// Where its frame id and info are encoded when it is published.
    pub(crate) metadata: Vec<u8>,
    /// Info that a binding has encoded itself.
    pub(crate) untyped_info: Vec<u8>,
    pub(super) block: Option<Allocation>,
    /// Where it will be downloaded to, if that was set aside with the loan.
    pub(super) download: Option<Allocation>,
    /// How far into the block the body starts.
    pub(super) shift: usize,
    /// The length that was asked for, whatever it has been cut to.
    pub(crate) lent: usize,
    /// The address of the slot that it will most likely go in, to prefetch.
    pub(super) slot: u64,
    /// Set if the memory is another process's, and not of this pool.
    pub(crate) owner: Option<Box<dyn Owner>>,
}

impl Draft {
    #[cold]
    pub(super) fn new() -> Box<Self> {
        Box::new(Self {
            header: Header::default(),
            body: Body::new(0, 0),
            metadata: Vec::with_capacity(512),
            untyped_info: Vec::new(),
            block: None,
            download: None,
            shift: 0,
            lent: 0,
            slot: 0,
            owner: None,
        })
    }

    /// Encodes the length of the frame id, the frame id and the info, or nothing if there is neither.
    #[inline(always)]
    pub(crate) fn encode_metadata(&mut self, info: &impl Info) -> Result<()> {
        let (frame_id, metadata) = (self.header.frame_id().as_bytes(), &mut self.metadata);
        metadata.clear();
        metadata.push(frame_id.len() as u8);
        if !frame_id.is_empty() {
            metadata.extend_from_slice(frame_id);
        }
        info.encode(metadata);
        if !self.untyped_info.is_empty() {
            metadata.extend_from_slice(&self.untyped_info);
        }
        let info_len = metadata.len().saturating_sub(1 + frame_id.len());
        if metadata.len() <= 1 {
            metadata.clear();
        }
        limits::check("the bytes of a message's info", info_len, 0, limits::INFO)
    }

    /// Makes it a fresh message of `len` bytes.
    #[inline(always)]
    pub(super) fn renew(&mut self, block: Option<Allocation>, len: usize, state: &State) {
        self.header.clear();
        self.untyped_info.clear();
        self.shift = if block.is_some() { state.shift } else { 0 };
        let start = block.as_ref().map_or(limits::ALIGN as u64, |it| it.address);
        self.body.reuse(start + self.shift as u64, len);
        (self.block, self.lent, self.slot) = (block, len, state.main.writer.upcoming(0));
    }

    /// Moves a shifted body to the start of its block, for a reader that came after it was lent.
    #[cold]
    pub(super) fn unshift(&mut self) {
        let start = self.body.address - mem::take(&mut self.shift) as u64;
        // SAFETY: only bodies in host memory are shifted. Both ranges lie within the block, which
        // is this draft's alone, and no reference to it outlives the loan that is being published.
        unsafe { ptr::copy(pointer(self.body.address), pointer(start), self.body.len) };
        self.body.address = start;
    }
}

impl Sender {
    /// The length of the block for a body of `len` bytes.
    #[inline(always)]
    pub(super) fn block_len(&self, len: usize) -> usize {
        if len == 0 { 0 } else { (self.shift + len + self.align - 1) & !(self.align - 1) }
    }

    /// `custom` is the pool's allocator, if that is the user's own.
    #[inline]
    pub(crate) fn loan(
        self: &Arc<Self>,
        len: usize,
        custom: Option<&mut CustomAllocator>,
    ) -> Result<Box<Draft>> {
        limits::check("the bytes of a message", len, 0, limits::POOL)?;
        let size = self.block_len(len);
        let mut state = self.state.lock();
        if size as u64 >= LARGE {
            // The last message's block may be free by now, and is the likeliest to be in a cache.
            state.main.reclaim(Effort::Complete);
        }
        let mut block = (size > 0).then(|| state.main.memory.bodies.allocate(size, self.align));
        if let Some(None) = block {
            drop(state);
            let wanted = (PoolKind::Bodies, size, self.align);
            block = Some(Some(self.make_room(QueueId::Main, wanted, custom)?));
            state = self.state.lock();
        }
        self.report(&state);
        let mut draft = match state.drafts.pop() {
            Some(draft) => draft,
            None => {
                drop(state);
                let draft = Draft::new();
                state = self.state.lock();
                draft
            }
        };
        draft.renew(block.flatten(), len, &state);
        let is_downloaded = self.eviction == Eviction::Never && self.must_promise_download(&state);
        drop(state);
        if is_downloaded && size > 0 {
            return self.reserve_download(draft);
        }
        Ok(draft)
    }

    /// A response cannot be sent a second time, so a full pool of downloads fails its loan.
    #[cold]
    fn reserve_download(self: &Arc<Self>, mut draft: Box<Draft>) -> Result<Box<Draft>> {
        let wanted = (PoolKind::Bodies, self.block_len(draft.lent), self.align);
        match self.make_room(QueueId::Downloads, wanted, None) {
            Ok(block) => draft.download = Some(block),
            Err(error) => {
                self.update(|state| state.take_back(draft));
                return Err(error);
            }
        }
        Ok(draft)
    }

    /// Keeps a draft's block out of reuse, if it has one, and returns its address.
    pub(crate) fn keep_block(&self, draft: &Draft) -> Option<u64> {
        let address = draft.block.as_ref()?.address;
        self.state.lock().main.memory.keep(address);
        Some(address)
    }

    /// Undoes `keep_block`.
    pub(crate) fn release_block(&self, address: u64) {
        let mut state = self.state.lock();
        state.main.memory.release(address);
        self.report(&state);
    }

    /// Takes back a draft that was not published, once no device can be using it.
    pub(crate) fn discard(self: &Arc<Self>, mut draft: Box<Draft>) {
        let fences = self.device.as_ref().map(|device| draft.body.fences(&*device.domain));
        if let Some(owner) = draft.owner.take() {
            return self.give_back(owner, fences);
        }
        match fences {
            None => {
                let mut state = self.state.lock();
                state.take_back(draft);
                self.report(&state);
            }
            Some(fences) => self.after(fences, None, move |sender, _| {
                sender.finish_job(|state| state.take_back(draft));
            }),
        }
    }
}

impl State {
    fn take_back(&mut self, mut draft: Box<Draft>) {
        self.main.memory.free(Blocks::new(draft.block.take(), None));
        self.release(&mut Prepared { metadata: None, download: draft.download.take() });
        self.drafts.push(draft);
    }
}
