//! The analysis. Times are nanoseconds, wide enough that no valid system can overflow them.

use std::{cmp::Reverse, time::Duration};

use hazcat_core::{Error, Result};

use super::{Bound, Chain, System};

/// A recurrence that has not settled after so many steps is taken never to.
const STEPS: usize = 10_000;

/// A valid system, with what follows from it.
pub(crate) struct Model<'a> {
    system: &'a System,
    /// For each chain, its requests in order.
    pub(crate) requests: Vec<Vec<Request>>,
    /// For each chain and accelerator, its bucket there, if it uses it. The first is the highest.
    pub(crate) buckets: Vec<Vec<Option<usize>>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) callback: usize,
    pub(crate) accelerator: usize,
    /// A*: its own time, two preemptions, and a block of a lower bucket for each kernel.
    pub(crate) inflated: u128,
    /// ε.
    pub(crate) overhead: u128,
}

/// The least fixed point of `step` from `start` up, or its first value past `limit`.
fn settle(start: u128, limit: u128, mut step: impl FnMut(u128) -> u128) -> u128 {
    let mut time = start;
    for _ in 0..STEPS {
        let next = if time > limit { time } else { step(time) };
        if next <= time {
            return time;
        }
        time = next;
    }
    time.max(limit + 1)
}

/// Lemma 1: the most instances of a chain that can have work in a window.
fn instances(chain: &Chain, window: u128) -> u128 {
    window.div_ceil(chain.period.as_nanos()) + 1
}

/// The bucket of the chain with this rank among `chains`: runs as equal as can be, the longer last.
fn bucket(rank: usize, chains: usize, buckets: usize) -> usize {
    let buckets = buckets.min(chains);
    let (run, short) = (chains / buckets, buckets - chains % buckets);
    if rank < short * run { rank / run } else { short + (rank - short * run) / (run + 1) }
}

impl<'a> Model<'a> {
    pub(crate) fn new(system: &'a System) -> Result<Self> {
        system.validate()?;
        let System { accelerators, chains } = system;
        let mut requests = Vec::new();
        for chain in chains {
            let mut own = Vec::new();
            for (callback, it) in chain.callbacks.iter().enumerate() {
                let name = it.accelerator.as_ref().or(chain.accelerator.as_ref());
                let find =
                    |name: &String| accelerators.iter().position(|known| known.name == *name);
                let accelerator = name.map_or(Some(0), find).ok_or_else(|| {
                    let known = Vec::from_iter(accelerators.iter().map(|known| &known.name));
                    let (chain, name) = (&chain.name, name.map_or("", |name| name));
                    Error::invalid(format!(
                        "the chain {chain:?}: there is no accelerator {name:?}, only {known:?}"
                    ))
                })?;
                let costs = &accelerators[accelerator];
                own.extend(it.requests.iter().map(|time| Request {
                    callback,
                    accelerator,
                    inflated: (*time + 2 * costs.preemption).as_nanos(),
                    overhead: costs.overhead.as_nanos(),
                }));
            }
            requests.push(own);
        }

        let mut buckets = vec![vec![None; accelerators.len()]; chains.len()];
        for (at, costs) in accelerators.iter().enumerate() {
            let uses = |c: &usize| requests[*c].iter().any(|request| request.accelerator == at);
            let mut users: Vec<_> = (0..chains.len()).filter(uses).collect();
            users.sort_by_key(|&c| Reverse(chains[c].priority));
            for (rank, &c) in users.iter().enumerate() {
                buckets[c][at] = Some(bucket(rank, users.len(), costs.buckets));
            }
            for &c in &users {
                let lower = users.iter().filter(|&&other| buckets[other][at] > buckets[c][at]);
                let block = lower.map(|&other| chains[other].block).fold(costs.block, Ord::max);
                for request in requests[c].iter_mut().filter(|it| it.accelerator == at) {
                    let kernels = chains[c].callbacks[request.callback].kernels.max(1);
                    request.inflated += u128::from(kernels) * block.as_nanos();
                }
            }
        }
        Ok(Self { system, requests, buckets })
    }

