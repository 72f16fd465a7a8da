//! From Hazcat to ROS.
//!
//! The ROS publisher is always there to be found. The Hazcat subscriber that feeds it is there only
//! while a stranger subscribes, so until then nothing is downloaded or serialised.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use hazcat::{Info, InfoOnly, Kind, Subscriber, Tensor, TensorInfo, Untyped};
use hazcat_cdr::Mapping;

use super::{Carrier, Plan, depth, drain, is_latched};
use crate::{
    Result,
    codec::{Codec, Typing},
    rcl::{self, MessageSupport, Side},
};

/// The longest wait for DDS to pair with a subscription that it has announced.
const PAIRING: Duration = Duration::from_millis(100);
/// The longest wait, at the end, for reliable subscriptions to get the last messages.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) struct Exporter {
    /// `None` while the ROS type is not known.
    outlet: Option<Outlet>,
    /// Takes the first tensor's info, to learn its data type. Until then a peer's type is a guess.
    scout: Option<Subscriber<Untyped, InfoOnly>>,
    tap: Option<Subscriber<Untyped>>,
    buffer: Vec<u8>,
    /// How many strangers are served. SeqCst: who reads a count then finds `tap` linked.
    served: Arc<AtomicUsize>,
    plan: Plan,
}

struct Outlet {
    publisher: rcl::Publisher,
    codec: Codec,
    is_used: bool,
}

impl Exporter {
    pub(crate) fn new(plan: Plan, served: Arc<AtomicUsize>) -> Result<Self> {
        let mut new = Self { outlet: None, scout: None, tap: None, buffer: vec![], served, plan };
        match &new.plan.typing {
            Typing::Known(codec) => new.advertise(codec.clone())?,
            Typing::Hazcat(known) if *known != Tensor::message_type() => {
                new.advertise(Codec::installed(Mapping::of_hazcat(known)?)?)?;
            }
            _ => new.scout = Some(new.subscriber().info_only().build()?),
        }
        Ok(new)
    }

    fn subscriber(&self) -> hazcat::SubscriberBuilder<Untyped> {
        let Plan { gateway, topic, qos, tags, period, .. } = &self.plan;
        // Under a rate limit, the newest message is the one to send.
        let depth = if period.is_zero() { depth(qos) } else { 1 };
        let builder = gateway.hazcat.subscriber(topic).tags(tags.clone()).depth(depth);
        let builder = if self.plan.shares_topic() { builder.coexist() } else { builder };
        if is_latched(qos) { builder } else { builder.skip_history() }
    }

    fn advertise(&mut self, codec: Codec) -> Result<()> {
        let Plan { gateway, ros_topic, qos, .. } = &self.plan;
        let support = MessageSupport::load(codec.ros_type())?;
        let publisher = rcl::Publisher::new(&gateway.ros, ros_topic, support, qos)?;
        self.outlet = Some(Outlet { publisher, codec, is_used: false });
        Ok(())
    }

    /// Stops serving. History that DDS has kept would go stale from now on, so it goes too.
    fn rest(&mut self) -> Result<()> {
        self.served.store(0, SeqCst);
        (self.tap, self.buffer) = (None, Vec::new());
        match &self.outlet {
            Some(outlet) if outlet.is_used && is_latched(&self.plan.qos) => {
                self.advertise(outlet.codec.clone())
            }
            _ => Ok(()),
        }
    }
}

impl Carrier for Exporter {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn follow_graph(&mut self) -> Result<()> {
        let mut strangers =
            self.plan.gateway.strangers(&self.plan.ros_topic, Side::Subscriptions)?;
        if self.outlet.is_none()
            && let Some(codec) =
                strangers.iter().find_map(|peer| self.plan.typing.with_peer(&peer.ros_type).ok())
        {
            self.advertise(codec)?;
        }
        let (Some(outlet), plan) = (&self.outlet, &self.plan) else { return Ok(()) };
        strangers.retain(|peer| {
            let refuse =
                |error: &_| plan.report(format_args!("a ROS subscription gets nothing: {error}"));
            outlet.codec.expect(&peer.ros_type).inspect_err(refuse).is_ok()
                && plan.qos_agrees("subscription", &plan.qos, &peer.qos)
        });
        if strangers.is_empty() {
            return self.rest();
        }
        // The graph hears of a subscription a moment before the publisher does.
        let end = Instant::now() + PAIRING;
        while strangers.len() > self.served.load(SeqCst)
            && strangers.len() > outlet.publisher.matched()?
            && Instant::now() < end
        {
            thread::sleep(Duration::from_millis(1));
        }
        if self.tap.is_none() {
            self.tap = Some(self.subscriber().build()?);
        }
        self.served.store(strangers.len(), SeqCst);
        Ok(())
    }

    fn carry(&mut self) -> Result<Option<bool>> {
        if let Some(scout) = &mut self.scout {
            let Some(first) = scout.try_recv()? else { return Ok(None) };
            let mapping = Mapping::of_tensor(TensorInfo::decode(first.info())?.data_type())?;
            if self.outlet.as_ref().is_none_or(|it| it.codec.ros_type() != mapping.ros_type()) {
                // First, since a node cannot have one topic with two types.
                self.outlet = None;
                self.rest()?;
                self.advertise(Codec::Mapped(mapping))?;
            }
            self.scout = None;
            return self.follow_graph().map(|()| Some(false));
        }
        let (Some(tap), Some(outlet)) = (&mut self.tap, &mut self.outlet) else { return Ok(None) };
        let Some(message) = tap.try_recv()? else { return Ok(None) };
        outlet.codec.serialize(&message, &mut self.buffer)?;
        // Before DDS takes its time, so that the publisher can have the memory back.
        drop(message);
        outlet.is_used = true;
        outlet.publisher.publish(&self.buffer).map(|()| Some(true))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.scout.as_ref().map(AsFd::as_fd).or(self.tap.as_ref().map(AsFd::as_fd))
    }

    fn finish(mut self) {
        drain(&mut self);
        if let Some(outlet) = &self.outlet {
            outlet.publisher.linger(LINGER);
        }
    }
}
