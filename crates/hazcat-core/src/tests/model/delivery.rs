//! Who must get which message, and who may lose it.
//!
//! Which publisher's turn it is, the model leaves to Hazcat. It reads off each link's cursor how
//! far a take has gone, and then demands a reason for every message that was passed.

use super::{
    device::Point,
    process::{Refused, node_name},
    state::{Event, Hold, Life, Model},
};

/// A link's shared words, as positions in its ring.
pub(super) struct Gauge {
    pub(super) cursor: u64,
    pub(super) head: u64,
    /// Whether the entry before the cursor is held.
    pub(super) holds_last: bool,
}

/// What `try_recv` gave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Got(usize),
    Nothing,
    TooManyHolds,
    /// Its own pool had no room for a copy.
    PoolFull,
}

impl Model {
    /// A draft was published, or else refused. `work` is what its device had queued by then.
    pub(super) fn publish(&mut self, message: usize, work: Vec<Point>, refused: Option<Refused>) {
        let p = self.messages[message].publisher;
        let sequence = self.publishers[p].sent.len() as u64;
        let full = self
            .readers(p)
            .filter(|(to, link)| link.lossless && link.next + to.spec.depth <= sequence);
        let mut full: Vec<_> = full.map(|(to, _)| node_name(to.process)).collect();
        full.sort();
        match refused {
            Some(Refused::Backpressure(mut nodes)) => {
                nodes.sort();
                assert!(!full.is_empty(), "publisher {p} was blocked, though all had room");
                assert_eq!(nodes, full, "the wrong nodes were blamed for blocking publisher {p}");
                self.events.push(Event::Backpressure);
            }
            Some(Refused::DownloadsFull) => {
                let from = &self.publishers[p];
                let needs_room = self.readers(p).any(|(_, link)| link.lossless && link.downloaded);
                assert!(
                    from.download_losses.0 > 0 || (from.spec.tight && needs_room),
                    "publisher {p} failed for no reason"
                );
            }
            None => {
                assert!(full.is_empty(), "publisher {p} overtook lossless subscribers in {full:?}");
                let downloaded = self.readers(p).any(|(_, link)| link.downloaded);
                let sent = &mut self.messages[message];
                (sent.sequence, sent.work, sent.downloaded) = (sequence, Some(work), downloaded);
                self.publishers[p].drafts.retain(|&draft| draft != message);
                self.publishers[p].sent.push(message);
                self.events.push(Event::Published);
            }
        }
    }

    /// A link must show all finished messages and no others, unless a download is under way.
    pub(super) fn check_link(&mut self, s: usize, l: usize, gauge: Option<Gauge>) {
        let p = self.subscribers[s].links[l].publisher;
        let is_downloading = self.downloading(p).is_some();
        let (from, link) = (&self.publishers[p], &mut self.subscribers[s].links[l]);
        let Some(gauge) = gauge else {
            let is_over = from.life != Life::Present && link.next == link.end;
            return assert!(is_over, "subscriber {s} has no link from publisher {p}");
        };
        let skew = *link.skew.get_or_insert(match link.downloaded {
            true => link.start.wrapping_sub(gauge.cursor),
            false => 0,
        });
        assert_eq!(
            gauge.cursor.wrapping_add(skew),
            link.next,
            "the cursor of {s} at publisher {p}"
        );
        link.end = gauge.head.wrapping_add(skew).max(link.start);
        let finished = from.head.max(link.start);
        let may_lag = link.downloaded && is_downloading;
        assert!(
            link.end == finished || (may_lag && link.end < finished),
            "publisher {p} has finished {finished} messages, and subscriber {s} sees {}",
            link.end
        );
    }

