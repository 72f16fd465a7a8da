//! A control loop across three processes, closed around a plant that is unstable by itself.
//!
//! ```text
//!           96 inputs            64 outputs
//! sensor ─────────────▶ kernel ─────────────▶ actuator
//!   ▲                   (owner)                  │
//!   └─────────────────── plant ──────────────────┘
//! ```
//!
//! The plant is simulated in the actuator's process, and an ordinary topic stands in for the wires
//! to the sensor. Run it with `cargo run --release --example control`.

#[path = "../launch.rs"]
mod launch;
mod plant;

use std::{thread, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use cudarc::{
    driver::{LaunchConfig, PushKernelArg},
    nvrtc::Ptx,
};
use hazcat::{
    Host, Node,
    control::{Actuator, Controller, Sensor},
    cuda::{Mapped, Pinned},
    domain::CpuWrite,
};
use hazcat_examples::control::{Input, Output, PTX, THREADS, law};
use plant::Plant;

const ROLES: [&str; 3] = ["owner", "sensor", "actuator"];
/// The samples in which the loop must bring the plant to rest.
const SETTLING: u32 = 50;
const AT_REST: u16 = 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// Steadies a simulated plant with a kernel that stays resident, and checks each of its outputs.
#[derive(Parser)]
#[command(name = "control")]
struct Args {
    /// Run only this role. Start the other two in any order [default: start all three]
    #[arg(value_parser = ROLES)]
    role: Option<String>,

    /// The loop's name, which keeps runs apart
    #[arg(default_value = "/control")]
    name: String,

    /// Where the input is, and so what computes
    #[arg(long, default_value = "auto")]
    device: Device,

    /// How often to knock the plant. Each takes 50 samples
    #[arg(long, value_name = "N", default_value = "20", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    knocks: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Device {
    /// The first of the others that this machine has
    Auto,
    /// GPU memory that the sensor writes directly, and a resident kernel
    Mapped,
    /// Host memory, and a resident kernel
    Pinned,
    /// Host memory, and a thread
    Cpu,
}

impl Args {
    fn samples(&self) -> u32 {
        self.knocks * SETTLING
    }

    fn wires(&self) -> String {
        format!("{}/plant", self.name)
    }

    /// The domain of the input, if that is to be `Mapped`.
    fn mapped(&self) -> Result<Option<Mapped>> {
        Ok(match self.device {
            Device::Auto => Mapped::open(0).ok(),
            Device::Mapped => Some(Mapped::open(0)?),
            Device::Pinned | Device::Cpu => None,
        })
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    match args.role.as_deref() {
        None => launch::run("control", ROLES),
        Some("owner") => owner(&args),
        Some("sensor") => sensor(&args),
        Some(_) => actuator(&args),
    }
}

fn owner(args: &Args) -> Result<()> {
    if let Some(mapped) = args.mapped()? {
        return on_gpu(args, ("mapped", &mapped), &Pinned::new(mapped.stream().clone())?);
    }
    let pinned = match args.device {
        Device::Auto => {
            Pinned::open(0).inspect_err(|why| println!("owner: no GPU to use: {why}")).ok()
        }
        Device::Pinned => Some(Pinned::open(0)?),
        Device::Mapped | Device::Cpu => None,
    };
    pinned.map_or_else(|| on_cpu(args), |pinned| on_gpu(args, ("pinned", &pinned), &pinned))
}

fn on_gpu(
    args: &Args,
    (kind, input): (&str, &(impl CpuWrite + Clone)),
    output: &Pinned,
) -> Result<()> {
    let stream = output.stream();
    let kernel = stream.context().load_module(Ptx::from_src(PTX))?.load_function("control")?;
    let controller = Controller::new(&Node::new("owner")?, &args.name, input, output)?;
    let config =
        LaunchConfig { grid_dim: (1, 1, 1), block_dim: (THREADS, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the kernel takes a channel of `Input` and `Output`, and this is its domains' stream.
    unsafe { stream.launch_builder(&kernel).arg(&controller.channel()).launch(config) }?;
    println!("owner: a resident kernel computes, with {kind} input");
    run_to_the_end(args, controller);
    Ok(stream.synchronize()?)
}

fn on_cpu(args: &Args) -> Result<()> {
    let mut controller = Controller::new(&Node::new("owner")?, &args.name, &Host, &Host)?;
    let mut port = controller.port()?;
    println!("owner: a thread computes");
    thread::scope(|scope| {
        scope.spawn(move || {
            while let Some(input) = port.recv() {
                port.send(&law(&input));
            }
        });
        run_to_the_end(args, controller);
    });
    Ok(())
}

/// The owner has no part in a sample. Dropping the controller stops the kernel.
fn run_to_the_end(args: &Args, controller: Controller<Input, Output>) {
    while controller.counts().taken < args.samples().into() {
        thread::sleep(Duration::from_millis(10));
    }
    println!("owner: {} samples overrun", controller.counts().overtaken);
}

fn sensor(args: &Args) -> Result<()> {
    let node = Node::new("sensor")?;
    let mut sensor = match args.mapped()? {
        Some(mapped) => Sensor::<Input>::open(&node, &args.name, &mapped, PATIENCE)?,
        None => Sensor::open(&node, &args.name, &Host, PATIENCE)?,
    };
    let mut wires = node.subscriber::<Input>(&args.wires()).build()?;
    for left in (0..args.samples()).rev() {
        let readings = wires.recv_timeout(PATIENCE)?.context("the plant is silent")?;
        match sensor.send(&readings) {
            // The owner may have answered the last sample, and stopped, before `send` returns.
            Err(hazcat::Error::NoServer { .. }) if left == 0 => {}
            sent => _ = sent?,
        }
    }
    Ok(())
}

fn actuator(args: &Args) -> Result<()> {
    let node = Node::new("actuator")?;
    let mut actuator = Actuator::<Output>::open(&node, &args.name, PATIENCE)?;
    let mut wires = node.publisher::<Input>(&args.wires()).history(1).build()?;
    for knock in 0..args.knocks {
        let mut plant = Plant::disturbed(knock);
        for _ in 0..SETTLING {
            let mut readings = wires.loan()?;
            *readings = plant.readings();
            wires.publish(readings)?;
            let (sample, forces) =
                actuator.recv_timeout(PATIENCE)?.context("the loop is silent")?;
            ensure!(forces == law(&plant.readings()), "output {sample} is not what the CPU makes");
            plant.step(&forces);
        }
        ensure!(plant.error() <= AT_REST, "the plant is still {} from rest", plant.error());
    }
    println!("actuator: {} outputs, all correct, and the plant is at rest", args.samples());
    Ok(())
}
