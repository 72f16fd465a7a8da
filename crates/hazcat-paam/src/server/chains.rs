//! The chains that are admitted, and whether they keep to what they declared.

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use hazcat_core::{Error, Result};

use crate::{
    ChainStatus,
    admission::{Bound, Chain, Model, System},
    lock,
    protocol::Membership,
    scheduler::Placement,
};

/// A chain is demoted to best-effort work at this many overruns.
const OVERRUN_LIMIT: u32 = 3;
/// This many requests in a row without an overrun reset that count.
const GOOD_REQUESTS_TO_RESET: u32 = 100;

pub(super) struct Chains {
    /// The accelerators and their costs. Its list of chains is empty.
    platform: System,
    /// Weak, so that a chain is removed when its last client leaves.
    admitted: Vec<Weak<AdmittedChain>>,
    /// The chains that the server was started with, which are never removed.
    permanent: Vec<Arc<AdmittedChain>>,
}

pub(super) struct AdmittedChain {
    chain: Chain,
    accounting: Mutex<Accounting>,
}

/// A chain's budgets, and what it has used of them.
#[derive(Default)]
struct Accounting {
    /// Its latency bound at the last admission. Chains that have left since can only have lowered
    /// it.
    bound: Duration,
    /// The longest time that any of its requests has run.
    longest: Duration,
    /// By accelerator, and `None` for one that it does not use.
    budgets: Vec<Option<Budget>>,
    requests: u64,
    overruns: u64,
    deadline_misses: u64,
    /// The last release that missed its deadline, so that each is counted once.
    last_missed: Option<Duration>,
    /// The overruns that count towards `OVERRUN_LIMIT`.
    recent_overruns: u32,
    good_in_a_row: u32,
}

/// What the analysis has granted a chain on one accelerator. Times are seconds.
struct Budget {
    bucket: usize,
    longest: f64,
    each_period: f64,
    /// The longest best-effort request that the others' bounds allow for, if none is preempted.
    best_effort: Duration,
    /// A leaky bucket: each request adds its time, and `each_period` drains in every period. Lemma
    /// 1 allows it to reach two periods' worth.
    consumed: f64,
    updated: Duration,
}

impl AdmittedChain {
    /// Where its requests run on an accelerator, or `None` if it is demoted.
    pub(super) fn placement(&self, accelerator: usize) -> Option<Placement> {
        let accounting = lock(&self.accounting);
        let budget = accounting.budgets[accelerator]
            .as_ref()
            .filter(|_| accounting.recent_overruns < OVERRUN_LIMIT)?;
        Some(Placement { bucket: Some(budget.bucket), priority: Some(self.chain.priority) })
    }

    /// Whether it is demoted, and its requests are too long even for best-effort work on an
    /// accelerator that never preempts.
    pub(super) fn is_refused(&self, accelerator: usize) -> bool {
        let Accounting { budgets, recent_overruns, longest, .. } = &*lock(&self.accounting);
        *recent_overruns >= OVERRUN_LIMIT
            && budgets[accelerator].as_ref().is_some_and(|it| *longest > it.best_effort)
    }

    /// Records a request that ended at `now`, after it had `used` the accelerator for that long.
    pub(super) fn record(
        &self,
        accelerator: usize,
        used: Duration,
        released: Duration,
        now: Duration,
    ) {
        let accounting = &mut *lock(&self.accounting);
        accounting.requests += 1;
        accounting.longest = accounting.longest.max(used);
        if now.saturating_sub(released) > self.chain.deadline()
            && accounting.last_missed != Some(released)
        {
            accounting.deadline_misses += 1;
            accounting.last_missed = Some(released);
        }
        let Some(it) = &mut accounting.budgets[accelerator] else { return };
        let periods = now.saturating_sub(it.updated).div_duration_f64(self.chain.period);
        let consumed = (it.consumed - periods * it.each_period).max(0.0) + used.as_secs_f64();
        let has_overrun = used.as_secs_f64() > it.longest || consumed > 2.0 * it.each_period;
        (it.consumed, it.updated) = (consumed.min(2.0 * it.each_period), now);
        accounting.overruns += u64::from(has_overrun);
        if accounting.recent_overruns < OVERRUN_LIMIT {
            accounting.good_in_a_row =
                if has_overrun { 0 } else { accounting.good_in_a_row.saturating_add(1) };
            accounting.recent_overruns = if accounting.good_in_a_row >= GOOD_REQUESTS_TO_RESET {
                0
            } else {
                accounting.recent_overruns + u32::from(has_overrun)
            };
            if accounting.recent_overruns == OVERRUN_LIMIT {
                tracing::warn!(chain = ?self.chain.name, "it keeps overrunning, and is now best-effort");
            }
        }
    }
}