    /// Judges one `try_recv`, after which the subscriber has `missed` so many messages in all.
    pub(super) fn take(
        &mut self,
        s: usize,
        outcome: Outcome,
        gauges: &[Option<Gauge>],
        missed: u64,
    ) {
        let mut taken = Vec::from_iter(self.subscribers[s].awaited.take());
        let awaited = taken.first().copied();
        let (mut lost, mut given_up) = (Vec::new(), None);
        for (l, gauge) in gauges.iter().enumerate() {
            let link = &mut self.subscribers[s].links[l];
            let skew = link.skew.expect("every link is checked when it is made");
            let next = gauge.as_ref().map_or(link.end, |gauge| gauge.cursor.wrapping_add(skew));
            assert!((link.next..=link.end).contains(&next), "subscriber {s} jumped to {next}");
            let sent = &self.publishers[link.publisher].sent;
            let mut passed = sent[link.next as usize..next as usize].to_vec();
            let holds_last = gauge.as_ref().is_some_and(|gauge| gauge.holds_last);
            let is_from_here =
                |&message: &usize| self.messages[message].publisher == link.publisher;
            if !passed.is_empty() || !holds_last {
                given_up = given_up.or(awaited.filter(is_from_here));
            }
            link.next = next;
            if let Some(last) = passed.pop_if(|last| holds_last || outcome == Outcome::Got(*last)) {
                self.check_fresh(s, last);
                taken.push(last);
            }
            lost.extend(passed);
        }

        if let Outcome::Got(message) = outcome {
            assert!(taken.contains(&message), "subscriber {s} got message {message} out of order");
            taken.retain(|&other| other != message);
            self.receive(s, message);
        }
        lost.extend(taken.extract_if(.., |message| Some(*message) == given_up));
        self.count_losses(s, &lost, missed);
        self.check_losses(s, &lost, outcome);

        let needs_copy = |&m: &usize| self.link(s, m).copied && self.messages[m].len > 0;
        assert!(
            taken.len() <= 1 && taken.iter().all(needs_copy),
            "subscriber {s} kept {taken:?} back"
        );
        self.subscribers[s].awaited = taken.pop();
    }

    /// What was `lost` is counted at once, and what died unfinished once its link is read.
    fn count_losses(&mut self, s: usize, lost: &[usize], missed: u64) {
        let to = &mut self.subscribers[s];
        let unfinished = to.links.iter().map(|link| match &self.publishers[link.publisher] {
            from if from.life == Life::Dead && link.next == link.end => {
                from.sent.len() as u64 - link.end
            }
            _ => 0,
        });
        to.passed_over += lost.len() as u64;
        let least = to.missed + lost.len() as u64;
        let is_right = (least..=to.passed_over + unfinished.sum::<u64>()).contains(&missed);
        assert!(
            is_right,
            "subscriber {s} went from {} to {missed} missed by losing {lost:?}",
            to.missed
        );
        to.missed = missed;
    }

    /// A message may be taken only from among the newest, and with a hold to spare.
    fn check_fresh(&self, s: usize, message: usize) {
        let (link, spec) = (self.link(s, message), self.subscribers[s].spec);
        let sent = &self.messages[message];
        assert!(link.end - sent.sequence <= spec.depth, "{s} took {message} from beyond its depth");
        assert!(
            link.downloaded || !sent.evicted,
            "subscriber {s} took the evicted message {message}"
        );
        // Loans from a sender that has ended keep nobody's pool full, and are not counted.
        let counts = |&&(holder, held): &&(usize, usize)| {
            let from = &self.publishers[self.messages[held].publisher];
            holder == s && from.life == Life::Present && !self.link(s, held).copied
        };
        assert!(self.holds.keys().filter(counts).count() < spec.holds, "{s} exceeded its holds");
    }

    fn receive(&mut self, s: usize, message: usize) {
        let (link, sent) = (self.link(s, message), &self.messages[message]);
        let from = &self.publishers[sent.publisher];
        let copier = self.offers.get(&(message, self.subscribers[s].spec.place));
        let events = [
            (Event::Received, true),
            (Event::ReceivedHistory, sent.sequence < link.joined),
            (Event::ReceivedFromTheDead, from.life == Life::Dead),
            (Event::SharedCopy, copier.is_some_and(|&copier| copier != s)),
        ];
        self.events.extend(events.into_iter().filter_map(|(event, is)| is.then_some(event)));
        self.subscribers[s].received += 1;
        self.holds.insert((s, message), Hold { shares: 1, work: Vec::new() });
    }

