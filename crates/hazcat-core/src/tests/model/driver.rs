//! Plays a script with real endpoints, and tells the model what it sees.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex},
    thread,
};

use tempfile::TempDir;

use super::{
    delivery::{Gauge, Outcome},
    device::{Bytes, Point, Stream},
    ledger::Ledger,
    process::{AnyDraft, AnyLoan, AnyPublisher, AnySubscriber, Either, Process, either},
    script::{PROCESSES, Place, PublisherSpec, Reach, Script, Step, SubscriberSpec},
    state::{Event, Life, Message, Model, frame_id},
};
use crate::{Error, Node, counters::Counters, os::lock, recv::Links};

const MOST_PUBLISHERS: usize = 3;
const MOST_SUBSCRIBERS: usize = 6;

/// Its lists of endpoints go with the model's. What a dead process had is not touched again until
/// the script is over, so no destructor of it runs while peers are watched.
pub(super) struct Driver {
    model: Model,
    drafts: Vec<Draft>,
    loans: Vec<Held>,
    /// The streams that have used a message, for its publisher or for a subscriber.
    used: BTreeMap<(Option<usize>, usize), Vec<Stream>>,
    remains: (Vec<Draft>, Vec<Held>),
    senders: Vec<Sender>,
    receivers: Vec<Receiver>,
    processes: Vec<Process>,
    /// The living process that has each of the script's numbers.
    living: [usize; PROCESSES],
    reach: [Reach; 2],
    directory: TempDir,
}

/// A draft, after its message.
type Draft = (usize, AnyDraft);
/// A loan, after its subscriber and its message.
type Held = (usize, usize, AnyLoan);

struct Sender {
    id: u64,
    handle: Option<AnyPublisher>,
    ledger: Arc<Mutex<Ledger>>,
    counters: Arc<Counters>,
}

struct Receiver {
    id: u64,
    handle: Option<(AnySubscriber, Arc<Links>)>,
}

impl Driver {
    /// Panics if Hazcat departs from the model.
    pub(super) fn play(script: &Script) -> Vec<Event> {
        let (directory, reach) = (tempfile::tempdir().unwrap(), script.reach);
        let mut driver = Self {
            model: Model::new(reach),
            drafts: Vec::new(),
            loans: Vec::new(),
            used: BTreeMap::new(),
            remains: <_>::default(),
            senders: Vec::new(),
            receivers: Vec::new(),
            processes: (0..PROCESSES).map(|n| Process::start(n, directory.path(), reach)).collect(),
            living: std::array::from_fn(|n| n),
            reach,
            directory,
        };
        for &step in &script.steps {
            driver.step(step);
            driver.model.events.push(Event::Step);
        }
        driver.wind_down();
        let events = mem::take(&mut driver.model.events);
        let ledgers: Vec<_> = driver.senders.iter().map(|s| Arc::downgrade(&s.ledger)).collect();
        drop(driver);
        assert!(
            ledgers.iter().all(|ledger| ledger.strong_count() == 0),
            "a pool outlived its users"
        );
        events
    }

    /// `None` if the step found nothing to act on.
    fn step(&mut self, step: Step) -> Option<()> {
        match step {
            Step::Advertise { process, spec } => self.advertise(self.living[process], spec),
            Step::Subscribe { process, spec } => self.subscribe(self.living[process], spec),
            Step::PublisherLeaves(pick) => {
                self.publisher_leaves(pick.among(self.model.present_publishers())?)
            }
            Step::SubscriberLeaves(pick) => {
                self.subscriber_leaves(pick.among(self.model.present_subscribers())?)
            }
            Step::Die { process } => self.die(process),
            Step::Loan { publisher, len, stream } => {
                self.loan(publisher.among(self.model.present_publishers())?, len, stream)?;
            }
            Step::Publish { draft } => self.publish(draft.index(self.drafts.len())?)?,
            Step::Discard { draft } => self.discard(draft.index(self.drafts.len())?),
            Step::Send { publisher, len, stream, count } => {
                let p = publisher.among(self.model.present_publishers())?;
                for _ in 0..count {
                    let draft = self.loan(p, len, stream)?;
                    self.publish(draft)?;
                }
            }
            Step::Take { subscriber, keep } => {
                self.take(subscriber.among(self.model.present_subscribers())?, keep);
            }
            Step::AllTake { keep } => _ = self.all_take(keep),
            Step::Share { loan } => {
                let (s, message, loan) = self.loans[loan.index(self.loans.len())?].clone();
                self.model.holds.get_mut(&(s, message)).unwrap().shares += 1;
                self.loans.push((s, message, loan));
            }
            Step::Drop { loan } => self.drop_loan(loan.index(self.loans.len())?),
            Step::Read { loan, stream, drop } => {
                let index = loan.index(self.loans.len())?;
                let (s, message, Either::Device(ref loan)) = self.loans[index] else { return None };
                let kernel = move |bytes: Bytes| bytes.expect(message, "a kernel");
                let stream = loan.domain().launch(loan.body(), stream, kernel);
                self.used.entry((Some(s), message)).or_default().push(stream);
                drop.then(|| self.drop_loan(index));
            }
            Step::Run { stream, jobs } => {
                let stream = stream.among(self.busy_streams().into_iter())?;
                (0..jobs).for_each(|_| stream.run_one());
                self.settle();
            }
            Step::Finish => _ = self.finish(),
            Step::Audit => self.audit(),
        }
        Some(())
    }

