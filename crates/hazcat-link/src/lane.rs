//! What waits to be sent to one machine, and the thread that sends it. Only that thread ever waits
//! for the network.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use hazcat::{Loan, Untyped};
use zenoh::{
    Session, Wait,
    bytes::ZBytes,
    qos::{CongestionControl, Priority},
};

use crate::{
    network::plain,
    wire::{self, Frame, Head, Lane, PIECE, Packet, Target},
};

/// The flow of all that belongs to no publisher.
pub(crate) const CONTROL: u64 = 0;
/// The most bytes of a message on the small lane. At 100 Mbit/s they take under 3 ms.
const SMALL: usize = 32 << 10;
/// How many of a publisher's messages, and bytes, may wait. They stay in its pool meanwhile.
const WAITING: (usize, usize) = (1024, 16 << 20);
/// How long after it has fallen behind a publisher gets only its newest message sent.
const CONGESTION: Duration = Duration::from_secs(1);

impl Lane {
    pub(crate) fn of(message: &Loan<Untyped>) -> Self {
        if message.len() + message.info().len() <= SMALL { Self::Small } else { Self::Bulk }
    }

    /// How long a publisher's messages may wait before it has fallen behind.
    fn patience(self) -> Duration {
        Duration::from_millis(if self == Self::Small { 1000 } else { 200 })
    }
}

pub(crate) enum Job {
    Frame(Frame),
    Message(Target, Loan<Untyped>),
}

/// One publisher's jobs in their order, each with the time since which it waits.
type Flow = VecDeque<(Instant, Job)>;

/// Flows take turns, so that none starves.
#[derive(Default)]
struct Queue {
    /// `None` until the far machine has said hello.
    epoch: Option<u64>,
    flows: HashMap<u64, Flow>,
    /// The keys of those flows, none of which is empty.
    turns: VecDeque<u64>,
    is_closed: bool,
}

/// One lane to one machine. Its thread ends soon after it is dropped.
pub(crate) struct Outbox {
    lane: Lane,
    shared: Arc<(Mutex<Queue>, Condvar)>,
}

fn lock(queue: &Mutex<Queue>) -> MutexGuard<'_, Queue> {
    queue.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Outbox {
    pub(crate) fn new(session: &Session, key: String, lane: Lane) -> Result<Self> {
        let priority = if lane == Lane::Small { Priority::DataHigh } else { Priority::DataLow };
        // With `Drop`, a slow network would get parts of every large message and the whole of none.
        let publisher = session.declare_publisher(key).congestion_control(CongestionControl::Block);
        let publisher = publisher.priority(priority).express(true).wait().map_err(plain)?;
        let shared = Arc::<(Mutex<Queue>, Condvar)>::default();
        let mut sender = Sender { lane, shared: shared.clone(), numbered: (0, 0) };
        // A packet that is lost shows by its number.
        let send = move || sender.run(|packet| _ = publisher.put(packet).wait());
        thread::Builder::new().name("link-send".into()).spawn(send)?;
        Ok(Self { lane, shared })
    }

    /// Starts the stream anew, unless it has this epoch already. Returns whether what was sent
    /// before is lost.
    pub(crate) fn start(&self, epoch: u64) -> bool {
        let mut queue = lock(&self.shared.0);
        let is_restart = queue.epoch.replace(epoch).is_some_and(|old| old != epoch);
        if is_restart {
            queue.flows.clear();
            queue.turns.clear();
        }
        self.shared.1.notify_one();
        is_restart
    }

    pub(crate) fn push(&self, flow: u64, job: Job) {
        lock(&self.shared.0).push(flow, job);
        self.shared.1.notify_one();
    }

    /// How many jobs wait that belong to no publisher.
    pub(crate) fn backlog(&self) -> usize {
        lock(&self.shared.0).flows.get(&CONTROL).map_or(0, Flow::len)
    }

    pub(crate) fn ping(&self) {
        if lock(&self.shared.0).turns.is_empty() {
            self.push(CONTROL, Job::Frame(Frame::Ping));
        }
    }

    /// Adds a publisher's message. If the lane is behind, it drops that publisher's waiting messages
    /// but for the newest `keep`, and returns how many those were.
    pub(crate) fn offer(
        &self,
        (flow, job): (u64, Job),
        keep: usize,
        behind_until: &mut Option<Instant>,
    ) -> u64 {
        let (longest, now) = (self.lane.patience(), Instant::now());
        let mut queue = lock(&self.shared.0);
        let jobs = queue.push(flow, job);
        let is_message = |job: &Job| matches!(job, Job::Message(..));
        let bytes = |(_, job): &(_, Job)| if let Job::Message(_, it) = job { it.len() } else { 0 };
        let is_late = jobs.len() > WAITING.0
            || (jobs.len() > 2 && jobs.iter().map(bytes).sum::<usize>() > WAITING.1)
            || jobs.front().is_some_and(|it| now - it.0 > longest);
        let mut dropped = 0;
        if is_late || behind_until.is_some_and(|end| now < end) {
            let excess = jobs.iter().filter(|it| is_message(&it.1)).count().saturating_sub(keep);
            jobs.retain(|(_, job)| {
                let is_dropped = dropped < excess && is_message(job);
                dropped += usize::from(is_dropped);
                !is_dropped
            });
        }
        if is_late || (dropped > 0 && self.lane == Lane::Bulk) {
            *behind_until = Some(now + CONGESTION);
        }
        drop(queue);
        self.shared.1.notify_one();
        dropped as u64
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        *lock(&self.shared.0) = Queue { is_closed: true, ..Queue::default() };
        self.shared.1.notify_one();
    }
}

