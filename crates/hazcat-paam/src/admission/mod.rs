//! Admission control: an upper bound on each chain's latency, from what the chains declare.
//!
//! ```
//! let system: hazcat::paam::admission::System = r#"
//!     buckets = 3
//!     preemption_us = 100
//!     overhead_us = 150
//!
//!     [[chain]]
//!     name = "X"
//!     priority = 3
//!     period_us = 20000
//!     callbacks = [{ cpu_us = 1000, accelerator_us = [2000] }]
//! "#.parse()?;
//! assert_eq!(system.bounds()?[0].bound.as_micros(), 3350);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each field's key in such a file is its name, with `_us` after a time's. The lemmas are PAAM's.
//! The bound that joins them is a reconstruction, and not its authors' own formula:
//! `docs/accelerator-server.md` in the repository gives it, with what it assumes.

mod bound;
mod file;
#[cfg(test)]
mod simulation;

use std::time::Duration;

use hazcat_core::{Error, Result};
use serde::{Deserialize, Serialize};

pub(crate) use self::bound::Model;
use self::file::Micros;

/// The most chains in one system.
pub const CHAINS: usize = 256;
/// The longest time that can be declared.
const LONGEST: Duration = Duration::from_secs(3600);

/// Accelerators, and the chains that share them. It parses from TOML.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct System {
    /// The first is the one that chains use unless they name another. In a file, its keys are at
    /// the top, and each further one is an `[[accelerator]]`.
    pub accelerators: Vec<Costs>,
    /// In a file, each is a `[[chain]]`.
    pub chains: Vec<Chain>,
}

/// What one accelerator and its server cost a request.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Costs {
    /// The name by which chains ask for it.
    pub name: String,
    /// How many levels of priority the chains have. Best-effort work has one more, below them.
    pub buckets: usize,
    /// κ, the cost of one preemption. Zero if it never preempts.
    pub preemption: Duration,
    /// ε, the server's overhead for one request.
    pub overhead: Duration,
    /// The longest thread block of best-effort work, which no priority can interrupt.
    pub block: Duration,
    /// If it never preempts: the longest request of best-effort work.
    pub best_effort: Duration,
}

/// Callbacks that run one after another, once a period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Chain {
    /// No two chains have the same.
    pub name: String,
    /// A larger one is more urgent. No two chains have the same.
    pub priority: i64,
    /// The least time from one release to the next.
    #[serde(rename = "period_us", with = "Micros")]
    pub period: Duration,
    /// At most the period, which is the default.
    #[serde(rename = "deadline_us", with = "Micros", default)]
    pub deadline: Option<Duration>,
    /// Chains that name one executor share a thread, which runs a callback to its end. By default
    /// it has its own.
    pub executor: Option<String>,
    /// Executors on one core preempt each other, by their most urgent chains. By default its
    /// executor has its own.
    pub core: Option<u32>,
    /// Whether it keeps its core while it waits for an accelerator. The default is to sleep.
    #[serde(default)]
    pub spins: bool,
    /// For the callbacks that name none.
    pub accelerator: Option<String>,
    /// The longest thread block of its kernels, which more urgent chains may have to wait for.
    #[serde(rename = "block_us", with = "Micros", default)]
    pub block: Duration,
    /// In order.
    pub callbacks: Vec<Callback>,
}

/// One callback of a chain, at its slowest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Callback {
    /// Its time on the CPU.
    #[serde(rename = "cpu_us", with = "Micros")]
    pub cpu: Duration,
    /// The time of each of its requests, alone on the accelerator. The key is `accelerator_us`.
    #[serde(rename = "accelerator_us", with = "Micros", default)]
    pub requests: Vec<Duration>,
    /// The most kernels in one request. A launch has one, but a registered operation may have more.
    #[serde(default = "one")]
    pub kernels: u32,
    /// Where they run, if not where the chain's do.
    pub accelerator: Option<String>,
}

fn one() -> u32 {
    1
}

/// One chain's worst latency, from its release to the end of its last callback.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bound {
    /// The chain's name.
    pub name: String,
    /// If it is past the deadline, the analysis stopped here, and the latency may be longer still.
    pub bound: Duration,
    /// The chain's deadline.
    pub deadline: Duration,
}

impl Bound {
    /// Whether the chain is always in time.
    pub fn meets_deadline(&self) -> bool {
        self.bound <= self.deadline
    }
}