    fn advertise(&mut self, process: usize, spec: PublisherSpec) {
        if self.model.present_publishers().count() == MOST_PUBLISHERS {
            return;
        }
        let ledger = Arc::<Mutex<Ledger>>::default();
        let handle = self.processes[process].advertise(spec, ledger.clone());
        let id = either!(&handle, publisher => publisher.status().id);
        let counters = self.processes[process].node.endpoint(id).counters.clone();
        self.senders.push(Sender { id, handle: Some(handle), ledger, counters });
        self.model.advertise(process, spec);
        self.settle();
    }

    fn subscribe(&mut self, process: usize, spec: SubscriberSpec) {
        if self.model.present_subscribers().count() == MOST_SUBSCRIBERS {
            return;
        }
        let handle = self.processes[process].subscribe(spec);
        let id = either!(&handle, subscriber => subscriber.status().id);
        let links = self.processes[process].node.endpoint(id).links.clone().unwrap();
        // A claim has 12 bits of its maker's random identity. A namesake in the same row costs a
        // wait as long as the patience, which here is endless.
        let has_namesake = self.receivers.iter().any(|other| (other.id ^ id) & 0xfff == 0);
        self.receivers.push(Receiver { id, handle: Some((handle, links)) });
        self.model.subscribe(process, spec);
        self.settle();
        if has_namesake {
            self.subscriber_leaves(self.receivers.len() - 1);
            self.subscribe(process, spec);
        }
    }

    fn publisher_leaves(&mut self, p: usize) {
        // Its drop waits for its device, which nobody else would run.
        let from = &self.model.publishers[p];
        if let Place::Device(device) = from.spec.place {
            let streams = self.processes[from.process].devices[device].streams.clone();
            while streams.iter().any(Stream::is_busy) {
                streams.iter().for_each(Stream::run_one);
                self.settle();
            }
        }
        self.senders[p].handle = None;
        self.model.publishers[p].life = Life::Left;
        self.settle();
    }

    fn subscriber_leaves(&mut self, s: usize) {
        self.receivers[s].handle = None;
        self.model.subscriber_ends(s, Life::Left);
        self.settle();
    }

    fn die(&mut self, number: usize) {
        let process = mem::replace(&mut self.living[number], self.processes.len());
        self.processes[process].node.sever();
        self.processes[process].is_alive = false;
        self.model.die(process);
        let Model { publishers, subscribers, messages, .. } = &self.model;
        let drafts = self
            .drafts
            .extract_if(.., |(m, _)| publishers[messages[*m].publisher].process == process);
        self.remains.0.extend(drafts);
        self.remains
            .1
            .extend(self.loans.extract_if(.., |(s, ..)| subscribers[*s].process == process));
        self.processes.push(Process::start(
            self.processes.len(),
            self.directory.path(),
            self.reach,
        ));
        self.settle();
    }

    /// The index of the new draft, unless the pool is full.
    fn loan(&mut self, p: usize, len: usize, stream: usize) -> Option<usize> {
        let message = self.model.messages.len();
        let Sender { handle, ledger, counters, .. } = &mut self.senders[p];
        let withdrawn = counters.withdrawn.get();
        lock(ledger).next = Some(message);
        let draft = handle.as_mut().unwrap().loan(len);
        lock(ledger).next = None;
        let holders = draft.as_ref().err().map(|error| match error {
            Error::PoolFull { holders, .. } => &holders[..],
            other => panic!("`loan` failed: {other}"),
        });
        self.model.loan((p, len), counters.withdrawn.get() - withdrawn, holders, &lock(ledger));

        let index = draft.ok().map(|mut draft| {
            either!(&mut draft, draft => draft.header_mut())
                .set_frame_id(&frame_id(message))
                .unwrap();
            match &draft {
                Either::Host(draft) => Bytes::of(draft.body()).write(message),
                Either::Device(draft) => {
                    let kernel = move |bytes: Bytes| bytes.write(message);
                    let stream = draft.domain().launch(draft.body(), stream, kernel);
                    self.used.insert((None, message), vec![stream]);
                }
            }
            self.model.messages.push(Message { publisher: p, len, ..Message::default() });
            self.model.publishers[p].drafts.push(message);
            self.drafts.push((message, draft));
            self.drafts.len() - 1
        });
        self.settle();
        index
    }

