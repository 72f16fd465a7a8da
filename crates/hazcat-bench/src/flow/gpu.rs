//! A node's work on the GPU. Every contender in a process uses this one context and stream.

use std::borrow::{Borrow, BorrowMut};
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{
    CudaContext, CudaEvent, CudaFunction, CudaSlice, CudaStream, DevicePtr, DeviceRepr,
    LaunchConfig, PushKernelArg, result, sys,
};
use cudarc::nvrtc::Ptx;
use hazcat::cuda::Cuda;
use hazcat_examples::{Shape, filter};

use super::Processor;
use super::graph::{MAX_INPUTS, Work};
use crate::env::Env;
use crate::place::gpu_name;
use crate::raw_cuda::kernel::blocks;
use crate::{executor, pattern};

/// Device memory that is valid for the work that is queued while the span is borrowed.
pub struct Span {
    address: u64,
    len: usize,
}

impl Span {
    /// # Safety
    /// The memory must stay allocated, and unused by others, until the stream has done whatever
    /// is queued on it through this span.
    pub unsafe fn new(address: u64, len: usize) -> Self {
        Self { address, len }
    }
}

/// Device memory of this process's own.
pub struct Buffer {
    span: Span,
    _memory: CudaSlice<u8>,
}

impl Borrow<Span> for Buffer {
    fn borrow(&self) -> &Span {
        &self.span
    }
}

impl BorrowMut<Span> for Buffer {
    fn borrow_mut(&mut self) -> &mut Span {
        &mut self.span
    }
}

#[derive(Default)]
#[repr(C)]
struct Inputs {
    words: [u64; MAX_INPUTS],
    len: [u32; MAX_INPUTS],
}

// SAFETY: it is plain data, laid out as `mix.cu` declares it.
unsafe impl DeviceRepr for Inputs {}

pub struct Gpu {
    pub stream: Arc<CudaStream>,
    pub domain: Cuda,
    filter: filter::Gpu,
    mix: CudaFunction,
    busy: CudaFunction,
    blocking: CudaEvent,
    /// For checksums.
    scratch: RefCell<Vec<u8>>,
}

impl Gpu {
    /// The one that all of a worker's sessions use.
    pub fn shared(env: &Env) -> Result<Rc<Self>> {
        env.shared(Self::open)
    }

    fn open() -> Result<Self> {
        gpu_name()?;
        let context = CudaContext::new(0)?;
        let stream = context.new_stream()?;
        let module = context.load_module(Ptx::from_src(include_str!("mix.ptx")))?;
        let busy = context.load_module(Ptx::from_src(executor::PTX))?.load_function("busy")?;
        let flags = sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC;
        Ok(Self {
            busy,
            blocking: context.new_event(Some(flags))?,
            domain: Cuda::new(stream.clone())?,
            filter: filter::Gpu::new(&stream)?,
            mix: module.load_function("mix")?,
            scratch: RefCell::default(),
            stream,
        })
    }

    /// Queues a copy to the device.
    ///
    /// # Safety
    /// `from` must stay as it is until the stream has been synchronised.
    pub unsafe fn upload(&self, from: &[u8], to: &mut Span) -> Result<()> {
        ensure!(from.len() == to.len, "got {} bytes instead of {}", from.len(), to.len);
        // SAFETY: the lengths agree; `Span` vouches for one side and the caller for the other.
        Ok(unsafe { result::memcpy_htod_async(to.address, from, self.stream.cu_stream()) }?)
    }

    /// Waits for all that is queued: asleep on an event if it `blocks`, and else as the driver
    /// does, by spinning.
    pub fn wait(&self, blocks: bool) -> Result<()> {
        if !blocks {
            return Ok(self.stream.synchronize()?);
        }
        self.blocking.record(&self.stream)?;
        Ok(self.blocking.synchronize()?)
    }

    /// Copies to the host, after the work that is queued, and [waits](Self::wait) for that.
    pub fn download(&self, from: &Span, to: &mut [u8], blocks: bool) -> Result<()> {
        ensure!(from.len == to.len(), "got {} bytes instead of {}", from.len, to.len());
        // SAFETY: the lengths agree, and both sides stay borrowed until the copy is over.
        unsafe { result::memcpy_dtoh_async(to, from.address, self.stream.cu_stream()) }?;
        self.wait(blocks)
    }

    fn mix(&self, inputs: &[&Span], output: &mut Span) -> Result<()> {
        let mut table = Inputs::default();
        for (index, input) in inputs.iter().enumerate() {
            (table.words[index], table.len[index]) = (input.address, (input.len / 4).try_into()?);
        }
        let words = u32::try_from(output.len / 4)?;
        let mut launch = self.stream.launch_builder(&self.mix);
        launch.arg(&table).arg(&output.address).arg(&words);
        // SAFETY: these are the kernel's parameters, and it stays within the lengths it is given.
        unsafe { launch.launch(LaunchConfig::for_num_elems(words)) }?;
        Ok(())
    }
}

impl Processor for Gpu {
    type Buffer = Span;
    type Owned = Buffer;

    fn store(&self, bytes: Vec<u8>) -> Result<Buffer> {
        let memory = self.stream.clone_htod(&bytes)?;
        self.finish()?;
        let address = memory.device_ptr(&self.stream).0;
        // SAFETY: the buffer owns the memory, which is freed in stream order.
        Ok(Buffer { span: unsafe { Span::new(address, bytes.len()) }, _memory: memory })
    }

    fn work(&self, work: Work, inputs: &[&Span], output: &mut Span) -> Result<()> {
        let (from, to) = (inputs[0], output.address);
        match work {
            Work::Relay => {
                ensure!(from.len == output.len, "a relay cannot change a message's size");
                // SAFETY: two spans of the same length.
                unsafe {
                    result::memcpy_dtod_async(to, from.address, from.len, self.stream.cu_stream())
                }?;
            }
            Work::Filter { width, height } => {
                let shape = Shape::packed(width, height);
                ensure!(
                    shape.fits(from.len.min(output.len)),
                    "a buffer is too small for the image"
                );
                // SAFETY: two separate spans, which the shape fits.
                unsafe { self.filter.launch(&from.address, &to, &shape) }?;
            }
            Work::Mix => self.mix(inputs, output)?,
            Work::Busy { steps, .. } => {
                self.mix(inputs, output)?;
                let mut launch = self.stream.launch_builder(&self.busy);
                // SAFETY: these are the kernel's parameters, and it writes at most one byte.
                unsafe { launch.arg(&to).arg(&steps).launch(blocks(1, 32)) }?;
            }
        }
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        self.wait(false)
    }

    fn digest(&self, buffer: &Span) -> Result<u64> {
        let mut bytes = self.scratch.borrow_mut();
        bytes.resize(buffer.len, 0);
        self.download(buffer, &mut bytes, false)?;
        Ok(pattern::digest(&bytes))
    }
}
