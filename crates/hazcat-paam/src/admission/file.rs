//! A system as TOML, with its times in microseconds.

use std::{str::FromStr, time::Duration};

use hazcat_core::{Error, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Chain, Costs, LONGEST, System};

/// The top of a file, or without its own tables, an `[[accelerator]]`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    #[serde(default)]
    name: String,
    buckets: usize,
    #[serde(with = "Micros")]
    preemption_us: Duration,
    #[serde(with = "Micros")]
    overhead_us: Duration,
    #[serde(with = "Micros", default)]
    block_us: Duration,
    #[serde(with = "Micros", default)]
    best_effort_us: Duration,
    #[serde(default)]
    accelerator: Vec<Table>,
    #[serde(default)]
    chain: Vec<Chain>,
}

impl FromStr for System {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let top: Table = toml::from_str(text).map_err(Error::invalid)?;
        if top.accelerator.iter().any(|it| it.accelerator.len() + it.chain.len() > 0) {
            return Err(Error::invalid(
                "an accelerator has no tables of its own; write `[[chain]]`",
            ));
        }
        let costs = |it: &Table| Costs {
            name: it.name.clone(),
            block: it.block_us,
            best_effort: it.best_effort_us,
            ..Costs::new(it.buckets, it.preemption_us, it.overhead_us)
        };
        let accelerators = [&top].into_iter().chain(&top.accelerator).map(costs).collect();
        Ok(Self { accelerators, chains: top.chain })
    }
}

/// Times as numbers of microseconds, whole or not.
pub(super) trait Micros: Sized {
    type Numbers: Serialize + de::DeserializeOwned;

    fn to_numbers(&self) -> Self::Numbers;

    fn from_numbers(numbers: Self::Numbers) -> Option<Self>;

    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.to_numbers().serialize(out)
    }

    fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        Self::from_numbers(Deserialize::deserialize(from)?)
            .ok_or_else(|| de::Error::custom("a time must be from 0 to an hour, in microseconds"))
    }
}

impl Micros for Duration {
    type Numbers = f64;

    fn to_numbers(&self) -> f64 {
        self.as_nanos() as f64 / 1e3
    }

    fn from_numbers(micros: f64) -> Option<Self> {
        let is_valid = (0.0..=LONGEST.to_numbers()).contains(&micros);
        is_valid.then(|| Self::from_nanos((micros * 1e3).round() as u64))
    }
}

impl Micros for Option<Duration> {
    type Numbers = Option<f64>;

    fn to_numbers(&self) -> Option<f64> {
        self.as_ref().map(Micros::to_numbers)
    }

    fn from_numbers(micros: Option<f64>) -> Option<Self> {
        micros.map_or(Some(None), |micros| Duration::from_numbers(micros).map(Some))
    }
}

impl Micros for Vec<Duration> {
    type Numbers = Vec<f64>;

    fn to_numbers(&self) -> Vec<f64> {
        self.iter().map(Micros::to_numbers).collect()
    }

    fn from_numbers(micros: Vec<f64>) -> Option<Self> {
        micros.into_iter().map(Duration::from_numbers).collect()
    }
}
