//! The model: plain lists of who is there, what was sent and who holds it. Everything is named by
//! its index, and nothing is ever removed from a list of named things.

use std::collections::BTreeMap;

use super::{
    device::Point,
    script::{Place, PublisherSpec, Reach, SubscriberSpec},
};

pub(super) struct Model {
    reach: [Reach; 2],
    pub(super) publishers: Vec<Publisher>,
    pub(super) subscribers: Vec<Subscriber>,
    pub(super) messages: Vec<Message>,
    /// By subscriber and message.
    pub(super) holds: BTreeMap<(usize, usize), Hold>,
    /// The copies that are under way.
    pub(super) flights: Vec<Flight>,
    /// For a message and a device, the subscriber whose copy the others there must use.
    pub(super) offers: BTreeMap<(usize, Place), usize>,
    pub(super) events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Life {
    Present,
    Left,
    Dead,
}

pub(super) struct Publisher {
    pub(super) process: usize,
    pub(super) spec: PublisherSpec,
    pub(super) life: Life,
    /// Its messages, by sequence number.
    pub(super) sent: Vec<usize>,
    /// How many of those are finished, with all before them.
    pub(super) head: u64,
    /// Its loans that were never published, until their work is done.
    pub(super) drafts: Vec<usize>,
    pub(super) evicted: u64,
    /// How many messages its pool of downloads has had no room for, and its head at the last time.
    pub(super) download_losses: (u64, u64),
    pub(super) downloads: u64,
}

pub(super) struct Subscriber {
    pub(super) process: usize,
    pub(super) spec: SubscriberSpec,
    pub(super) life: Life,
    pub(super) links: Vec<Link>,
    /// The message that it has taken, and whose copy it waits for.
    pub(super) awaited: Option<usize>,
    pub(super) received: u64,
    pub(super) missed: u64,
    /// How many of those had reached it.
    pub(super) passed_over: u64,
    pub(super) copies: u64,
}

/// All its numbers are the publisher's sequence numbers.
pub(super) struct Link {
    pub(super) publisher: usize,
    /// Whether it reads the publisher's downloads.
    pub(super) downloaded: bool,
    /// Whether the subscriber's device copies what it reads.
    pub(super) copied: bool,
    pub(super) lossless: bool,
    /// The first message that was published while it stood, and the first that is for it.
    pub(super) joined: u64,
    pub(super) start: u64,
    pub(super) next: u64,
    /// Where the messages end that have reached it.
    pub(super) end: u64,
    /// A sequence number less its position in the ring, once the link has been seen.
    pub(super) skew: Option<u64>,
}

#[derive(Default)]
pub(super) struct Message {
    pub(super) publisher: usize,
    pub(super) len: usize,
    pub(super) sequence: u64,
    /// What must pass before it is finished. `None` while the user has it.
    pub(super) work: Option<Vec<Point>>,
    pub(super) evicted: bool,
    /// Whether some subscriber has wanted it by way of the host.
    pub(super) downloaded: bool,
    /// Where each copy of it went.
    pub(super) copies: Vec<Place>,
}

pub(super) struct Hold {
    /// The user's clones.
    pub(super) shares: usize,
    /// What must pass after the last is dropped.
    pub(super) work: Vec<Point>,
}

pub(super) struct Flight {
    pub(super) message: usize,
    /// The subscriber that copies. A download is the publisher's.
    pub(super) copier: Option<usize>,
    pub(super) done: Point,
}

macro_rules! events {
    ($($event:ident),* $(,)?) => {
        /// What is counted, to show that scripts reach it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Event { $($event),* }

        impl Event {
            pub(super) const ALL: [Self; [$(Self::$event),*].len()] = [$(Self::$event),*];
        }
    };
}

events! {
    Script, Step, Published, FinishedOutOfOrder, Backpressure, Evicted, PoolFull, DownloadsFull,
    RelayFull, Received, ReceivedHistory, ReceivedFromTheDead, Missed, TooManyHolds, Upload, Download,
    DirectCopy, SharedCopy, CopiedAgain, ClaimAbandoned, ClaimOverrun, DiedHolding, DroppedInUse,
}

/// Odd messages have a frame id, and so a block in the pool of metadata_file.
pub(super) fn frame_id(message: usize) -> String {
    if message % 2 == 1 { format!("frame_{message}") } else { String::new() }
}

pub(super) fn have_passed(work: &[Point]) -> bool {
    work.iter().all(Point::has_passed)
}

impl Model {
    pub(super) fn new(reach: [Reach; 2]) -> Self {
        Self {
            reach,
            publishers: Vec::new(),
            subscribers: Vec::new(),
            messages: Vec::new(),
            holds: BTreeMap::new(),
            flights: Vec::new(),
            offers: BTreeMap::new(),
            events: vec![Event::Script],
        }
    }

