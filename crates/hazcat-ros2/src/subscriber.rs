//! A subscriber to loans on a ROS topic.

use std::{
    fmt,
    ops::{Deref, DerefMut},
    os::fd::{AsFd, OwnedFd},
    pin::Pin,
    task::{Context, Poll, ready},
};

use async_io::Async;
use futures_core::Stream;
use hazcat::{__internal::marks::CONVERTED, Domain, Host, Kind, Loan, Tags};

use crate::{
    Error, Result,
    route::{Audience, Importer, Plan, Route, depth, is_latched},
};

/// Settings for a [`Subscriber`], from [`NodeExt::loan_subscriber`](crate::NodeExt::loan_subscriber).
#[must_use]
pub struct SubscriberBuilder<T: ?Sized, D = Host>(
    Result<(hazcat::SubscriberBuilder<T, D>, Plan, Tags)>,
);

impl<T: Kind + ?Sized> SubscriberBuilder<T> {
    pub(crate) fn new(plan: Result<(Plan, Tags)>) -> Self {
        Self(plan.map(|(plan, tags)| {
            let builder = plan.gateway.hazcat.subscriber(&plan.topic).depth(depth(&plan.qos));
            (if is_latched(&plan.qos) { builder } else { builder.skip_history() }, plan, tags)
        }))
    }
}

impl<T: Kind + ?Sized, D> SubscriberBuilder<T, D> {
    /// Where it wants its loans, whoever publishes them. The default is [`Host`].
    pub fn domain<E: Domain + Clone>(self, domain: &E) -> SubscriberBuilder<T, E> {
        self.configure(|builder| builder.domain(domain))
    }

    /// Changes settings that ROS's QoS does not have, such as spinning. Tags are overwritten.
    pub fn configure<E>(
        self,
        change: impl FnOnce(hazcat::SubscriberBuilder<T, D>) -> hazcat::SubscriberBuilder<T, E>,
    ) -> SubscriberBuilder<T, E> {
        SubscriberBuilder(self.0.map(|(builder, plan, tags)| (change(builder), plan, tags)))
    }

    /// Joins the topic, in Hazcat and in ROS.
    ///
    /// # Errors
    ///
    /// If either refuses the name, the type or a setting.
    pub fn build(self) -> Result<Subscriber<T, D>> {
        let (builder, plan, tags) = self.0?;
        let inner = match plan.shares_topic() {
            true => builder.coexist().tags(tags.with(CONVERTED)).build()?,
            false => builder.tags(tags).build()?,
        };
        let start =
            |plan| Route::start(plan, |plan, bell| Ok(Importer::new(plan, Audience::One, bell)));
        let _route = Some(plan).filter(Plan::is_needed).map(start).transpose()?;
        Ok(Subscriber { _route, reactor: None, inner })
    }
}

/// A [`hazcat::Subscriber`], to which it dereferences, that gets plain ROS nodes' messages too.
///
/// It is a [`Stream`] that never ends, on any executor. Plain ROS publishers together count as one
/// in `publisher_count`.
///
/// The [crate's page](crate) has an example.
pub struct Subscriber<T: Kind + ?Sized, D = Host> {
    _route: Option<Route>,
    /// A copy of the subscriber's descriptor, from when the stream first had to wait.
    reactor: Option<Async<OwnedFd>>,
    inner: hazcat::Subscriber<T, D>,
}

/// Nothing refers into a subscriber, so it can move while it is polled.
impl<T: Kind + ?Sized, D> Unpin for Subscriber<T, D> {}

impl<T: Kind + ?Sized, D> Stream for Subscriber<T, D> {
    type Item = Result<Loan<T, D>>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { reactor, inner, .. } = self.get_mut();
        let failure = |error| Error::ros("wait for a message", error);
        loop {
            if let Some(loan) = inner.try_recv().map_err(Error::from)? {
                return Poll::Ready(Some(Ok(loan)));
            }
            let reactor = match reactor {
                Some(reactor) => reactor,
                None => {
                    let copy = inner.as_fd().try_clone_to_owned();
                    reactor.insert(copy.and_then(Async::new).map_err(failure)?)
                }
            };
            ready!(reactor.poll_readable(context)).map_err(failure)?;
        }
    }
}

impl<T: Kind + ?Sized, D> Deref for Subscriber<T, D> {
    type Target = hazcat::Subscriber<T, D>;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl<T: Kind + ?Sized, D> DerefMut for Subscriber<T, D> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.inner
    }
}

impl<T: Kind + ?Sized, D> fmt::Debug for Subscriber<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(out)
    }
}

impl<T: ?Sized, D> fmt::Debug for SubscriberBuilder<T, D> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map(|(builder, ..)| builder).fmt(out)
    }
}
