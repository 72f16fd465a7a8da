//! `hazcat admit`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hazcat::paam::admission::{Bound, System};
use serde_json::{Value, json};

use crate::output;

/// Bound the latency of each chain in a file, and exit 1 if any may miss its deadline
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  hazcat admit chains.toml
  hazcat admit chains.toml --json

A file gives the accelerator's costs, and then the chains. A larger priority is more urgent:
  buckets = 3
  preemption_us = 100
  overhead_us = 150

  [[chain]]
  name = "X"
  priority = 3
  period_us = 20000
  callbacks = [{ cpu_us = 1000, accelerator_us = [2000] }]

A chain may also have deadline_us, executor, core, spins, accelerator and block_us."#)]
pub struct Args {
    /// The chains, as TOML
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn read(file: &Path) -> Result<System> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {file:?}"))?;
    let system: System = text.parse().with_context(|| format!("in {file:?}"))?;
    let mut spellings = BTreeMap::<String, BTreeSet<_>>::new();
    for name in system.chains.iter().filter_map(|chain| chain.executor.as_ref()) {
        let letters = name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        spellings.entry(letters).or_default().insert(name);
    }
    for names in spellings.values().filter(|names| names.len() > 1) {
        output::notice(format_args!(
            "the executors {names:?} count as separate threads; if they are one, spell them alike"
        ));
    }
    Ok(system)
}

/// A whole number if it is one.
fn micros(time: Duration) -> Value {
    match time.as_nanos() as u64 {
        nanos if nanos % 1000 == 0 => json!(nanos / 1000),
        nanos => json!(nanos as f64 / 1e3),
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        let bounds = read(&self.file)?.bounds().with_context(|| format!("in {:?}", self.file))?;
        if self.json {
            let chain = |it: &Bound| {
                json!({
                    "name": it.name,
                    "bound_us": micros(it.bound),
                    "deadline_us": micros(it.deadline),
                    "meets_deadline": it.meets_deadline(),
                })
            };
            output::print_json(&json!({"chains": Vec::from_iter(bounds.iter().map(chain))}))?;
        } else {
            let row = |it: &Bound| {
                let verdict = match it.meets_deadline() {
                    true => "in time".into(),
                    false => format!("misses by at least {} us", micros(it.bound - it.deadline)),
                };
                let [bound, deadline] =
                    [it.bound, it.deadline].map(|it| format!("{} us", micros(it)));
                [it.name.clone(), bound, deadline, verdict]
            };
            let head = ["CHAIN", "BOUND", "DEADLINE", "VERDICT"].map(String::from);
            output::print(output::table([head].into_iter().chain(bounds.iter().map(row))))?;
        }
        let late =
            Vec::from_iter(bounds.iter().filter(|it| !it.meets_deadline()).map(|it| &it.name));
        ensure!(
            late.is_empty(),
            "{late:?} may be late; ask for less time, less often, or change the priorities"
        );
        Ok(())
    }
}
