//! Filters frames from one topic to another, in host or device memory.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hazcat::paam::{LaunchConfig, Served};
use hazcat::{Domain, Encoding, Host, Image, Loan, LoanMut, Node, cuda::Cuda, sim::Sim};
use hazcat_examples::{Shape, filter};

use crate::args::{Args, Device, Role};
use crate::{say, topics};

pub fn run(args: &Args, role: Role, from: &str, to: &str) -> Result<()> {
    let node = Node::new(role.name())?;
    let [from, to, handoff] = [from, to, topics::HANDOFF].map(|name| args.topic(name));
    let stage = Stage { node, name: role.name(), from, to, handoff };
    match args.device {
        Device::Cpu => on_cpu(&stage),
        Device::Sim => on_sim(&stage),
        Device::Served => on_server(&stage, &args.topic(topics::SERVER)),
        Device::Cuda => on_gpu(&stage, &Cuda::open(0).context("no GPU to use (try --device cpu)")?),
        Device::Auto => match Cuda::open(0) {
            Ok(gpu) => on_gpu(&stage, &gpu),
            Err(why) => {
                say(stage.name, format!("no GPU to use: {why}"));
                on_cpu(&stage)
            }
        },
    }
}

fn on_gpu(stage: &Stage, gpu: &Cuda) -> Result<()> {
    let kernel = filter::Gpu::new(gpu.stream())?;
    stage.relay("the GPU", gpu, |frame, smooth, shape| {
        // SAFETY: `relay` made sure that `shape` fits both loans. The kernel is on their domain's
        // stream, so Hazcat keeps them, and holds back `smooth`, until it has run.
        Ok(unsafe { kernel.launch(frame, smooth, &shape) }?)
    })
}

fn on_server(stage: &Stage, server: &str) -> Result<()> {
    let served = Served::builder(&stage.node).server(server).timeout(Duration::MAX).connect()?;
    let kernel = served.load(filter::PTX, filter::KERNEL)?;
    stage.relay("the accelerator server", &served, |frame, smooth, shape| {
        let cudarc::driver::LaunchConfig { grid_dim, block_dim, shared_mem_bytes } =
            filter::config(&shape);
        let launch = served.launch_builder(&kernel).arg(frame).arg(smooth);
        let launch = launch.value(&[shape.width, shape.height, shape.step]);
        // SAFETY: `relay` made sure that `shape` fits both loans.
        Ok(unsafe { launch.launch(LaunchConfig { grid_dim, block_dim, shared_mem_bytes }) }?)
    })
}

fn on_sim(stage: &Stage) -> Result<()> {
    let sim = Sim::new(0)?;
    stage.relay("a simulated device", &sim, |frame, smooth, shape| {
        Ok(sim.stream().map(frame, smooth, move |src, dst| filter::cpu(src, dst, &shape))?)
    })
}

fn on_cpu(stage: &Stage) -> Result<()> {
    stage.relay("the CPU", &Host, |frame, smooth, shape| {
        filter::cpu(frame.data(), smooth.data_mut(), &shape);
        Ok(())
    })
}

struct Stage {
    node: Node,
    name: &'static str,
    from: String,
    to: String,
    handoff: String,
}

impl Stage {
    /// Passes frames through `apply` until their publisher leaves. The same code serves any domain.
    fn relay<D: Domain + Clone>(
        &self,
        place: &str,
        domain: &D,
        apply: impl Fn(&Loan<Image, D>, &mut LoanMut<Image, D>, Shape) -> Result<()>,
    ) -> Result<()> {
        let node = &self.node;
        let mut input = node.subscriber::<Image>(&self.from).domain(domain).build()?;
        let mut output = node.publisher::<Image>(&self.to).domain(domain).history(1).build()?;
        let mut handoffs = node.publisher::<u64>(&self.handoff).build()?;
        say(self.name, format!("running on {place}"));

        while let Some(frame) = topics::next(&mut input)? {
            // On a device, a frame's age includes the kernel that was queued before it was published.
            if domain.id().is_host() {
                handoffs.send(&frame.header().age().as_nanos().try_into()?)?;
            }
            let info = frame.info();
            let shape = Shape { width: info.width, height: info.height, step: info.step };
            let mut smooth = output.loan_with(info.clone())?;
            ensure!(info.encoding == Encoding::RGB8, "expected rgb8, got {:?}", info.encoding);
            ensure!(
                shape.fits(frame.len().min(smooth.len())),
                "a frame is too short for {shape:?}"
            );

            *smooth.header_mut() = frame.header().clone();
            apply(&frame, &mut smooth, shape)?;
            output.publish(smooth)?; // On a device this returns at once, with the work queued.
        }
        Ok(())
    }
}