    fn chains(&self) -> impl Iterator<Item = (usize, &'a Chain)> + Clone + use<'a> {
        self.system.chains.iter().enumerate()
    }

    fn inflated(&self, c: usize, at: usize) -> impl Iterator<Item = u128> {
        self.requests[c].iter().filter(move |it| it.accelerator == at).map(|it| it.inflated)
    }

    /// A request's own time, and that of the longest less urgent one that its bucket may be running.
    fn blocked(&self, c: usize, Request { accelerator: at, inflated, .. }: Request) -> u128 {
        let lower = self.chains().filter(|&(other, it)| {
            it.priority < self.system.chains[c].priority
                && self.buckets[other][at] == self.buckets[c][at]
        });
        let best_effort = self.system.accelerators[at].best_effort.as_nanos();
        inflated + lower.flat_map(|(other, _)| self.inflated(other, at)).fold(best_effort, Ord::max)
    }

    /// What more urgent chains can ask of one accelerator in a window.
    fn interference(&self, c: usize, at: usize, window: u128) -> u128 {
        let higher = self.chains().filter(|(_, it)| it.priority > self.system.chains[c].priority);
        higher.map(|(h, it)| instances(it, window) * self.inflated(h, at).sum::<u128>()).sum()
    }

    /// Lemma 2: the longest that one request takes.
    fn handling(&self, c: usize, request: Request, limit: u128) -> u128 {
        let own = self.blocked(c, request);
        settle(own, limit, |time| own + self.interference(c, request.accelerator, time))
    }

    fn share_executor(&self, a: usize, b: usize) -> bool {
        let [ours, theirs] = [a, b].map(|c| &self.system.chains[c].executor);
        a == b || (ours.is_some() && ours == theirs)
    }

    /// On the CPU, a chain ranks by its executor's most urgent chain, and then by itself.
    pub(crate) fn rank(&self, c: usize) -> (i64, i64) {
        let own = self.system.chains[c].priority;
        let mates = self.chains().filter(|&(other, _)| self.share_executor(c, other));
        (mates.map(|(_, it)| it.priority).fold(own, Ord::max), own)
    }

    /// B: the longest callback of a less urgent chain that its executor may be running.
    fn executor_blocking(&self, c: usize, limit: u128) -> u128 {
        let lower = self.chains().filter(|&(other, it)| {
            self.share_executor(c, other) && it.priority < self.system.chains[c].priority
        });
        let callbacks =
            lower.flat_map(|(l, it)| it.callbacks.iter().enumerate().map(move |it| (l, it)));
        let length = callbacks.map(|(l, (index, callback))| {
            let requests = self.requests[l].iter().filter(|it| it.callback == index);
            let waits = requests.map(|&it| self.handling(l, it, limit) + it.overhead);
            callback.cpu.as_nanos() + waits.sum::<u128>()
        });
        length.max().unwrap_or(0)
    }

    pub(crate) fn bounds(&self) -> Vec<Bound> {
        let chains = &self.system.chains;
        let cpu = |c: usize| chains[c].callbacks.iter().map(|it| it.cpu.as_nanos()).sum::<u128>();
        let overhead = |c: usize| self.requests[c].iter().map(|it| it.overhead).sum::<u128>();
        let mut order: Vec<_> = (0..chains.len()).collect();
        order.sort_by_cached_key(|&c| Reverse(self.rank(c)));
        // R and H* of each chain. In this order, all that can keep it from its core come before it.
        let mut found = vec![(0, 0); chains.len()];
        for (done, &c) in order.iter().enumerate() {
            let (limit, requests) = (chains[c].deadline().as_nanos(), &self.requests[c]);
            let by_request: u128 = requests.iter().map(|&it| self.handling(c, it, limit)).sum();
            let blocked: u128 = requests.iter().map(|&it| self.blocked(c, it)).sum();
            let used =
                || (0..self.system.accelerators.len()).filter(|&at| self.buckets[c][at].is_some());
            // Lemma 3, unless the sum of lemma 2 is less.
            let waiting = |window| {
                let by_chain =
                    blocked + used().map(|at| self.interference(c, at, window)).sum::<u128>();
                by_request.min(by_chain) + overhead(c)
            };
            let rivals = order[..done].iter().filter_map(|&h| {
                let is_mate = self.share_executor(c, h);
                let wait = if is_mate || chains[h].spins { found[h].1 } else { overhead(h) };
                let shares_core = chains[c].core.is_some() && chains[h].core == chains[c].core;
                (is_mate || shares_core).then_some((&chains[h], cpu(h).saturating_add(wait)))
            });
            let rivals: Vec<_> = rivals.collect();
            let own = self.executor_blocking(c, limit) + cpu(c);
            let step = |window| {
                let taken =
                    rivals.iter().map(|(it, each)| instances(it, window).saturating_mul(*each));
                taken.fold(own + waiting(window), u128::saturating_add)
            };
            let latency = settle(step(1), limit, step).min(u64::MAX.into());
            found[c] = (latency, waiting(latency.min(limit)));
        }
        let bound = |(c, chain): (usize, &Chain)| Bound {
            name: chain.name.clone(),
            bound: Duration::from_nanos(found[c].0 as u64),
            deadline: chain.deadline(),
        };
        self.chains().map(bound).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXAMPLE: &str = r#"
buckets = 3
preemption_us = 100
overhead_us = 150

[[chain]]
name = "X"
priority = 3
period_us = 20000
callbacks = [{ cpu_us = 1000, accelerator_us = [2000] }]

[[chain]]
name = "Y"
priority = 2
period_us = 50000
callbacks = [{ cpu_us = 1000, accelerator_us = [3000] }, { cpu_us = 1000, accelerator_us = [3000] }]

[[chain]]
name = "Z"
priority = 1
period_us = 100000
callbacks = [{ cpu_us = 2000, accelerator_us = [10000] }]
"#;

    fn bounds(text: &str) -> Result<Vec<u128>> {
        Ok(text.parse::<System>()?.bounds()?.iter().map(|it| it.bound.as_micros()).collect())
    }

    fn with(from: &str, to: &str) -> Result<Vec<u128>> {
        assert!(EXAMPLE.contains(from));
        bounds(&EXAMPLE.replace(from, to))
    }

    #[test]
    fn the_worked_example_comes_out_exactly_however_its_file_was_saved() {
        for text in [EXAMPLE.into(), format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))] {
            assert_eq!(bounds(&text).unwrap(), [3350, 13_100, 31_750]);
        }
        assert_eq!(with("buckets = 3", "buckets = 1").unwrap(), [13_550, 35_700, 31_750]);
        assert_eq!(with("cpu_us = 2000", "cpu_us = 2e3").unwrap()[2], 31_750);
    }

