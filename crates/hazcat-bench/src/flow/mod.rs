//! Frames flowing through a [`Graph`], with one process for each node.
//!
//! The pipeline, the GPU hand-off and the random graphs are all this. One frame is in flight at a
//! time. Its latency runs from when the source begins its work to when the last sink's result is
//! complete, on the GPU too. The sinks report their times to the source on a socket of their
//! own, after their clocks have stopped.
//!
//! A node's loop and its work are the same for every contender. Only its [`ports`] differ.

mod by_hand;
mod cpu;
pub mod gpu;
pub mod graph;
mod ports;

use std::borrow::{Borrow, BorrowMut};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use self::cpu::Cpu;
use self::gpu::Gpu;
use self::graph::{Graph, Work};
pub use self::ports::Route;
use self::ports::{InputPort, OutputPort};
use crate::env::Env;
use crate::os;
use crate::place::Place;
use crate::protocol::{Digest, Outcome, Round};
use crate::role::Role;
use crate::transport::{Topic, Wait};

/// The source takes turns among this many random scenes, so that a stale frame is a wrong one.
pub const SCENES: usize = 3;

/// The CPU or the GPU.
pub trait Processor: 'static {
    /// Bytes that it can work on.
    type Buffer: ?Sized;
    type Owned: BorrowMut<Self::Buffer>;

    fn store(&self, bytes: Vec<u8>) -> Result<Self::Owned>;
    /// Starts the work, which may go on until [`finish`](Self::finish).
    fn work(&self, work: Work, inputs: &[&Self::Buffer], output: &mut Self::Buffer) -> Result<()>;
    fn finish(&self) -> Result<()>;
    fn digest(&self, buffer: &Self::Buffer) -> Result<u64>;
}

pub fn scene(seed: usize, bytes: usize) -> Vec<u8> {
    let mut scene = vec![0; bytes];
    fastrand::Rng::with_seed(seed as u64).fill(&mut scene);
    scene
}

fn scenes<P: Processor>(processor: &P, bytes: usize) -> Result<Vec<P::Owned>> {
    (0..SCENES).map(|seed| processor.store(scene(seed, bytes))).collect()
}

/// One node of a graph.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub prefix: String,
    pub graph: Graph,
    pub index: usize,
    pub route: Route,
    pub wait: Wait,
    /// The least time from one frame to the next.
    pub period: Duration,
}

impl Part {
    /// The topic on which node `index` publishes.
    fn topic(&self, index: usize) -> Topic {
        let name = format!("{}_node{index}", self.prefix);
        let subscribers = self.graph.readers(index).count();
        // This frame, and the one before, which a reader may be about to release.
        Topic {
            subscribers,
            most_alive: Some(2),
            ..Topic::new(name, self.graph.nodes[index].bytes, self.wait)
        }
    }

    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        match self.graph.nodes[self.index].place {
            Place::Cpu => self.open_on(env, Rc::new(Cpu), ports::host_input, ports::host_output),
            Place::Gpu => self.open_on(env, Gpu::shared(env)?, ports::gpu_input, ports::gpu_output),
        }
    }

    fn open_on<P: Processor>(
        self,
        env: &Env,
        processor: Rc<P>,
        input_port: impl Fn(&Env, &Self, usize) -> Result<Box<dyn InputPort<P::Buffer>>>,
        output_port: impl Fn(&Env, &Self) -> Result<Box<dyn OutputPort<P::Buffer>>>,
    ) -> Result<Box<dyn Role>> {
        let node = &self.graph.nodes[self.index];
        let input_ports =
            node.inputs.iter().map(|&from| input_port(env, &self, from)).collect::<Result<_>>()?;
        let source = env.directory.join(format!("{}_source", self.prefix));
        let sinks = self.graph.sinks();
        let position = if self.index == 0 {
            Position::Source {
                output_port: output_port(env, &self)?,
                scenes: scenes(&*processor, node.bytes)?,
                reports: UnixDatagram::bind(&source)?,
            }
        } else if sinks.contains(&self.index) {
            let result = processor.store(vec![0; node.bytes])?;
            Position::Sink { result, reports: UnixDatagram::unbound()?, source }
        } else {
            Position::Between { output_port: output_port(env, &self)? }
        };
        let (work, sinks) = (node.work, sinks.len());
        Ok(Box::new(Stage {
            input_ports,
            position,
            processor,
            work,
            sinks,
            part: self,
            frame: 0,
            uncounted_cpu: 0,
        }))
    }
}

enum Position<P: Processor> {
    Source {
        output_port: Box<dyn OutputPort<P::Buffer>>,
        scenes: Vec<P::Owned>,
        reports: UnixDatagram,
    },
    Between {
        output_port: Box<dyn OutputPort<P::Buffer>>,
    },
    Sink {
        result: P::Owned,
        reports: UnixDatagram,
        source: PathBuf,
    },
}

struct Stage<P: Processor> {
    input_ports: Vec<Box<dyn InputPort<P::Buffer>>>,
    position: Position<P>,
    processor: Rc<P>,
    work: Work,
    sinks: usize,
    part: Part,
    frame: usize,
    /// CPU time spent on writing a camera's frames and on checksums, which is not the node's.
    uncounted_cpu: u64,
}

/// Receives from each input in turn, and holds all the messages while `then` runs.
fn gather<B: ?Sized>(
    input_ports: &mut [Box<dyn InputPort<B>>],
    held: &[&B],
    then: &mut dyn FnMut(&[&B]) -> Result<()>,
) -> Result<()> {
    match input_ports.split_first_mut() {
        Some((first, rest)) => {
            first.take(&mut |next| gather(rest, &[held, &[next]].concat(), then))
        }
        None => then(held),
    }
}

