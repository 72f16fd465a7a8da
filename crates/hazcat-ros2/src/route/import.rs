//! From ROS to Hazcat.
//!
//! A reliable subscription stands from when the ROS type is known, so that a new publisher's first
//! messages come too. Publishers that it cannot fully serve get one more, of their own QoS.

use std::{
    collections::{HashMap, VecDeque},
    os::fd::BorrowedFd,
    sync::Arc,
    time::{Duration, Instant},
};

use hazcat::{Publisher, Untyped, limits};
use r2r::QosProfile;

use super::{
    Carrier, Plan, Terms, depth, drain, is_best_available, is_latched, lifespan, with_lifespan,
};
use crate::{
    Result,
    bell::Bell,
    codec::Codec,
    rcl::{self, Buffer, Gid, MessageSupport, Peer, Side},
};

/// The least depth in DDS, where all publishers share one queue. Hazcat's queues then decide what is
/// lost. Latched publishers all send their history at once, so they get the most.
const LEAST_DEPTH: usize = 100;
/// How long a sender is remembered that the graph does not list.
const MEMORY: Duration = Duration::from_secs(10);

/// For whom messages are imported.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Audience {
    /// One subscriber, whose QoS holds for all publishers. They share its depth, as in ROS.
    One,
    /// Whoever subscribes. Each ROS publisher is read with its own reliability and durability, and
    /// stands as a Hazcat publisher of its own, with its own history.
    #[cfg(feature = "bridge")]
    All,
}

pub(crate) struct Importer {
    audience: Audience,
    /// Of the topic's one type. It changes only if no publisher has it, and one has another.
    codec: Option<(Codec, MessageSupport)>,
    /// A subscription for each QoS that is called for.
    readers: Vec<(QosProfile, rcl::Subscription)>,
    /// The reader to try first, which goes round so that none is starved.
    turn: usize,
    /// The strangers in the graph whose messages can be carried.
    listed: Vec<Peer>,
    senders: HashMap<Gid, Sender>,
    /// For each sender, or for `None`, which stands for them all.
    outputs: HashMap<Option<Gid>, (Publisher<Untyped>, Terms)>,
    buffer: Buffer,
    /// The newest message of each sender that a rate limit holds back, in the order of their turns.
    held_back: VecDeque<(Gid, Buffer)>,
    bell: Arc<Bell>,
    plan: Plan,
}

/// A stranger's ROS publisher. Readers that ask for less than its own get its messages too.
struct Sender {
    /// That of its own reader.
    qos: QosProfile,
    /// Whether its own reader has begun to deliver.
    is_settled: bool,
    last: Option<u64>,
    /// When it was last in the graph, or sent something.
    seen: Instant,
}

impl Sender {
    fn new(qos: QosProfile) -> Self {
        Self { qos, is_settled: false, last: None, seen: Instant::now() }
    }

    /// Whether to pass on the message with this number, which a reader with this QoS has. If so, it
    /// returns how many were lost since the last.
    fn accept(&mut self, number: u64, reader: &QosProfile) -> Option<u64> {
        let is_own = *reader == self.qos;
        self.is_settled |= is_own;
        // Another reader bridges the time that its own needs to pair, unless that would hide history.
        let is_next = number == self.last.map_or(1, |last| last.saturating_add(1));
        let is_heeded = is_own || is_next || !(self.is_settled || is_latched(&self.qos));
        if !is_heeded || self.last >= Some(number) {
            return None;
        }
        self.seen = Instant::now();
        Some(self.last.replace(number).map_or(0, |last| number - last - 1))
    }
}

/// The publisher whose output carries a sender's messages. From Lyrical on, a publisher may send from
/// a second writer, which the graph does not list.
fn owner_of(sender: Gid, listed: &[Peer]) -> Gid {
    let is_sibling =
        |peer: &&Peer| peer.gid.participant() == sender.participant() && !is_latched(&peer.qos);
    let own = listed.iter().find(|peer| peer.gid == sender);
    own.or_else(|| listed.iter().filter(is_sibling).min_by_key(|peer| peer.gid))
        .map_or(sender, |peer| peer.gid)
}

