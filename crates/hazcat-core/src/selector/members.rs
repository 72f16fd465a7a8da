//! What a selector keeps of each kind of member.

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, Weak},
};

use self::sealed::IntoMember;
use crate::{
    Call, Client, Guard, Kind, LinkEvents, Result, Server, Subscriber, Subscribers, Synchronizer,
    Timer, error::During, service::Probe,
};

/// What can be a member of a [`Selector`](crate::Selector): a `&mut` [`Subscriber`],
/// [`Synchronizer`] or [`Server`], a `&` [`Call`], [`Client`], [`Timer`], [`Guard`] or
/// [`LinkEvents`], or a [`BorrowedFd`].
pub trait Selectable: IntoMember {}

mod sealed {
    pub trait IntoMember {
        fn into_member(self) -> crate::Result<super::Member>;
    }
}

pub struct Member {
    pub(super) fd: Arc<dyn AsFd + Send + Sync>,
    readiness: Readiness,
}

/// How to tell whether a member is ready.
enum Readiness {
    /// It is while its descriptor is readable, and for as long as it lives if it has an owner.
    Descriptor(Option<Weak<()>>),
    /// Its descriptor is shared with other calls, and only says that something has happened.
    Call(Box<dyn CallProbe>),
}

pub(super) enum State {
    Ready,
    Waiting,
    Gone,
}

/// Tells of a call without taking its response.
pub(crate) trait CallProbe: Send + Sync {
    /// Whether it is still in flight.
    fn is_open(&self) -> bool;
    /// After `false`, the client's descriptor has an event when that may have changed.
    fn is_ready(&self) -> bool;
}

impl Member {
    fn owned(fd: Arc<dyn AsFd + Send + Sync>, life: Weak<()>) -> Result<Self> {
        Ok(Self { fd, readiness: Readiness::Descriptor(Some(life)) })
    }

    fn of_calls<R: Kind + ?Sized, D: 'static>(probe: Probe<R, D>) -> Self {
        Self { fd: probe.fd.clone(), readiness: Readiness::Call(Box::new(probe)) }
    }

    pub(super) fn is_shared(&self) -> bool {
        matches!(self.readiness, Readiness::Call(_))
    }

    pub(super) fn is_gone(&self) -> bool {
        match &self.readiness {
            Readiness::Descriptor(life) => life.as_ref().is_some_and(|it| it.strong_count() == 0),
            Readiness::Call(call) => !call.is_open(),
        }
    }

    /// For a member whose descriptor has had an event.
    pub(super) fn state(&self) -> State {
        match &self.readiness {
            _ if self.is_gone() => State::Gone,
            Readiness::Call(call) if !call.is_ready() => State::Waiting,
            _ => State::Ready,
        }
    }
}

macro_rules! selectable {
    ([$($generics:tt)*] $member:ty, |$this:ident| $make:expr) => {
        impl<$($generics)*> Selectable for $member {}

        impl<$($generics)*> IntoMember for $member {
            fn into_member(self) -> Result<Member> {
                let $this = self;
                $make
            }
        }
    };
}

selectable!([T: Kind + ?Sized, D] &mut Subscriber<T, D>, |subscriber| {
    let life = subscriber.join_selector()?;
    Member::owned(subscriber.receiver.links.poller.clone(), life)
});
selectable!([Q: Kind + ?Sized, R: Kind + ?Sized, D] &mut Server<Q, R, D>, |server| {
    server.requests().into_member()
});
selectable!([S: Subscribers] &mut Synchronizer<S>, |synchronizer| {
    let (fd, life) = synchronizer.join_selector()?;
    Member::owned(fd, life)
});
selectable!([R: Kind + ?Sized, D: 'static] &Call<R, D>, |call| call.probe().map(Member::of_calls));
selectable!([Q: Kind + ?Sized, R: Kind + ?Sized, D: 'static] &Client<Q, R, D>, |client| {
    client.probe().map(Member::of_calls)
});
selectable!([] & Timer, |timer| Member::owned(timer.ticks.0.clone(), Arc::downgrade(&timer.life)));
selectable!([] & Guard, |guard| Member::owned(guard.event.0.clone(), Arc::downgrade(&guard.life)));
selectable!([] & LinkEvents, |events| {
    Member::owned(events.event.0.clone(), Arc::downgrade(&events.life))
});
selectable!([] BorrowedFd<'_>, |fd| {
    let fd = Arc::new(fd.try_clone_to_owned().during("copy a descriptor")?);
    Ok(Member { fd, readiness: Readiness::Descriptor(None) })
});

impl<R: Kind + ?Sized, D: 'static> CallProbe for Probe<R, D> {
    fn is_open(&self) -> bool {
        self.is_open()
    }

    fn is_ready(&self) -> bool {
        self.is_ready()
    }
}
