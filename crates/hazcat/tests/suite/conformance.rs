//! The public suite, on every domain.

use std::time::Duration;

use hazcat::{Host, conformance, sim::Sim};

use crate::devices::{Device, Gpu};

conformance!(host, Host);
conformance!(sim, Sim::new(0).unwrap());
conformance!(slow_sim, Sim::builder(0).delay(Duration::from_micros(200)).build().unwrap());
conformance!(integrated_sim, Sim::builder(0).integrated().build().unwrap());
conformance!(
    #[ignore = "needs a GPU"]
    gpu_cuda,
    Gpu::open()
);
