//! One node of a topology: a single thread that sleeps until a timer or a message is due.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::file::{HEADER, Stream};
use crate::env::Env;
use crate::protocol::{Outcome, Round};
use crate::role::Role;
use crate::transport::{Contender, Handler, Multiplex, Sender, Topic, Wait};
use crate::transport::{hazcat::Hazcat, iceoryx::Iceoryx};
use crate::{os, pattern};

/// ros2-performance's default.
const DEPTH: usize = 10;
const MILLISECOND: u64 = 1_000_000;
/// From the driver's command to the first timer, so that every node is listening by then.
const LEAD: u64 = 20 * MILLISECOND;

#[derive(Serialize, Deserialize)]
pub struct Part {
    pub contender: Contender,
    pub index: usize,
    pub streams: Vec<Stream>,
    /// Seeds the timers' phases.
    pub seed: u64,
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        match self.contender {
            Contender::Hazcat | Contender::Released => self.open_on::<Hazcat<[u8]>>(env),
            Contender::Iceoryx => self.open_on::<Iceoryx<[u8]>>(env),
            other => bail!("{} cannot wait on several topics", other.name()),
        }
    }

    fn open_on<T: Multiplex>(self, env: &Env) -> Result<Box<dyn Role>> {
        let mut node = Node::<T> { outputs: vec![], inputs: vec![], receivers: vec![] };
        let mut rng = fastrand::Rng::with_seed(self.seed);
        for (number, stream) in self.streams.iter().enumerate() {
            let topic = Topic::new(format!("topic{number}"), stream.bytes, Wait::Sleep);
            let topic = Topic { subscribers: stream.to.len(), depth: DEPTH, ..topic };
            let period = stream.period.as_nanos() as u64;
            let phase = rng.u64(..period.min(10 * MILLISECOND));
            let progress = Progress { bytes: stream.bytes, period, phase, next: 0, end: 0, due: 0 };
            if stream.from == self.index {
                node.outputs.push((progress, T::sender(env, &topic)?));
            }
            if stream.to.contains(&self.index) {
                node.inputs.push(progress);
                node.receivers.push(T::receiver(env, &topic)?);
            }
        }
        Ok(Box::new(node))
    }
}

/// How far one end of a stream has come. Times are in nanoseconds.
#[derive(Clone, Copy)]
struct Progress {
    bytes: usize,
    period: u64,
    phase: u64,
    /// The number of the next message, of the first that is beyond this round, and when the next
    /// is to be sent.
    next: u64,
    end: u64,
    due: u64,
}

impl Progress {
    fn begin(&mut self, round: Round) {
        self.end = self.next + (round.count * MILLISECOND).div_ceil(self.period);
        self.due = round.start + LEAD + self.phase;
    }

    fn is_open(&self) -> bool {
        self.next < self.end
    }
}

struct Node<T: Multiplex> {
    outputs: Vec<(Progress, T::Sender)>,
    inputs: Vec<Progress>,
    receivers: Vec<T::Receiver>,
}

impl<T: Multiplex> Role for Node<T> {
    fn run(&mut self, round: Round) -> Result<Outcome> {
        let outputs = self.outputs.iter_mut().map(|(progress, _)| progress);
        outputs.chain(&mut self.inputs).for_each(|progress| progress.begin(round));
        let (outputs, inputs) = (&mut self.outputs[..], &mut self.inputs[..]);
        let mut turn = Turn { outputs, inputs, whole: round.whole, outcome: Outcome::default() };
        let cpu = os::process_cpu();
        if self.receivers.is_empty() {
            while let Some(pause) = turn.tick()? {
                std::thread::sleep(pause);
            }
        } else {
            T::listen(&mut self.receivers, &mut turn)?;
        }
        turn.outcome.cpu = (os::process_cpu() - cpu) as f64 / (round.count * MILLISECOND) as f64;
        Ok(turn.outcome)
    }
}

struct Turn<'a, S> {
    outputs: &'a mut [(Progress, S)],
    inputs: &'a mut [Progress],
    whole: bool,
    outcome: Outcome,
}

impl<S: Sender> Handler for Turn<'_, S> {
    fn tick(&mut self) -> Result<Option<Duration>> {
        let now = os::now();
        for (progress, sender) in self.outputs.iter_mut() {
            if progress.is_open() && progress.due <= now {
                // Stamped before the loan, so that all of the transport's work counts.
                let stamp = os::now();
                sender.send(|bytes| {
                    bytes[..8].copy_from_slice(&stamp.to_ne_bytes());
                    bytes[8..HEADER].copy_from_slice(&progress.next.to_ne_bytes());
                    pattern::write(&mut bytes[HEADER..], progress.next, self.whole);
                    Ok(())
                })?;
                progress.next += 1;
                progress.due += progress.period;
            }
        }
        let timers = self.outputs.iter().filter(|(progress, _)| progress.is_open());
        Ok(match timers.map(|(progress, _)| progress.due).min() {
            // iceoryx2 waits in whole milliseconds, so both are asked to: they then wake alike.
            Some(due) => {
                Some(Duration::from_millis(due.saturating_sub(os::now()).div_ceil(MILLISECOND)))
            }
            // A full queue gives up its oldest message, so each stream's last one does arrive.
            None => self.inputs.iter().any(Progress::is_open).then_some(Duration::from_secs(1)),
        })
    }

    fn message(&mut self, receiver: usize, bytes: &[u8]) -> Result<()> {
        let now = os::now();
        let (progress, tally) = (&mut self.inputs[receiver], &mut self.outcome.tally);
        ensure!(bytes.len() == progress.bytes, "a message has the wrong length");
        let [stamp, number] = [0, 1].map(|word| u64::from_ne_bytes(bytes.as_chunks().0[word]));
        pattern::check(&bytes[HEADER..], number, self.whole)?;
        tally.lost += number.checked_sub(progress.next).context("a message came out of order")?;
        progress.next = number + 1;

        let latency = now.checked_sub(stamp).context("a message's stamp is damaged")?;
        self.outcome.samples.push(latency as f64);
        // ros2-performance's default limits.
        if latency > progress.period.min(50 * MILLISECOND) {
            tally.too_late += 1;
        } else if latency > (progress.period / 5).min(5 * MILLISECOND) {
            tally.late += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transport::bare::Bare;

    #[test]
    fn gaps_count_as_lost_and_old_stamps_as_late() {
        let period = 1000 * MILLISECOND;
        let inputs = &mut [Progress { bytes: HEADER, period, phase: 0, next: 0, end: 9, due: 0 }];
        let mut turn =
            Turn::<Bare> { outputs: &mut [], inputs, whole: true, outcome: Outcome::default() };
        let old = |number: u64| {
            [(os::now() - 60 * MILLISECOND).to_ne_bytes(), number.to_ne_bytes()].concat()
        };
        turn.message(0, &old(0)).unwrap();
        turn.message(0, &old(4)).unwrap();
        assert_eq!((turn.outcome.tally.lost, turn.outcome.tally.too_late), (3, 2));
        assert!(turn.message(0, &old(4)).is_err());
        assert!(turn.tick().unwrap().is_some());
        turn.message(0, &old(8)).unwrap();
        assert!(turn.tick().unwrap().is_none());
    }
}
