//! The control loop through a resident kernel, beside copy, launch, copy.

use std::rc::Rc;
use std::time::Duration;
use std::{array, thread};

use anyhow::{Context, Result, ensure};
use cudarc::driver::PushKernelArg;
use hazcat::Host;
use hazcat::control::{Actuator, Controller, Sensor};
use hazcat_examples::control::{Input, Output, law};
use serde::{Deserialize, Serialize};

use super::{Device, up_to};
use crate::driver::{Workers, alternate};
use crate::env::Env;
use crate::os;
use crate::place::Place;
use crate::protocol::{AnyPart, Command, Outcome, Round};
use crate::raw_cuda::kernel::{CONTROL_BLOCK, Kernel};
use crate::raw_cuda::{Memory, RawCuda};
use crate::report::{Case, Report, Table, Target};
use crate::role::{PATIENCE, Role, role};
use crate::stats::quantile;

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each contender
    #[arg(long, default_value_t = 9, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Samples in a turn
    #[arg(long, default_value_t = 10_000, value_parser = up_to::<u64>(10_000_000))]
    count: u64,
    /// Leave out the Mapped domain, which needs Vulkan
    #[arg(long)]
    no_mapped: bool,
    #[command(flatten)]
    device: Device,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Scheme {
    Mapped,
    Pinned,
    Copies,
}

impl Scheme {
    fn name(self) -> &'static str {
        match self {
            Self::Mapped => "Mapped in, Pinned out",
            Self::Pinned => "Pinned in and out",
            Self::Copies => "copy, launch, copy",
        }
    }
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let (place, gpu) = self.device.pick()?;
        let mut workers = Workers::start(["sensor", "actuator", "owner"], timeout)?;
        let schemes = &[Scheme::Mapped, Scheme::Pinned, Scheme::Copies][self.no_mapped.into()..];
        let results = alternate(schemes, self.rounds, |&scheme| {
            let samples = self.turn(&mut workers, scheme, place)?;
            workers.ask_all(|| Command::CloseAll)?;
            Ok([0.5, 0.999].map(|q| quantile(&samples, q) / 1e3))
        })?;
        let case = |label, column: usize, own, ratio: Option<Target>| {
            let figures = schemes.iter().zip(&results).map(|(&scheme, rounds)| {
                let target = match scheme {
                    Scheme::Copies => ratio,
                    _ => (scheme == schemes[0]).then_some(Target::AtMost(own)),
                };
                let rounds = rounds.iter().map(|round| round[column]).collect();
                (scheme.name(), rounds, self.device.target(target))
            });
            Case::new(label, figures)
        };
        let cases =
            vec![case("p50", 0, 6.0, Some(Target::TimesFaster(4.0))), case("p99.9", 1, 16.0, None)];
        let method = "A sensor process writes 96 random 16-bit inputs, a third process's resident \
            kernel computes 64 outputs, and an actuator process reads them. The time is from \
            before the write to after the read. The next sample follows a few microseconds after \
            the actuator has checked this one against the CPU, so a slow one is never replaced \
            and left out. Copy, launch, copy does the same within one process, from pinned \
            memory, while no kernel is resident.";
        let table = Table::new("control", "The control loop, 96 in and 64 out", "µs", cases);
        Ok(Report::new(gpu, method, vec![table]))
    }

    fn turn(&self, workers: &mut Workers, scheme: Scheme, place: Place) -> Result<Vec<f64>> {
        let ends = if scheme == Scheme::Copies { 0 } else { 2 };
        let tasks = [(0, Task::Sensor), (1, Task::Actuator), (2, Task::Owner)];
        let mut session = workers.open(scheme.name(), |name| {
            let part = |task| AnyPart::new(Part { task, scheme, place, name: name.into() });
            tasks[2 - ends..].iter().map(|&(at, task)| (at, part(task))).collect::<Vec<_>>()
        })?;
        if scheme == Scheme::Copies {
            return Ok(workers.run(&session, self.count, false)?.remove(0).samples);
        }
        // The kernel is resident only in between, since contexts take turns on the GPU.
        let owner = session.split_off(ends);
        workers.run(&owner, 0, false)?;
        let samples = workers.run(&session, self.count, false)?.remove(0).samples;
        workers.run(&owner, 0, false)?;
        Ok(samples)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Task {
    Sensor,
    Actuator,
    Owner,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    task: Task,
    scheme: Scheme,
    place: Place,
    name: String,
}

/// A round's inputs, the same in every process. The first few are not measured.
fn inputs(round: Round) -> impl Iterator<Item = Input> {
    let mut random = fastrand::Rng::with_seed(round.start);
    (0..round.count.div_ceil(10) + round.count).map(move |_| array::from_fn(|_| random.i16(..)))
}

/// Times each of a round's inputs with `sample`.
fn measure(round: Round, mut sample: impl FnMut(&Input) -> Result<u64>) -> Result<Outcome> {
    let mut random = fastrand::Rng::with_seed(0);
    let samples = inputs(round).map(|input| {
        // So that samples arrive at every phase of the kernel's polling.
        let start = os::now() + random.u64(..4000);
        while os::now() < start {}
        sample(&input).map(|time| time as f64)
    });
    let mut samples = samples.collect::<Result<Vec<_>>>()?;
    Ok(Outcome::of(samples.split_off(samples.len() - round.count as usize)))
}

fn check(input: &Input, output: &Output) -> Result<()> {
    ensure!(*output == law(input), "the kernel's output differs from the CPU's");
    Ok(())
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        match self.task {
            Task::Sensor => self.sensor(env),
            Task::Actuator => self.actuator(env),
            Task::Owner if self.scheme == Scheme::Copies => {
                copies(RawCuda::shared(env, self.place)?)
            }
            Task::Owner => self.owner(env),
        }
    }

    /// The topic on which the actuator tells the sensor when it read each output.
    fn arrivals(&self) -> String {
        format!("{}/arrivals", self.name)
    }

    fn sensor(&self, env: &Env) -> Result<Box<dyn Role>> {
        let node = env.hazcat()?;
        let raw = RawCuda::shared(
            env,
            if self.scheme == Scheme::Mapped { self.place } else { Place::Cpu },
        )?;
        let mut sensor = match &raw.gpu {
            Some(gpu) => Sensor::<Input>::open(node, &self.name, gpu.mapped()?, PATIENCE)?,
            None => Sensor::open(node, &self.name, &Host, PATIENCE)?,
        };
        let mut arrivals = node.subscriber::<u64>(&self.arrivals()).spin(Duration::MAX).build()?;
        Ok(role(move |round| {
            measure(round, |input| {
                let start = os::now();
                sensor.send(input)?;
                Ok(*arrivals.recv()? - start)
            })
        }))
    }

    fn actuator(&self, env: &Env) -> Result<Box<dyn Role>> {
        let node = env.hazcat()?;
        let mut actuator = Actuator::<Output>::open(node, &self.name, PATIENCE)?;
        let mut arrivals = node.publisher::<u64>(&self.arrivals()).build()?;
        Ok(role(move |round| {
            let mut inputs = inputs(round);
            // Each is made before the sensor is told to send it, so that this is polling by then.
            let mut next = inputs.next();
            while let Some(input) = next {
                let answer = actuator.recv_timeout(PATIENCE)?;
                let now = os::now();
                check(&input, &answer.context("the kernel does not answer")?.1)?;
                next = inputs.next();
                let mut arrival = arrivals.loan()?;
                *arrival = now;
                arrivals.publish(arrival)?;
            }
            Ok(Outcome::default())
        }))
    }

    fn owner(&self, env: &Env) -> Result<Box<dyn Role>> {
        let (node, name, raw) = (env.hazcat()?, &self.name, RawCuda::shared(env, self.place)?);
        let controller = match (&raw.gpu, self.scheme) {
            (Some(gpu), Scheme::Mapped) => {
                Controller::new(node, name, gpu.mapped()?, gpu.pinned()?)
            }
            (Some(gpu), _) => Controller::new(node, name, gpu.pinned()?, gpu.pinned()?),
            (None, _) => Controller::new(node, name, &Host, &Host),
        };
        Ok(Box::new(Owner { controller: Some(controller?), is_running: false, raw }))
    }
}

