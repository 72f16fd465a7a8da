//! PAAM's two schedulability experiments, by the admission analysis alone.

use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use hazcat::paam::admission::{Bound, Callback, Chain};

use super::up_to;
use crate::executor::server::Assumed;
use crate::report::{Case, Chart, Report, Table};

/// The most that one chain uses of its period, on the CPU and the accelerator together.
const UTILISATIONS: [f64; 5] = [0.05, 0.1, 0.2, 0.4, 0.8];
const CALLBACKS: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Batches of chain sets at each point
    #[arg(long, default_value_t = 5, value_parser = up_to::<u64>(1000))]
    rounds: u64,
    /// Chain sets in a batch
    #[arg(long, default_value_t = 200, value_parser = up_to::<u64>(1_000_000))]
    count: u64,
    #[command(flatten)]
    assumed: Assumed,
}

/// `share` is the accelerator's part of each chain's time.
fn chain_set(random: &mut Rng, chains: usize, most: f64, share: f64) -> Vec<Chain> {
    let mut periods = Vec::from_iter((0..chains).map(|_| 0.05 * 10f64.powf(random.f64())));
    periods.sort_by(f64::total_cmp);
    let chain = |(rank, period): (usize, f64)| {
        let time = period * most * random.f64();
        let weights = [(); CALLBACKS].map(|()| 1.0 - random.f64());
        let callbacks = weights.map(|weight| {
            let time = Duration::from_secs_f64(time * weight / weights.iter().sum::<f64>());
            Callback::new(time.mul_f64(1.0 - share), [time.mul_f64(share)])
        });
        Chain::new(rank.to_string(), -(rank as i64), Duration::from_secs_f64(period), callbacks)
    };
    periods.into_iter().enumerate().map(chain).collect()
}

impl Args {
    pub fn run(self) -> Result<Report> {
        let by_chains = (1..=12).map(|chains| self.case(chains.to_string(), chains, 0.5));
        let ratios = [(1, 9), (1, 4), (1, 2), (1, 1), (2, 1), (4, 1), (9, 1)];
        let by_ratio = ratios.into_iter().map(|(theirs, ours)| {
            self.case(format!("{theirs}:{ours}"), 4, f64::from(theirs) / f64::from(theirs + ours))
        });
        let table =
            |id, title, cases| Table::new(id, title, "% admitted", cases).drawn_as(Chart::Shares);
        let tables = vec![
            table(
                "sweeps-chains",
                "Chain sets, by their number of chains",
                by_chains.collect::<Result<_>>()?,
            ),
            table(
                "sweeps-ratio",
                "Sets of four chains, by accelerator to CPU time",
                by_ratio.collect::<Result<_>>()?,
            ),
        ];
        let method = format!(
            "A seeded random set is admitted if every chain's bound is within its period. A chain \
            has a core of its own, and four callbacks of one request each that share its time at \
            random. Periods are log-uniform from 50 to 500 ms, and a shorter one is more urgent. \
            Utilisation, of CPU and accelerator together, is uniform up to each line's limit, and \
            in the first table is split evenly between them. The sweeps are the paper's, but these \
            distributions are not. {}",
            self.assumed.describe()
        );
        Ok(Report::new(None, method, tables))
    }

    fn case(&self, label: String, chains: usize, share: f64) -> Result<Case> {
        let names = UTILISATIONS.map(|most| format!("up to {}% a chain", 100.0 * most));
        let mut figures = Vec::new();
        for (name, most) in names.iter().zip(UTILISATIONS) {
            let batch = |seed| {
                let (mut random, mut admitted) = (Rng::with_seed(seed), 0u32);
                for _ in 0..self.count {
                    let system = self.assumed.system(chain_set(&mut random, chains, most, share));
                    admitted += u32::from(system.bounds()?.iter().all(Bound::meets_deadline));
                }
                Ok(100.0 * f64::from(admitted) / self.count as f64)
            };
            figures.push((&**name, (0..self.rounds).map(batch).collect::<Result<_>>()?, None));
        }
        Ok(Case::new(label, figures))
    }
}
