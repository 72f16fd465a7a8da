//! NVIDIA GPUs as Hazcat's memory domains, on [cudarc].
//!
//! | Domain | The memory | For |
//! |---|---|---|
//! | [`Cuda`] | The GPU's own, or the host's if it has none | Nearly everything |
//! | [`Pinned`] | The host's, which kernels use in place | Small messages, and working on one buffer with the CPU |
//! | `Mapped`, with the feature `mapped` | The GPU's, which the CPU writes directly | Small inputs of the least latency |
//!
//! It builds without a CUDA toolkit, and needs only the driver to run.

#![cfg_attr(docsrs, feature(doc_cfg))]

/// Makes a wrapper of a [`Cuda`] the same domain as that.
macro_rules! same_domain {
    ($wrapper:ty) => {
        // SAFETY: every call goes to the `Cuda`, which keeps the promises.
        unsafe impl hazcat_core::Domain for $wrapper {
            fn id(&self) -> hazcat_core::DomainId {
                self.0.id()
            }

            fn granularity(&self) -> usize {
                self.0.granularity()
            }

            fn reach(&self) -> Vec<(hazcat_core::DomainId, domain::Access)> {
                self.0.reach()
            }

            fn reserve(&self, pool: domain::PoolSpec) -> Result<Box<dyn domain::Reservation>> {
                self.0.reserve(pool)
            }

            unsafe fn register(
                &self,
                pages: domain::HostPages<'_>,
            ) -> Result<Box<dyn domain::Segment>> {
                // SAFETY: the caller's promise is passed on.
                unsafe { self.0.register(pages) }
            }

            unsafe fn copy(&self, transfer: domain::Transfer) -> Result<Box<dyn domain::Fence>> {
                // SAFETY: the caller's promise is passed on.
                unsafe { self.0.copy(transfer) }
            }

            fn order_downloads(&self) -> bool {
                self.0.order_downloads()
            }

            fn order_after_copies(&self) -> bool {
                self.0.order_after_copies()
            }

            fn uploads_from_any_memory(&self) -> bool {
                self.0.uploads_from_any_memory()
            }

            fn fence(&self) -> Box<dyn domain::Fence> {
                self.0.fence()
            }
        }

        // SAFETY: as above. The one more record is of the domain's own stream.
        unsafe impl hazcat_core::CudaDomain for $wrapper {
            fn stream(&self) -> &Arc<CudaStream> {
                self.0.stream()
            }

            fn enter<'a>(
                &self,
                body: &'a domain::Body,
                stream: &'a CudaStream,
                writes: bool,
            ) -> cudarc::driver::SyncOnDrop<'a> {
                let guard = self.0.enter(body, stream, writes);
                self.0.record(body, self.0.stream());
                guard
            }

            fn adopt(
                &self,
                body: &domain::Body,
                stream: &Arc<CudaStream>,
                writes: bool,
            ) -> Result<()> {
                self.0.adopt(body, stream, writes).map(|()| self.0.record(body, stream))
            }

            unsafe fn adopt_raw(
                &self,
                body: &domain::Body,
                stream: (usize, crate::fence::Owner),
                writes: bool,
            ) -> Result<()> {
                // SAFETY: the caller's promise is passed on.
                unsafe { self.0.adopt_raw(body, stream, writes) }?;
                self.0.record(body, self.0.stream());
                Ok(())
            }
        }
    };
}

mod aliases;
mod cuda;
mod driver;
mod external;
mod features;
mod fence;
#[cfg(feature = "mapped")]
mod mapped;
mod memory;
mod pinned;
#[doc(hidden)]
pub mod raw;
mod registered;
#[cfg(feature = "mapped")]
mod vulkan;

pub use cudarc;
#[cfg(feature = "mapped")]
pub use mapped::Mapped;

pub use crate::{cuda::Cuda, features::Features, pinned::Pinned};

/// `hazcat_loop.cuh`, a kernel's side of a [control loop](hazcat_core::control). It includes
/// nothing, so it can be put in front of a source for NVRTC.
pub const LOOP_HEADER: &str = include_str!("../include/hazcat_loop.cuh");
