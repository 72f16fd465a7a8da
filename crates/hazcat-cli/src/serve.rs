//! `hazcat serve`.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use hazcat::paam::{Gpu, Server};

use crate::{admit, interrupt::Interrupt, output};

/// Run the accelerator server, so that all `Served` nodes share one context of the GPU
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat serve
  hazcat serve --chains chains.toml
  hazcat serve --gpu 0 --gpu 1

Clients know the GPUs as gpu0, gpu1 and so on. If a kernel faults, they are told why and the server
exits with 1, for a supervisor to start it again.")]
pub struct Args {
    /// The ordinal of a GPU to serve. Clients get the first unless they name another
    #[arg(long, value_name = "N", default_value = "0")]
    gpu: Vec<usize>,
    /// Measured costs, and chains for clients to join, as `hazcat admit` reads them
    #[arg(long, value_name = "FILE")]
    chains: Option<PathBuf>,
    /// The name by which clients ask for this server
    #[arg(long, default_value = "default")]
    name: String,
    /// Never sleep, which takes a core and spares each request the time to wake
    #[arg(long)]
    spin: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (interrupt, node) = (Interrupt::catch()?, crate::node("hazcat_serve")?);
        let mut server = Server::builder(&node).name(&self.name);
        if let Some(file) = &self.chains {
            server = server.system(admit::read(file)?);
        }
        if self.spin {
            server = server.spin(Duration::MAX);
        }
        for ordinal in self.gpu {
            server = server.accelerator(format!("gpu{ordinal}"), Gpu::open(ordinal)?);
        }
        let server = server.start()?;
        output::notice(format_args!("serving the nodes in {:?}", node.directory()));
        while server.is_running() {
            interrupt.sleep_until(Instant::now(), 0.1)?;
        }
        Ok(server.wait()?)
    }
}
