//! The queue protocol, checked against a plain model by random scripts.
//!
//! A [`script`] says what three processes do on one topic. The [`driver`] does it with real nodes,
//! publishers and subscribers, and after each step has the model judge the outcome: [`delivery`]
//! knows who must get what, [`memory`] which blocks must be out, and [`copies`] what may be copied.
//! No work runs on a [`device`] until the script says so, and nodes catch up between steps, so
//! nothing waits for a time, and all that is left to chance is the order in which a new subscriber
//! meets the publishers. Races within a step are for loom to find.
//!
//! The test runs a fixed set of seeds. This tries fresh ones for ten minutes instead:
//!
//! ```text
//! HAZCAT_MODEL_SECONDS=600 cargo test -p hazcat-core --lib model -- --nocapture
//! ```
//!
//! A failure prints its script, shrunk, and the command that replays it.
//! `PROPTEST_MAX_SHRINK_ITERS=0` leaves the script as it is.

mod copies;
mod delivery;
mod device;
mod driver;
mod ledger;
mod memory;
mod process;
mod script;
mod state;

use std::{
    collections::BTreeMap,
    env,
    panic::catch_unwind,
    time::{Duration, Instant},
};

use proptest::{
    strategy::{Strategy, ValueTree},
    test_runner::{Config, RngSeed, TestRunner},
};

use self::{driver::Driver, script::Script, state::Event};

const SEEDS: u64 = 120;
/// How often a replay plays its script, to meet each order of links.
const REPLAYS: usize = 20;

/// How often each kind of event has happened.
type Tally = BTreeMap<Event, u64>;

#[test]
fn the_queue_follows_its_model() {
    let number = |name| {
        let text = env::var(name).ok()?;
        Some(text.parse::<u64>().unwrap_or_else(|_| panic!("{name} must be a whole number")))
    };
    let mut tally = Tally::new();
    if let Some(seed) = number("HAZCAT_MODEL_SEED") {
        (0..REPLAYS).for_each(|_| check(seed, &mut tally));
    } else if let Some(seconds) = number("HAZCAT_MODEL_SECONDS") {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(seconds) {
            check(crate::os::random_id().unwrap(), &mut tally);
        }
    } else {
        (0..SEEDS).for_each(|seed| check(seed, &mut tally));
        for event in Event::ALL {
            assert!(tally.contains_key(&event), "no script led to {event:?}");
        }
    }
    println!("{tally:#?}");
}

fn check(seed: u64, tally: &mut Tally) {
    let config = Config { rng_seed: RngSeed::Fixed(seed), ..Config::default() };
    let mut runner = TestRunner::new(config);
    let script = Script::any().new_tree(&mut runner).unwrap().current();
    match play(&script) {
        Ok(events) => events.into_iter().for_each(|event| *tally.entry(event).or_default() += 1),
        Err(reason) => {
            let replay = format!("HAZCAT_MODEL_SEED={seed} cargo test -p hazcat-core --lib model");
            eprintln!("shrinking the script of: {replay}");
            let (script, reason) = shrink(script, reason, runner.config().max_shrink_iters());
            panic!("{reason}\n{script}replay with: {replay}");
        }
    }
}

fn play(script: &Script) -> Result<Vec<Event>, String> {
    catch_unwind(|| Driver::play(script)).map_err(|panic| match panic.downcast::<String>() {
        Ok(reason) => *reason,
        Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or_default().into(),
    })
}

/// Cuts ever shorter runs of steps out of a failing script. Proptest's own shrinking takes out one
/// at a time from the front, which mostly changes what all later steps pick.
fn shrink(mut script: Script, mut reason: String, mut tries: u32) -> (Script, String) {
    for run in [128, 64, 32, 16, 8, 4, 2, 1, 2, 1, 1] {
        let mut end = script.steps.len();
        while end > 0 && tries > 0 {
            let (start, mut shorter) = (end.saturating_sub(run), script.clone());
            shorter.steps.drain(start..end);
            if let Err(failure) = play(&shorter) {
                (script, reason) = (shorter, failure);
            }
            (end, tries) = (start, tries - 1);
        }
    }
    (script, reason)
}
