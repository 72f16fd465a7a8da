//! The publishers and subscribers of the storm. Any fault that one of them sees is a panic.

use std::{
    collections::{HashMap, VecDeque},
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use hazcat::{EndpointStatus, Error, Loan, Node, Publisher, Subscriber, conformance::Subject};

use super::ledger::{Column, LIVES, LONGEST, Ledger, body};

const TOPIC: &str = "/storm";
/// A survivor's pool: whole from the start, and more than all victims together can hold of it.
const POOL: usize = 16 << 20;
/// The longest that a step waits, so that its process can answer the driver.
const STEP: Duration = Duration::from_millis(20);
/// The lowest bit of a stamp says that the publisher agreed to wait. The rest is its account.
const LOSSLESS: i64 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Publish,
    PublishLossless,
    /// With a pool so small that it evicts messages, and is often full.
    PublishCramped,
    Sleep,
    Poll,
    ReadLossless,
}

#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub job: Job,
    pub on_device: bool,
    pub survives: bool,
}

pub trait Player {
    /// Does a little work.
    fn step(&mut self);

    /// Carries out an order, and answers it.
    fn obey(&mut self, order: &str) -> String;

    fn status(&self) -> EndpointStatus;
}

impl Part {
    pub fn publishes(self) -> bool {
        matches!(self.job, Job::Publish | Job::PublishLossless | Job::PublishCramped)
    }

    pub fn join<'a, S: Subject>(
        self,
        (subject, node): (&'a S, &Node),
        (ledger, account): (&'a Ledger, u64),
        mut rng: Rng,
    ) -> Box<dyn Player + 'a> {
        if self.publishes() {
            let builder = node.publisher(TOPIC).domain(subject.domain());
            let builder = match self.job {
                Job::PublishLossless => builder.lossless(STEP),
                Job::PublishCramped => builder.pool_limit(LONGEST),
                _ => builder,
            };
            let builder = match self.survives {
                true => builder.pool_limit(POOL).reserve(POOL),
                false => builder.history(rng.usize(..3)),
            };
            let (publisher, resting) = (builder.build().unwrap(), self.survives);
            let sent = 0;
            return Box::new(Talker {
                part: self,
                subject,
                publisher,
                ledger,
                account,
                sent,
                resting,
                rng,
            });
        }
        let mut builder = node.subscriber(TOPIC).domain(subject.domain()).depth(rng.usize(1..=8));
        if self.job == Job::ReadLossless {
            builder = builder.lossless();
        }
        if self.survives {
            builder = builder.pool_limit(POOL).reserve(POOL);
        }
        Box::new(Listener {
            part: self,
            subject,
            subscriber: builder.build().unwrap(),
            ledger,
            held: VecDeque::new(),
            next: HashMap::new(),
            received: 0,
            skipped: 0,
            rng,
        })
    }
}

struct Talker<'a, S: Subject> {
    part: Part,
    subject: &'a S,
    publisher: Publisher<[u8], S::Domain>,
    ledger: &'a Ledger,
    account: u64,
    sent: u64,
    resting: bool,
    rng: Rng,
}

impl<S: Subject> Talker<'_, S> {
    /// Sends one message, unless an error that its part must expect is in the way.
    fn send(&mut self, len: usize) {
        let mut loan = match self.publisher.loan_slice(len) {
            Ok(loan) => loan,
            Err(error) => return self.expect(&error),
        };
        let lossless = if self.part.job == Job::PublishLossless { LOSSLESS } else { 0 };
        loan.header_mut().set_stamp((self.account as i64) << 1 | lossless);
        // Frame ids have a pool of their own, which cannot be reserved.
        if !self.part.survives {
            loan.header_mut().set_frame_id(&self.sent.to_string()).unwrap();
        }
        // With a kernel on each side of the write, a kill is likely to find one running.
        self.subject.stall(Duration::from_micros(self.rng.u64(..300)));
        if (1..=LONGEST).contains(&len) {
            self.subject.write(&mut loan, body(self.account, self.sent, len));
        }
        self.subject.stall(Duration::from_micros(self.rng.u64(..300)));
        self.ledger.set(self.account, Column::Attempted, self.sent + 1);
        match self.publisher.publish(loan) {
            Ok(()) => self.sent += 1,
            Err(failure) => self.expect(failure.error()),
        }
        self.ledger.set(self.account, Column::Attempted, self.sent);
    }

    fn flush(&mut self) {
        self.publisher.flush().unwrap_or_else(|error| self.expect(&error));
        self.ledger.set(self.account, Column::Confirmed, self.sent);
    }

    fn expect(&self, error: &Error) {
        match (self.part.job, error) {
            (Job::PublishCramped, Error::PoolFull { .. }) => {}
            (Job::PublishLossless, Error::Backpressure { .. }) => {}
            _ => panic!("{:?} could not publish: {error}", self.part),
        }
    }
}