    fn check_losses(&mut self, s: usize, lost: &[usize], outcome: Outcome) {
        let spec = self.subscribers[s].spec;
        let has_no_reason = |&&message: &&usize| {
            let (link, sent) = (self.link(s, message), &self.messages[message]);
            let from = &self.publishers[sent.publisher];
            let overtaken = !link.lossless && from.head - sent.sequence > spec.depth;
            let is_promised = link.lossless && sent.sequence >= link.joined;
            let crowded_out = link.downloaded && sent.sequence < from.download_losses.1;
            !(overtaken || (sent.evicted || crowded_out) && !is_promised)
        };
        let unexplained: Vec<_> = lost.iter().filter(has_no_reason).collect();
        let failed = outcome == Outcome::PoolFull;
        assert!(unexplained.len() <= usize::from(failed), "subscriber {s} lost {unexplained:?}");
        if failed {
            assert!(spec.tight && !lost.is_empty(), "subscriber {s} failed for no reason");
            // Its claim may have replaced a peer's.
            lost.iter().for_each(|&message| _ = self.offers.remove(&(message, spec.place)));
            self.events.push(Event::RelayFull);
        }
        self.events.extend(lost.iter().map(|_| Event::Missed));
    }

    /// A take that gave no message needs a reason, unless there is none to give.
    pub(super) fn check_idle(&mut self, s: usize, outcome: Outcome) {
        let to = &self.subscribers[s];
        let is_waiting = to.awaited.is_some();
        let has_more =
            to.links.iter().any(|link| link.next < link.end && !(link.copied && is_waiting));
        let holds = || self.holds.range((s, 0)..(s + 1, 0)).map(|(_, hold)| hold);
        let by_user = holds().filter(|hold| hold.shares > 0).count();
        let in_all = holds().count() + usize::from(is_waiting);
        match outcome {
            Outcome::TooManyHolds => {
                assert!(has_more && by_user >= to.spec.holds, "subscriber {s} was refused a hold");
                self.events.push(Event::TooManyHolds);
            }
            Outcome::Nothing => {
                let device_has_a_hold = in_all >= to.spec.holds && in_all > by_user;
                assert!(!has_more || device_has_a_hold, "subscriber {s} was not given a message");
                let is_coming = |message| self.is_copying(message, to.spec.place);
                assert!(
                    to.awaited.is_none_or(is_coming),
                    "subscriber {s} waits for a copy in vain"
                );
            }
            Outcome::Got(_) | Outcome::PoolFull => {}
        }
    }

    /// One clone of a loan was dropped. `work` is what its device had queued by then.
    pub(super) fn drop_share(&mut self, s: usize, message: usize, work: Vec<Point>) {
        // An empty message from other memory has no copy, and so is never on the device.
        let is_on_device = self.messages[message].len > 0 || !self.link(s, message).copied;
        let hold = self.holds.get_mut(&(s, message)).expect("a loan has a hold");
        hold.shares -= 1;
        if hold.shares == 0 && is_on_device {
            self.events.extend(work.iter().find(|p| !p.has_passed()).map(|_| Event::DroppedInUse));
            hold.work = work;
        }
    }

    /// With all read, each message that was published while a link stood is accounted for.
    pub(super) fn check_drained(&self, s: usize) {
        let to = &self.subscribers[s];
        let sent = |p: usize| self.publishers[p].sent.len() as u64;
        let published = to.links.iter().map(|link| sent(link.publisher) - link.start);
        assert_eq!(to.received + to.missed, published.sum::<u64>(), "the sum of subscriber {s}");
    }
}