    /// What is queued now on a device's own stream, and on those that have used a message there.
    fn work(&self, process: usize, place: Place, user: (Option<usize>, usize)) -> Vec<Point> {
        let Place::Device(device) = place else { return Vec::new() };
        let own = &self.processes[process].devices[device].streams[0];
        self.used.get(&user).into_iter().flatten().chain([own]).map(Stream::point).collect()
    }

    fn draft_work(&self, message: usize) -> Vec<Point> {
        let from = &self.model.publishers[self.model.messages[message].publisher];
        self.work(from.process, from.spec.place, (None, message))
    }

    /// `None` if it was refused, or its publisher has left.
    fn publish(&mut self, index: usize) -> Option<()> {
        let message = self.drafts[index].0;
        let work = self.draft_work(message);
        let publisher = self.senders[self.model.messages[message].publisher].handle.as_mut()?;
        let (refused, draft) = publisher.publish(self.drafts.remove(index).1).unzip();
        let was_sent = refused.is_none();
        self.drafts.extend(draft.map(|draft| (message, draft)));
        self.model.publish(message, work, refused);
        self.settle();
        was_sent.then_some(())
    }

    fn discard(&mut self, index: usize) {
        let (message, draft) = self.drafts.remove(index);
        self.model.messages[message].work = Some(self.draft_work(message));
        drop(draft);
        self.settle();
    }

    fn take(&mut self, s: usize, keep: bool) -> Outcome {
        let (subscriber, _) = self.receivers[s].handle.as_mut().unwrap();
        let was_clear = self.model.subscribers[s].spec.polled && !subscriber.is_readable();
        let taken = subscriber.take();
        let missed = either!(subscriber, subscriber => subscriber.missed());
        let outcome = match taken {
            Ok(Some(loan)) => {
                let message = self.identify(&loan);
                self.loans.push((s, message, loan));
                Outcome::Got(message)
            }
            Ok(None) => Outcome::Nothing,
            Err(Error::TooManyHolds { .. }) => Outcome::TooManyHolds,
            Err(Error::PoolFull { .. }) => Outcome::PoolFull,
            Err(other) => panic!("`try_recv` failed: {other}"),
        };
        let copies = self.model.subscribers[s].copies;
        self.model.take(s, outcome, &self.gauges(s), missed);
        self.report_copies(Some(s));
        self.model.check_idle(s, outcome);
        let had_work =
            matches!(outcome, Outcome::Got(_)) || self.model.subscribers[s].copies > copies;
        assert!(!(was_clear && had_work), "subscriber {s} would have slept through {outcome:?}");
        self.settle();
        if !keep && matches!(outcome, Outcome::Got(_)) {
            self.drop_loan(self.loans.len() - 1);
        }
        outcome
    }

    /// Returns whether any had something to do.
    fn all_take(&mut self, keep: bool) -> bool {
        let present: Vec<_> = self.model.present_subscribers().collect();
        present.into_iter().filter(|&s| self.take(s, keep) != Outcome::Nothing).count() > 0
    }

    /// The message that a loan's header names.
    fn identify(&self, loan: &AnyLoan) -> usize {
        let (header, len) = either!(loan, loan => (loan.header(), loan.len()));
        let p = self.senders.iter().position(|sender| sender.id == header.publisher()).unwrap();
        let message = self.model.publishers[p].sent[header.sequence() as usize];
        assert_eq!(
            (header.frame_id(), len),
            (&*frame_id(message), self.model.messages[message].len)
        );
        message
    }

    fn drop_loan(&mut self, index: usize) {
        let (s, message, loan) = self.loans.remove(index);
        let to = &self.model.subscribers[s];
        let work = self.work(to.process, to.spec.place, (Some(s), message));
        drop(loan);
        self.model.drop_share(s, message, work);
        self.settle();
    }

    fn busy_streams(&self) -> Vec<Stream> {
        let streams = self.living.iter().flat_map(|&process| self.processes[process].streams());
        streams.filter(|stream| stream.is_busy()).cloned().collect()
    }