impl Costs {
    /// An accelerator without a name, and without best-effort work.
    pub fn new(buckets: usize, preemption: Duration, overhead: Duration) -> Self {
        let (block, best_effort) = <_>::default();
        Self { name: String::new(), buckets, preemption, overhead, block, best_effort }
    }
}

impl Chain {
    /// A chain with the defaults for all else.
    pub fn new(
        name: impl Into<String>,
        priority: i64,
        period: Duration,
        callbacks: impl IntoIterator<Item = Callback>,
    ) -> Self {
        let (name, callbacks) = (name.into(), callbacks.into_iter().collect());
        let (deadline, executor, core, spins, accelerator, block) = <_>::default();
        Self {
            name,
            priority,
            period,
            deadline,
            executor,
            core,
            spins,
            accelerator,
            block,
            callbacks,
        }
    }

    pub(crate) fn deadline(&self) -> Duration {
        self.deadline.unwrap_or(self.period)
    }

    fn validate(&self, earlier: &[Self]) -> Result<(), String> {
        let requests = self.callbacks.iter().flat_map(|it| it.requests.iter().chain([&it.cpu]));
        let same_executor = |it: &&Self| self.executor.is_some() && it.executor == self.executor;
        Err(if self.name.is_empty() || earlier.iter().any(|it| it.name == self.name) {
            "give it a name of its own".into()
        } else if let Some(rival) = earlier.iter().find(|it| it.priority == self.priority) {
            format!("{:?} has the priority {} too; give each its own", rival.name, self.priority)
        } else if self.callbacks.iter().any(|it| it.kernels > 1000)
            || self.period < Duration::from_micros(1)
        {
            "its period must be at least 1 µs, and a request have at most 1,000 kernels".into()
        } else if self.deadline().is_zero() || self.deadline() > self.period {
            "its period and deadline must be above zero, and the deadline at most the period".into()
        } else if self.callbacks.is_empty() || requests.clone().count() > 1024 {
            "it must have from 1 to 1,024 callbacks and requests".into()
        } else if requests.chain([&self.period, &self.block]).any(|time| *time > LONGEST) {
            "no time can be over an hour".into()
        } else if let Some(mate) =
            earlier.iter().filter(same_executor).find(|it| it.core != self.core)
        {
            format!("it shares its executor with {:?}, so give it the same `core`", mate.name)
        } else {
            return Ok(());
        })
    }
}

impl Callback {
    /// A callback whose requests are of one kernel each.
    pub fn new(cpu: Duration, requests: impl IntoIterator<Item = Duration>) -> Self {
        Self { cpu, requests: requests.into_iter().collect(), kernels: 1, accelerator: None }
    }
}

impl System {
    /// A system of one accelerator.
    pub fn new(accelerator: Costs, chains: impl IntoIterator<Item = Chain>) -> Self {
        Self { accelerators: vec![accelerator], chains: chains.into_iter().collect() }
    }

    /// Each chain's bound, in the order of the chains.
    ///
    /// # Errors
    ///
    /// If the system is not valid: two chains have one priority, say.
    pub fn bounds(&self) -> Result<Vec<Bound>> {
        Model::new(self).map(|model| model.bounds())
    }

    fn validate(&self) -> Result<()> {
        if self.accelerators.is_empty() || self.chains.len() > CHAINS {
            return Err(Error::invalid("a system has an accelerator, and at most 256 chains"));
        }
        for (index, it) in self.accelerators.iter().enumerate() {
            let times = [it.preemption, it.overhead, it.block, it.best_effort];
            let problem = if it.buckets == 0 {
                "`buckets` must be at least 1"
            } else if times.iter().any(|time| *time > LONGEST) {
                "no time can be over an hour"
            } else if self.accelerators[..index].iter().any(|other| other.name == it.name) {
                "give it a name of its own"
            } else {
                continue;
            };
            let name = if it.name.is_empty() { String::new() } else { format!(" {:?}", it.name) };
            return Err(Error::invalid(format!("the accelerator{name}: {problem}")));
        }
        self.chains.iter().enumerate().try_for_each(|(index, chain)| {
            let checked = chain.validate(&self.chains[..index]);
            checked
                .map_err(|problem| Error::invalid(format!("the chain {:?}: {problem}", chain.name)))
        })
    }
}
