//! Links that are killed, cut, stopped and slow.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use hazcat::{Loan, Publisher, Subscriber};

use super::{Fleet, LISTEN, connect};
use crate::harness::{assert_has, eventually, next};

/// Publishes each message's number, in so many words, until `stop` is set.
fn count_up(mut out: Publisher<[u64]>, words: usize, period: Duration, stop: &AtomicBool) {
    for number in (0..).take_while(|_| !stop.load(Relaxed)) {
        let mut loan = out.loan_slice(words).unwrap();
        loan.fill(number);
        out.publish(loan).unwrap();
        thread::sleep(period);
    }
}

/// Sets a flag when it is dropped, so that a failed test ends its threads.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// A subscriber, and what it must have counted.
struct Ledger {
    input: Subscriber<[u64]>,
    /// The numbers of the first message and of the last, and how many have come.
    seen: Option<(u64, u64, u64)>,
}

impl Ledger {
    fn note(&mut self, message: &Loan<[u64]>) {
        let number = message[0];
        assert!(
            message.iter().all(|&word| word == number) && message.header().sequence() == number
        );
        let (first, last, count) = self.seen.unwrap_or((number, number, 0));
        assert!(count == 0 || number > last, "{number} has come after {last}");
        assert_eq!(count + self.input.missed(), number - first, "a loss is not counted");
        self.seen = Some((first, number, count + 1));
    }

    /// Takes messages until one has arrived since this was called.
    fn await_fresh(&mut self) {
        let now = hazcat::monotonic_now();
        loop {
            let message = next(&mut self.input);
            self.note(&message);
            if message.header().published() > now {
                return;
            }
        }
    }
}

#[test]
fn a_hundred_kills_and_cuts_leave_no_duplicate_and_no_uncounted_loss() {
    let (fleet, stop) = (Fleet::new(), AtomicBool::new(false));
    let options = [
        LISTEN.into(),
        format!("{LISTEN} {}", connect(1, 0)),
        format!("--insecure {}", connect(2, 1)),
    ];
    let mut links = [0, 1, 2].map(|at| fleet.link(at, &options[at]));
    thread::scope(|threads| {
        let _stop = Stop(&stop);
        // Each topic passes the middle machine. History is sent again after every failure.
        let topics =
            [("/small", 0, 2, 1, 0), ("/latched", 2, 0, 1, 5), ("/large", 0, 2, 1 << 16, 0)];
        let mut ledgers = topics.map(|(name, from, to, words, history)| {
            let input = fleet.nodes[to].subscriber(name).depth(4096).build().unwrap();
            let out = fleet.nodes[from].publisher(name).history(history).build().unwrap();
            let (stop, period) = (&stop, Duration::from_millis(if words > 1 { 25 } else { 5 }));
            threads.spawn(move || count_up(out, words, period, stop));
            Ledger { input, seen: None }
        });
        let mut random = fastrand::Rng::with_seed(7);
        for failure in 0..100 {
            ledgers.iter_mut().for_each(Ledger::await_fresh);
            let (machine, neighbour) = [(0, 1), (1, 0), (1, 2), (2, 1)][random.usize(..4)];
            let cable = |state| {
                fleet.machines.shell(machine, &format!("ip link set to{neighbour} {state}"))
            };
            match failure % 25 {
                // For longer than Zenoh's lease.
                24 if failure > 50 => {
                    cable("down");
                    eventually("it is noticed", || {
                        ledgers.iter().all(|it| it.input.publisher_count() == 0)
                    });
                    cable("up");
                }
                short if short % 2 == 0 => {
                    cable("down");
                    thread::sleep(Duration::from_millis(random.u64(..60)));
                    cable("up");
                }
                _ => {
                    links[machine].kill();
                    links[machine] = fleet.link(machine, &options[machine]);
                }
            }
        }
        ledgers.iter_mut().for_each(Ledger::await_fresh);
        assert!(ledgers.iter().all(|it| it.input.missed() > 0));
        eventually("no mirror is left over", || {
            ledgers.iter().all(|it| it.input.publisher_count() == 1)
        });
    });
}

#[test]
fn a_slow_network_gets_the_newest_frames_and_every_small_message() {
    let (fleet, stop) = (Fleet::new(), AtomicBool::new(false));
    let [near, _far] = fleet.pair("", "");
    let (video, frames) = fleet.topic::<[u64]>("/video", 0, 1);
    let (twist, twists) = fleet.topic::<[u64]>("/twist", 0, 1);
    let [mut frames, mut twists] = [frames, twists].map(|input| Ledger { input, seen: None });
    fleet.machines.limit(0, 1, "40mbit");
    thread::scope(|threads| {
        let _stop = Stop(&stop);
        // Ten times what the network takes.
        threads.spawn(|| count_up(video, 1 << 17, Duration::from_millis(20), &stop));
        threads.spawn(|| count_up(twist, 6, Duration::from_millis(10), &stop));
        while frames.input.missed() < 50 {
            frames.await_fresh();
            twists.await_fresh();
        }
        assert_eq!(twists.input.missed(), 0);
        let sockets = fleet.machines.shell(0, "ss -Htin state established");
        let sent = sockets
            .split_whitespace()
            .filter_map(|it| it.strip_prefix("bytes_sent:")?.parse().ok());
        assert_eq!(
            sent.filter(|&bytes: &u64| bytes > 5000).count(),
            2,
            "each has its own connection"
        );
        eventually("it says so", || near.so_far().err.contains("/video: "));
        assert_has(&near.so_far().err, "were skipped, since the network is too slow");
    });
}

#[test]
fn a_stopped_machine_holds_up_no_publisher_and_no_other_machine() {
    let fleet = Fleet::new();
    let ([_near, far], _third) =
        (fleet.pair("", ""), fleet.link(2, &format!("--insecure {}", connect(2, 0))));
    let _stalled = fleet.nodes[1].subscriber::<[u8]>("/frames").build().unwrap();
    let mut input = fleet.nodes[2].subscriber::<[u8]>("/frames").build().unwrap();
    let out = fleet.nodes[0].publisher::<[u8]>("/frames").pool_limit(256 << 20);
    let mut out = out.lossless(Duration::ZERO).build().unwrap();
    eventually("both want it", || out.subscriber_count() == 2);
    far.stop();
    for shade in 0..100 {
        out.send(&vec![shade; 4 << 20]).unwrap();
        assert_eq!(next(&mut input)[0], shade);
    }
}
