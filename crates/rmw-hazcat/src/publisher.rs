//! A ROS publisher.

use std::{
    collections::HashMap,
    ffi::c_void,
    os::fd::{AsFd, AsRawFd, RawFd},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use hazcat::{ErrorKind, LinkChange, LinkEvents, LoanMut, Untyped, monotonic_now};

use crate::{
    context::{self, Node},
    error::{Result, failure, invalid},
    events::{Deadline, EventListeners, Events, HasEvents, Kind},
    graph::keys::{self, Gid},
    listener::ListenerThread,
    lock,
    message::{Codec, support::TypeName},
    qos::Qos,
    wait::{Bells, Source},
};

/// How long a reliable publisher that keeps all waits for a subscription that does too.
const BLOCKING_TIME: Duration = Duration::from_secs(5);
/// After so many messages it reads the events of its links, in case nobody asks for them.
const TIDY_EVERY: u32 = 256;

pub(crate) struct Publisher {
    pub(crate) codec: Codec,
    pub(crate) qos: Qos,
    pub(crate) gid: Gid,
    /// Locked while a message is written, and while it waits for room.
    outlet: Mutex<Outlet>,
    /// What the user has borrowed, by the addresses of the structs.
    lent: Mutex<HashMap<usize, Lent>>,
    links: LinkEvents,
    state: Mutex<State>,
    bells: Bells,
    listeners: EventListeners,
    listener_thread: Arc<ListenerThread>,
    this: Weak<Self>,
}

struct Outlet {
    publisher: hazcat::Publisher<Untyped>,
    sent: u32,
}

enum Lent {
    InPlace(LoanMut<Untyped>),
    /// A loan would not have been aligned, as with history or a subscriber of the first release.
    Spare(#[expect(dead_code, reason = "the user has its address")] Box<[u64]>),
}

struct State {
    events: Events,
    deadline: Deadline,
    /// With manual liveliness: where it tells subscriptions, and until when it is alive.
    assertions: Option<hazcat::Publisher<u8>>,
    alive_until: Option<Duration>,
}

impl Publisher {
    pub(crate) fn new(
        node: &Node,
        topic: &str,
        (codec, of): (Codec, TypeName),
        qos: Qos,
    ) -> Result<Arc<Self>> {
        let links = LinkEvents::new()?;
        let builder = node.hazcat().publisher(topic).message_type(codec.message_type());
        let builder =
            node.attributes(&of, &qos).fold(builder, |it, (key, value)| it.attribute(key, value));
        let builder = builder.coexist().tags(context::tags()).link_events(&links);
        let builder = builder.history(if qos.is_durable { qos.depth } else { 0 });
        let publisher =
            if qos.is_lossless() { builder.lossless(BLOCKING_TIME) } else { builder }.build()?;
        let assertions = qos.must_assert().then(|| {
            node.hazcat().publisher(&keys::liveliness_topic(publisher.id())).history(1).build()
        });
        let state = State {
            events: Events::default(),
            deadline: Deadline::new(qos.deadline),
            assertions: assertions.transpose()?,
            alive_until: None,
        };
        Ok(Arc::new_cyclic(|this| Self {
            codec: codec.reporting_on(topic),
            qos,
            gid: Gid { context: node.hazcat().id(), endpoint: publisher.id() },
            outlet: Mutex::new(Outlet { publisher, sent: 0 }),
            lent: Mutex::default(),
            links,
            state: Mutex::new(state),
            bells: Bells::default(),
            listeners: EventListeners::default(),
            listener_thread: node.listeners(),
            this: this.clone(),
        }))
    }

    /// Publishes the loan that `make` gives.
    fn send(
        &self,
        make: impl FnOnce(&mut hazcat::Publisher<Untyped>) -> Result<LoanMut<Untyped>>,
    ) -> Result {
        let mut outlet = lock(&self.outlet);
        let loan = make(&mut outlet.publisher)?;
        outlet.publisher.publish(loan).map_err(hazcat::Error::from).map_err(|error| {
            let full = "a subscription that keeps all has had no room for 5 s; \
                spin its node, or have it keep the last messages";
            if error.kind() == ErrorKind::Backpressure { failure(full) } else { error.into() }
        })?;
        outlet.sent = outlet.sent.wrapping_add(1);
        let must_tidy = outlet.sent.is_multiple_of(TIDY_EVERY);
        drop(outlet);
        if must_tidy {
            self.update(true);
        }
        self.show_life(true)
    }

    /// # Safety
    ///
    /// As for [`Codec::encode`].
    pub(crate) unsafe fn publish(&self, message: *const c_void) -> Result {
        // SAFETY: the caller's promise.
        self.send(|out| unsafe {
            self.codec.encode(message, |info, len| out.loan_sized(info, len))
        })
    }

    pub(crate) fn publish_serialized(&self, cdr: &[u8]) -> Result {
        self.send(|out| self.codec.encode_serialized(cdr, |info, len| out.loan_sized(info, len)))
    }

    /// Memory for a plain struct. It holds zeros or an earlier message.
    pub(crate) fn borrow(&self) -> Result<*mut c_void> {
        let lend = |info, len| lock(&self.outlet).publisher.loan_sized(info, len);
        let (lent, address) = match self.codec.lend_struct(lend)? {
            Some((loan, address)) => (Lent::InPlace(loan), address),
            None => {
                let mut spare = self.codec.spare_struct();
                let address = spare.as_mut_ptr().cast();
                (Lent::Spare(spare), address)
            }
        };
        lock(&self.lent).insert(address.addr(), lent);
        Ok(address)
    }

    fn take_back(&self, message: *mut c_void) -> Result<Lent> {
        let lent = lock(&self.lent).remove(&message.addr());
        lent.ok_or_else(|| invalid("this publisher has not lent that message"))
    }

    pub(crate) fn discard(&self, message: *mut c_void) -> Result {
        self.take_back(message).map(drop)
    }

    pub(crate) fn publish_borrowed(&self, message: *mut c_void) -> Result {
        match self.take_back(message)? {
            Lent::InPlace(mut loan) => {
                self.send(|_| self.codec.finish_struct(&mut loan).map(|()| loan))
            }
            // SAFETY: it is the memory of `_spare`, which has the size of the plain struct.
            _spare => unsafe { self.publish(message) },
        }
    }

    pub(crate) fn matched(&self) -> usize {
        lock(&self.outlet).publisher.subscriber_count()
    }

    /// Notes a message, or only an assertion of liveliness.
    pub(crate) fn show_life(&self, is_message: bool) -> Result {
        if !self.qos.must_assert() && self.qos.deadline == crate::qos::NEVER {
            return Ok(());
        }
        let (mut state, now) = (lock(&self.state), monotonic_now());
        state.advance(now);
        let was_due = state.due();
        if is_message {
            state.deadline.restart(now);
        }
        state.alive_until = self.qos.must_assert().then(|| now + self.qos.lease);
        let sent = state.assertions.as_mut().map_or(Ok(()), |it| it.send(&0));
        // One who sleeps until an earlier time finds out then.
        if state.events.take_changed() || was_due.is_none_or(|was_due| state.due() < Some(was_due))
        {
            self.bells.ring();
        }
        Ok(sent?)
    }

    /// After this, no callback is under way or will be made.
    pub(crate) fn silence(&self) {
        self.listeners.clear();
    }
}

impl State {
    fn advance(&mut self, now: Duration) {
        self.events.add(Kind::Deadline, self.deadline.advance(now));
        self.events
            .add(Kind::Liveliness, self.alive_until.take_if(|end| *end <= now).is_some().into());
    }

    fn due(&self) -> Option<Duration> {
        self.deadline.due.into_iter().chain(self.alive_until).min()
    }
}

impl Source for Publisher {
    fn bells(&self) -> &Bells {
        &self.bells
    }

    fn watch(&self, _: bool, fds: &mut Vec<RawFd>) -> Option<Duration> {
        fds.push(self.links.as_fd().as_raw_fd());
        lock(&self.state).due()
    }

    fn update(&self, _: bool) {
        let mut state = lock(&self.state);
        while let Ok(Some(event)) = self.links.try_recv() {
            match event.change {
                LinkChange::Made { .. } => state.events.change(Kind::Matched, 1, 1),
                LinkChange::Ended => state.events.change(Kind::Matched, 0, -1),
                LinkChange::Refused { cause, .. } => state.events.refuse(&cause),
                _ => {}
            }
        }
        state.advance(monotonic_now());
        if state.events.take_changed() {
            self.bells.ring();
        }
    }

    fn call_listeners(&self) {
        self.listeners.call(self);
    }

    fn listens(&self) -> Option<bool> {
        self.listeners.has_any().then_some(true)
    }
}

impl HasEvents for Publisher {
    fn with_events(&self, work: &mut dyn FnMut(&mut Events)) {
        work(&mut lock(&self.state).events);
    }

    fn event_listeners(&self) -> &EventListeners {
        &self.listeners
    }

    fn follow(&self) -> Result {
        self.listener_thread.follow(self.this.clone())
    }
}
