//! The loops that workers run in the host benchmarks, the same for every contender.

mod sleepers;

use anyhow::{Result, bail, ensure};
use hazcat::{Image, Untyped};
use serde::{Deserialize, Serialize};

use self::sleepers::{Receipts, Sleepers};
use crate::env::Env;
use crate::protocol::{Outcome, Round};
use crate::role::{Role, role};
use crate::stats::median;
use crate::transport::{Contender, Form, Receiver, Sender, Topic, Transport};
use crate::transport::{bare::Bare, hazcat::Hazcat, iceoryx::Iceoryx, socket::Socket};
use crate::transport::{hazcat_image::HazcatImage, iceoryx_image::IceoryxImage};
use crate::{os, pattern};

/// The sizes for which typed payloads are compiled in.
pub const SIZES: [usize; 5] = [64, 4 << 10, 64 << 10, 1 << 20, 24 << 20];

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Sends on `topic` and waits for the reply. A sample is half of each round trip.
    Ping {
        replies: Topic,
        loan_ahead: bool,
    },
    Echo {
        replies: Topic,
        loan_ahead: bool,
    },
    /// Sends as fast as it can. The sample is the mean time of a send.
    Produce,
    /// Takes what `Produce` sends, meanwhile. The sample is the mean time between two messages.
    Consume,
    /// Takes what `Produce` sent before: as many of the newest messages as its queue holds.
    Drain,
    /// Sends each message once these processes, which `Listen`, are all asleep. The two samples are
    /// the median time of a send, and the median time until all have read the message.
    Wake {
        subscribers: Vec<i32>,
    },
    /// Takes each message that `Wake` sends. Its whole process stays on its CPU.
    Listen,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    pub contender: Contender,
    pub form: Form,
    pub task: Task,
    pub topic: Topic,
    pub cpu: usize,
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        match SIZES.iter().position(|&bytes| bytes == self.topic.bytes) {
            Some(0) => self.open_sized::<{ SIZES[0] }>(env),
            Some(1) => self.open_sized::<{ SIZES[1] }>(env),
            Some(2) => self.open_sized::<{ SIZES[2] }>(env),
            Some(3) => self.open_sized::<{ SIZES[3] }>(env),
            Some(4) => self.open_sized::<{ SIZES[4] }>(env),
            _ => bail!("there is no typed payload of {} bytes", self.topic.bytes),
        }
    }

    fn open_sized<const N: usize>(self, env: &Env) -> Result<Box<dyn Role>> {
        match (self.contender, self.form) {
            (Contender::Hazcat | Contender::Released, form) => match form {
                Form::Array => self.open_on::<Hazcat<[u8; N]>>(env),
                Form::Slice => self.open_on::<Hazcat<[u8]>>(env),
                Form::Image => self.open_on::<HazcatImage<Image>>(env),
                Form::Untyped => self.open_on::<HazcatImage<Untyped>>(env),
            },
            (Contender::Iceoryx, Form::Array | Form::Slice) => {
                self.open_on::<Iceoryx<[u8; N]>>(env)
            }
            (Contender::Iceoryx, Form::Image | Form::Untyped) => {
                self.open_on::<IceoryxImage<N>>(env)
            }
            (Contender::Socket, Form::Array | Form::Slice) => self.open_on::<Socket>(env),
            (Contender::Bare, Form::Array | Form::Slice) => self.open_on::<Bare>(env),
            (other, _) => bail!("{} carries no image headers", other.name()),
        }
    }

    fn open_on<T: Transport>(self, env: &Env) -> Result<Box<dyn Role>> {
        let Self { topic, cpu, .. } = self;
        let writer = |topic| T::sender(env, topic).map(|port| Numbered::new(port, topic));
        let reader = |topic| T::receiver(env, topic).map(|port| Numbered::new(port, topic));
        Ok(match self.task {
            Task::Ping { ref replies, loan_ahead } => {
                let (mut out, mut back) = (writer(&topic)?, reader(replies)?);
                pinned(cpu, move |round| ping(&mut out, &mut back, loan_ahead, round))
            }
            Task::Echo { ref replies, loan_ahead } => {
                let (mut input, mut out) = (reader(&topic)?, writer(replies)?);
                pinned(cpu, move |round| echo(&mut input, &mut out, loan_ahead, round))
            }
            Task::Produce => {
                let mut out = writer(&topic)?;
                pinned(cpu, move |round| mean_time(round.count, || out.send(round.whole)))
            }
            Task::Consume => {
                let mut input = reader(&topic)?;
                pinned(cpu, move |round| consume(&mut input, round))
            }
            Task::Wake { ref subscribers } => {
                let (mut out, mut sleepers) =
                    (writer(&topic)?, Sleepers::open(env, &topic, subscribers)?);
                pinned(cpu, move |round| wake(&mut out, &mut sleepers, round))
            }
            Task::Listen => {
                let (mut input, mut receipts) = (reader(&topic)?, Receipts::open(env, &topic)?);
                os::confine_process(&[cpu])?;
                pinned(cpu, move |round| listen(&mut input, &mut receipts, round))
            }
            Task::Drain => {
                let (mut input, depth) = (reader(&topic)?, topic.depth as u64);
                pinned(cpu, move |round| {
                    input.next += round.count.saturating_sub(depth);
                    mean_time(round.count.min(depth), || input.receive(round.whole))
                })
            }
        })
    }
}