impl Queue {
    fn push(&mut self, flow: u64, job: Job) -> &mut Flow {
        let jobs = self.flows.entry(flow).or_default();
        if jobs.is_empty() {
            self.turns.push_back(flow);
        }
        jobs.push_back((Instant::now(), job));
        jobs
    }

    fn pop(&mut self) -> Option<(u64, Job)> {
        let (epoch, flow) = (self.epoch?, self.turns.pop_front()?);
        let jobs = self.flows.get_mut(&flow)?;
        let (_, job) = jobs.pop_front()?;
        match jobs.is_empty() {
            true => _ = self.flows.remove(&flow),
            false => self.turns.push_back(flow),
        }
        Some((epoch, job))
    }
}

struct Sender {
    lane: Lane,
    shared: Arc<(Mutex<Queue>, Condvar)>,
    /// The epoch of the last frame, and the number of the next.
    numbered: (u64, u64),
}

struct Body(Loan<Untyped>);

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        self.0.data()
    }
}

impl Sender {
    fn run(&mut self, put: impl Fn(ZBytes)) {
        while let Some((epoch, job)) = self.next() {
            let (target, message) = match job {
                Job::Frame(frame) => {
                    put(self.packet(epoch, &frame, Bytes::new()));
                    continue;
                }
                Job::Message(target, message) => (target, message),
            };
            let header = message.header();
            let mut frame = Frame::Message(Head {
                target,
                stamp: header.stamp(),
                frame_id: header.frame_id().into(),
                info: message.info().clone(),
                len: message.len() as u64,
            });
            let mut body = Bytes::from_owner(Body(message));
            loop {
                put(self.packet(epoch, &frame, body.split_to(body.len().min(PIECE))));
                frame = Frame::Piece;
                if body.is_empty() || lock(&self.shared.0).epoch != Some(epoch) {
                    break;
                }
            }
        }
    }

    fn next(&self) -> Option<(u64, Job)> {
        let mut queue = lock(&self.shared.0);
        while !queue.is_closed {
            if let Some(next) = queue.pop() {
                return Some(next);
            }
            queue = self.shared.1.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    fn packet(&mut self, epoch: u64, frame: &Frame, piece: Bytes) -> ZBytes {
        let number = if self.numbered.0 == epoch { self.numbered.1 } else { 0 };
        self.numbered = (epoch, number + u64::from(*frame != Frame::Ping));
        let mut packet = ZBytes::writer();
        packet.append(
            wire::encode(&(Packet::Frame { epoch, lane: self.lane, number }, frame)).into(),
        );
        packet.append(piece.into());
        packet.finish()
    }
}
