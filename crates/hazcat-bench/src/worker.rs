//! A worker process: what it can be told, and the loop that obeys.
//!
//! A worker holds one [`Role`] for each open session, so that contenders take turns in the same
//! processes. Roles wait with their transport's plain blocking calls, as a user's program would.
//! The time-outs are the driver's: see [`crate::crew`].

use std::cell::OnceCell;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::bench::{
    autoware, calls, control, load, matrices, recovery, scale, served, together, topology,
};
use crate::flow::{self, gpu::Gpu, graph::Place};
use crate::lane::server;
use crate::rig::Rig;
use crate::transport::iceoryx;
use crate::{host, os};

/// For the calls that must be given a time-out.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// One line of JSON from the driver. Each is answered by one line, a [`Reply`].
#[derive(Serialize, Deserialize)]
pub enum Command {
    Open { session: usize, part: Part },
    Run { session: usize, round: Round },
    CloseAll,
    Memory,
}

pub type Reply = Result<Outcome, String>;

/// What one worker does in a session.
#[derive(Serialize, Deserialize)]
pub enum Part {
    Host(host::Part),
    Flow(flow::Part),
    Alone(flow::Alone),
    Topology(topology::Part),
    Recovery(recovery::Part),
    Scale(scale::Part),
    Calls(calls::Part),
    Control(control::Part),
    Matrices(matrices::Part),
    Together(together::Part),
    Server(server::Part),
    Load(load::Part),
    Served(served::Part),
    Autoware(autoware::Part),
    /// Played by `torch_handoff.py`, not by this program.
    Torch {
        reuse: bool,
        words: usize,
    },
}

/// One turn of one contender.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Round {
    /// How many messages are measured. A topology runs for this many milliseconds.
    pub count: u64,
    /// Whether to write and check every byte of host messages. Such a round is not timed.
    pub whole: bool,
    /// When the driver began the round, by [`os::now`].
    pub start: u64,
}

/// What one worker saw in one round.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// Times in nanoseconds.
    pub samples: Vec<f64>,
    /// The CPU time of all threads, as a share of one core.
    pub cpu: f64,
    /// Checksums of a sink's results.
    pub digests: Vec<flow::Digest>,
    pub tally: topology::Tally,
    pub memory: Option<os::Memory>,
}

impl Outcome {
    pub fn of(samples: Vec<f64>) -> Self {
        Self { samples, ..Self::default() }
    }
}

/// A [`Part`] with its endpoints open.
pub trait Role {
    fn run(&mut self, round: Round) -> Result<Outcome>;
}

/// A role that is a function of its rounds.
pub fn role(run: impl FnMut(Round) -> Result<Outcome> + 'static) -> Box<dyn Role> {
    struct Function<F>(F);
    impl<F: FnMut(Round) -> Result<Outcome>> Role for Function<F> {
        fn run(&mut self, round: Round) -> Result<Outcome> {
            self.0(round)
        }
    }
    Box::new(Function(run))
}

/// What a worker's sessions share. Each is made on first use, so that a worker with only host
/// roles never loads CUDA and one contender's memory does not count against another.
pub struct Env {
    pub directory: PathBuf,
    hazcat: OnceCell<hazcat::Node>,
    iceoryx: OnceCell<iceoryx::Node>,
    gpu: OnceCell<Rc<Gpu>>,
    /// For the CPU, and for the GPU.
    rigs: [OnceCell<Rc<Rig>>; 2],
}

pub fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl Env {
    pub fn hazcat(&self) -> Result<&hazcat::Node> {
        once(&self.hazcat, || {
            let name = format!("worker_{}", std::process::id());
            Ok(hazcat::Node::builder(&name).directory(self.directory.join("hazcat")).build()?)
        })
    }

    pub fn iceoryx(&self) -> Result<&iceoryx::Node> {
        once(&self.iceoryx, || iceoryx::node(&self.directory))
    }

    pub fn rig(&self, place: Place) -> Result<&Rc<Rig>> {
        once(&self.rigs[usize::from(place == Place::Gpu)], || Rig::open(place).map(Rc::new))
    }

    pub fn gpu(&self) -> Result<&Rc<Gpu>> {
        once(&self.gpu, || Gpu::open().map(Rc::new))
    }
}

struct Worker {
    // Declared first, so that endpoints are dropped before their nodes.
    roles: HashMap<usize, Box<dyn Role>>,
    env: Env,
}

impl Worker {
    fn obey(&mut self, command: Command) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        match command {
            Command::Open { session, part } => {
                let role = match part {
                    Part::Host(part) => part.open(&self.env),
                    Part::Flow(part) => part.open(&self.env),
                    Part::Alone(part) => part.open(&self.env),
                    Part::Topology(part) => part.open(&self.env),
                    Part::Recovery(part) => part.open(&self.env),
                    Part::Scale(part) => part.open(&self.env),
                    Part::Calls(part) => part.open(&self.env),
                    Part::Control(part) => part.open(&self.env),
                    Part::Matrices(part) => part.open(&self.env),
                    Part::Together(part) => part.open(&self.env),
                    Part::Server(part) => part.open(&self.env),
                    Part::Load(part) => part.open(&self.env),
                    Part::Served(part) => part.open(&self.env),
                    Part::Autoware(part) => part.open(&self.env),
                    Part::Torch { .. } => anyhow::bail!("this part needs the Python worker"),
                };
                self.roles.insert(session, role?);
            }
            Command::Run { session, round } => {
                outcome = self.roles.get_mut(&session).context("no such session")?.run(round)?;
            }
            Command::CloseAll => self.roles.clear(),
            Command::Memory => outcome.memory = Some(os::Memory::of_this_process()?),
        }
        Ok(outcome)
    }
}

/// Obeys the driver at the other end of standard input, a socket, until it hangs up.
pub fn serve(directory: &Path) -> Result<()> {
    let driver = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let env = Env {
        directory: directory.to_owned(),
        hazcat: OnceCell::new(),
        iceoryx: OnceCell::new(),
        gpu: OnceCell::new(),
        rigs: Default::default(),
    };
    let mut worker = Worker { roles: HashMap::new(), env };
    for line in BufReader::new(&driver).lines() {
        let command = serde_json::from_str(&line?)?;
        let reply: Reply = worker.obey(command).map_err(|error| format!("{error:#}"));
        (&driver).write_all((serde_json::to_string(&reply)? + "\n").as_bytes())?;
    }
    Ok(())
}