    /// Returns whether there was any work.
    fn finish(&mut self) -> bool {
        let had_work = !self.busy_streams().is_empty();
        while let Some(stream) = self.busy_streams().pop() {
            while stream.is_busy() {
                stream.run_one();
            }
            self.settle();
        }
        had_work
    }

    /// One for each of a subscriber's links, unless it has let go of that link.
    fn gauges(&self, s: usize) -> Vec<Option<Gauge>> {
        let links = self.receivers[s].handle.as_ref().unwrap().1.all();
        let gauge = |sender| {
            let link = links.iter().find(|link| link.offer.link.sender == sender)?;
            let cursor = link.page.cursor();
            let holds_last = link.page.holds().any(|position| position + 1 == cursor);
            Some(Gauge { cursor, head: link.ring.head(), holds_last })
        };
        let links = self.model.subscribers[s].links.iter();
        links.map(|link| gauge(self.senders[link.publisher].id)).collect()
    }

    fn report_copies(&mut self, taker: Option<usize>) {
        for device in self.processes.iter().flat_map(|process| &process.devices) {
            let started = mem::take(&mut *lock(&device.started));
            started.into_iter().for_each(|started| self.model.copy(started, taker));
        }
    }

    /// Lets all that follows from a step happen, and checks what must always hold.
    fn settle(&mut self) {
        loop {
            Node::settle(self.living.iter().map(|&process| &self.processes[process].node));
            let living = self.processes.iter().filter(|process| process.is_alive);
            if living.filter(|process| process.run_fence_jobs()).count() == 0 {
                break;
            }
        }
        self.model.advance();
        self.report_copies(None);
        for p in self.model.present_publishers().collect::<Vec<_>>() {
            let Sender { handle, ledger, counters, .. } = &self.senders[p];
            let linked =
                either!(handle.as_ref().unwrap(), publisher => publisher.subscriber_count());
            assert_eq!(linked, self.model.readers(p).count(), "the subscribers of publisher {p}");
            self.model.check_blocks(p, &lock(ledger), counters.withdrawn.get());
        }
        for s in self.model.present_subscribers().collect::<Vec<_>>() {
            for (link, gauge) in self.gauges(s).into_iter().enumerate() {
                self.model.check_link(s, link, gauge);
            }
        }
        self.model.lapse_offers();
        for (_, message, loan) in &self.loans {
            Bytes::of(either!(loan, loan => loan.body())).expect(*message, "a loan");
        }
    }

    fn audit(&mut self) {
        for p in self.model.present_publishers() {
            let Sender { handle, ledger, .. } = &self.senders[p];
            let status = either!(handle.as_ref().unwrap(), publisher => publisher.status());
            self.model.audit(p, &lock(ledger), &status);
        }
        for s in self.model.present_subscribers() {
            let (status, to) = (self.status(s), &self.model.subscribers[s]);
            let counted = (status.messages, status.missed.total(), status.copies.total());
            assert_eq!(
                counted,
                (to.received, to.missed, to.copies),
                "the counters of subscriber {s}"
            );
        }
        self.settle();
    }

    fn status(&self, s: usize) -> crate::EndpointStatus {
        either!(&self.receivers[s].handle.as_ref().unwrap().0, subscriber => subscriber.status())
    }

    /// Drops every loan and reads every message, after which only history may be left.
    fn wind_down(&mut self) {
        self.audit();
        (0..self.drafts.len()).rev().for_each(|index| self.discard(index));
        (0..self.loans.len()).rev().for_each(|index| self.drop_loan(index));
        // Twice, since a subscriber frees its copies at its first look after the others' last.
        for _ in 0..2 {
            while self.all_take(false) | self.finish() {}
        }
        self.audit();
        for s in self.model.present_subscribers() {
            self.model.check_drained(s);
            let status = self.status(s);
            let left = (status.holds, status.pending_fences, status.pool_used);
            assert_eq!(left, (0, 0, 0), "the holds, fences and bytes of subscriber {s}");
        }
    }
}

impl Drop for Driver {
    /// Ends all device work first, so that no publisher waits for it, even after a failure.
    fn drop(&mut self) {
        self.processes.iter().flat_map(Process::streams).for_each(Stream::abandon);
        let handles = (
            mem::take(&mut self.drafts),
            mem::take(&mut self.loans),
            mem::take(&mut self.remains),
            mem::take(&mut self.receivers),
        );
        let (processes, senders) = (mem::take(&mut self.processes), mem::take(&mut self.senders));
        let clear = move || {
            drop(handles);
            for process in &processes {
                while process.run_fence_jobs() {}
            }
            drop(senders);
        };
        // What has failed once may panic again, or hang, and must not hide the first failure.
        if thread::panicking() { drop(thread::spawn(clear)) } else { clear() }
    }
}