impl Chains {
    pub(super) fn new(mut platform: System) -> Result<Self> {
        platform.bounds()?;
        let permanent = std::mem::take(&mut platform.chains);
        let mut chains = Self { platform, admitted: Vec::new(), permanent: Vec::new() };
        chains.permanent = chains.admit(permanent)?;
        Ok(chains)
    }

    pub(super) fn find_accelerator(&self, name: Option<&str>) -> Result<usize> {
        let known = Vec::from_iter(self.platform.accelerators.iter().map(|it| &*it.name));
        known.iter().position(|known| name.is_none_or(|name| name == *known)).ok_or_else(|| {
            Error::invalid(format!(
                "the server has no accelerator {:?}, only {known:?}",
                name.unwrap_or_default()
            ))
        })
    }

    fn living(&mut self) -> Vec<Arc<AdmittedChain>> {
        self.admitted.retain(|it| it.strong_count() > 0);
        self.admitted.iter().filter_map(Weak::upgrade).collect()
    }

    /// Admits chains only if they, and all that are admitted already, meet their deadlines.
    fn admit(&mut self, new: Vec<Chain>) -> Result<Vec<Arc<AdmittedChain>>> {
        let admitted = |chain| Arc::new(AdmittedChain { chain, accounting: Mutex::default() });
        let new: Vec<_> = new.into_iter().map(admitted).collect();
        let all = [self.living(), new.clone()].concat();
        let chains = all.iter().map(|it| it.chain.clone()).collect();
        let system = System { chains, ..self.platform.clone() };
        let model = Model::new(&system)?;
        let bounds = model.bounds();
        let misses = bounds.iter().filter(|it| !it.meets_deadline()).map(|it| {
            let (name, deadline, excess) = (&it.name, it.deadline, it.bound - it.deadline);
            format!("{name:?} would miss its deadline of {deadline:?} by at least {excess:?}")
        });
        let misses = Vec::from_iter(misses).join(", and ");
        if !misses.is_empty() {
            let names =
                Vec::from_iter(new.iter().map(|it| format!("{:?}", it.chain.name))).join(", ");
            return Err(Error::invalid(format!(
                "cannot admit {names}: {misses}; ask for less time, less often, or change the priorities"
            )));
        }
        // Buckets change only here, so a chain's leaving makes no other's bound worse.
        for (c, chain) in all.iter().enumerate() {
            let (buckets, requests) = (&model.buckets[c], &model.requests[c]);
            let budget = |(at, bucket): (usize, &Option<usize>)| {
                let there = requests.iter().filter(|it| it.accelerator == at);
                let times = there.map(|it| (it.inflated + it.overhead) as f64 / 1e9);
                let (longest, each_period) = (times.clone().fold(0.0, f64::max), times.sum());
                bucket.map(|bucket| Budget {
                    bucket,
                    longest,
                    each_period,
                    best_effort: system.accelerators[at].best_effort,
                    consumed: 0.0,
                    updated: Duration::ZERO,
                })
            };
            let mut accounting = lock(&chain.accounting);
            accounting.budgets = buckets.iter().enumerate().map(budget).collect();
            accounting.bound = bounds[c].bound;
        }
        self.admitted.extend(new.iter().map(Arc::downgrade));
        Ok(new)
    }

