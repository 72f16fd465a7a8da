//! `hazcat top`.

mod sampler;
mod screen;
mod view;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::Result;

use self::sampler::Sampler;
use crate::{interrupt::Interrupt, options, output};

/// Watch rates, latency, losses, copies, pools and holds, live
#[derive(clap::Args)]
#[command(after_help = "Keys: the arrows, Page Up, Page Down, Home and End scroll. q quits.

Examples:
  hazcat top
  hazcat top --count 1 --json")]
pub struct Args {
    /// The time between updates
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = options::interval)]
    interval: Duration,
    /// Print so many updates as plain text, and stop
    #[arg(short = 'n', long, value_name = "N", value_parser = options::count)]
    count: Option<u64>,
    /// Include hidden topics
    #[arg(short, long)]
    all: bool,
    /// Print a line of JSON for each update
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let interrupt = Interrupt::catch()?;
        let mut sampler = Sampler::new(self.all)?;
        if io::stdout().is_terminal() && !self.json && self.count.is_none() {
            return screen::run(sampler, self.interval, &interrupt);
        }
        for _ in 0..self.count.unwrap_or(u64::MAX) {
            let Some(sample) = sampler.sample(self.interval, &interrupt)? else { break };
            match self.json {
                true => output::print_json(&sample)?,
                false => output::print(view::lines(&sample, None).join("\n") + "\n")?,
            }
        }
        Ok(())
    }
}
