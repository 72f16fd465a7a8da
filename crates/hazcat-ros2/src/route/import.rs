//! From ROS to Hazcat.
//!
//! There is a ROS subscription only while a stranger publishes. Otherwise DDS would deliver to it,
//! only to be dropped, all that neighbours send to RViz.

use std::{
    collections::{HashMap, VecDeque},
    os::fd::BorrowedFd,
    sync::Arc,
};

use hazcat::{Publisher, Untyped};
use r2r::QosProfile;

use super::{Carrier, Plan, depth, drain, is_latched};
use crate::{
    Result,
    bell::Bell,
    codec::Codec,
    rcl::{self, Buffer, Gid, MessageSupport, Peer, Side},
};

/// The least depth in DDS. Hazcat's queue then decides what is lost, and counts it.
const LEAST_DEPTH: usize = 16;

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
    /// Of the topic's one type, while it has senders.
    codec: Option<(Codec, MessageSupport)>,
    /// A subscription for each QoS that some sender calls for.
    readers: Vec<(QosProfile, rcl::Subscription)>,
    /// The reader to try first, which goes round so that none is starved.
    turn: usize,
    senders: HashMap<Gid, Sender>,
    /// For each sender, or for `None`, which stands for them all.
    outputs: HashMap<Option<Gid>, Publisher<Untyped>>,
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
}

impl Sender {
    /// Whether to pass on the message with this number, which a reader with this QoS has.
    fn accept(&mut self, number: u64, reader: &QosProfile) -> bool {
        let is_own = *reader == self.qos;
        self.is_settled |= is_own;
        // Another reader bridges the time that its own needs to pair, unless that will get history.
        let is_heeded = is_own || !(self.is_settled || is_latched(&self.qos));
        let is_new = is_heeded && self.last < Some(number);
        if is_new {
            self.last = Some(number);
        }
        is_new
    }
}

impl Importer {
    pub(crate) fn new(plan: Plan, audience: Audience, bell: &Arc<Bell>) -> Self {
        Self {
            audience,
            codec: None,
            readers: Vec::new(),
            turn: 0,
            senders: HashMap::new(),
            outputs: HashMap::new(),
            buffer: Buffer::new(),
            held_back: VecDeque::new(),
            bell: bell.clone(),
            plan,
        }
    }

    fn output_of(&self, sender: Gid) -> Option<Gid> {
        (self.audience != Audience::One).then_some(sender)
    }

    /// The QoS with which to read a publisher.
    fn qos_for(&self, publisher: &QosProfile) -> QosProfile {
        let mut qos = self.plan.qos.clone();
        qos.depth = qos.depth.max(LEAST_DEPTH);
        if self.audience != Audience::One {
            qos.reliability = publisher.reliability.clone();
            qos.durability = publisher.durability.clone();
        }
        qos
    }

    /// Whether a publisher's type can be carried. The first that can decides for the rest.
    fn adopt_type(&mut self, ros_type: &str) -> Result<()> {
        if let Some((codec, _)) = &self.codec {
            return Ok(codec.expect(ros_type)?);
        }
        self.codec = Some((self.plan.typing.with_peer(ros_type)?, MessageSupport::load(ros_type)?));
        Ok(())
    }

    /// Takes on the strangers that are new, and returns all.
    fn enlist(&mut self) -> Result<Vec<Peer>> {
        let strangers = self.plan.gateway.strangers(&self.plan.ros_topic, Side::Publishers)?;
        for peer in &strangers {
            let qos = self.qos_for(&peer.qos);
            if self.senders.contains_key(&peer.gid) {
                continue;
            } else if let Err(error) = self.adopt_type(&peer.ros_type) {
                self.plan.report(format_args!("nothing is taken from a ROS publisher: {error}"));
            } else if self.plan.qos_agrees("publisher", &peer.qos, &qos) {
                self.add_sender(peer.gid, qos)?;
            }
        }
        Ok(strangers)
    }

    fn add_sender(&mut self, gid: Gid, qos: QosProfile) -> Result<()> {
        let (Plan { gateway, topic, ros_topic, tags, .. }, key) = (&self.plan, self.output_of(gid));
        let Some((codec, support)) = &self.codec else { return Ok(()) };
        if !self.outputs.contains_key(&key) {
            let history = if key.is_some() && is_latched(&qos) { depth(&self.plan.qos) } else { 0 };
            let output = gateway.hazcat.publisher(topic).message_type(codec.message_type().clone());
            let output = if self.plan.shares_topic() { output.coexist() } else { output };
            self.outputs.insert(key, output.tags(tags.clone()).history(history).build()?);
        }
        if !self.readers.iter().any(|(known, _)| *known == qos) {
            let reader =
                rcl::Subscription::new(&gateway.ros, ros_topic, *support, &qos, &self.bell);
            self.readers.push((qos.clone(), reader?));
        }
        self.senders.insert(gid, Sender { qos, is_settled: false, last: None });
        Ok(())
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
            self.enlist()?;
        }
        if !self.senders.contains_key(&gid) {
            // It has come and gone already. The next look at the graph takes it off again.
            self.add_sender(gid, reader.clone())?;
            self.bell.ring_for_graph();
        }
        let is_new =
            self.senders.get_mut(&gid).is_some_and(|sender| sender.accept(number, &reader));
        Ok(Some(is_new.then_some(gid)))
    }
}

impl Carrier for Importer {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn follow_graph(&mut self) -> Result<()> {
        let strangers = self.enlist()?;
        let mut gone: Vec<_> = self.senders.keys().copied().collect();
        gone.retain(|gid| !strangers.iter().any(|peer| peer.gid == *gid));
        if !gone.is_empty() {
            // What they sent before they left.
            drain(self);
        }
        self.senders.retain(|gid, _| !gone.contains(gid));
        let senders = &self.senders;
        self.readers.retain(|(qos, _)| senders.values().any(|sender| sender.qos == *qos));
        self.outputs
            .retain(|key, _| key.map_or(!senders.is_empty(), |gid| senders.contains_key(&gid)));
        if senders.is_empty() {
            (self.codec, self.buffer) = (None, Buffer::new());
            // Those that remain may have been refused only for the type of those that left.
            if !gone.is_empty() {
                self.enlist()?;
            }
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
        let key = self.output_of(gid);
        let (Some((codec, _)), Some(output)) = (&self.codec, self.outputs.get_mut(&key)) else {
            return Ok(Some(false));
        };
        let loan = codec.deserialize(self.buffer.bytes(), output)?;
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
        let mut sender = Sender { qos: own.clone(), is_settled: false, last: None };
        arrivals.iter().filter(|(n, reader)| sender.accept(*n, reader)).map(|(n, _)| *n).collect()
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
    }
}