    pub(super) fn present_publishers(&self) -> impl Iterator<Item = usize> {
        (0..self.publishers.len()).filter(|&p| self.publishers[p].life == Life::Present)
    }

    pub(super) fn present_subscribers(&self) -> impl Iterator<Item = usize> {
        (0..self.subscribers.len()).filter(|&s| self.subscribers[s].life == Life::Present)
    }

    /// The links from a publisher to those that still read it.
    pub(super) fn readers(&self, publisher: usize) -> impl Iterator<Item = (&Subscriber, &Link)> {
        let present = self.subscribers.iter().filter(|reader| reader.life == Life::Present);
        present.filter_map(move |reader| {
            reader.links.iter().find(|link| link.publisher == publisher).map(|link| (reader, link))
        })
    }

    /// The link by which a message came to a subscriber.
    pub(super) fn link(&self, subscriber: usize, message: usize) -> &Link {
        let publisher = self.messages[message].publisher;
        let link = self.subscribers[subscriber].links.iter().find(|l| l.publisher == publisher);
        link.expect("a message came from a publisher that its subscriber never met")
    }

    pub(super) fn advertise(&mut self, process: usize, spec: PublisherSpec) {
        self.publishers.push(Publisher {
            process,
            spec,
            life: Life::Present,
            sent: Vec::new(),
            head: 0,
            drafts: Vec::new(),
            evicted: 0,
            download_losses: (0, 0),
            downloads: 0,
        });
        for subscriber in self.present_subscribers().collect::<Vec<_>>() {
            self.connect(self.publishers.len() - 1, subscriber);
        }
    }

    pub(super) fn subscribe(&mut self, process: usize, spec: SubscriberSpec) {
        self.subscribers.push(Subscriber {
            process,
            spec,
            life: Life::Present,
            links: Vec::new(),
            awaited: None,
            received: 0,
            missed: 0,
            passed_over: 0,
            copies: 0,
        });
        for publisher in self.present_publishers().collect::<Vec<_>>() {
            self.connect(publisher, self.subscribers.len() - 1);
        }
    }

    fn connect(&mut self, publisher: usize, subscriber: usize) {
        let (from, to) = (&self.publishers[publisher], &mut self.subscribers[subscriber]);
        let on_device = from.spec.place != Place::Host;
        let (downloaded, copied) = match to.spec.place {
            same if same == from.spec.place => (false, false),
            Place::Host => (true, false),
            Place::Device(device) => match self.reach[device] {
                Reach::CopiesHost => (on_device, true),
                Reach::CopiesPeer => (false, true),
                Reach::MapsHost => (on_device, false),
            },
        };
        let back = if to.spec.skips_history { 0 } else { from.spec.history.min(to.spec.depth) };
        let joined = from.sent.len() as u64;
        let start = joined.saturating_sub(back);
        let lossless = from.spec.lossless && to.spec.lossless;
        let (next, end, skew) = (start, start, None);
        to.links.push(Link {
            publisher,
            downloaded,
            copied,
            lossless,
            joined,
            start,
            next,
            end,
            skew,
        });
        for &message in from.sent.iter().rev().take(from.spec.history as usize) {
            self.messages[message].downloaded |= downloaded;
        }
    }

    pub(super) fn subscriber_ends(&mut self, subscriber: usize, life: Life) {
        let ended = &mut self.subscribers[subscriber];
        (ended.life, ended.awaited) = (life, None);
        let offers = self.offers.extract_if(.., |_, copier| *copier == subscriber);
        self.events.extend(offers.map(|_| Event::ClaimAbandoned));
    }

    /// All that the process held, or was doing, is over.
    pub(super) fn die(&mut self, process: usize) {
        for publisher in self.publishers.iter_mut().filter(|p| p.process == process) {
            publisher.life = Life::Dead;
        }
        for subscriber in 0..self.subscribers.len() {
            if self.subscribers[subscriber].process == process {
                self.subscriber_ends(subscriber, Life::Dead);
                let holds = self.holds.extract_if(.., |&(holder, _), _| holder == subscriber);
                self.events.extend(holds.map(|_| Event::DiedHolding));
                self.flights.retain(|flight| flight.copier != Some(subscriber));
            }
        }
    }

    /// Catches up with the work that devices have done.
    pub(super) fn advance(&mut self) {
        let is_done =
            |message: &usize| self.messages[*message].work.as_deref().is_some_and(have_passed);
        for publisher in &mut self.publishers {
            let pending = &publisher.sent[publisher.head as usize..];
            let finished = pending.iter().take_while(|message| is_done(message)).count();
            if finished > 0 && pending[finished..].iter().any(is_done) {
                self.events.push(Event::FinishedOutOfOrder);
            }
            publisher.head += finished as u64;
            publisher.drafts.retain(|draft| !is_done(draft));
        }
        self.holds.retain(|_, hold| hold.shares > 0 || !have_passed(&hold.work));
        self.flights.retain(|flight| !flight.done.has_passed());
    }
}