impl Importer {
    pub(crate) fn new(plan: Plan, audience: Audience, bell: &Arc<Bell>) -> Self {
        // A type that cannot be loaded is reported once some publisher has it.
        let load = |codec: Codec| MessageSupport::load(codec.ros_type()).ok().map(|it| (codec, it));
        Self {
            audience,
            codec: plan.typing.usual().and_then(load),
            readers: Vec::new(),
            turn: 0,
            listed: Vec::new(),
            senders: HashMap::new(),
            outputs: HashMap::new(),
            buffer: Buffer::new(),
            held_back: VecDeque::new(),
            bell: bell.clone(),
            plan,
        }
    }

    fn output_of(&self, sender: Gid) -> Option<Gid> {
        (self.audience != Audience::One).then(|| owner_of(sender, &self.listed))
    }

    /// The QoS with which to read a publisher.
    fn qos_for(&self, publisher: &QosProfile) -> QosProfile {
        let mut qos = self.plan.qos.clone();
        if self.audience != Audience::One {
            qos.reliability = publisher.reliability.clone();
        }
        if self.audience != Audience::One || is_best_available(&qos) {
            qos.durability = publisher.durability.clone();
        }
        qos.depth = if is_latched(&qos) { limits::DEPTH } else { qos.depth.max(LEAST_DEPTH) };
        qos
    }

    /// The QoS of the subscription that waits for new publishers, if there is to be one.
    fn standing_qos(&self) -> Result<Option<QosProfile>> {
        let Plan { gateway, ros_topic, .. } = &self.plan;
        let is_useless = match self.audience {
            // DDS would bring each node, only to be dropped, all that its neighbours send to RViz.
            Audience::One => {
                rcl::is_on_hazcat() || !gateway.ros.peers(ros_topic, Side::Publishers)?.is_empty()
            }
            // A sensor's driver would only warn of it.
            #[cfg(feature = "bridge")]
            Audience::All => {
                let is_lossy =
                    |peer: &Peer| peer.qos.reliability == r2r::qos::ReliabilityPolicy::BestEffort;
                !self.listed.is_empty() && self.listed.iter().all(is_lossy)
            }
        };
        Ok((!is_useless).then(|| self.qos_for(&QosProfile::default())))
    }

    /// Takes a type from the publishers, unless one of them has the present one.
    fn adopt_type(&mut self, strangers: &[Peer]) {
        let suits =
            |peer: &Peer| self.codec.as_ref().is_some_and(|(it, _)| it.ros_type() == peer.ros_type);
        let load = |peer: &Peer| {
            let codec = self.plan.typing.with_peer(&peer.ros_type).ok()?;
            Some((codec, MessageSupport::load(&peer.ros_type).ok()?))
        };
        if let Some(new) = strangers.iter().find_map(load).filter(|_| !strangers.iter().any(suits))
        {
            (self.readers, self.outputs, self.held_back) = <_>::default();
            self.codec = Some(new);
        }
    }

    /// Fails with the reason why nothing can be taken from a publisher of this type.
    fn check_type(&self, ros_type: &str) -> Result<()> {
        if self.codec.as_ref().is_some_and(|(codec, _)| codec.ros_type() == ros_type) {
            return Ok(());
        }
        self.plan.typing.with_peer(ros_type)?;
        MessageSupport::load(ros_type)?;
        Ok(self.codec.iter().try_for_each(|(codec, _)| codec.expect(ros_type))?)
    }

    /// Takes on the strangers that are new.
    fn enlist(&mut self, mut strangers: Vec<Peer>) -> Result<()> {
        strangers.retain(|peer| {
            let refuse = |error: &_| {
                self.plan.report(format_args!("nothing is taken from a ROS publisher: {error}"))
            };
            self.check_type(&peer.ros_type).inspect_err(refuse).is_ok()
                && self.plan.qos_agrees("publisher", &peer.qos, &self.qos_for(&peer.qos))
        });
        self.listed = strangers;
        for (gid, qos) in
            Vec::from_iter(self.listed.iter().map(|it| (it.gid, self.qos_for(&it.qos))))
        {
            let sender = self.senders.entry(gid).or_insert_with(|| Sender::new(qos.clone()));
            // It was heard before it was listed. Its history is to come, and to be kept.
            if sender.qos != qos {
                *sender = Sender {
                    last: sender.last.filter(|_| !is_latched(&qos)),
                    ..Sender::new(qos.clone())
                };
            }
            sender.seen = Instant::now();
            self.open_output(gid)?;
            self.open_reader(qos)?;
        }
        Ok(())
    }

