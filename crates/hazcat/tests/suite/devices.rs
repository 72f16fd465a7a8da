//! The devices that tests run on: the simulated one, and a real GPU.

use std::{sync::Arc, thread, time::Duration};

use hazcat::{
    CudaDomain, Kind, Loan, LoanMut,
    conformance::Subject,
    cuda::{
        Cuda,
        cudarc::{
            driver::{CudaFunction, CudaStream, LaunchConfig, PushKernelArg},
            nvrtc::Ptx,
        },
    },
    sim::Sim,
};

/// A domain whose work is asynchronous, and can go wrong.
pub trait Device: Subject + Sized {
    fn open() -> Self;

    /// Copies one body to another on a new stream, after a delay there.
    fn copy_late_elsewhere(
        &self,
        delay: Duration,
        from: &Loan<[u8], Self::Domain>,
        to: &mut LoanMut<[u8], Self::Domain>,
    );

    /// Queues a kernel that faults.
    fn queue_fault(&self);
}

/// Makes a test on each device of every function named, which is generic over [`Device`].
macro_rules! on_every_device {
    ($($test:ident),* $(,)?) => {
        mod sim {
            $(#[test]
            fn $test() {
                super::$test::<hazcat::sim::Sim>();
            })*
        }

        mod gpu_cuda {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $test() {
                super::$test::<$crate::devices::Gpu>();
            })*
        }
    };
}
pub(crate) use on_every_device;

impl Device for Sim {
    fn open() -> Self {
        Self::new(0).unwrap()
    }

    fn copy_late_elsewhere(
        &self,
        delay: Duration,
        from: &Loan<[u8], Self>,
        to: &mut LoanMut<[u8], Self>,
    ) {
        let stream = self.new_stream().unwrap();
        stream.run(move || thread::sleep(delay)).unwrap();
        stream.map(from, to, |from, to| to.copy_from_slice(from)).unwrap();
    }

    fn queue_fault(&self) {
        let device = self.clone();
        self.stream().run(move || device.fault()).unwrap();
    }
}

pub struct Gpu<D = Cuda> {
    pub cuda: D,
    wait: CudaFunction,
    copy: CudaFunction,
}

pub const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

impl<D: CudaDomain> Gpu<D> {
    pub fn new(cuda: hazcat::Result<D>) -> Self {
        let cuda = cuda.unwrap();
        let kernels = Ptx::from_src(include_str!("kernels.ptx"));
        let module = cuda.stream().context().load_module(kernels).unwrap();
        let [wait, copy] = ["wait", "copy"].map(|name| module.load_function(name).unwrap());
        Self { cuda, wait, copy }
    }

    pub fn stream(&self) -> &Arc<CudaStream> {
        self.cuda.stream()
    }

    pub fn stall_on(&self, stream: &CudaStream, duration: Duration) {
        let nanoseconds = duration.as_nanos() as u64;
        // SAFETY: the kernel takes one 64-bit number, and touches no memory.
        unsafe { stream.launch_builder(&self.wait).arg(&nanoseconds).launch(ONE_THREAD) }.unwrap();
    }

    /// Copies with a kernel, between any two addresses. A wrong one faults.
    pub fn copy_raw(&self, stream: &CudaStream, from: u64, to: u64, len: usize) {
        let mut launch = stream.launch_builder(&self.copy);
        // SAFETY: the arguments have the kernel's types, and a GPU's fault harms only its context.
        unsafe {
            launch.arg(&from).arg(&to).arg(&len).launch(LaunchConfig::for_num_elems(len as u32))
        }
        .unwrap();
    }
}

impl<D: CudaDomain + Clone> Subject for Gpu<D> {
    type Domain = D;

    fn domain(&self) -> &D {
        &self.cuda
    }

    fn write<T: Kind<Element = u8> + ?Sized>(&self, to: &mut LoanMut<T, D>, bytes: &[u8]) {
        self.stream().memcpy_htod(bytes, to).unwrap();
    }

    fn read<T: Kind<Element = u8> + ?Sized>(&self, from: &Loan<T, D>) -> Vec<u8> {
        let bytes = self.stream().clone_dtoh(from).unwrap();
        self.stream().synchronize().unwrap();
        bytes
    }

    fn copy(&self, from: &Loan<[u8], D>, to: &mut LoanMut<[u8], D>) {
        let len = from.len().min(to.len());
        let mut launch = self.stream().launch_builder(&self.copy);
        // SAFETY: the kernel takes two pointers and a length that both bodies have.
        unsafe {
            launch.arg(from).arg(to).arg(&len).launch(LaunchConfig::for_num_elems(len as u32))
        }
        .unwrap();
    }

    fn stall(&self, duration: Duration) {
        self.stall_on(self.stream(), duration);
    }
}

impl Device for Gpu {
    fn open() -> Self {
        Self::new(Cuda::open(0))
    }

    fn copy_late_elsewhere(
        &self,
        delay: Duration,
        from: &Loan<[u8], Cuda>,
        to: &mut LoanMut<[u8], Cuda>,
    ) {
        // The stream is destroyed while its work is still queued, as CUDA allows.
        let stream = self.stream().context().new_stream().unwrap();
        self.stall_on(&stream, delay);
        stream.memcpy_dtod(from, to).unwrap();
    }

    fn queue_fault(&self) {
        self.copy_raw(self.stream(), 8, 8, 1);
    }
}
