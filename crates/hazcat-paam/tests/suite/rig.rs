//! Two accelerators with the same kernels, and a client of either.

use std::{thread, time::Duration};

use hazcat::{
    Kind, Loan, LoanMut, Node,
    conformance::Subject,
    paam::{Accelerator, Gpu, Kernel, LaunchConfig, Operand, Sequential, Served, Server},
};

use crate::harness::World;

pub const PTX: &str = include_str!("../../../hazcat/tests/suite/kernels.ptx");
pub const ONE_THREAD: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };

pub fn number(operand: &Operand<'_>) -> u64 {
    let Operand::Read(bytes) = operand else { panic!("{operand:?} is no value") };
    u64::from_ne_bytes(**bytes.first_chunk().as_ref().unwrap())
}

/// With what `kernels.ptx` has. As there, a copy between numbers faults.
pub fn sequential() -> Sequential {
    let wait = |it: &mut [Operand<'_>]| thread::sleep(Duration::from_nanos(number(&it[0])));
    Sequential::new(0).unwrap().operation("wait", wait).operation("copy", |operands| {
        let [Operand::Read(from), Operand::Write(to), len] = operands else { panic!("a fault") };
        let len = number(len) as usize;
        to[..len].copy_from_slice(&from[..len]);
    })
}

pub fn gpu() -> Gpu {
    Gpu::open(0).unwrap()
}

pub fn serve(node: &Node, accelerator: impl Accelerator) -> Server {
    Server::builder(node).accelerator("only", accelerator).spin(Duration::ZERO).start().unwrap()
}

/// Makes a test on each accelerator of every function named, which is given a way to open it.
macro_rules! on_every_accelerator {
    ($($test:ident),* $(,)?) => {
        mod sequential {
            $(#[test]
            fn $test() {
                super::$test($crate::rig::sequential);
            })*
        }

        mod gpu_cuda {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $test() {
                super::$test($crate::rig::gpu);
            })*
        }
    };
}
pub(crate) use on_every_accelerator;

pub struct Client {
    pub served: Served,
    pub wait: Kernel,
    pub copy: Kernel,
    _own_server: Option<(Server, World)>,
}

impl Client {
    pub fn of(served: Served) -> Self {
        let [wait, copy] = ["wait", "copy"].map(|name| served.load(PTX, name).unwrap());
        Self { served, wait, copy, _own_server: None }
    }

    pub fn connect(node: &Node) -> Self {
        Self::of(Served::connect(node).unwrap())
    }

    pub fn with_own_server(accelerator: impl Accelerator) -> Self {
        let world = World::new();
        let server = serve(&world.node("server"), accelerator);
        let client = Self::connect(&world.node("client"));
        Self { _own_server: Some((server, world)), ..client }
    }

    pub fn try_stall(&self, duration: Duration) -> hazcat::Result<()> {
        let launch = self.served.launch_builder(&self.wait).value(&(duration.as_nanos() as u64));
        // SAFETY: the kernel touches no memory.
        unsafe { launch.launch(ONE_THREAD) }
    }

    pub fn queue_fault(&self) {
        let launch = self.served.launch_builder(&self.copy).value(&8u64).value(&8u64).value(&1u64);
        // SAFETY: nothing is mapped at that address, so it faults and writes nothing.
        unsafe { launch.launch(ONE_THREAD) }.unwrap();
    }
}

impl Subject for Client {
    type Domain = Served;

    fn domain(&self) -> &Served {
        &self.served
    }

    fn write<T: Kind<Element = u8> + ?Sized>(&self, to: &mut LoanMut<T, Served>, bytes: &[u8]) {
        self.served.write(to, bytes).unwrap();
    }

    fn read<T: Kind<Element = u8> + ?Sized>(&self, from: &Loan<T, Served>) -> Vec<u8> {
        let mut bytes = vec![0; from.len()];
        self.served.read(from, &mut bytes).unwrap();
        bytes
    }

    fn copy(&self, from: &Loan<[u8], Served>, to: &mut LoanMut<[u8], Served>) {
        let len = from.len().min(to.len());
        let launch = self.served.launch_builder(&self.copy).arg(from).arg(to).value(&(len as u64));
        // SAFETY: the kernel takes two pointers and a length that both bodies have.
        unsafe { launch.launch(LaunchConfig::for_num_elems(len as u32)) }.unwrap();
    }

    fn stall(&self, duration: Duration) {
        self.try_stall(duration).unwrap();
    }
}
