//! The life of one process of the storm, as it is lived and as it looks from outside.

use std::{
    collections::BTreeMap,
    env, fs, panic, process,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use hazcat::{Host, conformance::Subject};

use super::{
    Weather,
    ledger::{LIVES, Ledger, Stage},
    parts::{Job, Part},
};
use crate::harness::{Child, Line, Role, World};

const IDENTITY: &str = "HAZCAT_STORM_PROCESS";

/// The first processes are never signalled. Publishers that wait for nobody come first, then those
/// that a stopped lossless subscriber may hold up.
pub const SURVIVORS: [(Job, bool); 8] = [
    (Job::Publish, false),
    (Job::Publish, true),
    (Job::PublishLossless, false),
    (Job::PublishLossless, true),
    (Job::Sleep, false),
    (Job::Poll, true),
    (Job::ReadLossless, false),
    (Job::ReadLossless, true),
];

/// The seed and a process's number settle all that it does.
#[derive(Clone, Copy)]
pub struct Identity {
    pub seed: u64,
    pub number: u64,
}

impl Identity {
    fn cast(self) -> (Part, Rng) {
        let mut rng = Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ self.number).fork();
        let survivor = SURVIVORS.get(self.number as usize).copied();
        let (job, on_device) = survivor.unwrap_or_else(|| {
            use Job::*;
            let jobs = [Publish, PublishLossless, PublishCramped, Sleep, Poll, ReadLossless];
            (jobs[rng.usize(..jobs.len())], rng.bool())
        });
        (Part { job, on_device, survives: survivor.is_some() }, rng)
    }

    pub fn part(self) -> Part {
        self.cast().0
    }

    pub fn spawn(self, role: &Role) -> Child {
        role.spawn_with(|command| {
            _ = command.env(IDENTITY, format!("{} {}", self.seed, self.number))
        })
    }
}

pub fn live<D: Weather>(world: &World, line: &mut Line) {
    // A panic on any thread, Hazcat's own included, ends the process, which the driver notices.
    panic::set_hook(Box::new(|info| {
        eprintln!("{info}");
        process::abort();
    }));
    let identity = env::var(IDENTITY).unwrap();
    let (seed, number) = identity.split_once(' ').unwrap();
    let identity = Identity { seed: seed.parse().unwrap(), number: number.parse().unwrap() };
    if identity.part().on_device {
        let device = D::open();
        live_in(&device, || device.free_memory(), identity, world, line);
    } else {
        live_in(&Host, || 0, identity, world, line);
    }
}

fn live_in<S: Subject>(
    subject: &S,
    free_memory: impl Fn() -> usize,
    identity: Identity,
    world: &World,
    line: &mut Line,
) {
    let (ledger, number) = (Ledger::beside(world.directory()), identity.number);
    let (part, mut rng) = identity.cast();
    // A victim leaves and joins again now and then, so that signals find it doing that too.
    for life in 0..LIVES {
        ledger.set_stage(number, Stage::Joining);
        let node = world.node(&format!("process_{number}"));
        let mut player = part.join((subject, &node), (&ledger, number * LIVES + life), rng.fork());
        ledger.set_stage(number, Stage::Working);
        if part.survives {
            let ((order, orders), (answer, answers)) = (mpsc::channel(), mpsc::channel::<String>());
            thread::scope(|scope| {
                scope.spawn(move || {
                    while order.send(line.hear()).is_ok() {
                        line.say(answers.recv().unwrap());
                    }
                });
                loop {
                    player.step();
                    let Ok(order) = orders.try_recv() else { continue };
                    let words = match &*order {
                        "used" => player.status().pool_used.to_string(),
                        "uploads" => player.status().copies.uploads.to_string(),
                        "free" => free_memory().to_string(),
                        order => player.obey(order),
                    };
                    answer.send(words).unwrap();
                }
            });
            return;
        }
        let end = Instant::now() + Duration::from_millis(rng.u64(..1000));
        while Instant::now() < end || life + 1 == LIVES {
            player.step();
        }
        ledger.set_stage(number, Stage::Leaving);
    }
}

/// How many a process has of each kind of descriptor and shared mapping, and of threads.
pub fn resources(child: &Child) -> BTreeMap<String, usize> {
    let path = |name| format!("/proc/{}/{name}", child.id());
    let mut found = vec!["threads".into(); fs::read_dir(path("task")).unwrap().count()];
    for entry in fs::read_dir(path("fd")).unwrap().flatten() {
        let target = fs::read_link(entry.path()).unwrap_or_default().display().to_string();
        found.push(format!("descriptors of {}", target.split(":[").next().unwrap()));
    }
    let maps = fs::read_to_string(path("maps")).unwrap();
    let memfds = maps.lines().filter_map(|mapping| mapping.split_once("/memfd:"));
    found.extend(memfds.map(|(_, name)| format!("mappings of {name}")));
    let mut counts = BTreeMap::new();
    found.into_iter().for_each(|kind| *counts.entry(kind).or_default() += 1);
    counts
}
