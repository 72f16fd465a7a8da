//! What the processes do. Any list of steps is a valid script, so that any can be shrunk.

use std::fmt;

use proptest::{collection::vec, prelude::*, sample::select};

pub(super) const PROCESSES: usize = 3;
/// The limit of a tight pool, in bytes.
pub(super) const TIGHT: usize = 64 * 1024;

#[derive(Clone, Debug)]
pub(super) struct Script {
    pub(super) reach: [Reach; 2],
    pub(super) steps: Vec<Step>,
}

/// What a device can do with memory other than its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reach {
    CopiesHost,
    CopiesPeer,
    MapsHost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Host,
    Device(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PublisherSpec {
    pub(super) place: Place,
    pub(super) history: u64,
    pub(super) lossless: bool,
    pub(super) tight: bool,
    pub(super) ring_allocator: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SubscriberSpec {
    pub(super) place: Place,
    pub(super) depth: u64,
    pub(super) holds: usize,
    pub(super) lossless: bool,
    pub(super) skips_history: bool,
    pub(super) tight: bool,
    /// It waits for a peer's copy for no time at all. The others wait for ever.
    pub(super) impatient: bool,
    /// Its descriptor is watched.
    pub(super) polled: bool,
}

/// Chooses one of whatever there is when its step comes. With nothing there, the step is skipped.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pick(usize);

impl Pick {
    pub(super) fn index(self, len: usize) -> Option<usize> {
        self.0.checked_rem(len)
    }

    pub(super) fn among<T>(self, items: impl Iterator<Item = T>) -> Option<T> {
        let mut items: Vec<_> = items.collect();
        self.index(items.len()).map(|index| items.swap_remove(index))
    }
}

/// A `stream` is the domain's own if it is 0, and otherwise a foreign one.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Advertise {
        process: usize,
        spec: PublisherSpec,
    },
    Subscribe {
        process: usize,
        spec: SubscriberSpec,
    },
    PublisherLeaves(Pick),
    SubscriberLeaves(Pick),
    /// The process is killed, and started again with nothing.
    Die {
        process: usize,
    },
    Loan {
        publisher: Pick,
        len: usize,
        stream: usize,
    },
    Publish {
        draft: Pick,
    },
    Discard {
        draft: Pick,
    },
    /// Loans and publishes so many times.
    Send {
        publisher: Pick,
        len: usize,
        stream: usize,
        count: usize,
    },
    Take {
        subscriber: Pick,
        keep: bool,
    },
    /// Every subscriber takes once.
    AllTake {
        keep: bool,
    },
    Share {
        loan: Pick,
    },
    Drop {
        loan: Pick,
    },
    /// Queues a kernel that reads a loan on a device, and may drop the loan at once.
    Read {
        loan: Pick,
        stream: usize,
        drop: bool,
    },
    /// One busy stream runs so many jobs.
    Run {
        stream: Pick,
        jobs: usize,
    },
    /// Every stream runs dry.
    Finish,
    /// Has every pool take back all that it can, and compares what is left.
    Audit,
}

impl Script {
    pub(super) fn any() -> impl Strategy<Value = Self> {
        use Reach::*;
        let reach =
            || select(&[CopiesHost, CopiesHost, CopiesHost, CopiesPeer, CopiesPeer, MapsHost]);
        let start = vec(prop_oneof![1 => advertise(), 2 => subscribe()], 0..10);
        ([reach(), reach()], start, vec(step(), 0..250))
            .prop_map(|(reach, start, rest)| Self { reach, steps: [start, rest].concat() })
    }
}

impl fmt::Display for Script {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "devices: {:?}", self.reach)?;
        self.steps.iter().try_for_each(|step| writeln!(out, "  {step:?}"))
    }
}

fn chance(probability: f64) -> impl Strategy<Value = bool> {
    proptest::bool::weighted(probability)
}

fn advertise() -> impl Strategy<Value = Step> {
    let place =
        select(&[Place::Host, Place::Host, Place::Device(0), Place::Device(1), Place::Device(1)]);
    (0..PROCESSES, place, select(&[0, 0, 1, 2, 5, 33]), chance(0.3), chance(0.4), chance(0.5))
        .prop_map(|(process, place, history, lossless, tight, ring_allocator)| Step::Advertise {
            process,
            spec: PublisherSpec { place, history, lossless, tight, ring_allocator },
        })
}

fn subscribe() -> impl Strategy<Value = Step> {
    // Mostly on one device, so that several share its copies.
    let place = select(&[Place::Host, Place::Device(0), Place::Device(0), Place::Device(1)]);
    let sizes = (select(&[1, 1, 2, 3, 8, 40]), select(&[64, 64, 4, 2, 1]));
    let flags = [0.3, 0.2, 0.3, 0.15, 0.5].map(chance);
    (0..PROCESSES, place, sizes, flags).prop_map(|(process, place, (depth, holds), flags)| {
        let [lossless, skips_history, tight, impatient, polled] = flags;
        let spec = SubscriberSpec {
            place,
            depth,
            holds,
            lossless,
            skips_history,
            tight,
            impatient,
            polled,
        };
        Step::Subscribe { process, spec }
    })
}

fn step() -> impl Strategy<Value = Step> {
    let pick = || (0..60usize).prop_map(Pick);
    let stream = || 0..3usize;
    let len =
        || prop_oneof![5 => 8..600usize, 5 => 4000..30_000usize, 2 => 30_000..TIGHT, 1 => Just(0)];
    let count = prop_oneof![14 => 1..4usize, 1 => 4..70usize];
    prop_oneof![
        3 => advertise(),
        6 => subscribe(),
        1 => pick().prop_map(Step::PublisherLeaves),
        2 => pick().prop_map(Step::SubscriberLeaves),
        1 => (0..PROCESSES).prop_map(|process| Step::Die { process }),
        5 => (pick(), len(), stream())
            .prop_map(|(publisher, len, stream)| Step::Loan { publisher, len, stream }),
        4 => pick().prop_map(|draft| Step::Publish { draft }),
        2 => pick().prop_map(|draft| Step::Discard { draft }),
        16 => (pick(), len(), stream(), count)
            .prop_map(|(publisher, len, stream, count)| Step::Send { publisher, len, stream, count }),
        20 => (pick(), chance(0.6)).prop_map(|(subscriber, keep)| Step::Take { subscriber, keep }),
        8 => chance(0.4).prop_map(|keep| Step::AllTake { keep }),
        3 => pick().prop_map(|loan| Step::Share { loan }),
        8 => pick().prop_map(|loan| Step::Drop { loan }),
        5 => (pick(), stream(), chance(0.7))
            .prop_map(|(loan, stream, drop)| Step::Read { loan, stream, drop }),
        16 => (pick(), 1..5usize).prop_map(|(stream, jobs)| Step::Run { stream, jobs }),
        4 => Just(Step::Finish),
        3 => Just(Step::Audit),
    ]
}
