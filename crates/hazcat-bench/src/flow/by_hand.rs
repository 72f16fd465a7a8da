//! What a careful CUDA programmer writes without Hazcat: copies to and from registered shared
//! memory, and device memory that two processes share by descriptor.

use std::borrow::{Borrow, BorrowMut};
use std::ffi::{c_int, c_void};
use std::mem;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::rc::Rc;

use anyhow::{Context, Result};
use cudarc::driver::sys;

use super::Processor;
use super::gpu::{Buffer, Gpu, Span};
use super::ports::{InputPort, OutputPort, Read, Route, Write};
use crate::env::Env;
use crate::os;
use crate::transport::{Receiver, Sender, Topic, bare::Bare, socket};

/// A shared mapping that is registered with the driver, so that copies are direct.
struct Registered(Range<usize>);

impl Registered {
    /// Registers the whole mapping that `bytes` lie in, unless that is among those `done`.
    /// A transport has few mappings, so after the warm-up this is one comparison.
    fn cover(done: &mut Vec<Self>, bytes: &[u8]) -> Result<()> {
        let address = bytes.as_ptr().addr();
        if done.iter().any(|registered| registered.0.contains(&address)) {
            return Ok(());
        }
        let mapping = os::shared_mappings()?.into_iter().find(|m| m.addresses.contains(&address));
        let mapping = mapping.context("the message is not in shared memory")?;
        let flags = if mapping.writable { 0 } else { sys::CU_MEMHOSTREGISTER_READ_ONLY };
        let Range { start, end } = mapping.addresses;
        // SAFETY: the range is mapped, and `Copying` drops this before the port that maps it.
        let status = unsafe { sys::cuMemHostRegister_v2(start as *mut c_void, end - start, flags) };
        status.result().context("cannot register shared memory with CUDA")?;
        done.push(Self(start..end));
        Ok(())
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: `cover` registered this address.
        let _ = unsafe { sys::cuMemHostUnregister(self.0.start as *mut c_void) };
    }
}

/// A GPU node's end of a host transport, with a device buffer of its own to copy through.
pub struct Copying<P> {
    /// `None` for plain copies. Declared before `port`, which maps the memory.
    registered: Option<Vec<Registered>>,
    port: P,
    buffer: Buffer,
    blocks: bool,
    gpu: Rc<Gpu>,
}

impl<P> Copying<P> {
    pub fn new(env: &Env, topic: &Topic, port: P, route: Route) -> Result<Box<Self>> {
        let gpu = Gpu::shared(env)?;
        let buffer = gpu.store(vec![0; topic.bytes])?;
        let registered = (route != Route::IceoryxPlain).then(Vec::new);
        Ok(Box::new(Self { registered, port, buffer, blocks: route == Route::Blocking, gpu }))
    }
}

impl<R: Receiver> InputPort<Span> for Copying<R> {
    fn take(&mut self, read: Read<'_, Span>) -> Result<()> {
        self.port.receive(|bytes| {
            if let Some(done) = &mut self.registered {
                Registered::cover(done, bytes)?;
            }
            // SAFETY: the message is held until `read` returns, and `read` synchronises: it is a
            // sink's, or it ends in one of this file's outputs.
            unsafe { self.gpu.upload(bytes, self.buffer.borrow_mut()) }?;
            read(self.buffer.borrow())
        })
    }
}

impl<S: Sender> OutputPort<Span> for Copying<S> {
    fn give(&mut self, write: Write<'_, Span>) -> Result<()> {
        // Launched first, so that the loan costs nothing: the kernel runs meanwhile.
        write(self.buffer.borrow_mut())?;
        self.port.send(|bytes| {
            if let Some(done) = &mut self.registered {
                Registered::cover(done, bytes)?;
            }
            self.gpu.download(self.buffer.borrow(), bytes, self.blocks)
        })
    }
}

const BY_DESCRIPTOR: sys::CUmemAllocationHandleType =
    sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

fn location(gpu: &Gpu) -> sys::CUmemLocation {
    let kind = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as c_int;
    // SAFETY: the struct is a kind and an ordinal in every version of the bindings, though the
    // newer ones wrap the ordinal in a union.
    unsafe { mem::transmute([kind, gpu.stream.context().cu_device()]) }
}