fn pinned(cpu: usize, mut task: impl FnMut(Round) -> Result<Vec<f64>> + 'static) -> Box<dyn Role> {
    role(move |round| os::pinned(cpu, || task(round)).map(Outcome::of))
}

/// An endpoint that numbers its messages, or checks that they are numbered in order.
struct Numbered<P> {
    port: P,
    bytes: usize,
    next: u64,
}

impl<P> Numbered<P> {
    fn new(port: P, topic: &Topic) -> Self {
        Self { port, bytes: topic.bytes, next: 0 }
    }
}

impl<S: Sender> Numbered<S> {
    #[inline]
    fn send(&mut self, whole: bool) -> Result<()> {
        self.send_after(whole, || Ok(()))
    }

    /// Takes a loan, and writes and publishes it once `wait` has returned.
    #[inline]
    fn send_after(&mut self, whole: bool, wait: impl FnOnce() -> Result<()>) -> Result<()> {
        self.next += 1;
        self.port.send(|bytes| {
            wait()?;
            pattern::write(bytes, self.next, whole);
            Ok(())
        })
    }
}

impl<R: Receiver> Numbered<R> {
    #[inline]
    fn receive(&mut self, whole: bool) -> Result<()> {
        self.next += 1;
        self.port.receive(|bytes| {
            ensure!(bytes.len() == self.bytes, "message {} has the wrong length", self.next);
            pattern::check(bytes, self.next, whole)
        })
    }
}

/// How many messages come before the measured ones, while both sides arrive and warm up.
fn lead_in(round: Round) -> u64 {
    round.count.div_ceil(10)
}

/// Waits for a message, then sends one.
#[inline]
fn answer(
    input: &mut Numbered<impl Receiver>,
    out: &mut Numbered<impl Sender>,
    loan_ahead: bool,
    whole: bool,
) -> Result<()> {
    if loan_ahead {
        return out.send_after(whole, || input.receive(whole));
    }
    input.receive(whole)?;
    out.send(whole)
}

fn ping(
    out: &mut Numbered<impl Sender>,
    back: &mut Numbered<impl Receiver>,
    loan_ahead: bool,
    round: Round,
) -> Result<Vec<f64>> {
    // Not zeros: those would be mapped on first use, inside the timed loop.
    let mut samples = vec![f64::NAN; (lead_in(round) + round.count) as usize];
    out.send(round.whole)?;
    let mut before = os::now();
    for sample in &mut samples {
        answer(back, out, loan_ahead, round.whole)?;
        // The clock is read while the message is on its way, where it delays nothing.
        let after = os::now();
        *sample = (after - before) as f64 / 2.0;
        before = after;
    }
    back.receive(round.whole)?;
    Ok(samples.split_off(lead_in(round) as usize))
}

fn echo(
    input: &mut Numbered<impl Receiver>,
    out: &mut Numbered<impl Sender>,
    loan_ahead: bool,
    round: Round,
) -> Result<Vec<f64>> {
    for _ in 0..=lead_in(round) + round.count {
        answer(input, out, loan_ahead, round.whole)?;
    }
    Ok(Vec::new())
}

fn consume(input: &mut Numbered<impl Receiver>, round: Round) -> Result<Vec<f64>> {
    // The clock starts once the stream flows and any head start in the queue is used up.
    let untimed = round.count / 10;
    (0..untimed).try_for_each(|_| input.receive(round.whole))?;
    mean_time(round.count - untimed, || input.receive(round.whole))
}

fn wake(
    out: &mut Numbered<impl Sender>,
    sleepers: &mut Sleepers,
    round: Round,
) -> Result<Vec<f64>> {
    let mut times = [Vec::new(), Vec::new()];
    sleepers.await_receipts()?;
    for _ in 0..lead_in(round) + round.count {
        sleepers.await_sleep()?;
        let start = os::now();
        out.send(round.whole)?;
        let sent = os::now();
        sleepers.await_receipts()?;
        let read = os::now();
        times[0].push((sent - start) as f64);
        times[1].push((read - start) as f64);
    }
    Ok(times.iter().map(|times| median(&times[lead_in(round) as usize..])).collect())
}

fn listen(
    input: &mut Numbered<impl Receiver>,
    receipts: &mut Receipts,
    round: Round,
) -> Result<Vec<f64>> {
    // This receipt says that the next sleep is the transport's, and not a wait for the driver.
    receipts.send()?;
    for _ in 0..lead_in(round) + round.count {
        input.receive(round.whole)?;
        receipts.send()?;
    }
    Ok(Vec::new())
}

fn mean_time(count: u64, mut step: impl FnMut() -> Result<()>) -> Result<Vec<f64>> {
    let start = os::now();
    (0..count).try_for_each(|_| step())?;
    Ok(vec![(os::now() - start) as f64 / count as f64])
}
