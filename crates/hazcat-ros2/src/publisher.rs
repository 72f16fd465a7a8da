//! A publisher of loans on a ROS topic.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use hazcat::{__internal::marks::CONVERTED, DataType, Domain, Host, Kind, Tags, Tensor};
use hazcat_cdr::Mapping;

use crate::{
    Result,
    codec::{Codec, Typing},
    route::{Exporter, Plan, Route, depth, is_latched, with_lifespan},
};

/// Settings for a [`Publisher`], from [`NodeExt::loan_publisher`](crate::NodeExt::loan_publisher).
#[must_use]
pub struct PublisherBuilder<T: ?Sized, D = Host>(
    Result<(hazcat::PublisherBuilder<T, D>, Plan, Tags)>,
);

impl<T: Kind + ?Sized> PublisherBuilder<T> {
    pub(crate) fn new(plan: Result<(Plan, Tags)>) -> Self {
        Self(plan.map(|(plan, tags)| {
            let history = if is_latched(&plan.qos) { depth(&plan.qos) } else { 0 };
            let builder = plan.gateway.hazcat.publisher(&plan.topic).history(history);
            (with_lifespan(builder, plan.qos.lifespan), plan, tags)
        }))
    }
}

impl<T: Kind + ?Sized, D> PublisherBuilder<T, D> {
    /// Where its loans are. The default is [`Host`].
    pub fn domain<E: Domain + Clone>(self, domain: &E) -> PublisherBuilder<T, E> {
        self.configure(|builder| builder.domain(domain))
    }

    /// Changes settings that ROS's QoS does not have, such as the pool's. Tags are overwritten.
    pub fn configure<E>(
        self,
        change: impl FnOnce(hazcat::PublisherBuilder<T, D>) -> hazcat::PublisherBuilder<T, E>,
    ) -> PublisherBuilder<T, E> {
        PublisherBuilder(self.0.map(|(builder, plan, tags)| (change(builder), plan, tags)))
    }

    /// Joins the topic, in Hazcat and in ROS.
    ///
    /// # Errors
    ///
    /// If either refuses the name, the type or a setting.
    pub fn build(self) -> Result<Publisher<T, D>> {
        let (builder, plan, tags) = self.0?;
        let builder = match plan.shares_topic() {
            true => builder.coexist().tags(tags.with(CONVERTED)),
            false => builder.tags(tags),
        };
        let (inner, served) = (builder.build()?, Arc::<AtomicUsize>::default());
        let start = |plan| Route::start(plan, |plan, _| Exporter::new(plan, served.clone(), None));
        let _route = Some(plan).filter(Plan::is_needed).map(start).transpose()?;
        Ok(Publisher { inner, served, _route })
    }
}

impl<D> PublisherBuilder<Tensor, D> {
    /// The data type of its tensors, which ROS then knows before the first is published.
    pub fn data_type(self, data_type: DataType) -> Self {
        Self(self.0.and_then(|(builder, plan, tags)| {
            let typing = Typing::Known(Codec::Mapped(Mapping::of_tensor(data_type)?));
            Ok((builder, Plan { typing, ..plan }, tags))
        }))
    }
}

/// A [`hazcat::Publisher`], to which it dereferences, whose messages plain ROS nodes get too.
///
/// While there are any, a thread downloads and serialises each message once for them all. It counts
/// as one in `subscriber_count`, and if it falls behind it misses messages, without delaying anyone.
/// Dropping the publisher gives reliable ROS subscriptions about a second to get what is left.
///
/// The [crate's page](crate) has an example.
pub struct Publisher<T: ?Sized, D = Host> {
    /// Before the route, so that its last messages are there for that to carry.
    inner: hazcat::Publisher<T, D>,
    served: Arc<AtomicUsize>,
    _route: Option<Route>,
}

impl<T: ?Sized, D> Publisher<T, D> {
    /// How many subscriptions get its messages through ROS, and not as loans.
    ///
    /// On rmw_hazcat, those that need no conversion are among its own subscribers instead.
    pub fn ros_subscriber_count(&self) -> usize {
        self.served.load(SeqCst)
    }
}

impl<T: ?Sized, D> Deref for Publisher<T, D> {
    type Target = hazcat::Publisher<T, D>;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl<T: ?Sized, D> DerefMut for Publisher<T, D> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.inner
    }
}

impl<T: ?Sized, D> fmt::Debug for Publisher<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(out)
    }
}

impl<T: ?Sized, D> fmt::Debug for PublisherBuilder<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map(|(builder, ..)| builder).fmt(out)
    }
}
