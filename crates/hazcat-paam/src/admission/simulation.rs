//! Random chain sets run in simulated time, through the server's own scheduler, against their bounds.
//!
//! Only the highest busy bucket of an accelerator makes progress. A request pays for a preemption
//! and a lower bucket's block before it starts, and for another preemption when it ends.

use std::time::Duration;

use fastrand::Rng;

use super::{Callback, Chain, Costs, Model, System};
use crate::scheduler::{Placement, Scheduler};

const MICRO: Duration = Duration::from_micros(1);

fn random_system(rng: &mut Rng) -> System {
    let mut gpu = Costs::new(rng.usize(1..=5), MICRO * rng.u32(..130), MICRO * rng.u32(..150));
    gpu.block = MICRO * rng.u32(..50);
    let tpu = Costs { name: "tpu".into(), ..Costs::new(1, Duration::ZERO, MICRO * rng.u32(..150)) };
    let mut priorities = Vec::from_iter(0..rng.i64(2..=8));
    rng.shuffle(&mut priorities);
    let chain = |priority: i64| {
        let period = MICRO * rng.u32(5000..100_000);
        let most = period.as_micros() as u32 / rng.u32(8..60);
        let callbacks = Vec::from_iter((0..rng.usize(1..=3)).map(|_| Callback {
            accelerator: (rng.u8(..5) == 0).then(|| "tpu".into()),
            ..Callback::new(
                MICRO * rng.u32(1..most),
                (0..rng.usize(..3)).map(|_| MICRO * rng.u32(1..most)),
            )
        }));
        let executor = rng.u32(..6);
        Chain {
            executor: Some(executor.to_string()),
            core: Some(executor / 2),
            spins: rng.bool(),
            block: MICRO * rng.u32(..200),
            ..Chain::new(priority.to_string(), priority, period, callbacks)
        }
    };
    System { accelerators: vec![gpu, tpu], chains: priorities.into_iter().map(chain).collect() }
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Until its next release.
    Rest,
    /// For its executor, between callbacks.
    Ready,
    Cpu,
    /// For its bucket.
    Queued(usize),
    Accelerator(usize),
}

struct Run {
    step: Step,
    /// Nanoseconds of that step.
    left: u128,
    /// What follows, last first.
    plan: Vec<(Step, u128)>,
    released: u128,
    worst: u128,
}

/// The steps of one instance, last first.
fn plan(system: &System, model: &Model<'_>, c: usize, rng: &mut Rng) -> Vec<(Step, u128)> {
    let (mut plan, mut requests) = (Vec::new(), model.requests[c].iter());
    let mut at_most = |time: Duration| {
        if rng.u8(..4) == 0 { rng.u128(..=time.as_nanos()) } else { time.as_nanos() }
    };
    for callback in &system.chains[c].callbacks {
        plan.extend([(Step::Ready, 0), (Step::Cpu, at_most(callback.cpu))]);
        for (time, request) in callback.requests.iter().zip(&mut requests) {
            let (at, costs) = (request.accelerator, &system.accelerators[request.accelerator]);
            let lower =
                (0..system.chains.len()).filter(|&l| model.buckets[l][at] > model.buckets[c][at]);
            let block = lower.map(|l| system.chains[l].block).fold(costs.block, Ord::max);
            let work = at_most(*time + block + 2 * costs.preemption);
            plan.extend([
                (Step::Cpu, at_most(costs.overhead)),
                (Step::Queued(at), 0),
                (Step::Accelerator(at), work),
            ]);
        }
    }
    plan.reverse();
    plan
}