/// How to allocate shareable memory, and `bytes` rounded up to its granularity.
fn allocation(gpu: &Gpu, bytes: usize) -> Result<(sys::CUmemAllocationProp, usize)> {
    let properties = sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: BY_DESCRIPTOR,
        location: location(gpu),
        win32HandleMetaData: std::ptr::null_mut(),
        // SAFETY: these are integers, and zero asks for nothing special.
        allocFlags: unsafe { mem::zeroed() },
    };
    let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
    let mut granularity = 0;
    // SAFETY: both pointers are to live values.
    unsafe { sys::cuMemGetAllocationGranularity(&mut granularity, &properties, least) }.result()?;
    Ok((properties, bytes.next_multiple_of(granularity)))
}

/// Either end of one device buffer that two processes map, and a flag that says it is written.
///
/// One buffer is enough, since one frame is in flight.
pub struct Shared {
    flag: Bare,
    span: Span,
    address: u64,
    size: usize,
    blocks: bool,
    gpu: Rc<Gpu>,
}

impl Shared {
    pub fn create(env: &Env, topic: &Topic, route: Route) -> Result<Self> {
        let (gpu, peer) = (&Gpu::shared(env)?, socket::accept(env, topic)?);
        let (properties, size) = allocation(gpu, topic.bytes)?;
        let (mut handle, mut fd): (_, c_int) = (0, -1);
        // SAFETY: the pointers are to live values; for this handle type the export writes an
        // `int`, which is a new descriptor that nobody else owns.
        let fd = unsafe {
            sys::cuMemCreate(&mut handle, size, &properties, 0).result()?;
            let out = (&raw mut fd).cast();
            sys::cuMemExportToShareableHandle(out, handle, BY_DESCRIPTOR, 0).result()?;
            OwnedFd::from_raw_fd(fd)
        };
        os::send_fd(&peer, fd.as_fd())?;
        let flag = Bare::create(&peer, &Topic { bytes: 0, ..topic.clone() })?;
        let mut shared = Self::map(gpu, handle, topic, flag)?;
        shared.blocks = route == Route::Blocking;
        Ok(shared)
    }

    pub fn join(env: &Env, topic: &Topic) -> Result<Self> {
        let (gpu, peer) = (&Gpu::shared(env)?, socket::connect(env, topic)?);
        let fd = os::receive_fd(&peer)?;
        let (mut handle, by_value) = (0, fd.as_raw_fd() as usize as *mut c_void);
        // SAFETY: for this handle type the "pointer" is the descriptor itself, which is open.
        unsafe { sys::cuMemImportFromShareableHandle(&mut handle, by_value, BY_DESCRIPTOR) }
            .result()?;
        Self::map(gpu, handle, topic, Bare::join(&peer, &Topic { bytes: 0, ..topic.clone() })?)
    }

    fn map(gpu: &Rc<Gpu>, handle: u64, topic: &Topic, flag: Bare) -> Result<Self> {
        let (mut address, size) = (0, allocation(gpu, topic.bytes)?.1);
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: location(gpu), flags };
        // SAFETY: `handle` is an allocation of `size` bytes, mapped whole into a fresh range. The
        // mapping keeps it alive, and the flag keeps the two processes from using it at once.
        let span = unsafe {
            sys::cuMemAddressReserve(&mut address, size, 0, 0, 0).result()?;
            sys::cuMemMap(address, size, 0, handle, 0).result()?;
            sys::cuMemSetAccess(address, size, &access, 1).result()?;
            sys::cuMemRelease(handle).result()?;
            Span::new(address, topic.bytes)
        };
        Ok(Self { flag, span, address, size, blocks: false, gpu: gpu.clone() })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = self.gpu.finish();
        // SAFETY: this is the range that `map` made, and no work on it is left.
        unsafe {
            sys::cuMemUnmap(self.address, self.size);
            sys::cuMemAddressFree(self.address, self.size);
        }
    }
}

impl InputPort<Span> for Shared {
    fn take(&mut self, read: Read<'_, Span>) -> Result<()> {
        self.flag.receive(|_| read(&self.span))
    }
}

impl OutputPort<Span> for Shared {
    fn give(&mut self, write: Write<'_, Span>) -> Result<()> {
        write(&mut self.span)?;
        self.gpu.wait(self.blocks)?;
        self.flag.send(|_| Ok(()))
    }
}