    /// Those of an output whose publishers are listed. A shared one has their longest lifespan.
    fn terms(&self, key: Option<Gid>) -> Option<Terms> {
        let peers = self.listed.iter().filter(|peer| key.is_none_or(|gid| gid == peer.gid));
        let all = peers.map(|peer| self.terms_for(key, &peer.qos));
        all.max_by_key(|it| (it.lifespan.is_zero(), it.lifespan))
    }

    fn terms_for(&self, key: Option<Gid>, qos: &QosProfile) -> Terms {
        let history = if key.is_some() && is_latched(qos) { depth(&self.plan.qos) } else { 0 };
        Terms { history, lifespan: lifespan(qos) }
    }

    /// Returns whether there was none yet, or one with other terms.
    fn open_output(&mut self, sender: Gid) -> Result<bool> {
        let (Plan { gateway, topic, tags, .. }, key) = (&self.plan, self.output_of(sender));
        let old = self.outputs.get(&key).map(|(_, terms)| *terms);
        let guess = self.senders.get(&sender).map(|it| self.terms_for(key, &it.qos));
        let terms = self.terms(key).or(old).or(guess).unwrap_or_default();
        let Some((codec, _)) = self.codec.as_ref().filter(|_| old != Some(terms)) else {
            return Ok(false);
        };
        let output = gateway.hazcat.publisher(topic).message_type(codec.message_type().clone());
        let output = with_lifespan(output.history(terms.history), terms.lifespan);
        let output = if self.plan.shares_topic() { output.coexist() } else { output };
        self.outputs.insert(key, (output.tags(tags.clone()).build()?, terms));
        Ok(true)
    }

    fn open_reader(&mut self, qos: QosProfile) -> Result<()> {
        if let Some((_, support)) = &self.codec
            && !self.readers.iter().any(|(known, _)| *known == qos)
        {
            let Plan { gateway, ros_topic, .. } = &self.plan;
            let reader =
                rcl::Subscription::new(&gateway.ros, ros_topic, *support, &qos, &self.bell)?;
            self.readers.push((qos, reader));
        }
        Ok(())
    }

    fn strangers(&self) -> Result<Vec<Peer>> {
        self.plan.gateway.strangers(&self.plan.ros_topic, Side::Publishers)
    }

    /// The next message of any reader, with that reader's QoS.
    fn take(&mut self) -> Result<Option<(Gid, u64, QosProfile)>> {
        for _ in 0..self.readers.len() {
            self.turn = (self.turn + 1) % self.readers.len();
            let (qos, reader) = &mut self.readers[self.turn];
            if let Some((sender, number)) = reader.take(&mut self.buffer)? {
                return Ok(Some((sender, number, qos.clone())));
            }
        }
        Ok(None)
    }

    /// Takes a message into the buffer, if there is one. Gives its sender if it is to be passed on.
    fn receive(&mut self) -> Result<Option<Option<Gid>>> {
        let Some((gid, number, reader)) = self.take()? else { return Ok(None) };
        if self.plan.gateway.is_neighbour(gid)? {
            return Ok(Some(None));
        }
        if !self.senders.contains_key(&gid) {
            self.enlist(self.strangers()?)?;
        }
        let sender = self.senders.entry(gid).or_insert_with(|| Sender::new(reader.clone()));
        let lost = sender.accept(number, &reader);
        if self.audience != Audience::One {
            let cause =
                Some("DDS did not deliver them; its publisher is best-effort, or too shallow");
            self.plan.gateway.count_losses(&self.plan.ros_topic, lost.unwrap_or(0), cause);
        }
        Ok(Some(lost.map(|_| gid)))
    }
}

impl Carrier for Importer {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn follow_graph(&mut self) -> Result<()> {
        let mut strangers = self.strangers()?;
        let has_left =
            |key: &Option<Gid>| !strangers.iter().any(|it| key.is_none_or(|gid| gid == it.gid));
        if self.outputs.keys().any(has_left) {
            // What they sent before they left.
            drain(self);
            // That may have brought newer ones.
            strangers = self.strangers()?;
        }
        self.adopt_type(&strangers);
        self.enlist(strangers)?;
        let standing = self.standing_qos()?;
        standing.clone().map(|qos| self.open_reader(qos)).transpose()?;

