//! The accelerator server, embedded in a worker.

use std::time::Duration;

use anyhow::Result;
use hazcat::paam::admission::{Chain, Costs, System};
use hazcat::paam::{Accelerator, Argument, Gpu, Operand, Operation, Sequential, Server};
use hazcat::sim::Sim;
use hazcat_examples::{Shape, filter};
use serde::{Deserialize, Serialize};

use super::{Load, busy, connect};
use crate::env::Env;
use crate::place::Place;
use crate::protocol::Outcome;
use crate::role::{Role, role};

/// About how long a thread block of synthetic work lasts.
pub const BLOCK: Duration = Duration::from_micros(20);
/// CUDA has six priorities, and best-effort work keeps one.
const BUCKETS: usize = 5;

/// What the analysis is told of the server.
#[derive(Clone, Copy, clap::Args, Serialize, Deserialize)]
pub struct Assumed {
    /// κ, the cost of one preemption. The default is the worst that the PAAM paper saw
    #[arg(long, default_value_t = 130, value_name = "MICROSECONDS")]
    preemption: u32,
    /// ε, the server's overhead for a request. The default is the worst that the PAAM paper saw
    #[arg(long, default_value_t = 150, value_name = "MICROSECONDS")]
    overhead: u32,
}

impl Assumed {
    pub fn system(self, chains: impl IntoIterator<Item = Chain>) -> System {
        let micros = |time: u32| Duration::from_micros(time.into());
        let mut costs = Costs::new(BUCKETS, micros(self.preemption), micros(self.overhead));
        // Blocks share a multiprocessor, so some last longer than the mean.
        costs.block = 2 * BLOCK;
        System::new(costs, chains)
    }

    pub fn describe(self) -> String {
        let (Self { preemption, overhead }, block) = (self, 2 * BLOCK.as_micros());
        format!(
            "The analysis is given {BUCKETS} buckets, κ = {preemption} µs, ε = {overhead} µs and \
            β = {block} µs; these are not measured here."
        )
    }
}

/// A round gives the overruns of its chains, and how many of them are demoted.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub place: Place,
    /// With these it never sleeps, so that an idle GPU's figures do not include waking it.
    pub chains: Option<(Assumed, Vec<Chain>)>,
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        let mut builder = Server::builder(env.hazcat()?);
        if let Some((assumed, chains)) = self.chains {
            builder = builder.system(assumed.system(chains)).spin(Duration::MAX);
        }
        let server = match self.place {
            Place::Gpu => builder.accelerator("gpu", Gpu::open(0)?),
            Place::Cpu => builder.accelerator("cpu", StandIn::new()?),
        };
        let server = server.start()?;
        // The client is dropped first.
        let both = (connect(env, None, false)?, server);
        Ok(role(move |_| {
            let (served, _server) = &both;
            let chains = served.chains()?;
            let overruns = chains.iter().map(|chain| chain.overruns as f64).sum();
            let demoted = chains.iter().filter(|chain| chain.demoted).count();
            Ok(Outcome::of(vec![overruns, demoted as f64]))
        }))
    }
}

/// A thread with the GPU's kernels. It claims the GPU's levels too, so that the same chains are
/// admitted, but it runs one request at a time and keeps no bound.
struct StandIn(Sequential);

fn words<const N: usize>(bytes: &[u8]) -> [u32; N] {
    std::array::from_fn(|index| u32::from_ne_bytes(bytes.as_chunks().0[index]))
}

impl StandIn {
    fn new() -> Result<Self> {
        Ok(Self(Sequential::new(0)?.operation(filter::KERNEL, |operands| {
            if let [Operand::Read(from), Operand::Write(to), Operand::Read(shape)] = operands {
                let [width, height, step] = words(shape);
                filter::cpu(from, to, &Shape { width, height, step });
            }
        })))
    }
}

impl Accelerator for StandIn {
    type Queue = Sim;

    fn levels(&self) -> usize {
        BUCKETS + 1
    }

    fn queue(&self, level: usize) -> hazcat::Result<Sim> {
        self.0.queue(level)
    }

    fn load(&self, code: Option<&str>, name: &str) -> hazcat::Result<Operation<Sim>> {
        if name != "busy" {
            return self.0.load(code, name);
        }
        // An operation of `Sequential` is not told the size of its grid.
        Ok(Operation::new(|device: &Sim, launch| {
            let [_, Argument::Value(steps)] = launch.arguments() else {
                return Err(hazcat::Error::invalid("`busy` takes a loan and a number"));
            };
            let load = Load { blocks: launch.config().grid_dim.0, steps: words::<1>(steps)[0] };
            device.stream().run(move || busy(load))
        }))
    }
}