/// Its first round starts the kernel, and its second ends it.
struct Owner {
    controller: Option<Controller<Input, Output>>,
    is_running: bool,
    raw: Rc<RawCuda>,
}

impl Role for Owner {
    fn run(&mut self, _: Round) -> Result<Outcome> {
        let controller = self.controller.as_mut().context("the loop has ended")?;
        if std::mem::replace(&mut self.is_running, true) {
            self.controller = None;
            self.raw.finish()?;
        } else if let Some(gpu) = &self.raw.gpu {
            let channel = controller.channel();
            let mut launch = gpu.stream.launch_builder(&gpu.functions.control);
            // SAFETY: that is the kernel's parameter, and the controller keeps its memory.
            unsafe { launch.arg(&channel).launch(CONTROL_BLOCK) }?;
        } else {
            let mut port = controller.port()?;
            thread::spawn(move || {
                while let Some(input) = port.recv() {
                    port.send(&law(&input));
                }
            });
        }
        Ok(Outcome::default())
    }
}

fn copies(raw: Rc<RawCuda>) -> Result<Box<dyn Role>> {
    let lens = [size_of::<Input>() / 4, size_of::<Output>() / 4];
    let pair =
        |memory| anyhow::Ok([raw.allocate(memory, lens[0])?, raw.allocate(memory, lens[1])?]);
    let (host, device) = (pair(Memory::Pinned)?, pair(Memory::Device)?);
    Ok(role(move |round| {
        let [from, to] = host.each_ref().map(|buffer| buffer.address as *mut u32);
        let [input, output] = device.each_ref().map(|buffer| buffer.address);
        measure(round, |sample| {
            let start = os::now();
            // SAFETY: four buffers of these sizes, which the CPU uses only while the stream is idle.
            let answer = unsafe {
                from.cast::<Input>().write(*sample);
                raw.upload(from, input, lens[0])?;
                raw.launch(Kernel::Control { input, output })?;
                raw.download(output, to, lens[1])?;
                raw.finish()?;
                to.cast::<Output>().read()
            };
            let time = os::now() - start;
            check(sample, &answer).map(|()| time)
        })
    }))
}