        let wanted =
            Vec::from_iter(self.listed.iter().map(|peer| self.qos_for(&peer.qos)).chain(standing));
        if self.readers.iter().any(|(qos, _)| !wanted.contains(qos)) {
            drain(self);
        }
        let listed = &self.listed;
        let is_listed = |gid: &Gid| listed.iter().any(|peer| peer.gid == *gid);
        self.senders.retain(|gid, sender| is_listed(gid) || sender.seen.elapsed() < MEMORY);
        let senders = &self.senders;
        let is_own =
            |qos: &QosProfile| senders.iter().any(|(gid, it)| is_listed(gid) && it.qos == *qos);
        self.readers.retain(|(qos, _)| wanted.contains(qos) || is_own(qos));
        self.outputs.retain(|key, _| key.as_ref().map_or(!listed.is_empty(), is_listed));
        if listed.is_empty() {
            self.buffer = Buffer::new();
        }
        Ok(())
    }

    fn carry(&mut self) -> Result<Option<bool>> {
        let gid = if self.plan.period.is_zero() {
            let Some(sender) = self.receive()? else { return Ok(None) };
            let Some(gid) = sender else { return Ok(Some(false)) };
            gid
        } else {
            self.hold_back()?;
            let Some((gid, buffer)) = self.held_back.pop_front() else { return Ok(None) };
            self.buffer = buffer;
            gid
        };
        if self.open_output(gid)? {
            // Its publisher has left already. The next look at the graph takes the output off again.
            self.bell.ring_for_graph();
        }
        let key = self.output_of(gid);
        let (Some((codec, _)), Some((output, _))) = (&self.codec, self.outputs.get_mut(&key))
        else {
            return Ok(Some(false));
        };
        let Plan { gateway, ros_topic, .. } = &self.plan;
        let tell = |mended: &str| gateway.report_first(ros_topic, "mended", mended);
        let loan = codec.deserialize(self.buffer.bytes(), output, tell)?;
        output.publish(loan).map_err(hazcat::Error::from)?;
        Ok(Some(true))
    }

    /// They are not left to DDS, where a neighbour's message could push out a stranger's last.
    fn hold_back(&mut self) -> Result<()> {
        for _ in 0..LEAST_DEPTH {
            let Some(sender) = self.receive()? else { return Ok(()) };
            let Some(gid) = sender else { continue };
            match self.held_back.iter_mut().find(|(known, _)| *known == gid) {
                Some((_, older)) => std::mem::swap(older, &mut self.buffer),
                None => {
                    let newest = std::mem::replace(&mut self.buffer, Buffer::new());
                    self.held_back.push_back((gid, newest));
                }
            }
        }
        // There may be more.
        self.bell.ring();
        Ok(())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn finish(self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passed(own: &QosProfile, arrivals: &[(u64, &QosProfile)]) -> Vec<u64> {
        let mut sender = Sender::new(own.clone());
        arrivals
            .iter()
            .filter(|(n, reader)| sender.accept(*n, reader).is_some())
            .map(|(n, _)| *n)
            .collect()
    }

    #[test]
    fn another_reader_is_heeded_until_the_senders_own_delivers() {
        let (own, other) = (&QosProfile::default(), &QosProfile::sensor_data());
        let arrivals = [(1, other), (2, other), (2, own), (4, other), (3, own), (4, own)];
        assert_eq!(passed(own, &arrivals), [1, 2, 3, 4]);
    }

    #[test]
    fn a_live_message_does_not_hide_the_history_before_it() {
        let (own, other) = (&QosProfile::default().transient_local(), &QosProfile::default());
        assert_eq!(passed(own, &[(3, other), (1, own), (2, own), (3, own)]), [1, 2, 3]);
        assert_eq!(passed(own, &[(1, other), (2, other), (3, other), (3, own)]), [1, 2, 3]);
    }

    #[test]
    fn a_gap_is_a_loss_but_joining_late_is_none() {
        let qos = QosProfile::default();
        let mut sender = Sender::new(qos.clone());
        assert_eq!([5, 6, 9, 9].map(|n| sender.accept(n, &qos)), [Some(0), Some(0), Some(2), None]);
    }

    #[test]
    fn a_second_writer_shares_the_output_of_its_publisher() {
        let gid = |participant, entity| {
            Gid(std::array::from_fn(|at| if at < 12 { participant } else { entity }))
        };
        let peer = |gid| Peer { gid, ros_type: String::new(), qos: QosProfile::default() };
        let listed = [peer(gid(1, 1)), peer(gid(2, 1)), peer(gid(2, 2))];
        let owners = [gid(1, 9), gid(2, 2), gid(3, 1)].map(|it| owner_of(it, &listed));
        assert_eq!(owners, [gid(1, 1), gid(2, 2), gid(3, 1)]);
    }
}
