//! Host memory that kernels use in place.

use std::{any::Any, ffi::c_void, sync::Arc};

use cudarc::driver::CudaStream;
use hazcat_core::{
    Error, Result,
    domain::{self, CpuRead, CpuWrite},
};

use crate::{Cuda, aliases, cuda::Memory, driver, raw};

/// Host memory that the CPU and a GPU's kernels both use where it is.
///
/// Its loans are arguments of kernels as [`Cuda`]'s are, and references as
/// [`Host`](hazcat_core::Host)'s are. It exchanges messages with `Host` endpoints without a copy.
/// On a discrete GPU each access of a kernel crosses the bus, so it suits data that is read once.
///
/// The CPU's access to a loan first waits for the streams that it has been used on. So take
/// `data_mut()` once, and do not index a used loan in a loop. To the driver that slice is ordinary
/// memory, which it copies by its slow path. For speed, give the loan itself to `memcpy_dtod`.
///
/// ```no_run
/// use hazcat::{Node, cuda::Pinned};
///
/// let pinned = Pinned::open(0)?;
/// let mut out = Node::new("doc")?.publisher::<[u8]>("/bytes").domain(&pinned).build()?;
/// let mut bytes = out.loan_slice(64)?;
/// pinned.stream().memset_zeros(&mut bytes)?; // The GPU writes it,
/// bytes[0] = 1;                              // and after that the CPU.
/// out.publish(bytes)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pinned(Cuda);

impl Pinned {
    /// The domain of the caller's own stream and context.
    ///
    /// # Errors
    ///
    /// If the GPU cannot use shared host memory in place, or the stream is the per-thread one.
    pub fn new(stream: Arc<CudaStream>) -> Result<Self> {
        let pinned = Cuda::probe(stream, |gpu| {
            let reason = "it cannot use host memory in place; use `Cuda`";
            gpu.features
                .maps_host
                .then_some(Memory::Host)
                .ok_or_else(|| Error::device(gpu.id, reason))
        });
        pinned.map(Self)
    }

    /// The domain of a new stream, in the primary context of the GPU with this ordinal.
    ///
    /// # Errors
    ///
    /// If there is no driver or no such GPU, and as for [`new`](Self::new).
    pub fn open(ordinal: usize) -> Result<Self> {
        Self::new(driver::new_stream(ordinal)?)
    }

    /// As [`Cuda::from_raw_stream`].
    ///
    /// # Errors
    ///
    /// As for that, and for [`new`](Self::new).
    ///
    /// # Safety
    ///
    /// As for that.
    pub unsafe fn from_raw_stream(
        ordinal: usize,
        stream: *mut c_void,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        // SAFETY: the domain and its fences keep the owner.
        let Self(cuda) = Self::new(unsafe { raw::borrow_stream(ordinal, stream as usize) }?)?;
        Ok(Self(cuda.owned_by(owner)))
    }

    /// The stream that this domain's loans belong to.
    pub fn stream(&self) -> &Arc<CudaStream> {
        self.0.stream()
    }
}

same_domain!(Pinned);

// SAFETY: each segment of host memory has an alias, a mapping of the same file, for as long as it
// is registered.
unsafe impl CpuWrite for Pinned {
    fn pointer(address: u64) -> *mut u8 {
        aliases::pointer(address)
    }
}

// SAFETY: its identity is the host's, it reaches no other memory, and `enter` and `adopt` record
// every stream that they do not wait for.
unsafe impl CpuRead for Pinned {}
