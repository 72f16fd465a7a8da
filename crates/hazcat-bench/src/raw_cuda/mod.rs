//! Plain CUDA on raw addresses: memory, copies and kernels on one stream. With `--cpu-only` the
//! CPU stands in for all of it, so that a benchmark has the same code either way.

pub mod kernel;

use std::cell::OnceCell;
use std::rc::Rc;
use std::slice;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaContext, CudaStream, result, sys};
use hazcat::cuda::{Cuda, Mapped, Pinned};

use self::kernel::{Functions, Kernel};
use crate::env::{Env, once};
use crate::place::{Place, gpu_name};

pub struct RawCuda {
    /// `None` where the CPU stands in.
    pub gpu: Option<Gpu>,
}

/// A stream, and Hazcat's domains on it. Each of those is probed when it is first used.
pub struct Gpu {
    pub stream: Arc<CudaStream>,
    pub functions: Functions,
    cuda: OnceCell<Cuda>,
    pinned: OnceCell<Pinned>,
    mapped: OnceCell<Mapped>,
}

impl Gpu {
    pub fn cuda(&self) -> Result<&Cuda> {
        once(&self.cuda, || Ok(Cuda::new(self.stream.clone())?))
    }

    pub fn pinned(&self) -> Result<&Pinned> {
        once(&self.pinned, || Ok(Pinned::new(self.stream.clone())?))
    }

    pub fn mapped(&self) -> Result<&Mapped> {
        let advise = |error| anyhow::anyhow!("{error}. --no-mapped leaves `Mapped` out");
        once(&self.mapped, || Mapped::new(self.stream.clone()).map_err(advise))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Memory {
    Device,
    Pinned,
    Managed,
}

/// Words from the driver's own allocators.
pub struct Buffer {
    pub address: u64,
    len: usize,
    owner: Owner,
}

enum Owner {
    Driver(Memory, Arc<CudaStream>),
    Heap { _words: Vec<u32> },
}

impl Buffer {
    /// # Safety
    /// It must not be device memory, and no queued work may use the words that the caller does.
    pub unsafe fn words(&mut self) -> &mut [u32] {
        // SAFETY: with unified addressing the CPU has the same address. The rest is the caller's.
        unsafe { slice::from_raw_parts_mut(self.address as *mut u32, self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Owner::Driver(memory, stream) = &self.owner {
            let _ = stream.synchronize();
            // SAFETY: that allocator made it, and the stream has finished with it.
            let _ = unsafe {
                match memory {
                    Memory::Pinned => result::free_host(self.address as _),
                    _ => result::memory_free(self.address),
                }
            };
        }
    }
}

impl RawCuda {
    /// The worker's one stream on the GPU, or else the CPU's stand-in.
    pub fn shared(env: &Env, place: Place) -> Result<Rc<Self>> {
        match place {
            Place::Cpu => Ok(Rc::new(Self { gpu: None })),
            Place::Gpu => env.shared(Self::open_gpu),
        }
    }

    fn open_gpu() -> Result<Self> {
        gpu_name()?;
        let stream = CudaContext::new(0)?.new_stream()?;
        let functions = Functions::load(&stream)?;
        let (cuda, pinned, mapped) = Default::default();
        Ok(Self { gpu: Some(Gpu { stream, functions, cuda, pinned, mapped }) })
    }

    /// So many words. They are zeros, unless they are on the device.
    pub fn allocate(&self, memory: Memory, len: usize) -> Result<Buffer> {
        let Some(Gpu { stream, .. }) = &self.gpu else {
            let mut _words = vec![0; len];
            let address = _words.as_mut_ptr() as u64;
            return Ok(Buffer { address, len, owner: Owner::Heap { _words } });
        };
        let together = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
        ensure!(
            memory != Memory::Managed || stream.context().attribute(together)? != 0,
            "the CPU cannot use managed memory while this GPU runs; pass --no-managed"
        );
        stream.context().bind_to_thread()?;
        let (bytes, global) = (4 * len, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL);
        // SAFETY: the context is current, and the CPU clears only memory that it can reach.
        let address = unsafe {
            let address = match memory {
                Memory::Device => result::malloc_sync(bytes)?,
                Memory::Pinned => result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP)? as _,
                Memory::Managed => result::malloc_managed(bytes, global)?,
            };
            if memory != Memory::Device {
                (address as *mut u8).write_bytes(0, bytes);
            }
            address
        };
        Ok(Buffer { address, len, owner: Owner::Driver(memory, stream.clone()) })
    }

    /// Queues a copy to the device.
    ///
    /// # Safety
    /// Both sides must have so many words, and be left alone until the copy is over.
    pub unsafe fn upload(&self, from: *const u32, to: u64, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.gpu {
                Some(Gpu { stream, .. }) => {
                    sys::cuMemcpyHtoDAsync_v2(to, from.cast(), 4 * len, stream.cu_stream())
                        .result()?
                }
                None => from.copy_to_nonoverlapping(to as _, len),
            }
        }
        Ok(())
    }

    /// Queues a copy from the device.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload).
    pub unsafe fn download(&self, from: u64, to: *mut u32, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.gpu {
                Some(Gpu { stream, .. }) => {
                    sys::cuMemcpyDtoHAsync_v2(to.cast(), from, 4 * len, stream.cu_stream())
                        .result()?
                }
                None => to.copy_from_nonoverlapping(from as _, len),
            }
        }
        Ok(())
    }

    /// Queues a kernel.
    ///
    /// # Safety
    /// Its buffers must be separate, aligned, large enough, and left alone until it has run.
    pub unsafe fn launch(&self, kernel: Kernel) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.gpu {
                Some(gpu) => kernel.launch(&gpu.stream, &gpu.functions)?,
                None => kernel.run_here(),
            }
        }
        Ok(())
    }

    /// Waits for all that is queued.
    pub fn finish(&self) -> Result<()> {
        self.gpu.iter().try_for_each(|gpu| Ok(gpu.stream.synchronize()?))
    }
}