impl<S: Subject> Player for Talker<'_, S> {
    fn step(&mut self) {
        if !self.resting {
            for _ in 0..self.rng.usize(1..=4) {
                let most = LONGEST >> self.rng.u32(..=LONGEST.ilog2());
                let len = self.rng.usize(..=most);
                self.send(len);
            }
            self.flush();
        }
        // Some victims hardly pause, so that signals find them in the middle of a call.
        let hurried = !self.part.survives && (self.account / LIVES).is_multiple_of(3);
        thread::sleep(STEP.mul_f64(if hurried { 0.05 } else { 2.0 } * self.rng.f64()));
    }

    fn obey(&mut self, order: &str) -> String {
        match order {
            "go" => self.resting = false,
            "rest" => self.resting = true,
            // A device publisher's pool for downloads cannot be reserved, but this makes it whole.
            "fill" => {
                self.send(POOL);
                self.flush();
            }
            _ => panic!("a publisher cannot {order}"),
        }
        self.sent.to_string()
    }

    fn status(&self) -> EndpointStatus {
        self.publisher.status()
    }
}

/// A loan, with the time to let it go.
type Held<D> = (Loan<[u8], D>, Instant);

struct Listener<'a, S: Subject> {
    part: Part,
    subject: &'a S,
    subscriber: Subscriber<[u8], S::Domain>,
    ledger: &'a Ledger,
    held: VecDeque<Held<S::Domain>>,
    /// For each account, the sequence number after the last that came.
    next: HashMap<u64, u64>,
    received: u64,
    /// The sum of the gaps in sequence numbers.
    skipped: u64,
    rng: Rng,
}

impl<S: Subject> Listener<'_, S> {
    fn check_body(&self, loan: &Loan<[u8], S::Domain>, when: &str) {
        let (header, len) = (loan.header(), loan.len());
        if len != 0 && len != POOL {
            let expected = body(header.stamp() as u64 >> 1, header.sequence(), len);
            let whole = self.subject.read(loan) == expected;
            assert!(whole, "{:?} found {loan:?} torn {when}", self.part);
        }
    }

    fn accept(&mut self, loan: Loan<[u8], S::Domain>) {
        let (part, header) = (self.part, loan.header());
        let (account, sequence) = (header.stamp() as u64 >> 1, header.sequence());
        // A survivor was there before every publisher, so it is owed all from the first.
        let first = if part.survives { 0 } else { sequence };
        let next = self.next.insert(account, sequence + 1).unwrap_or(first);
        assert!(sequence >= next, "{part:?} got {loan:?} after number {}", next - 1);
        let lossless = part.job == Job::ReadLossless && header.stamp() & LOSSLESS != 0;
        assert!(!lossless || sequence == next, "{part:?} got {loan:?} in place of number {next}");
        self.received += 1;
        self.skipped += sequence - next;
        assert!(self.skipped <= self.subscriber.missed(), "{part:?} did not count a loss");
        assert!(header.frame_id().parse().unwrap_or(sequence) == sequence, "{loan:?} is mixed up");
        self.check_body(&loan, "on arrival");
        if self.rng.u8(..8) == 0 && self.held.len() < 4 {
            self.held.push_back((loan, Instant::now() + STEP.mul_f64(5.0 * self.rng.f64())));
        }
    }

    fn last(&self, account: u64) -> u64 {
        self.next.get(&account).copied().unwrap_or(0)
    }

    /// Compares what it received and missed with what was published. The two bounds differ by the
    /// messages that publishers were killed in the middle of.
    fn audit(&self) -> String {
        let (mut least, mut most) = (0, 0);
        for account in 0..self.ledger.accounts() {
            least += self.ledger.get(account, Column::Confirmed).max(self.last(account));
            most += self.ledger.get(account, Column::Attempted);
        }
        let (received, missed) = (self.received, self.subscriber.missed());
        let balanced =
            (least..=most).contains(&(received + missed)) && self.status().missed.unreadable == 0;
        let verdict = if balanced { "balanced" } else { "wrong" };
        let missed = self.status().missed;
        format!("{verdict}: {least} to {most} published, {received} received, {missed:?}")
    }
}

impl<S: Subject> Player for Listener<'_, S> {
    fn step(&mut self) {
        let found = match self.part.job {
            Job::Poll => self.subscriber.try_recv(),
            _ => self.subscriber.recv_timeout(STEP),
        };
        match found.unwrap_or_else(|error| panic!("{:?} could not receive: {error}", self.part)) {
            Some(loan) => self.accept(loan),
            None => thread::sleep(Duration::from_millis(2)),
        }
        while let Some((loan, _)) = self.held.pop_front_if(|(_, end)| *end <= Instant::now()) {
            self.check_body(&loan, "after holding it");
            // The hold must now outlast the loan, until this kernel ends.
            self.subject.stall(Duration::from_micros(self.rng.u64(..300)));
        }
    }

    fn obey(&mut self, order: &str) -> String {
        match order.split_once(' ') {
            // Goes on until the first so many processes have each sent something new.
            Some(("hear", processes)) => {
                let accounts = (0..processes.parse().unwrap()).map(|process: u64| process * LIVES);
                let marks = accounts.map(|at| (at, self.ledger.get(at, Column::Attempted)));
                for (account, mark) in marks.collect::<Vec<_>>() {
                    while self.last(account) <= mark {
                        self.step();
                    }
                }
                "heard".into()
            }
            _ if order == "audit" => self.audit(),
            _ => panic!("a subscriber cannot {order}"),
        }
    }

    fn status(&self) -> EndpointStatus {
        self.subscriber.status()
    }
}
