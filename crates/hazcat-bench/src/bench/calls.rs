//! A call and its response, between two pinned processes that spin.

use std::time::Duration;

use anyhow::{Context, Result};
use iceoryx2::prelude::Alignment;
use serde::{Deserialize, Serialize};

use super::released::{self, Released};
use super::{Cpus, up_to};
use crate::driver::Workers;
use crate::env::Env;
use crate::protocol::{AnyPart, Outcome, Round};
use crate::report::{Case, Report, Table, Target};
use crate::role::{PATIENCE, Role, role};
use crate::stats::{median, p99};
use crate::transport::Contender;
use crate::{os, pattern};

type Body = [u8; 64];

#[derive(clap::Args)]
pub struct Args {
    /// Turns for each contender
    #[arg(long, default_value_t = 31, value_parser = up_to::<u64>(100_000))]
    rounds: u64,
    /// Calls in a turn
    #[arg(long, default_value_t = 10_000, value_parser = up_to::<u64>(10_000_000))]
    count: u64,
    #[command(flatten)]
    cpus: Cpus,
    #[command(flatten)]
    released: Released,
}

impl Args {
    pub fn run(self, timeout: Duration) -> Result<Report> {
        let cpus = self.cpus.pick()?;
        let contenders = self.released.contenders(&[Contender::Iceoryx]);
        let open = |workers: &mut Workers| {
            let session = |contender: Contender| {
                workers.open_as(contender, |name| {
                    [0, 1].map(|at| {
                        let (name, is_server, cpu) = (name.to_owned(), at == 1, cpus[at]);
                        (at, AnyPart::new(Part { contender, name, is_server, cpu }))
                    })
                })
            };
            contenders.iter().copied().map(session).collect()
        };
        let mut workers = self.released.start(["client", "server"], timeout)?;
        let results = workers.alternate_afresh(self.rounds, open, |workers, session| {
            let samples = &workers.run(session, self.count, false)?[0].samples;
            Ok([median(samples), p99(samples)])
        })?;
        let case = |label, column: usize, target| {
            let figures = contenders.iter().zip(&results).map(|(&contender, rounds)| {
                let times = rounds.iter().map(|round| round[column]).collect();
                (contender.name(), times, released::target(contender, target))
            });
            Case::new(label, figures)
        };
        let cases = vec![case("p50", 0, Some(Target::AtMost(0.6))), case("p99", 1, None)];
        let method = "Two pinned processes spin, and a sample is a whole call: each way has a \
            loan, a write of 64 bytes, a send, a take, a check of those bytes and a release. \
            iceoryx2's request-response is typed, takes no lock, does not initialise its loans, \
            and is sized for one client with one call in flight. Each round has fresh endpoints.";
        let table = Table::new("calls", "A 64 B call and response", "ns", cases);
        Ok(Report::new(None, self.released.describe(method), vec![table]))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    contender: Contender,
    name: String,
    is_server: bool,
    cpu: usize,
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        match self.contender {
            Contender::Iceoryx => self.open_iceoryx(env),
            _ => self.open_hazcat(env),
        }
    }

    fn open_hazcat(&self, env: &Env) -> Result<Box<dyn Role>> {
        let node = env.hazcat()?;
        if self.is_server {
            let mut server = node.server::<Body, Body>(&self.name).spin(Duration::MAX).build()?;
            return Ok(self.repeat(move |number| {
                let (request, reply) = server.recv()?;
                pattern::check(&*request, number, false)?;
                let mut response = reply.loan()?;
                pattern::write(&mut *response, !number, false);
                Ok(reply.send(response)?)
            }));
        }
        let client = node.client::<Body, Body>(&self.name).spin(Duration::MAX).build()?;
        client.wait_for_server(PATIENCE)?;
        Ok(self.repeat(move |number| {
            let mut request = client.loan()?;
            pattern::write(&mut *request, number, false);
            pattern::check(&*client.call(request, PATIENCE)?, !number, false)
        }))
    }

    fn open_iceoryx(&self, env: &Env) -> Result<Box<dyn Role>> {
        let line = Alignment::new(64).context("64 is a power of two")?;
        let service = env
            .iceoryx()?
            .service_builder(&self.name.as_str().try_into()?)
            .request_response::<Body, Body>()
            .request_payload_alignment(line)
            .response_payload_alignment(line)
            .max_nodes(2)
            .max_servers(1)
            .max_clients(1)
            .max_loaned_requests(1)
            .max_active_requests_per_client(1)
            .max_response_buffer_size(1)
            .max_borrowed_responses_per_pending_response(1)
            .open_or_create()?;
        let body = |number| {
            let mut body = [0; 64];
            pattern::write(&mut body, number, false);
            body
        };
        if self.is_server {
            let server = service.server_builder().max_loaned_responses_per_request(1).create()?;
            return Ok(self.repeat(move |number| {
                loop {
                    if let Some(request) = server.receive()? {
                        pattern::check(request.payload(), number, false)?;
                        return Ok(request.loan_uninit()?.write_payload(body(!number)).send()?);
                    }
                }
            }));
        }
        let client = service.client_builder().create()?;
        Ok(self.repeat(move |number| {
            let call = client.loan_uninit()?.write_payload(body(number)).send()?;
            loop {
                if let Some(response) = call.receive()? {
                    return pattern::check(response.payload(), !number, false);
                }
            }
        }))
    }

    /// A role that does its side of numbered calls. The client times each.
    fn repeat(&self, mut call: impl FnMut(u64) -> Result<()> + 'static) -> Box<dyn Role> {
        let Self { cpu, is_server, .. } = *self;
        role(move |Round { count, .. }| {
            os::pinned(cpu, || {
                let lead_in = count.div_ceil(10);
                if is_server {
                    return (0..lead_in + count).try_for_each(&mut call).map(|()| Vec::new());
                }
                // Not zeros: those would be mapped on first use, inside the timed loop.
                let mut samples = vec![f64::NAN; (lead_in + count) as usize];
                let mut before = os::now();
                for (sample, number) in samples.iter_mut().zip(0..) {
                    call(number)?;
                    let after = os::now();
                    (*sample, before) = ((after - before) as f64, after);
                }
                Ok(samples.split_off(lead_in as usize))
            })
            .map(Outcome::of)
        })
    }
}
