//! A worker process: the loop that carries out the driver's commands.
//!
//! A worker holds one [`Role`] for each open session, so that contenders take turns in the same
//! processes.

use std::any::type_name;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use crate::bench::{
    autoware, calls, clients, control, load, matrices, priorities, real_time, recovery, scale,
    served, together, topology,
};
use crate::env::Env;
use crate::executor::server;
use crate::protocol::{AnyPart, Command, Outcome, Reply};
use crate::role::Role;
use crate::{flow, host, os};

type Opened = Result<Box<dyn Role>>;

/// Opens `part` with `open`, if it is a `P`.
fn open_as<P: DeserializeOwned>(
    part: &AnyPart,
    env: &Env,
    open: fn(P, &Env) -> Opened,
) -> Option<Opened> {
    (part.kind == type_name::<P>()).then(|| open(P::deserialize(&part.settings)?, env))
}

fn open(part: &AnyPart, env: &Env) -> Opened {
    open_as(part, env, host::Part::open)
        .or_else(|| open_as(part, env, flow::Part::open))
        .or_else(|| open_as(part, env, flow::Alone::open))
        .or_else(|| open_as(part, env, server::Part::open))
        .or_else(|| open_as(part, env, autoware::Part::open))
        .or_else(|| open_as(part, env, calls::Part::open))
        .or_else(|| open_as(part, env, clients::Part::open))
        .or_else(|| open_as(part, env, control::Part::open))
        .or_else(|| open_as(part, env, load::Part::open))
        .or_else(|| open_as(part, env, matrices::Part::open))
        .or_else(|| open_as(part, env, priorities::Part::open))
        .or_else(|| open_as(part, env, real_time::PublisherPart::open))
        .or_else(|| open_as(part, env, real_time::SubscriberPart::open))
        .or_else(|| open_as(part, env, recovery::Part::open))
        .or_else(|| open_as(part, env, scale::Part::open))
        .or_else(|| open_as(part, env, served::Part::open))
        .or_else(|| open_as(part, env, together::Part::open))
        .or_else(|| open_as(part, env, topology::Part::open))
        .with_context(|| format!("it has no {}; build it from the driver's source", part.kind))?
}

struct Worker {
    // Declared first, so that endpoints are dropped before their nodes.
    roles: HashMap<usize, Box<dyn Role>>,
    env: Env,
}

impl Worker {
    fn execute(&mut self, command: Command) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        match command {
            Command::Open { session, part } => {
                self.roles.insert(session, open(&part, &self.env)?);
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

/// Serves the driver at the other end of standard input, a socket, until it hangs up.
pub fn serve(directory: &Path) -> Result<()> {
    let driver = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut worker = Worker { roles: HashMap::new(), env: Env::new(directory) };
    for line in BufReader::new(&driver).lines() {
        let command = serde_json::from_str(&line?)?;
        let reply: Reply = worker.execute(command).map_err(|error| format!("{error:#}"));
        (&driver).write_all((serde_json::to_string(&reply)? + "\n").as_bytes())?;
    }
    Ok(())
}
