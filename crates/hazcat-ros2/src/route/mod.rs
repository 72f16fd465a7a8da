//! Routes: each carries one topic one way between Hazcat and ROS, on a thread of its own.
//!
//! So a large message, or a slow peer, delays no other topic and no user's thread.
//!
//! Discovery tells of a peer only some time after that can send, so an endpoint that waited for it
//! would miss the first messages. Each side's receiving endpoint therefore stands for as long as the
//! other side has an audience, whichever publishers come and go.

mod export;
mod import;
#[cfg(feature = "bridge")]
pub(crate) mod service;

use std::{
    os::fd::BorrowedFd,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use hazcat::{__internal::marks::LIFESPAN, EndpointStatus, Kind, PublisherBuilder, Tags, limits};
use r2r::{
    QosProfile,
    qos::{DurabilityPolicy, HistoryPolicy},
};

pub(crate) use self::{
    export::{Exporter, Sources},
    import::{Audience, Importer},
};
use crate::{Error, Result, bell::Bell, codec::Typing, gateway::Gateway, rcl};

/// How long after a failure a route looks at the graph again.
pub(crate) const RETRY: Duration = Duration::from_secs(1);

/// What a route is to carry.
pub(crate) struct Plan {
    pub(crate) gateway: Arc<Gateway>,
    /// Full names, which differ only where a bridge is given a remapping.
    pub(crate) topic: String,
    pub(crate) ros_topic: String,
    pub(crate) typing: Typing,
    pub(crate) qos: QosProfile,
    /// For the route's own Hazcat endpoints.
    pub(crate) tags: Tags,
    /// The least time from one message to the next.
    pub(crate) period: Duration,
}

impl Plan {
    /// On rmw_hazcat, a route for a type that meets ROS's directly would bring each message twice.
    pub(crate) fn is_needed(&self) -> bool {
        !rcl::is_on_hazcat() || !self.typing.meets_directly()
    }

    /// Whether ROS's own endpoints are on the same Hazcat topic, with another type.
    pub(crate) fn shares_topic(&self) -> bool {
        rcl::is_on_hazcat() && self.is_needed()
    }

    fn report(&self, problem: impl std::fmt::Display) {
        self.gateway.report(&self.ros_topic, problem);
    }

    /// Whether messages pass between these two, one of which is a `stranger`'s. If not, says why.
    fn qos_agrees(
        &self,
        stranger: &str,
        publisher: &QosProfile,
        subscription: &QosProfile,
    ) -> bool {
        let Some(conflict) = rcl::qos_conflict(publisher, subscription) else { return true };
        self.report(format_args!(
            "no messages pass with a ROS {stranger}, whose QoS conflicts: {conflict}; \
             let the subscription ask for no more than the publisher offers"
        ));
        false
    }
}

/// The depth of a Hazcat queue that keeps what this profile does.
pub(crate) fn depth(qos: &QosProfile) -> usize {
    // Zero asks for the middleware's default, which is one.
    if qos.history == HistoryPolicy::KeepAll {
        limits::DEPTH
    } else {
        qos.depth.clamp(1, limits::DEPTH)
    }
}

/// Whether it has history, or takes any that there is.
pub(crate) fn is_latched(qos: &QosProfile) -> bool {
    qos.durability == DurabilityPolicy::TransientLocal || is_best_available(qos)
}

/// r2r has a name for that durability only from Iron on.
fn is_best_available(qos: &QosProfile) -> bool {
    use DurabilityPolicy::{SystemDefault, TransientLocal, Unknown, Volatile};
    ![SystemDefault, TransientLocal, Unknown, Volatile].contains(&qos.durability)
}

/// What a publisher promises of its messages.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Terms {
    /// How many it keeps for latecomers.
    history: usize,
    /// Zero for none.
    lifespan: Duration,
}

impl Terms {
    pub(crate) fn of_hazcat(publisher: &EndpointStatus) -> Self {
        let lifespan = publisher.attributes.get(LIFESPAN).and_then(|it| it.parse().ok());
        Self { history: publisher.depth, lifespan: Duration::from_nanos(lifespan.unwrap_or(0)) }
    }
}