    #[test]
    fn each_optional_key_adds_its_term() {
        let x = |from, to| with(from, to).unwrap()[0];
        assert_eq!(x("buckets = 3", "buckets = 3\nblock_us = 20"), 3370);
        assert_eq!(x("priority = 1", "priority = 1\nblock_us = 50"), 3400);
        assert_eq!(x("priority = 3", "priority = 3\nblock_us = 50"), 3350);
        assert_eq!(x("buckets = 3", "buckets = 3\nbest_effort_us = 700"), 4050);
        // Z's callback is 2000 on the CPU and 29,750 for its request.
        let shared = EXAMPLE.replace("priority = 1", "priority = 1\nexecutor = 'e'");
        let shared = shared.replace("priority = 2", "priority = 2\nexecutor = 'e'");
        assert_eq!(bounds(&shared).unwrap()[1], 31_750 + 2000 + 15_500);
        // Y is preempted by two instances of X: 1000 and its overhead, or all its wait if it spins.
        assert_eq!(with("period_us", "core = 0\nperiod_us").unwrap()[1], 13_100 + 2 * 1150);
        assert_eq!(with("period_us", "core = 0\nspins = true\nperiod_us").unwrap()[1], 19_800);
        let tpu = "accelerator = 'tpu'\n[[accelerator]]\nname = 'tpu'\nbuckets = 1\n\
            preemption_us = 0\noverhead_us = 10";
        assert_eq!(bounds(&format!("{EXAMPLE}{tpu}")).unwrap(), [3350, 13_100, 12_010]);
    }

    #[test]
    fn chains_share_buckets_in_runs_with_the_longer_last() {
        let split =
            |chains, buckets| Vec::from_iter((0..chains).map(|it| bucket(it, chains, buckets)));
        assert_eq!(split(2, 5), [0, 1]);
        assert_eq!(split(6, 5), [0, 1, 2, 3, 4, 4]);
        assert_eq!(split(8, 3), [0, 0, 1, 1, 1, 2, 2, 2]);
    }

    #[test]
    fn an_overload_ends_in_a_miss() {
        for period in ["period_us = 2200", "period_us = 1"] {
            assert!(with("period_us = 20000", period).unwrap()[2] > 100_000);
        }
    }

    #[test]
    fn a_mistake_is_named() {
        let cases = [
            ("priority = 2", "priority = 3", r#""Y": "X" has the priority 3 too"#),
            ("name = \"Y\"", "name = \"X\"", "a name of its own"),
            ("period_us = 50000", "period_ms = 50", "unknown field `period_ms`"),
            ("period_us = 50000", "period_us = 0", "at least 1 µs"),
            ("period_us = 50000", "period_us = -5", "from 0 to an hour"),
            ("period_us = 50000", "period_us = nan", "from 0 to an hour"),
            ("priority = 2", "priority = 2\ndeadline_us = 50001", "at most the period"),
            ("priority = 2", "priority = 2\naccelerator = 'tpu'", r#"no accelerator "tpu""#),
            ("buckets = 3", "buckets = 0", "at least 1"),
            ("overhead_us = 150", "", "missing field `overhead_us`"),
        ];
        for (right, wrong, words) in cases {
            let error = with(right, wrong).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
