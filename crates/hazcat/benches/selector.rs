//! Waking through a selector of 100 subscribers, beside a plain `recv`.
//!
//! Run it with `cargo bench -p hazcat --bench selector`. Two pinned processes send a number back and forth, and both
//! wait in the same way. The two ways take turns in short rounds.

use std::{env, error::Error, path::Path, process::Command, time::Instant};

use hazcat::{Node, Publisher, Selector, Subscriber};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const MEMBERS: usize = 100;
const ROUNDS: usize = 41;
const TRIPS: u64 = 2000;

/// One process's endpoints. The last input is for `recv`, and the others are the selector's.
struct Side {
    inputs: Vec<Subscriber<u64>>,
    outputs: Vec<Publisher<u64>>,
    selector: Selector<usize>,
}

impl Side {
    fn new(directory: &Path, [to, from]: [&str; 2]) -> Result<Self> {
        let node = Node::builder("bench").directory(directory).build()?;
        let mut side = Self { inputs: vec![], outputs: vec![], selector: Selector::new()? };
        for index in 0..=MEMBERS {
            side.inputs.push(node.subscriber(&format!("/{from}{index}")).build()?);
            side.outputs.push(node.publisher(&format!("/{to}{index}")).history(1).build()?);
            if index < MEMBERS {
                side.selector.add(index, &mut side.inputs[index])?;
            }
        }
        Ok(side)
    }

    /// Every member has a publisher. As with `recv`, one topic has all the messages.
    fn send(&mut self, selects: bool, number: u64) -> Result {
        Ok(self.outputs[if selects { MEMBERS / 2 } else { MEMBERS }].send(&number)?)
    }

    fn receive(&mut self, selects: bool) -> Result<u64> {
        if !selects {
            return Ok(*self.inputs[MEMBERS]
                .recv_or_end()?
                .ok_or("the other process has ended")?);
        }
        loop {
            for &index in self.selector.wait(None)? {
                match self.inputs[index].try_recv()? {
                    Some(number) => return Ok(*number),
                    None if self.inputs[index].has_ended() => Err("the other process has ended")?,
                    None => {}
                }
            }
        }
    }

    /// The median time one way, in microseconds.
    fn time(&mut self, selects: bool) -> Result<f64> {
        let trip = |number| {
            let start = Instant::now();
            self.send(selects, number)?;
            assert_eq!(self.receive(selects)?, number);
            Ok(start.elapsed().as_secs_f64() * 1e6 / 2.0)
        };
        (0..TRIPS).map(trip).collect::<Result<_>>().map(median)
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn pin(core: usize) -> Result {
    let mut only = CpuSet::new();
    only.set(core);
    Ok(sched_setaffinity(None, &only)?)
}

fn echo(directory: &Path, core: usize) -> Result {
    let mut side = Side::new(directory, ["back", "out"])?;
    pin(core)?;
    for selects in [true, false].repeat(ROUNDS) {
        for _ in 0..TRIPS {
            let number = side.receive(selects)?;
            side.send(selects, number)?;
        }
    }
    Ok(())
}

fn main() -> Result {
    if let (Some(directory), Ok(core)) = (env::var_os("ECHO_IN"), env::var("ECHO_ON")) {
        return echo(directory.as_ref(), core.parse()?);
    }
    let allowed = sched_getaffinity(None)?;
    let cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)));
    println!("| Case | Selector, µs | `recv`, µs | Ratio |\n|---|---|---|---|");
    for (case, core) in ["One core", "Two cores"].into_iter().zip(&cores) {
        let directory = tempfile::tempdir()?;
        let mut side = Side::new(directory.path(), ["out", "back"])?;
        let mut echo = Command::new(env::current_exe()?);
        let mut echo =
            echo.env("ECHO_IN", directory.path()).env("ECHO_ON", core.to_string()).spawn()?;
        pin(cores[0])?;
        let rounds = (0..ROUNDS).map(|_| Ok([side.time(true)?, side.time(false)?]));
        let rounds = rounds.collect::<Result<Vec<_>>>()?;
        let of = |pick: fn(&[f64; 2]) -> f64| median(rounds.iter().map(pick).collect());
        let [selector, plain, ratio] = [of(|it| it[0]), of(|it| it[1]), of(|it| it[0] / it[1])];
        println!("| {case} | {selector:.2} | {plain:.2} | {ratio:.2} |");
        assert!(echo.wait()?.success());
    }
    Ok(())
}