/// Zero for none, for which ROS also has some centuries.
fn lifespan(qos: &QosProfile) -> Duration {
    if qos.lifespan.as_secs() < i32::MAX as u64 { qos.lifespan } else { Duration::ZERO }
}

/// Zero is for none.
pub(crate) fn with_lifespan<T: Kind + ?Sized>(
    builder: PublisherBuilder<T>,
    lifespan: Duration,
) -> PublisherBuilder<T> {
    if lifespan.is_zero() { builder } else { builder.lifespan(lifespan) }
}

/// The work of a route's thread.
pub(crate) trait Carrier: Send + 'static {
    fn plan(&self) -> &Plan;

    /// Makes and drops endpoints to suit the ROS graph as it is now.
    fn follow_graph(&mut self) -> Result<()>;

    /// Takes one message, and returns `None` if there is none, or else whether it was carried.
    fn carry(&mut self) -> Result<Option<bool>>;

    /// Called in place of `carry` while a rate limit holds messages back.
    fn hold_back(&mut self) -> Result<()> {
        Ok(())
    }

    /// What becomes readable when there is more to carry, if the bell does not ring for it.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// Carries what is still to be carried.
    fn finish(self);
}

/// A running route. Dropping it waits for its thread.
pub(crate) struct Route {
    bell: Arc<Bell>,
    thread: Option<JoinHandle<()>>,
}

impl Route {
    /// ROS peers that are known already are served when this returns.
    pub(crate) fn start<C: Carrier>(
        plan: Plan,
        make: impl FnOnce(Plan, &Arc<Bell>) -> Result<C>,
    ) -> Result<Self> {
        let bell = plan.gateway.new_bell()?;
        let mut carrier = make(plan, &bell)?;
        carrier.follow_graph()?;
        let theirs = bell.clone();
        let thread =
            thread::Builder::new().name("hazcat-route".into()).spawn(move || run(carrier, &theirs));
        let thread = thread.map_err(|error| Error::ros("start a thread", error))?;
        Ok(Self { bell, thread: Some(thread) })
    }

    /// Has it look again at what it serves.
    #[cfg(feature = "bridge")]
    pub(crate) fn wake(&self) {
        self.bell.ring_for_graph();
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.bell.stop();
        self.thread.take().map(JoinHandle::join);
    }
}

fn run(mut carrier: impl Carrier, bell: &Bell) {
    let (mut retry, mut due) = (None::<Instant>, Instant::now());
    while !bell.is_stopped() {
        let now = Instant::now();
        if bell.take_graph_change() || retry.is_some_and(|time| time <= now) {
            let followed = carrier.follow_graph().inspect_err(|error| carrier.plan().report(error));
            retry = followed.is_err().then(|| now + RETRY);
        }
        if now < due {
            carrier.hold_back().unwrap_or_else(|error| carrier.plan().report(error));
            bell.sleep(&[], retry.into_iter().chain([due]).min());
            continue;
        }
        match carry_or_report(&mut carrier) {
            // From when the last was due, so that the time taken to wake does not lower the rate.
            Some(true) => {
                let period = carrier.plan().period;
                due = if now < due + period / 2 { due + period } else { now + period };
            }
            Some(false) => {}
            None => bell.sleep(carrier.descriptor().as_slice(), retry),
        }
    }
    carrier.finish();
}

fn carry_or_report(carrier: &mut impl Carrier) -> Option<bool> {
    // A conversion is the user's code, on a peer's message. No state is changed while it runs.
    let carried = catch_unwind(AssertUnwindSafe(|| carrier.carry()));
    let carried =
        carried.unwrap_or_else(|_| Err(Error::ros("convert it", "the conversion panicked")));
    carried.unwrap_or_else(|error| {
        let Plan { gateway, ros_topic, .. } = carrier.plan();
        let problem = format_args!("a message was dropped, as more may be: {error}");
        gateway.report_first(ros_topic, "dropped", problem);
        gateway.count_losses(ros_topic, 1, None);
        // If it is the taking that fails, it may fail at once every time.
        thread::sleep(Duration::from_millis(1));
        Some(false)
    })
}

/// Carries what is queued, but not for ever if more keeps coming.
fn drain(carrier: &mut impl Carrier) {
    let end = Instant::now() + Duration::from_secs(1);
    while carry_or_report(carrier).is_some() && Instant::now() < end {}
}
