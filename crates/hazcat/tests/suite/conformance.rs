//! The public suite, on every domain.

use std::time::Duration;

use hazcat::{
    Host, conformance,
    cuda::{Mapped, Pinned},
    sim::Sim,
};

use crate::devices::{Device, Gpu};

conformance!(host, Host);
conformance!(sim, Sim::new(0).unwrap());
conformance!(slow_sim, Sim::builder(0).delay(Duration::from_micros(200)).build().unwrap());
conformance!(integrated_sim, Sim::builder(0).integrated().build().unwrap());
conformance!(sim_that_reads_the_host, Sim::builder(0).reads_host().build().unwrap());
conformance!(
    #[ignore = "needs a GPU"]
    gpu_cuda,
    Gpu::open()
);
conformance!(
    #[ignore = "needs a GPU"]
    gpu_pinned,
    Gpu::new(Pinned::open(0))
);
conformance!(
    #[ignore = "needs a GPU"]
    gpu_mapped,
    Gpu::new(Mapped::open(0))
);
