//! GPU memory that Vulkan has exported, as CUDA imports it. That needs no Vulkan in this process.

use std::{
    mem,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use cudarc::driver::sys;
use hazcat_core::{
    Error, Result,
    domain::{Reservation, Segment},
};

use crate::driver::{Gpu, fetch};

/// Another process's pool of such memory.
pub(crate) struct Pool(pub(crate) Arc<Gpu>);

impl Reservation for Pool {
    fn create(&self, _offset: usize, _len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        Err(Error::device(self.0.mapped_id(), "only the `Mapped` domain makes this memory"))
    }

    fn open(&self, _offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        Ok(Box::new(Imported::new(&self.0, fd, len)?))
    }
}

/// CUDA has no read-only mapping of it.
pub(crate) struct Imported {
    gpu: Arc<Gpu>,
    handle: usize,
    /// Zero until it is mapped.
    address: u64,
}

impl Imported {
    pub(crate) fn new(gpu: &Arc<Gpu>, fd: BorrowedFd<'_>, len: usize) -> Result<Self> {
        let fd = fd.try_clone_to_owned().map_err(|error| Error::device(gpu.id, error))?;
        let import = || {
            let opaque = sys::CUexternalMemoryHandleType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD;
            let mut what = mem::MaybeUninit::<sys::CUDA_EXTERNAL_MEMORY_HANDLE_DESC>::zeroed();
            // SAFETY: once the type is set, all else is valid as zeros. Each call checks what it is
            // given and writes its result, and the first takes the descriptor if it succeeds.
            unsafe {
                (&raw mut (*what.as_mut_ptr()).type_).write(opaque);
                let mut what = what.assume_init();
                (what.handle.fd, what.size) = (fd.as_raw_fd(), len as u64);
                let handle = fetch(|handle| sys::cuImportExternalMemory(handle, &what))?;
                mem::forget(fd);
                let mut new = Self { gpu: gpu.clone(), handle: handle as usize, address: 0 };
                let whole =
                    sys::CUDA_EXTERNAL_MEMORY_BUFFER_DESC { size: len as u64, ..mem::zeroed() };
                new.address = fetch(|at| sys::cuExternalMemoryGetMappedBuffer(at, handle, &whole))?;
                Ok(new)
            }
        };
        gpu.within(import).map_err(|error| gpu.error(&format!("import {len} mapped bytes"), error))
    }
}

impl Segment for Imported {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Imported {
    fn drop(&mut self) {
        // SAFETY: both are ours, and freeing zero does nothing. Loans keep their segment until their
        // fences have passed.
        let _ = self.gpu.within(|| unsafe {
            sys::cuMemFree_v2(self.address);
            sys::cuDestroyExternalMemory(self.handle as _).result()
        });
    }
}
