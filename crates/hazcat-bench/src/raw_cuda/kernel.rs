//! The kernels of `kernels.cu`: how each is launched, and what it does on the CPU.

use std::hint::black_box;
use std::slice;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use hazcat_examples::control;

/// The words in a row, for the kernels that work row by row.
pub const ROW: usize = 1024;
/// Also the elements in a tile of `multiply`.
const THREADS: u32 = 256;
/// The factor and the addend of [`step`].
pub const STEP: [u32; 2] = [1_664_525, 1_013_904_223];

/// A kernel with its arguments. Buffers are addresses, and all arithmetic wraps.
#[derive(Clone, Copy)]
pub enum Kernel {
    /// The third of three `n` by `n` matrices becomes the sum of the others.
    Add { matrices: [u64; 3], n: u32 },
    /// The same for their product. `n` is a multiple of 16.
    Multiply { matrices: [u64; 3], n: u32 },
    /// In each pass, each row's first word becomes the row's sum.
    Reduce { words: u64, rows: u32, passes: u32 },
    /// [`step`].
    Step { words: u64, rows: u32, passes: u32 },
    /// One sample of the control law.
    Control { input: u64, output: u64 },
}

/// In each pass, each word takes a step of a linear congruential generator.
#[inline(never)]
pub fn step(words: &mut [u32], passes: u32) {
    for _ in 0..passes {
        for word in black_box(&mut *words) {
            *word = word.wrapping_mul(STEP[0]).wrapping_add(STEP[1]);
        }
    }
}

pub fn sum(words: &[u32]) -> u32 {
    words.iter().fold(0, |sum, &word| sum.wrapping_add(word))
}

/// One block of the control law's kernels.
pub const CONTROL_BLOCK: LaunchConfig = blocks(1, control::THREADS);

pub const fn blocks(count: u32, threads: u32) -> LaunchConfig {
    LaunchConfig { grid_dim: (count, 1, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 }
}

pub struct Functions {
    add: CudaFunction,
    multiply: CudaFunction,
    reduce: CudaFunction,
    step: CudaFunction,
    control_once: CudaFunction,
    /// The control law's resident kernel.
    pub control: CudaFunction,
}

impl Functions {
    pub fn load(stream: &CudaStream) -> Result<Self> {
        let load = |ptx| stream.context().load_module(Ptx::from_src(ptx));
        let (ours, law) = (load(include_str!("kernels.ptx"))?, load(control::PTX)?);
        Ok(Self {
            add: ours.load_function("add")?,
            multiply: ours.load_function("multiply")?,
            reduce: ours.load_function("reduce")?,
            step: ours.load_function("step")?,
            control_once: law.load_function("control_once")?,
            control: law.load_function("control")?,
        })
    }
}

impl Kernel {
    /// # Safety
    /// Its buffers must be separate, aligned, large enough, and its own until it has run.
    pub(super) unsafe fn launch(&self, stream: &Arc<CudaStream>, all: &Functions) -> Result<()> {
        let mut launch = stream.launch_builder(match self {
            Self::Add { .. } => &all.add,
            Self::Multiply { .. } => &all.multiply,
            Self::Reduce { .. } => &all.reduce,
            Self::Step { .. } => &all.step,
            Self::Control { .. } => &all.control_once,
        });
        let config = match self {
            Self::Add { matrices: [a, b, c], n } | Self::Multiply { matrices: [a, b, c], n } => {
                launch.arg(a).arg(b).arg(c).arg(n);
                blocks((n * n).div_ceil(THREADS), THREADS)
            }
            Self::Reduce { words, rows, passes } | Self::Step { words, rows, passes } => {
                launch.arg(words).arg(passes);
                blocks(*rows, THREADS)
            }
            Self::Control { input, output } => {
                launch.arg(input).arg(output);
                CONTROL_BLOCK
            }
        };
        // SAFETY: these are the kernel's parameters, and the caller vouches for the buffers.
        unsafe { launch.launch(config) }?;
        Ok(())
    }

    /// # Safety
    /// As for `launch`, with the CPU's addresses.
    pub(super) unsafe fn run_here(self) {
        // SAFETY: the caller's promise.
        let view = |at: u64, len| unsafe { slice::from_raw_parts_mut(at as *mut u32, len) };
        match self {
            Self::Add { matrices, n } => {
                let [a, b, c] = matrices.map(|at| view(at, (n * n) as usize));
                c.iter_mut().enumerate().for_each(|(i, c)| *c = a[i].wrapping_add(b[i]));
            }
            Self::Multiply { matrices, n } => {
                let n = n as usize;
                let [a, b, c] = matrices.map(|at| view(at, n * n));
                for (i, c) in c.iter_mut().enumerate() {
                    let terms = (0..n).map(|k| a[i / n * n + k].wrapping_mul(b[k * n + i % n]));
                    *c = terms.fold(0, u32::wrapping_add);
                }
            }
            Self::Reduce { words, rows, passes } => {
                for row in view(words, rows as usize * ROW).chunks_mut(ROW) {
                    (0..passes).for_each(|_| row[0] = sum(black_box(row)));
                }
            }
            Self::Step { words, rows, passes } => step(view(words, rows as usize * ROW), passes),
            // SAFETY: the caller's promise.
            Self::Control { input, output } => unsafe {
                *(output as *mut control::Output) = control::law(&*(input as *const _));
            },
        }
    }
}