    /// Finds or admits the chain of a new client. Returns `None` for a best-effort client.
    pub(super) fn enter(
        &mut self,
        membership: Membership,
        accelerator: usize,
    ) -> Result<Option<Arc<AdmittedChain>>> {
        let (name, declared) = match membership {
            Membership::BestEffort => return Ok(None),
            Membership::Join(name) => (name, None),
            Membership::Declare(chain) => (chain.name.clone(), Some(*chain)),
        };
        let known = self.living().into_iter().find(|it| it.chain.name == name);
        let refuse = |problem: &str| Error::invalid(format!("the chain {name:?} {problem}"));
        let chain = match (known, declared) {
            (None, None) => {
                return Err(refuse("is not admitted; declare it, or list it in the server's file"));
            }
            (None, Some(chain)) => self.admit(vec![chain])?.remove(0),
            (Some(known), Some(chain)) if known.chain != chain => {
                return Err(refuse(
                    "is admitted with other figures; declare the same, or only join it",
                ));
            }
            (Some(known), _) => known,
        };
        let mut accounting = lock(&chain.accounting);
        if accounting.budgets[accelerator].is_none() {
            let name = &self.platform.accelerators[accelerator].name;
            return Err(refuse(&format!(
                "declares no request to {name:?}; name that accelerator in it"
            )));
        }
        // A permanent chain that has no clients forgets its overruns, as a newly declared one has
        // none. The two references are `self.permanent`'s and this one.
        if Arc::strong_count(&chain) == 2 && self.permanent.iter().any(|it| Arc::ptr_eq(it, &chain))
        {
            (accounting.recent_overruns, accounting.longest) = <_>::default();
        }
        drop(accounting);
        Ok(Some(chain))
    }

    pub(super) fn status(&mut self) -> Vec<ChainStatus> {
        let status = |it: &Arc<AdmittedChain>| {
            let Accounting { bound, requests, overruns, deadline_misses, recent_overruns, .. } =
                *lock(&it.accounting);
            let bound = Bound { name: it.chain.name.clone(), bound, deadline: it.chain.deadline() };
            ChainStatus {
                bound,
                requests,
                overruns,
                deadline_misses,
                demoted: recent_overruns >= OVERRUN_LIMIT,
            }
        };
        self.living().iter().map(status).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admission::{Callback, Costs};

    const MS: Duration = Duration::from_millis(1);

    /// Records requests, given as (duration, time since the last) in ms, for a chain of 2 ms in
    /// every 10.
    fn record(requests: impl IntoIterator<Item = (u32, u32)>) -> (u64, u64, bool) {
        let chain = Chain::new("c", 1, 10 * MS, [Callback::new(MS, [2 * MS])]);
        let costs = Costs::new(1, Duration::ZERO, Duration::ZERO);
        let mut chains = Chains::new(System::new(costs, [chain])).unwrap();
        let mut now = Duration::from_secs(1);
        for (used, gap) in requests {
            now += gap * MS;
            chains.permanent[0].record(0, used * MS, now - used * MS, now);
        }
        let status = chains.status().remove(0);
        assert_eq!(chains.permanent[0].placement(0).is_none(), status.demoted);
        (status.overruns, status.deadline_misses, status.demoted)
    }

    #[test]
    fn a_chain_is_demoted_for_requests_that_keep_being_too_long_or_too_many() {
        assert_eq!(record([(2, 10); 500]), (0, 0, false));
        assert_eq!(record([(2, 2), (2, 18)].repeat(50)), (0, 0, false));
        assert_eq!(record([(3, 20), (11, 20)]), (2, 1, false));
        assert_eq!(record([(3, 20); 3]), (3, 0, true));
        assert!(record([(2, 4); 10]).2);
        let seldom = [&[(3, 30)][..], &[(2, 11); 100]].concat().repeat(5);
        assert_eq!(record(seldom), (5, 0, false));
    }
}