/// Each chain's worst latency.
fn simulate(system: &System, rng: &mut Rng) -> Vec<Duration> {
    let (model, chains) = (Model::new(system).unwrap(), &system.chains);
    let all = || 0..chains.len();
    let ranks = Vec::from_iter(all().map(|c| model.rank(c)));
    let mut schedulers = [(); 2].map(|()| Scheduler::<usize>::default());
    let start = |_| Run {
        step: Step::Rest,
        left: rng.u128(..3) * rng.u128(..2_000_000),
        plan: vec![],
        released: 0,
        worst: 0,
    };
    let mut runs: Vec<_> = all().map(start).collect();
    let mut now = 0;
    while now < 600_000_000 {
        // Each step that has ended gives way to the next.
        let is_over =
            |run: &Run| run.left == 0 && !matches!(run.step, Step::Ready | Step::Queued(_));
        while let Some(c) = all().find(|&c| is_over(&runs[c])) {
            let run = &mut runs[c];
            match run.step {
                Step::Rest => (run.plan, run.released) = (plan(system, &model, c, rng), now),
                Step::Accelerator(at) => schedulers[at].finish(c as u64),
                _ => {}
            }
            (run.step, run.left) = run.plan.pop().unwrap_or_else(|| {
                run.worst = run.worst.max(now - run.released);
                let next = run.released
                    + chains[c].period.as_nanos()
                    + rng.u128(..2) * rng.u128(..500_000);
                (Step::Rest, next.saturating_sub(now))
            });
            if let Step::Queued(at) = run.step {
                schedulers[at].push(c as u64, c);
            }
        }
        let mut starting = Vec::new();
        for (at, scheduler) in schedulers.iter_mut().enumerate() {
            let placement = |&c: &usize| Placement {
                bucket: model.buckets[c][at],
                priority: Some(chains[c].priority),
            };
            starting.extend(std::iter::from_fn(|| scheduler.start(placement)).map(|(c, _)| c));
        }
        starting.extend(all().filter(|&c| {
            let mut mates =
                all().filter(|&other| other != c && chains[other].executor == chains[c].executor);
            runs[c].step == Step::Ready
                && mates.all(|it| {
                    runs[it].step == Step::Rest
                        || (runs[it].step == Step::Ready && ranks[it] < ranks[c])
                })
        }));
        for c in starting {
            (runs[c].step, runs[c].left) = runs[c].plan.pop().unwrap();
        }

        let wants_core = |c: usize| match runs[c].step {
            Step::Queued(_) | Step::Accelerator(_) => chains[c].spins,
            step => step == Step::Cpu,
        };
        let moving = Vec::from_iter(all().filter(|&c| match runs[c].step {
            Step::Rest => true,
            Step::Cpu => {
                !all().any(|h| {
                    wants_core(h) && chains[h].core == chains[c].core && ranks[h] > ranks[c]
                })
            }
            step @ Step::Accelerator(at) => {
                !all().any(|h| runs[h].step == step && model.buckets[h][at] < model.buckets[c][at])
            }
            Step::Ready | Step::Queued(_) => false,
        }));
        let elapsed = moving.iter().map(|&c| runs[c].left).min().expect("a deadlock");
        moving.iter().for_each(|&c| runs[c].left -= elapsed);
        now += elapsed;
    }
    runs.iter().map(|run| Duration::from_nanos(run.worst as u64)).collect()
}

#[test]
fn no_admitted_chain_exceeds_its_bound_in_a_thousand_random_sets() {
    let (mut admitted, mut refused, mut close) = (0, 0, 0);
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let mut system = random_system(rng);
        // One by one, as a server admits them.
        for chain in std::mem::take(&mut system.chains) {
            system.chains.push(chain);
            if !system.bounds().unwrap().iter().all(|bound| bound.meets_deadline()) {
                system.chains.pop();
                refused += 1;
            }
        }
        for (bound, worst) in system.bounds().unwrap().iter().zip(simulate(&system, rng)) {
            assert!(
                !worst.is_zero() && worst <= bound.bound,
                "seed {seed}: {worst:?} against {bound:?}"
            );
            admitted += 1;
            close += usize::from(worst > bound.bound.mul_f64(0.9));
        }
    }
    // Otherwise the sets would be too light, or the simulation too kind, to prove anything.
    assert!(admitted > 2500 && refused > 300 && close > 300, "{admitted} {refused} {close}");
}
