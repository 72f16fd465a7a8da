//! A server that sorts numbers, and three clients that each keep several calls in flight.
//!
//! Run it with `cargo run --release --example service`.

#[path = "../launch.rs"]
mod launch;

use std::{collections::VecDeque, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use hazcat::Node;

const CLIENTS: [&str; 3] = ["client1", "client2", "client3"];
const IN_FLIGHT: usize = 8;
const PATIENCE: Duration = Duration::from_secs(60);

/// Sorts numbers for three clients, each in its own process.
#[derive(Parser)]
#[command(name = "service")]
struct Args {
    /// Run only this role. Start the others in any order [default: start them all]
    #[arg(value_parser = ["server", CLIENTS[0], CLIENTS[1], CLIENTS[2]])]
    role: Option<String>,

    /// The service's name, which keeps runs apart
    #[arg(default_value = "/sort")]
    name: String,

    /// How many calls each client makes
    #[arg(long, value_name = "N", default_value = "1000")]
    calls: u32,
}

fn main() -> Result<()> {
    let args = Args::parse();
    match args.role.as_deref() {
        None => launch::run("service", ["server"].into_iter().chain(CLIENTS)),
        Some("server") => server(&args),
        Some(role) => client(&args, role),
    }
}

fn server(args: &Args) -> Result<()> {
    let mut server = Node::new("server")?.server::<[u32], [u32]>(&args.name).build()?;
    for _ in 0..CLIENTS.len() * args.calls as usize {
        let (numbers, reply) = server.recv_timeout(PATIENCE)?.context("no client calls")?;
        let mut sorted = reply.loan_slice(numbers.len())?;
        sorted.copy_from_slice(&numbers);
        sorted.sort_unstable();
        reply.send(sorted)?;
    }
    Ok(())
}

fn client(args: &Args, role: &str) -> Result<()> {
    let client = Node::new(role)?.client::<[u32], [u32]>(&args.name).build()?;
    if args.calls > 0 {
        client.wait_for_server(PATIENCE)?;
    }
    let (mut to_send, mut in_flight) = (0..args.calls, VecDeque::new());
    loop {
        // The requests differ, so that a response to the wrong call would show.
        for index in to_send.by_ref().take(IN_FLIGHT - in_flight.len()) {
            let least = std::process::id().wrapping_mul(args.calls).wrapping_add(index) / 2;
            let expected = least..least + index % 100;
            let mut numbers = client.loan_slice(expected.len())?;
            numbers.iter_mut().zip(expected.clone().rev()).for_each(|(to, number)| *to = number);
            in_flight.push_back((client.send(numbers)?, expected));
        }
        let Some((mut call, expected)) = in_flight.pop_front() else { break };
        let sorted = call.wait(PATIENCE)?;
        ensure!(sorted.iter().copied().eq(expected.clone()), "{expected:?} came back wrong");
    }
    println!("{role}: {} calls, all answered correctly", args.calls);
    Ok(())
}
