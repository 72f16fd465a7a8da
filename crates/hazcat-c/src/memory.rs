//! The bytes of a loan, in each domain.

use std::{
    any::Any,
    borrow::Cow,
    ffi::c_void,
    ptr, slice,
    sync::{Arc, LazyLock},
};

use hazcat::{
    CudaDomain, Domain, Host,
    cuda::{Cuda, Mapped, Pinned, raw},
    domain::{Body, CpuWrite, flush_writes},
    sim::Sim,
};

use crate::{
    arguments::given,
    status::{Failure, Result},
};

/// A loan's body. The loan keeps it mapped, and from being reused.
#[derive(Clone, Copy)]
pub(crate) struct Memory<'a> {
    pub(crate) domain: &'a dyn Domain,
    pub(crate) body: &'a Body,
    pub(crate) is_draft: bool,
}

impl<'a> Memory<'a> {
    #[inline(always)]
    fn domain<D: Domain>(self) -> Option<&'a D> {
        (self.domain as &dyn Any).downcast_ref()
    }

    /// The CPU's pointer, once no device writes there, if the CPU can read the domain.
    #[inline(always)]
    pub(crate) fn pointer(self) -> Option<*mut u8> {
        if self.domain::<Host>().is_some() {
            return Some(Host::pointer(self.body.address()));
        }
        self.domain::<Pinned>()?;
        if self.is_draft {
            self.body.wait_for_recorded();
        }
        Some(Pinned::pointer(self.body.address()))
    }

    /// The same for a draft, if the CPU can write the domain.
    #[inline(always)]
    pub(crate) fn writable(self) -> Option<*mut u8> {
        self.pointer().or_else(|| {
            self.domain::<Mapped>()?;
            self.body.wait_for_recorded();
            Some(Mapped::pointer(self.body.address()))
        })
    }

    pub(crate) fn readable(self) -> Option<&'a [u8]> {
        // SAFETY: the body has so many bytes there, and nothing writes them while it is borrowed.
        self.pointer().map(|start| unsafe { slice::from_raw_parts(start, self.body.size()) })
    }

    /// Its bytes, which are copied if they are on a device.
    pub(crate) fn on_host(self) -> Result<Cow<'a, [u8]>> {
        if let Some(bytes) = self.readable() {
            return Ok(bytes.into());
        }
        let mut bytes = vec![0; self.body.size()];
        // SAFETY: it has as many bytes as the body.
        unsafe { self.copy(bytes.as_mut_ptr(), Direction::Read) }.map(|()| bytes.into())
    }

    /// Makes what the CPU has written visible to a GPU whose memory it is.
    #[inline(always)]
    pub(crate) fn flush(self) {
        if self.domain::<Mapped>().is_some() {
            flush_writes();
        }
    }

    /// # Safety
    ///
    /// `stream` lives until the loan has been published or released.
    pub(crate) unsafe fn use_on(self, stream: usize) -> Result<u64> {
        /// The caller keeps each stream alive, so there is no owner to keep.
        static NO_OWNER: LazyLock<Arc<dyn Any + Send + Sync>> = LazyLock::new(|| Arc::new(()));
        let (body, address) = (self.body, self.body.address());
        let gpu = (self.domain::<Cuda>().map(|it| it as &dyn CudaDomain))
            .or_else(|| Some(self.domain::<Pinned>()?))
            .or_else(|| Some(self.domain::<Mapped>()?));
        match (gpu, self.domain::<Sim>()) {
            (Some(gpu), _) => {
                self.flush();
                // SAFETY: the caller's promise.
                unsafe { gpu.adopt_raw(body, (stream, NO_OWNER.clone()), self.is_draft) }?;
                Ok(address)
            }
            (_, Some(_)) if stream == 0 => Ok(Sim::pointer(address).expose_provenance() as u64),
            (_, Some(_)) => Err(Failure::invalid("a simulated device has one stream; pass null")),
            _ => Err(Failure::invalid(
                "this loan is in host memory; use its data, or give its endpoint a device's domain",
            )),
        }
    }

    /// Copies the whole body, behind the work that is queued on it, and waits for that.
    ///
    /// # Safety
    ///
    /// `host` has as many bytes as the body. Only a draft is written.
    pub(crate) unsafe fn copy(self, host: *mut u8, direction: Direction) -> Result<()> {
        let len = self.body.size();
        let order = |body: u64| match direction {
            Direction::Read => (host.expose_provenance() as u64, body),
            Direction::Write => (body, host.expose_provenance() as u64),
        };
        let start = match (self.pointer(), self.domain::<Sim>(), raw::cuda_of(self.domain)) {
            _ if len == 0 => return Ok(()),
            (Some(start), ..) => start,
            (_, Some(sim), _) => {
                sim.stream().synchronize().map(|()| Sim::pointer(self.body.address()))?
            }
            // SAFETY: the domain keeps its own stream, and the caller vouches for `host`.
            (_, _, Some(cuda)) => unsafe {
                let (to, from) = order(self.use_on(cuda.stream().cu_stream() as usize)?);
                return Ok(raw::copy(cuda, to, from, len)?);
            },
            _ => return Err(self.not_on_host()),
        };
        let (to, from) = order(start.expose_provenance() as u64);
        let [to, from] = [to, from].map(|it| ptr::with_exposed_provenance_mut::<u8>(it as usize));
        // SAFETY: both have `len` bytes that the CPU can reach, and no device works on them.
        unsafe { ptr::copy(from, to, len) };
        Ok(())
    }

    #[cold]
    pub(crate) fn not_on_host(self) -> Failure {
        Failure::invalid(format!(
            "this loan is on {}, where the CPU cannot reach it; use its device pointer, or copy it",
            self.domain.id()
        ))
    }

    pub(crate) fn check_size(self, bytes: *const c_void, size: usize) -> Result<()> {
        given((size == 0 || !bytes.is_null()).then_some(()), "bytes")?;
        match self.body.size() {
            has if has == size => Ok(()),
            has => {
                Err(Failure::invalid(format!("this loan has {has} bytes; give those, not {size}")))
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Read,
    Write,
}
