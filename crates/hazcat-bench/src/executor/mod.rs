//! What runs a node's synthetic GPU work: the accelerator [`server`], or the node itself.

pub mod server;

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;
use cudarc::driver::{CudaFunction, PushKernelArg, sys::CUdevice_attribute as Attribute};
use cudarc::nvrtc::Ptx;
use hazcat::cuda::Cuda;
use hazcat::paam::{Kernel, LaunchConfig, Served};
use hazcat::{Domain, Host, LoanMut, Publisher};
use serde::{Deserialize, Serialize};

use crate::env::Env;
use crate::place::Place;
use crate::raw_cuda::kernel::blocks;
use crate::role::PATIENCE;

pub const PTX: &str = include_str!("busy.ptx");
const THREADS: u32 = 256;
/// The size of a message, as in the Autoware reference system.
pub const BYTES: usize = 4096;

/// One launch of `busy.cu`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Load {
    pub blocks: u32,
    pub steps: u32,
}

impl Load {
    pub const TINY: Self = Self { blocks: 1, steps: 0 };

    pub fn times(self, factor: u32) -> Self {
        Self { blocks: self.blocks * factor, ..self }
    }
}

pub fn busy(Load { blocks, steps }: Load) {
    for _ in 0..blocks {
        black_box((0..steps).fold(black_box(1u32), |x, _| {
            let x = x ^ x << 13;
            let x = x ^ x >> 17;
            x ^ x << 5
        }));
    }
}

pub trait Executor: Send + 'static {
    type Domain: Domain + Clone;

    fn domain(&self) -> &Self::Domain;
    /// Queues the work that makes `output`, which is not empty.
    fn launch(&self, load: Load, output: &mut LoanMut<[u8], Self::Domain>) -> Result<()>;
    /// Waits for all that is queued.
    fn finish(&self) -> Result<()>;

    /// How many blocks run at once.
    fn width(&self) -> Result<u32> {
        Ok(1)
    }

    /// A publisher whose pool is ready.
    fn publisher(&self, env: &Env, topic: &str) -> Result<Publisher<[u8], Self::Domain>> {
        Ok(env.hazcat()?.publisher(topic).domain(self.domain()).reserve(16 * BYTES).build()?)
    }
}

/// Which [`Executor`] a worker is to open.
#[derive(Clone, Serialize, Deserialize)]
pub enum ExecutorKind {
    Direct(Place),
    /// Without a chain, its work is best-effort.
    Served {
        chain: Option<String>,
        spins: bool,
    },
}

/// What to do with an executor, whichever type it has.
pub trait WithExecutor {
    type Output;

    fn with(self, env: &Env, executor: impl Executor) -> Result<Self::Output>;
}

impl ExecutorKind {
    pub fn open<W: WithExecutor>(&self, env: &Env, user: W) -> Result<W::Output> {
        match self {
            Self::Direct(Place::Cpu) => user.with(env, Host),
            Self::Direct(Place::Gpu) => {
                let cuda = Cuda::open(0)?;
                let module = cuda.stream().context().load_module(Ptx::from_src(PTX))?;
                user.with(env, (cuda, module.load_function("busy")?))
            }
            Self::Served { chain, spins } => {
                let served = connect(env, chain.as_deref(), *spins)?;
                let kernel = served.load(PTX, "busy")?;
                user.with(env, (served, kernel))
            }
        }
    }
}

pub fn connect(env: &Env, chain: Option<&str>, spins: bool) -> Result<Served> {
    let spin = if spins { Duration::MAX } else { Duration::ZERO };
    let builder = Served::builder(env.hazcat()?).spin(spin).timeout(PATIENCE);
    Ok(chain.into_iter().fold(builder, |builder, chain| builder.join(chain)).connect()?)
}

/// The CPU, in the GPU's place.
impl Executor for Host {
    type Domain = Self;

    fn domain(&self) -> &Self {
        self
    }

    fn launch(&self, load: Load, _: &mut LoanMut<[u8]>) -> Result<()> {
        busy(load);
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

impl Executor for (Cuda, CudaFunction) {
    type Domain = Cuda;

    fn domain(&self) -> &Cuda {
        &self.0
    }

    fn launch(&self, load: Load, output: &mut LoanMut<[u8], Cuda>) -> Result<()> {
        let mut launch = self.0.stream().launch_builder(&self.1);
        // SAFETY: these are the kernel's parameters, and it writes at most one byte.
        unsafe { launch.arg(output).arg(&load.steps).launch(blocks(load.blocks, THREADS)) }?;
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        Ok(self.0.stream().synchronize()?)
    }

    fn width(&self) -> Result<u32> {
        let ask = |attribute| self.0.stream().context().attribute(attribute).map(|it| it as u32);
        let threads = ask(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
        Ok(threads / THREADS * ask(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?)
    }
}

impl Executor for (Served, Kernel) {
    type Domain = Served;

    fn domain(&self) -> &Served {
        &self.0
    }

    fn launch(&self, load: Load, output: &mut LoanMut<[u8], Served>) -> Result<()> {
        let (grid_dim, block_dim) = ((load.blocks, 1, 1), (THREADS, 1, 1));
        let launch = self.0.launch_builder(&self.1).arg(output).value(&load.steps);
        // SAFETY: these are the kernel's parameters, and it writes at most one byte.
        Ok(unsafe { launch.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 }) }?)
    }

    fn finish(&self) -> Result<()> {
        Ok(self.0.synchronize()?)
    }
}