fn uncounted<R>(spent: &mut u64, uncounted: impl FnOnce() -> R) -> R {
    let before = os::thread_cpu();
    let result = uncounted();
    *spent += os::thread_cpu() - before;
    result
}

impl<P: Processor> Stage<P> {
    /// Does this node's share of one frame. A frame that is not `timed` is always checked.
    fn step(&mut self, timed: bool, outcome: &mut Outcome) -> Result<()> {
        let Self { input_ports, processor, sinks, uncounted_cpu, .. } = self;
        let work = &self.work.for_frame(self.part.index, self.frame);
        let scene = self.frame % SCENES;
        self.frame += 1;
        match &mut self.position {
            Position::Source { output_port, scenes, reports } => {
                let mut start = os::now();
                output_port.give(&mut |output| {
                    let mut produce = || processor.work(*work, &[scenes[scene].borrow()], output);
                    if *work != Work::Relay {
                        return produce();
                    }
                    uncounted(uncounted_cpu, produce)?;
                    start = os::now();
                    Ok(())
                })?;
                let mut end = start;
                for _ in 0..*sinks {
                    let mut time = [0; 8];
                    reports.recv(&mut time)?;
                    end = end.max(u64::from_ne_bytes(time));
                }
                outcome.samples.extend(timed.then_some((end - start) as f64));
            }
            Position::Between { output_port } => gather(input_ports, &[], &mut |inputs| {
                output_port.give(&mut |output| processor.work(*work, inputs, output))
            })?,
            Position::Sink { result, reports, source } => {
                let mut end = 0;
                gather(input_ports, &[], &mut |inputs| {
                    let result = if *work == Work::Relay {
                        inputs[0]
                    } else {
                        processor.work(*work, inputs, (*result).borrow_mut())?;
                        (*result).borrow()
                    };
                    processor.finish()?;
                    end = os::now();
                    // One sink's checksum would slow down the others while their clocks run.
                    if !timed || *sinks == 1 {
                        let sum = uncounted(uncounted_cpu, || processor.digest(result))?;
                        outcome.digests.push(Digest { node: self.part.index, scene, sum });
                    }
                    Ok(())
                })?;
                reports.send_to(&end.to_ne_bytes(), source)?;
            }
        }
        Ok(())
    }
}

impl<P: Processor> Role for Stage<P> {
    fn run(&mut self, round: Round) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        let mut due = os::now();
        // The first frame finds every node ready and the caches full of the previous contender.
        self.step(false, &mut outcome)?;
        self.uncounted_cpu = 0;
        let (start, cpu) = (os::now(), os::process_cpu());
        for _ in 0..round.count {
            if self.part.index == 0 {
                due += self.part.period.as_nanos() as u64;
                os::sleep_until(due);
            }
            self.step(true, &mut outcome)?;
        }
        let cpu = (os::process_cpu() - cpu).saturating_sub(self.uncounted_cpu);
        outcome.cpu = cpu as f64 / (os::now() - start).max(1) as f64;
        Ok(outcome)
    }
}

/// A whole graph in one process, in the place of its first node, with no transport.
///
/// A [whole](Round::whole) round gives the checksums that every contender has to match. Any
/// other gives the mean time of frames that are queued back to back.
#[derive(Serialize, Deserialize)]
pub struct Alone(pub Graph);

impl Alone {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        match self.0.nodes[0].place {
            Place::Cpu => self.open_on(Rc::new(Cpu)),
            Place::Gpu => self.open_on(Gpu::shared(env)?),
        }
    }

    fn open_on<P: Processor>(self, processor: Rc<P>) -> Result<Box<dyn Role>> {
        let Self(graph) = self;
        let scenes = scenes(&*processor, graph.nodes[0].bytes)?;
        let results = graph.nodes.iter().map(|node| processor.store(vec![0; node.bytes]));
        let results = results.collect::<Result<_>>()?;
        Ok(Box::new(Whole { scenes, results, processor, graph }))
    }
}

struct Whole<P: Processor> {
    scenes: Vec<P::Owned>,
    results: Vec<P::Owned>,
    processor: Rc<P>,
    graph: Graph,
}

impl<P: Processor> Whole<P> {
    fn frame(&mut self, scene: usize) -> Result<()> {
        for (index, node) in self.graph.nodes.iter().enumerate() {
            let (result, earlier) = self.results[..=index].split_last_mut().context("no result")?;
            let inputs = node.inputs.iter().map(|&input| &earlier[input]);
            let inputs = inputs.chain((index == 0).then_some(&self.scenes[scene]));
            let inputs: Vec<&P::Buffer> = inputs.map(Borrow::borrow).collect();
            self.processor.work(node.work, &inputs, result.borrow_mut())?;
        }
        Ok(())
    }
}

impl<P: Processor> Role for Whole<P> {
    fn run(&mut self, round: Round) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        if round.whole {
            for scene in 0..SCENES {
                self.frame(scene)?;
                for node in self.graph.sinks() {
                    let sum = self.processor.digest(self.results[node].borrow())?;
                    outcome.digests.push(Digest { node, scene, sum });
                }
            }
        } else {
            self.frame(0)?;
            self.processor.finish()?;
            let start = os::now();
            (0..round.count as usize).try_for_each(|frame| self.frame(frame % SCENES))?;
            self.processor.finish()?;
            outcome.samples.push((os::now() - start) as f64 / round.count as f64);
        }
        Ok(outcome)
    }
}
