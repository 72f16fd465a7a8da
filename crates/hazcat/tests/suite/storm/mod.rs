//! The kill storm: any process may die or stop at any instruction, and the others go on.
//!
//! Eight survivors and a changing crowd of victims share one topic, on the host and on a device.
//! The driver kills, stops and continues the victims at random, and starts others in their place.
//!
//! ```sh
//! HAZCAT_STORM_KILLS=10000 HAZCAT_STORM_SEED=7 cargo test -p hazcat storm::sim -- --nocapture
//! ```
//!
//! The seed settles each process's part and choices, but not how the kernel schedules them.

mod ledger;
mod parts;
mod process;

use std::{
    collections::{BTreeMap, VecDeque},
    env, fs,
    os::unix::process::ExitStatusExt,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use hazcat::sim::Sim;
use rustix::process::Signal;

use self::{
    ledger::{Ledger, Stage},
    parts::{Job, Part},
    process::{Identity, SURVIVORS},
};
use crate::{
    devices::{Device, Gpu, on_every_device},
    harness::{Child, Role, TIMEOUT, World},
};

on_every_device!(survivors_come_through_whole);

/// How hard a storm blows on a device.
trait Weather: Device {
    const KILLS: u64;
    /// How many victims there are at once.
    const CROWD: usize;
    /// The longest wait between a victim's reaching its work and a signal, and between two signals.
    const LULL: Duration;
    /// How much device memory the driver may have taken for its own tables by the end.
    const SLACK: usize;

    /// The bytes that no process is using.
    fn free_memory(&self) -> usize;
}

impl Weather for Sim {
    const KILLS: u64 = 300;
    const CROWD: usize = 6;
    const LULL: Duration = Duration::from_millis(150);
    const SLACK: usize = 0;

    /// Its memory is memfds, which are counted among mappings and descriptors.
    fn free_memory(&self) -> usize {
        0
    }
}

impl Weather for Gpu {
    const KILLS: u64 = 200;
    const CROWD: usize = 8;
    const LULL: Duration = Duration::from_millis(500);
    /// Four of the smallest segments, where victims make hundreds.
    const SLACK: usize = 8 << 20;

    fn free_memory(&self) -> usize {
        self.stream().context().bind_to_thread().unwrap();
        hazcat::cuda::cudarc::driver::result::mem_get_info().unwrap().0
    }
}

fn survivors_come_through_whole<D: Weather>() {
    let world = World::new();
    let role = world.role(|line| process::live::<D>(&world, line));
    let setting =
        |name, default| env::var(name).map_or(default, |value| value.parse().expect(name));
    let (kills, seed) = (setting("HAZCAT_STORM_KILLS", D::KILLS), setting("HAZCAT_STORM_SEED", 1));
    let ledger = Ledger::beside(world.directory());

    let mut survivors = Survivors::start(&role, seed);
    survivors.come_to_rest();
    let (before, free_before) = (survivors.resources(), survivors.free_memory());
    survivors.tell_publishers("go");

    let start = Instant::now();
    let mut storm = Storm::new(&role, &ledger, seed, D::LULL);
    let mut longest_wait = Duration::ZERO;
    while storm.kills < kills {
        storm.blow(D::CROWD, kills.min(storm.kills + 20));
        // Meanwhile the stopped stay stopped, so nobody gets by on their being continued.
        longest_wait = longest_wait.max(survivors.all_hear(storm.holds_up_lossless()));
    }
    let figures = storm.end();
    survivors.all_hear(false);
    println!("seed {seed}, {:.1?}: {figures}", start.elapsed());
    println!("every survivor heard from every other within {longest_wait:.1?}");

    for (part, audit) in survivors.come_to_rest() {
        println!("{:?}, {}: {audit}", part.job, if part.on_device { "device" } else { "host" });
    }
    for ((part, child), before) in survivors.0.iter().zip(before) {
        settle(|| match process::resources(child) {
            now if now == before => Ok(()),
            now => Err(format!("{part:?} began with {before:#?} and ends with {now:#?}")),
        });
    }
    let lost = settle(|| match free_before.saturating_sub(survivors.free_memory()) {
        lost if lost <= D::SLACK => Ok(lost),
        lost => Err(format!("the device has {lost} bytes less free than before")),
    });
    println!("survivors' resources are as before; the device has {lost} bytes less free");

    drop(survivors);
    drop(world.node("afterwards"));
    let left: Vec<_> = fs::read_dir(world.directory()).unwrap().collect();
    assert!(left.is_empty(), "the directory still has {left:?}");
}

/// Waits for `check` to pass, and fails with its last complaint.
#[track_caller]
fn settle<T>(mut check: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match check() {
            Ok(found) => return found,
            Err(complaint) => assert!(start.elapsed() < TIMEOUT, "{complaint}"),
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn ask(child: &mut Child, order: &str) -> String {
    child.line.say(order);
    child.line.hear()
}

struct Survivors(Vec<(Part, Child)>);

impl Survivors {
    /// Starts them, and lets them make all that they make only on first use.
    fn start(role: &Role, seed: u64) -> Self {
        let identities = (0..SURVIVORS.len() as u64).map(|number| Identity { seed, number });
        let mut all = Self(identities.map(|who| (who.part(), who.spawn(role))).collect());
        all.0.iter_mut().for_each(|(_, child)| _ = ask(child, "used"));
        for (_, child) in all.0.iter_mut().filter(|(part, _)| part.publishes() && part.on_device) {
            ask(child, "fill");
        }
        all.come_to_rest();
        all.tell_publishers("go");
        all.all_hear(false);
        // So that their pools of copies have grown before the resources are counted.
        for (part, child) in &mut all.0 {
            if part.on_device && part.job == Job::ReadLossless {
                settle(|| match ask(child, "uploads").parse::<u64>().unwrap() {
                    20.. => Ok(()),
                    few => Err(format!("{part:?} made only {few} uploads")),
                });
            }
        }
        all
    }

    fn subscribers(&mut self) -> impl Iterator<Item = &mut (Part, Child)> {
        self.0.iter_mut().filter(|(part, _)| !part.publishes())
    }

    fn tell_publishers(&mut self, order: &str) {
        for (_, child) in self.0.iter_mut().filter(|(part, _)| part.publishes()) {
            ask(child, order);
        }
    }

    /// Waits until each subscriber has a new message from each publisher that is free to send.
    fn all_hear(&mut self, lossless_may_wait: bool) -> Duration {
        let start = Instant::now();
        let is_free = |(part, _): &&(Part, Child)| {
            part.publishes() && !(lossless_may_wait && part.job == Job::PublishLossless)
        };
        let order = format!("hear {}", self.0.iter().take_while(is_free).count());
        self.subscribers().for_each(|(_, child)| child.line.say(&order));
        self.subscribers().for_each(|(_, child)| child.line.expect("heard"));
        start.elapsed()
    }

    /// Stops publishing, and waits until every message is accounted for and every block is free.
    fn come_to_rest(&mut self) -> Vec<(Part, String)> {
        self.tell_publishers("rest");
        for (part, child) in &mut self.0 {
            settle(|| match &*ask(child, "used") {
                "0" => Ok(()),
                used => Err(format!("{used} bytes of the pool of {part:?} never came back")),
            });
        }
        let audit = |(part, child): &mut (Part, Child)| {
            settle(|| match ask(child, "audit") {
                audit if audit.starts_with("balanced") => Ok((*part, audit)),
                audit => Err(format!("the count of {part:?} is {audit}")),
            })
        };
        self.subscribers().map(audit).collect()
    }

    /// What each has, once that no longer changes while every one of them takes another step.
    fn resources(&mut self) -> Vec<BTreeMap<String, usize>> {
        let mut last = Vec::new();
        settle(|| {
            self.0.iter_mut().for_each(|(_, child)| _ = ask(child, "used"));
            let now: Vec<_> = self.0.iter().map(|(_, child)| process::resources(child)).collect();
            let steady = std::mem::replace(&mut last, now) == last;
            steady.then_some(()).ok_or("the survivors' resources keep changing".into())
        });
        last
    }

    fn free_memory(&mut self) -> usize {
        let (_, child) = self.0.iter_mut().find(|(part, _)| part.on_device).unwrap();
        ask(child, "free").parse().unwrap()
    }
}

struct Victim {
    identity: Identity,
    child: Child,
    born: Instant,
    /// The stage from which the wait for its first signal runs, and that wait.
    aim: (Stage, Duration),
    due: Option<Instant>,
    stopped: bool,
}

struct Storm<'a> {
    role: &'a Role<'a>,
    ledger: &'a Ledger,
    next: Identity,
    lull: Duration,
    rng: Rng,
    victims: Vec<Victim>,
    /// Killed, and not yet waited for: a process with a GPU takes long to end.
    dying: VecDeque<Victim>,
    kills: u64,
    stops: u64,
    /// How many were killed at each stage, on the host and on the device.
    deaths: BTreeMap<Stage, [u64; 2]>,
}

impl<'a> Storm<'a> {
    fn new(role: &'a Role, ledger: &'a Ledger, seed: u64, lull: Duration) -> Self {
        Self {
            role,
            ledger,
            next: Identity { seed, number: SURVIVORS.len() as u64 },
            lull,
            rng: Rng::with_seed(seed),
            victims: Vec::new(),
            dying: VecDeque::new(),
            kills: 0,
            stops: 0,
            deaths: BTreeMap::new(),
        }
    }

    /// Sends signals until it has made so many `kills` in all.
    fn blow(&mut self, crowd: usize, kills: u64) {
        while self.kills < kills {
            if self.victims.len() < crowd {
                self.start_victim();
            }
            match (0..self.victims.len()).find(|&index| self.is_due(index)) {
                Some(index) => self.strike(index),
                None => thread::sleep(Duration::from_micros(500)),
            }
            while self.dying.len() > crowd {
                self.bury();
            }
        }
    }

    fn start_victim(&mut self) {
        let (stage, longest) = match self.rng.u8(..10) {
            0 => (Stage::Starting, self.lull / 8),
            1 | 2 => (Stage::Joining, Duration::from_millis(5)),
            _ => (Stage::Working, self.lull),
        };
        let (identity, aim) = (self.next, (stage, longest.mul_f64(self.rng.f64())));
        let (child, born) = (identity.spawn(self.role), Instant::now());
        self.victims.push(Victim { identity, child, born, aim, due: None, stopped: false });
        self.next.number += 1;
    }

    fn is_due(&mut self, index: usize) -> bool {
        let Victim { identity, born, aim: (stage, wait), due, .. } = &mut self.victims[index];
        if due.is_none() {
            assert!(born.elapsed() < TIMEOUT, "{:?} never came to {stage:?}", identity.part());
            *due = (self.ledger.stage(identity.number) >= *stage).then(|| Instant::now() + *wait);
        }
        due.is_some_and(|due| due <= Instant::now())
    }

    fn strike(&mut self, index: usize) {
        let victim = &mut self.victims[index];
        let (signal, longest) = match (victim.stopped, self.rng.u8(..12)) {
            // Some stops outlast a subscriber's patience with a copy, and `build`'s with a link.
            (false, 0) if self.rng.u8(..4) == 0 => (Signal::STOP, Duration::from_secs(2)),
            (false, ..4) => (Signal::STOP, self.lull),
            (true, ..8) => (Signal::CONT, self.lull),
            _ => (Signal::KILL, Duration::ZERO),
        };
        victim.child.signal(signal);
        victim.stopped = signal == Signal::STOP;
        victim.due = Some(Instant::now() + longest.mul_f64(self.rng.f64()));
        self.stops += u64::from(victim.stopped);
        if signal == Signal::KILL {
            self.kills += 1;
            self.dying.push_back(self.victims.swap_remove(index));
        }
    }

    fn bury(&mut self) {
        let Victim { identity, child, .. } = self.dying.pop_front().unwrap();
        let (part, status) = (identity.part(), child.wait());
        assert_eq!(status.signal(), Some(libc::SIGKILL), "{part:?} ended by itself, with {status}");
        let stage = self.ledger.stage(identity.number);
        self.deaths.entry(stage).or_default()[usize::from(part.on_device)] += 1;
    }

    fn holds_up_lossless(&self) -> bool {
        self.victims.iter().any(|it| it.stopped && it.identity.part().job == Job::ReadLossless)
    }

    /// Kills the last victims, and tells what was done.
    fn end(mut self) -> String {
        self.victims.iter().for_each(|victim| victim.child.signal(Signal::KILL));
        self.kills += self.victims.len() as u64;
        self.dying.extend(self.victims.drain(..));
        while !self.dying.is_empty() {
            self.bury();
        }
        let Self { kills, stops, deaths, .. } = self;
        format!("{stops} stops and {kills} kills, by stage on [host, device]: {deaths:?}")
    }
}
