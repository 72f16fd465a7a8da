//! The filter as a CUDA kernel.

use std::sync::Arc;

use cudarc::driver::{
    CudaFunction, CudaStream, DeviceRepr, DriverError, LaunchArgs, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;

use crate::Shape;

/// The compiled kernel.
pub const PTX: &str = include_str!("../bilateral.ptx");
/// Its name there. It takes a source, a destination and a [`Shape`].
pub const KERNEL: &str = "bilateral";

// These two match `bilateral.cu`.
const TILE: u32 = 32;
const ROWS_PER_THREAD: u32 = 4;

// SAFETY: `Shape` is three `u32` in `repr(C)` order, as `bilateral.cu` declares it.
unsafe impl DeviceRepr for Shape {}

/// How to launch the kernel on an image that is not empty.
pub fn config(shape: &Shape) -> LaunchConfig {
    // A grid's second dimension ends at 65,535, so the tiles are numbered along its first.
    LaunchConfig {
        grid_dim: (shape.width.div_ceil(TILE) * shape.height.div_ceil(TILE), 1, 1),
        block_dim: (TILE, TILE / ROWS_PER_THREAD, 1),
        shared_mem_bytes: 0,
    }
}

/// The kernel, loaded and bound to a stream.
#[derive(Clone, Debug)]
pub struct Gpu {
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
}

impl Gpu {
    /// Loads the kernel into the stream's context. It ships as PTX, so the driver is enough.
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self, DriverError> {
        let module = stream.context().load_module(Ptx::from_src(PTX))?;
        Ok(Self { stream: stream.clone(), kernel: module.load_function(KERNEL)? })
    }

    /// Queues the filter on the stream and returns without waiting for it.
    ///
    /// The buffers can be anything that cudarc passes to a kernel as a pointer: a Hazcat loan, a
    /// `CudaSlice`, a view, or a reference to a raw device address.
    ///
    /// # Safety
    /// `src` and `dst` must be separate device buffers that `shape` [fits](Shape::fits). Until the
    /// kernel has run they must stay allocated, and nothing else may write `src` or use `dst`.
    pub unsafe fn launch<'a, S, D>(
        &'a self,
        src: S,
        dst: D,
        shape: &'a Shape,
    ) -> Result<(), DriverError>
    where
        LaunchArgs<'a>: PushKernelArg<S> + PushKernelArg<D> + PushKernelArg<&'a Shape>,
    {
        if shape.is_empty() {
            return Ok(());
        }
        let mut launch = self.stream.launch_builder(&self.kernel);
        launch.arg(src).arg(dst).arg(shape);
        // SAFETY: these are the kernel's three parameters. It touches only the pixels that `shape`
        // describes, and the caller vouches for those.
        unsafe { launch.launch(config(shape)) }.map(drop)
    }
}
