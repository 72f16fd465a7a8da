//! Runs every scenario both ways round and in each of its pairs of domains, and reports failures.

use std::{path::Path, process::ExitCode, sync::Mutex, thread, time::Instant};

use crate::{
    memory::DomainName,
    peer::Side,
    scenarios::{self, Scenario},
};

/// How many cases run at once. The long ones mostly sleep, and all of those fit.
const WORKERS: usize = 20;

struct Case<'a> {
    name: String,
    scenario: &'a Scenario,
    sides: [(&'a Path, DomainName); 2],
}

impl Case<'_> {
    /// Runs on a thread that is named after the case, so that a panic's message names it.
    fn passes(&self) -> bool {
        let run = || {
            let temporary = tempfile::tempdir().unwrap();
            let directory = &temporary.path().join("hazcat");
            let [a, b] = self.sides.map(|(program, domain)| Side { program, domain, directory });
            (self.scenario.run)(a, b);
        };
        thread::scope(|scope| {
            let thread = thread::Builder::new().name(self.name.clone());
            thread.spawn_scoped(scope, run).unwrap().join().is_ok()
        })
    }
}

/// Runs the cases whose names contain `filter`.
pub fn run(released: &str, current: &str, filter: &str) -> ExitCode {
    let (released, current) = (("released", Path::new(released)), ("current", Path::new(current)));
    let mut cases = Vec::new();
    for scenario in scenarios::ALL {
        for (a, b) in [(released, current), (current, released)] {
            for &(in_a, in_b) in scenario.domains {
                let name = format!("{}/{}-{in_a:?}/{}-{in_b:?}", scenario.name, a.0, b.0);
                cases.push(Case { name, scenario, sides: [(a.1, in_a), (b.1, in_b)] });
            }
        }
    }
    cases.retain(|case| case.name.contains(filter));
    if cases.is_empty() {
        let names = Vec::from_iter(scenarios::ALL.iter().map(|scenario| scenario.name));
        eprintln!("no case has {filter:?} in its name; the scenarios are {}", names.join(", "));
        return ExitCode::from(2);
    }

    let (start, queue, failed) = (Instant::now(), Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| {
                while let Some(case) = next() {
                    if !case.passes() {
                        failed.lock().unwrap().push(&case.name);
                    }
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    for name in &failed {
        println!("FAILED {name}");
    }
    let (passed, elapsed) = (cases.len() - failed.len(), start.elapsed());
    println!("compatibility: {passed} of {} cases passed in {elapsed:.1?}", cases.len());
    if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
